"""`cluster init` and `cluster check`."""

import json
import shlex
import subprocess
import sys

import boto3
import pytest
import yaml
from moto import mock_aws

from tests.helpers import ROOT, call, refusal, write

GCP = ("cluster", "init", "--cloud", "gcp", "--project", "my-project", "--bucket", "gs://strokes/")
AWS = ("cluster", "init", "--cloud", "aws", "--bucket", "strokes")


@pytest.mark.parametrize(
    "file", ["cluster.yaml", "examples/cluster-aws.yaml", "examples/kuberay.yaml"]
)
def test_our_cluster_files_pass(file):
    result = call("cluster", "check", ROOT / file)
    assert (result.status, result.json["problems"]) == (0, [])
    assert result.json["warnings"][-1].startswith("Fill in each YOUR-BUCKET")


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("cluster.yaml", "idle_timeout_minutes", "idle_minutes", "schema"),
        ("cluster.yaml", "head_node_type: head", "head_node_type: boss", "head_node_type"),
        ("cluster.yaml", "type: gcp", "type: gcq", "gcq"),
        ("cluster.yaml", "host=127.0.0.1", "host=0.0.0.0", "listens on 0.0.0.0"),
        ("cluster.yaml", "auth_mode: token", "auth_mode: disabled", "anyone"),
        ("cluster.yaml", "\nsetup_commands:", "\ncluster_synced_files:", "Python 3.7"),
        ("cluster.yaml", "ray==2.", "ray==1.", "installs Ray 1."),
        ("cluster.yaml", "serviceAccounts", "accounts", "can't reach the bucket"),
        ("cluster.yaml", "GPU: 1,", "GPU: 2,", "say otherwise"),
        ("cluster.yaml", "TERMINATE", "MIGRATE", "onHostMaintenance"),
        ("cluster.yaml", "app.cloud.spot", "nothing", "nothing hears its notice"),
        ("cluster.yaml", "--autoscaling-config", "--x", "no worker ever will"),
        ("cluster.yaml", ": sketchray-package", ": .", "data and secrets"),
        ("cluster.yaml", "3.11.13", "3.11", "one patch of Python"),
        ("cluster.yaml", "cu129", "cu128", "out of support"),
        ("cluster.yaml", "unset NCCL_NET ", "unset ", "breaks NCCL"),
        ("cluster.yaml", "diskType:", "description:", "pd-balanced"),
        ("examples/cluster-aws.yaml", "IamInstanceProfile: # Ray's", "X: #", "iam:PassRole"),
        ("examples/cluster-aws.yaml", "IamInstanceProfile", "X", "can't reach the bucket"),
        ("examples/kuberay.yaml", "ClusterIP", "LoadBalancer", "open outside"),
        (
            "examples/kuberay.yaml",
            "YOUR-REGISTRY/sketchray:",
            "rayproject/ray-ml:",
            "ended at Ray 2.49",
        ),
        ("examples/kuberay.yaml", "headGroupSpec", "head", "headGroupSpec"),
    ],
)
def test_each_trap_in_a_cluster_file_is_found(tmp_path, file, old, new, cause):
    spoiled = write(tmp_path / "c.yaml", (ROOT / file).read_text().replace(old, new))
    result = call("cluster", "check", spoiled)
    assert result.status == 2 and cause in " ".join(result.json["problems"])


@pytest.mark.parametrize(
    ("file", "old", "cause"),
    [
        ("cluster.yaml", "preemptionNoticeDuration", "30 s to save"),
        ("examples/kuberay.yaml", "ServiceAccount", "Nothing here makes the service account"),
        ("examples/kuberay.yaml", "/usr/local/nvidia", "GKE's driver"),
    ],
)
def test_what_may_be_right_elsewhere_is_a_warning(tmp_path, file, old, cause):
    spoiled = write(tmp_path / "c.yaml", (ROOT / file).read_text().replace(old, "other"))
    for checked, is_expected in ((ROOT / file, False), (spoiled, True)):
        warnings = call("cluster", "check", checked).json["warnings"]
        assert (cause in " ".join(warnings)) == is_expected


