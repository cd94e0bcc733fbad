"""The commands that a cluster needs once before `ray up`: keys, accounts and a bucket."""

import json
import shlex
from pathlib import Path
from typing import Any

from .choices import Choices, CloudChoices, SshChoices

# The parts of an upload that never finished are hidden, and billed until they are removed.
UNFINISHED_UPLOAD_DAYS = 1


def one_time_commands(choices: Choices) -> list[str]:
    """Return them as lines for bash."""
    if isinstance(choices, SshChoices):
        return _for_ssh(choices)
    return _for_gcp(choices) if choices.cloud == "gcp" else _for_aws(choices)


def _for_ssh(choices: SshChoices) -> list[str]:
    key = shlex.quote(str(choices.key))
    copy_key = [f"ssh-copy-id -i {key} {choices.user}@{host}" for host in choices.hosts]
    if not choices.key.exists():
        return [f"ssh-keygen -t ed25519 -N '' -f {key}", *copy_key]
    # A key without its public half is one that a provider has already put on its machines.
    return copy_key if Path(f"{choices.key}.pub").exists() else []


def _for_gcp(choices: CloudChoices) -> list[str]:
    """`ray up` makes the head's service account. The workers' is made here."""
    apis = (f"{api}.googleapis.com" for api in ("compute", "iam", "cloudresourcemanager"))
    bucket = f"gs://{choices.bucket}"
    project = f"--project {choices.project}"
    account = choices.account("worker")
    member = f"serviceAccount:{account}@{choices.project}.iam.gserviceaccount.com"
    rule = {
        "action": {"type": "AbortIncompleteMultipartUpload"},
        "condition": {"age": UNFINISHED_UPLOAD_DAYS},
    }
    return [
        "gcloud auth login --update-adc",
        f"gcloud services enable {' '.join(apis)} {project}",
        f'rules=$(mktemp); echo {_json({"rule": [rule]})} > "$rules"',
        # By default, Google keeps each deleted checkpoint for a week, and bills for it.
        f"gcloud storage buckets create {bucket} --location {choices.region} {project} "
        '--uniform-bucket-level-access --soft-delete-duration 0 --lifecycle-file "$rules"',
        f"gcloud iam service-accounts create {account} {project}",
        f"gcloud storage buckets add-iam-policy-binding {bucket} --member {member} "
        "--role roles/storage.objectAdmin",
    ]


def _for_aws(choices: CloudChoices) -> list[str]:
    return [*_aws_bucket(choices), *_aws_roles(choices)]


def _aws_bucket(choices: CloudChoices) -> list[str]:
    bucket = f"--bucket {choices.bucket}"
    rule = {
        "ID": "unfinished-uploads",
        "Status": "Enabled",
        "Filter": {},
        "AbortIncompleteMultipartUpload": {"DaysAfterInitiation": UNFINISHED_UPLOAD_DAYS},
    }
    return [
        f"aws s3 mb s3://{choices.bucket} --region {choices.region}",
        # The second half would replace the rules of a bucket that has some.
        f"aws s3api get-bucket-lifecycle-configuration {bucket} >/dev/null 2>&1 || "
        f"aws s3api put-bucket-lifecycle-configuration {bucket} "
        f"--lifecycle-configuration {_json({'Rules': [rule]})}",
    ]


def _aws_roles(choices: CloudChoices) -> list[str]:
    head = choices.account("head")
    worker = choices.account("worker")
    bucket = f"arn:aws:s3:::{choices.bucket}"
    on_objects = ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]
    use_the_bucket: list[dict[str, Any]] = [
        {"Action": ["s3:ListBucket", "s3:GetBucketLocation"], "Resource": bucket},
        {"Action": on_objects, "Resource": f"{bucket}/*"},
    ]
    start_workers = [
        {"Action": "iam:PassRole", "Resource": f"arn:aws:iam::*:role/{worker}"},
        {"Action": "ssm:GetParameters", "Resource": "arn:aws:ssm:*::parameter/aws/service/*"},
    ]
    trust = _policy([{"Action": "sts:AssumeRole", "Principal": {"Service": "ec2.amazonaws.com"}}])

    commands = []
    for name, statements in {worker: use_the_bucket, head: use_the_bucket + start_workers}.items():
        role = f"--role-name {name}"
        profile = f"--instance-profile-name {name}"
        policy = f"--policy-name {choices.bucket} --policy-document {_policy(statements)}"
        commands += [
            f"aws iam create-role {role} --assume-role-policy-document {trust}",
            f"aws iam put-role-policy {role} {policy}",
            f"aws iam create-instance-profile {profile}",
            f"aws iam add-role-to-instance-profile {profile} {role}",
        ]
    launching = "--policy-arn arn:aws:iam::aws:policy/AmazonEC2FullAccess"
    return [*commands, f"aws iam attach-role-policy --role-name {head} {launching}"]


def _policy(statements: list[dict[str, Any]]) -> str:
    allowed = [{"Effect": "Allow"} | statement for statement in statements]
    return _json({"Version": "2012-10-17", "Statement": allowed})


def _json(value: object) -> str:
    """Return it as one word for the shell."""
    return shlex.quote(json.dumps(value))
