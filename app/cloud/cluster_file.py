"""Fill in gcp.yaml or aws.yaml, and say what the cloud needs once before `ray up`."""

import json
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from trainers.errors import InputError, did_you_mean
from trainers.storage import Location

from .package import wheel_name, write_package

Cloud = Literal["gcp", "aws"]


class Machine(NamedTuple):
    name: str
    cpus: int = 8
    accelerator: str = ""  # GCP's name for the card


MACHINES = {
    "gcp": {
        "L4": Machine("g2-standard-8", accelerator="nvidia-l4"),
        "T4": Machine("n1-standard-8", accelerator="nvidia-tesla-t4"),
        "A100": Machine("a2-highgpu-1g", 12, "nvidia-tesla-a100"),
    },
    "aws": {
        "L4": Machine("g6.2xlarge"),
        "T4": Machine("g4dn.2xlarge"),
        "A10G": Machine("g5.2xlarge"),
    },
}
ZONES_IN_THE_FILES = {"gcp": "us-central1-a", "aws": "us-east-1a"}
REGIONS_IN_THE_FILES = {"gcp": "us-central1", "aws": "us-east-1"}
REGIONS = {"gcp": r"[a-z]+-[a-z]+\d+", "aws": r"[a-z]{2}(-[a-z]+)+-\d"}
WITHOUT_ZONE_A = ("europe-west1", "us-east1")


@dataclass(frozen=True)
class Choices:
    cloud: Cloud
    bucket: str
    project: str | None
    region: str
    zone: str
    gpu: str
    nodes: int

    @classmethod
    def checked(
        cls,
        cloud: Cloud,
        bucket: str,
        project: str | None,
        region: str | None,
        zone: str | None,
        gpu: str,
        nodes: int,
    ) -> "Choices":
        """These go into shell commands, so each must be a name that the cloud allows."""
        bucket = bucket.removeprefix("gs://" if cloud == "gcp" else "s3://").rstrip("/")
        region = region or (zone or ZONES_IN_THE_FILES[cloud])[:-1].rstrip("-")
        dash = "-" if cloud == "gcp" else ""
        zone = zone or region + dash + ("b" if region in WITHOUT_ZONE_A else "a")
        _check("--bucket", bucket, r"[a-z0-9][a-z0-9._-]+[a-z0-9]", "my-sketches")
        _check("--region", region, REGIONS[cloud], REGIONS_IN_THE_FILES[cloud])
        _check("--zone", zone, f"{region}{dash}[a-z]", f"{region}{dash}b")
        if cloud == "gcp":
            _check("--project", project or "", r"[a-z][a-z0-9-]{4,28}[a-z0-9]", "my-project-123")
        elif project:
            raise InputError("AWS has no projects. Leave out --project.")
        if gpu.upper() not in MACHINES[cloud]:
            hint = did_you_mean(gpu.upper(), MACHINES[cloud])
            raise InputError(f"There is no machine with a {gpu!r} for {cloud} here. {hint}")
        return cls(cloud, bucket, project, region, zone, gpu.upper(), nodes)


def _check(flag: str, value: str, pattern: str, example: str) -> None:
    if not re.fullmatch(pattern, value):
        raise InputError(f"{flag} needs a name such as {example}, and has {value!r}.")


def write_cluster_file(choices: Choices, file: Path) -> Path:
    """Returns the folder beside it, with what the nodes install."""
    package = file.with_name(f"{file.stem}-package")
    for path in (file, package):
        if path.exists():
            raise InputError(f"{path} exists. Remove it, or choose another --out.")
    write_package(package)
    Location.of(file).write(_filled_in(choices, package).encode())
    return package


def _filled_in(choices: Choices, package: Path) -> str:
    """As text, to keep the comments."""
    cloud = choices.cloud
    text = Path(__file__).with_name(f"{cloud}.yaml").read_text()
    old, new = MACHINES[cloud]["L4"], MACHINES[cloud][choices.gpu]
    changes = {
        "YOUR-BUCKET": choices.bucket,
        "YOUR-PROJECT": choices.project or "",
        ZONES_IN_THE_FILES[cloud]: choices.zone,
        REGIONS_IN_THE_FILES[cloud]: choices.region,
        "max_workers: 4": f"max_workers: {choices.nodes}",
        old.name: new.name,
        "nvidia-l4": new.accelerator,
        "CPU: 8, GPU": f"CPU: {new.cpus}, GPU",
        "accelerator_type:L4": f"accelerator_type:{choices.gpu}",
        "sketchray-package": json.dumps(str(package.absolute()), ensure_ascii=False),
        "sketchray-0.1.0-py3-none-any.whl": wheel_name(),
    }
    return re.sub("|".join(map(re.escape, changes)), lambda found: changes[found[0]], text)


def one_time_commands(choices: Choices) -> list[str]:
    return _for_gcp(choices) if choices.cloud == "gcp" else _for_aws(choices)


def _for_gcp(choices: Choices) -> list[str]:
    """`ray up` makes the nodes' service account, and grants it its roles."""
    apis = (f"{api}.googleapis.com" for api in ("compute", "iam", "cloudresourcemanager"))
    bucket, project = f"gs://{choices.bucket}", f"--project {choices.project}"
    return [
        "pip install google-api-python-client cryptography",
        "gcloud auth login --update-adc",
        f"gcloud services enable {' '.join(apis)} {project}",
        f"gcloud storage buckets create {bucket} --location {choices.region} {project}",
    ]


def _for_aws(choices: Choices) -> list[str]:
    bucket = f"arn:aws:s3:::{choices.bucket}"
    objects = ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]
    worker: list[dict] = [
        {"Action": ["s3:ListBucket", "s3:GetBucketLocation"], "Resource": bucket},
        {"Action": objects, "Resource": f"{bucket}/*"},
    ]
    head = [
        *worker,
        {"Action": "iam:PassRole", "Resource": "arn:aws:iam::*:role/sketchray-worker"},
        {"Action": "ssm:GetParameters", "Resource": "arn:aws:ssm:*::parameter/aws/service/*"},
    ]
    trust = _policy([{"Action": "sts:AssumeRole", "Principal": {"Service": "ec2.amazonaws.com"}}])
    commands = [f"aws s3 mb s3://{choices.bucket} --region {choices.region}"]
    for name, statements in {"sketchray-worker": worker, "sketchray-head": head}.items():
        role, profile = f"--role-name {name}", f"--instance-profile-name {name}"
        policy = f"--policy-name {choices.bucket} --policy-document {_policy(statements)}"
        commands += [
            f"aws iam create-role {role} --assume-role-policy-document {trust}",
            f"aws iam put-role-policy {role} {policy}",
            f"aws iam create-instance-profile {profile}",
            f"aws iam add-role-to-instance-profile {profile} {role}",
        ]
    launching = "--policy-arn arn:aws:iam::aws:policy/AmazonEC2FullAccess"
    return [*commands, f"aws iam attach-role-policy --role-name sketchray-head {launching}"]


def _policy(statements: list[dict]) -> str:
    allowed = [{"Effect": "Allow"} | statement for statement in statements]
    return shlex.quote(json.dumps({"Version": "2012-10-17", "Statement": allowed}))
