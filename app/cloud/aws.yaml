# Sketchray on AWS: a CPU head, and spot GPU workers that scale from zero.
# `sketchray cluster init --cloud aws` fills this file in, and docs/cloud.md goes through it.
# It has been checked offline, and never started in a cloud.
cluster_name: sketchray
max_workers: 4
upscaling_speed: 4
idle_timeout_minutes: 5
auth_mode: token

provider:
  type: aws
  region: us-east-1
  availability_zone: us-east-1a # Traffic between zones is slower, and billed.
  cache_stopped_nodes: false # A stopped node's disk would go on billing.
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 8}
    node_config:
      InstanceType: m6i.2xlarge
      IamInstanceProfile: # Ray's own role lacks iam:PassRole, and could start no worker.
        Name: sketchray-head
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
      BlockDeviceMappings: &disks
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 120, VolumeType: gp3}}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1, "accelerator_type:L4": 1}
    node_config:
      InstanceType: g6.2xlarge
      ImageId: *image
      BlockDeviceMappings: *disks
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: # Workers get none by default, and then can't reach the bucket.
        Name: sketchray-worker

# Sketchray's wheel and its libraries' versions, as `cluster init` packs them. Nothing else is sent.
file_mounts:
  ~/sketchray: sketchray-package

# Ray fills in any list that is left out with its own outdated one, so all of them are here.
initialization_commands: []
setup_commands:
  - test -x ~/uv/bin/uv || python3 -m pip install --quiet --target ~/uv uv
  - test -d ~/venv || ~/uv/bin/uv venv --python 3.11.13 ~/venv # Ray needs the same patch on all nodes.
  - >-
    grep -q SKETCHRAY_STORAGE ~/.bashrc ||
    echo 'source ~/venv/bin/activate; export SKETCHRAY_STORAGE=s3://YOUR-BUCKET/sketchray RAY_USAGE_STATS_ENABLED=0 AWS_REGION=us-east-1' >> ~/.bashrc
head_setup_commands:
  - ~/uv/bin/uv pip install --compile-bytecode -c ~/sketchray/constraints.txt ~/sketchray/sketchray-0.1.0-py3-none-any.whl ray==2.61.0
worker_setup_commands:
  - ~/uv/bin/uv pip install --compile-bytecode -c ~/sketchray/constraints.txt "$HOME/sketchray/sketchray-0.1.0-py3-none-any.whl[gpu]" ray==2.61.0

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536;
    ray start --head --port=6379 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
  # On a spot notice this drains the node, so the run saves and moves off it.
  - setsid --fork python -m app.cloud.spot aws $RAY_HEAD_IP:6379 > ~/spot.log 2>&1 < /dev/null
