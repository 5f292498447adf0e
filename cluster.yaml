# A Ray cluster on AWS: `ray up cluster.yaml`, from the root of this checkout.
# docs/cluster.md goes from here to a result. This file has not been launched on AWS.
cluster_name: tabray
max_workers: 16
idle_timeout_minutes: 5  # then a worker is ended; the head stays until `ray down`
auth_mode: token

# The launcher's own security group opens SSH to the world, and the rest only to the cluster.
provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it runs the command, and none of the work
    node_config:
      InstanceType: m6i.xlarge
      IamInstanceProfile: {Name: tabray-head}  # from jobs/aws-roles.yaml
      # Ubuntu 24.04 with NVIDIA's driver. Put the AMI's own id here to hold it fixed.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 300, VolumeType: gp3}}

  # Reads and encodes the table, and trains CatBoost.
  cpu:
    min_workers: 0
    max_workers: 8
    resources: {}
    node_config:
      InstanceType: m6i.8xlarge
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: tabray-worker}
      ImageId: *image
      BlockDeviceMappings: *disk

  # Four A10G GPUs of 24 GB each.
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {}
    node_config:
      InstanceType: g5.12xlarge
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: tabray-worker}
      ImageId: *image
      BlockDeviceMappings: *disk

  # 256 GB, started for parameter servers or a CatBoost that fit on no other node.
  # Ray starts the type that the work fills best, whatever its price. With as many CPUs as `cpu`,
  # and a resource that nothing asks for, this one always comes second.
  memory:
    min_workers: 0
    max_workers: 4
    resources: {on_demand: 1}
    node_config:
      InstanceType: r6i.8xlarge
      IamInstanceProfile: {Name: tabray-worker}
      ImageId: *image
      BlockDeviceMappings: *disk

file_mounts:
  ~/tabray: .
rsync_exclude: [.git, .venv, runs]
rsync_filter: [.gitignore]

setup_commands:
  - bash ~/tabray/jobs/install.sh
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --dashboard-host=127.0.0.1
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
