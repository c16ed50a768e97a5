# Your own hosts as a Ray cluster. Change the lines marked EDIT, then from this folder:
#   ray up -y cluster.yaml
# docs/cluster.md covers the rest.
cluster_name: jamlab

provider:
  type: local
  head_ip: HEAD_ADDRESS  # EDIT
  worker_ips: [WORKER_ADDRESS]  # EDIT: one or more

auth:
  ssh_user: SSH_USER  # EDIT
  # Ray copies this key to the head, so make one for the cluster alone.
  ssh_private_key: ~/.ssh/jamlab_cluster

auth_mode: token

file_mounts:
  ~/jamlab/source/jamlab: ./jamlab
  ~/jamlab/source/cluster: ./cluster
  ~/jamlab/source/pyproject.toml: ./pyproject.toml
  ~/jamlab/source/constraints.txt: ./constraints.txt
  ~/jamlab/source/README.md: ./README.md
  ~/jamlab/source/LICENSE: ./LICENSE
rsync_exclude: ["**/__pycache__"]

setup_commands:
  # Without GPUs, give TORCH_INDEX the URL of PyTorch's index for CPUs, and no host fetches CUDA.
  # Arguments may follow: an output folder other than ~/jamlab/runs, and then an MLflow server's URL.
  - TORCH_INDEX= bash ~/jamlab/source/cluster/install.sh
  # - ~/jamlab/venv/bin/pip install WHAT_YOUR_MODULES_IMPORT

head_setup_commands:
  # This makes the running autoscaler see added worker_ips, after `ray up --no-restart`.
  - ~/jamlab/venv/bin/ray get-worker-ips ~/ray_bootstrap_config.yaml >/dev/null

head_start_ray_commands:
  - ray stop
  # With Ray's newer autoscaler, `ray up` succeeds and no worker of this provider ever joins.
  - >-
    RAY_enable_autoscaler_v2=0 ray start --head --port=6379 --include-dashboard=false --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
