# An autoscaling cluster on AWS. It is validated against Ray's schema, and has NOT been launched.
# Change the lines marked EDIT, install boto3, then from the repository's root:
#   ray up -y cluster/aws.yaml
# Results are on the head's disk, which `ray down` deletes: run `jamlab cluster fetch` first.
cluster_name: jamlab-aws
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1  # EDIT
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

auth_mode: token

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 2}  # leaves cores for the driver and MLflow
    node_config: &machine
      InstanceType: c7a.xlarge
      ImageId: UBUNTU_24_04_AMI  # EDIT
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 60}}]
  worker:
    min_workers: 0
    max_workers: 8
    resources: {}
    node_config:
      <<: *machine
      InstanceType: c7a.4xlarge
      InstanceMarketOptions: {MarketType: spot}  # a sweep carries on when a node is taken away

file_mounts:
  ~/jamlab/source/jamlab: ./jamlab
  ~/jamlab/source/cluster: ./cluster
  ~/jamlab/source/pyproject.toml: ./pyproject.toml
  ~/jamlab/source/constraints.txt: ./constraints.txt
  ~/jamlab/source/README.md: ./README.md
  ~/jamlab/source/LICENSE: ./LICENSE
rsync_exclude: ["**/__pycache__"]

setup_commands:
  - sudo apt-get update && sudo apt-get install -y python3-venv
  - TORCH_INDEX= bash ~/jamlab/source/cluster/install.sh  # EDIT: PyTorch's index for CPUs, or each node fetches CUDA

head_setup_commands:
  - ~/jamlab/venv/bin/pip install boto3

head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --include-dashboard=false --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