def test_init_for_gcp_writes_a_file_with_nothing_to_warn_of(tmp_path):
    file = tmp_path / "my cluster: #1.yaml"
    made = call(*GCP, "--region", "europe-west1", "--gpu", "a100", "--nodes", 7, "--out", file).json
    assert call("cluster", "check", file).json == {"ok": True, "problems": [], "warnings": []}
    config = yaml.safe_load(text := file.read_text())
    gpu = config["available_node_types"]["gpu"]
    assert config["provider"]["availability_zone"] == "europe-west1-b" and "us-central" not in text
    assert (config["max_workers"], gpu["max_workers"]) == (7, 7)
    assert gpu["resources"] == {"CPU": 12, "GPU": 1, "accelerator_type:A100": 1}
    assert gpu["node_config"]["machineType"] == "a2-highgpu-1g" and "nvidia-tesla-a100" in text
    assert config["file_mounts"] == {"~/sketchray": made["package"]}
    assert "gs://strokes/sketchray" in text and "@my-project.iam" in text
    assert "create gs://strokes --location europe-west1" in made["commands"][-1]
    assert "exists" in refusal(*GCP, "--out", file) and file.read_text() == text


def test_the_nodes_can_install_the_package(tmp_path):
    made = call(*AWS, "--out", tmp_path / "c.yaml").json
    pins, wheel = sorted((tmp_path / made["package"]).iterdir())
    assert wheel.name in (tmp_path / "c.yaml").read_text() and "tensorflow==" in pins.read_text()
    offline = ["--no-deps", "--no-index", "--no-compile", "--constraint", pins]
    pip = [sys.executable, "-m", "pip", "install", *offline, "--target", tmp_path / "node", wheel]
    subprocess.run(pip, check=True)
    assert (tmp_path / "node/bin/sketchray").exists()
    shipped = subprocess.check_output(["git", "ls-files", "app", "dashboard", "trainers"], cwd=ROOT)
    assert not [
        name for name in shipped.decode().split() if not (tmp_path / "node" / name).exists()
    ]


def test_the_commands_for_aws_make_the_roles_that_the_file_names(tmp_path):
    file = tmp_path / "c.yaml"
    commands = call(*AWS, "--zone", "eu-west-1c", "--out", file).json["commands"]
    config = yaml.safe_load(file.read_text())
    assert config["provider"]["region"] == "eu-west-1" and "us-east" not in file.read_text()
    with mock_aws(config={"iam": {"load_aws_managed_policies": True}}):
        iam = boto3.client("iam", "us-east-1", aws_access_key_id="a", aws_secret_access_key="b")
        for _, _, action, *flags in map(shlex.split, commands[1:]):
            names = (flag.title().replace("-", "") for flag in flags[::2])
            getattr(iam, action.replace("-", "_"))(**dict(zip(names, flags[1::2], strict=True)))
        head, worker = (
            iam.get_instance_profile(
                InstanceProfileName=kind["node_config"]["IamInstanceProfile"]["Name"]
            )["InstanceProfile"]["Roles"][0]["RoleName"]
            for kind in config["available_node_types"].values()
        )
        policy = iam.get_role_policy(RoleName=head, PolicyName="strokes")["PolicyDocument"]
    assert f'"iam:PassRole", "Resource": "arn:aws:iam::*:role/{worker}"' in json.dumps(policy)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ((*GCP, "--region", "us-east-1"), "--region needs a name such as us-central1"),
        ((*GCP, "--region", "us-west1", "--zone", "us-east1-b"), "such as us-west1-b"),
        ((*GCP, "--gpu", "A10G"), "A100"),
        ((*GCP[:4], "--bucket", "strokes"), "--project"),
        ((*AWS, "--project", "my-project"), "no projects"),
        ((*AWS[:4], "--bucket", "it's mine"), "--bucket"),
    ],
)
def test_init_refuses_what_the_cloud_would(tmp_path, words, cause):
    assert cause in refusal(*words, "--out", tmp_path / "new/c.yaml")
    assert not (tmp_path / "new").exists()
