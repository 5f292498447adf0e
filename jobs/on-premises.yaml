# A Ray cluster on machines of your own: `ray up jobs/on-premises.yaml`, from the checkout's root.
# Each needs SSH, rsync and Python 3.11 or later. See docs/cluster.md.
cluster_name: tabray
auth_mode: token

provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]

auth:
  ssh_user: ubuntu
  ssh_private_key: ~/.ssh/id_ed25519

file_mounts:
  ~/tabray: .
rsync_exclude: [.git, .venv, runs]
rsync_filter: [.gitignore]

setup_commands:
  - bash ~/tabray/jobs/install.sh

# `ray stop` ends every Ray process on the machine. Drop the two zeros to let the head work too.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n $(ulimit -Hn); ray start --head --port=6379 --dashboard-host=127.0.0.1 --num-cpus=0 --num-gpus=0
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n $(ulimit -Hn); ray start --address=$RAY_HEAD_IP:6379
