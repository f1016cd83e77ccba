# raycal on your own Linux machines. Each needs SSH with your key, rsync, and the same Python, 3.11 or later,
# as `python3`. Fill in the FILL-IN values, then, in the checkout's root:
#   ray up cluster/ssh.yaml
cluster_name: raycal
auth_mode: token
min_workers: 0 # Ray starts on a worker when a study needs it, and stops there when it is idle
upscaling_speed: 4
idle_timeout_minutes: 5

provider:
  type: local
  head_ip: FILL-IN # addresses on a private network: Ray's traffic between nodes is not encrypted
  worker_ips: [FILL-IN]
auth:
  ssh_user: FILL-IN
  ssh_private_key: ~/.ssh/raycal # copied to the head, which starts the workers: use a key made for this

# Only raycal's own code goes up, and none of your logs.
file_mounts:
  ~/raycal-source/raycal: ./raycal
  ~/raycal-source/tuners: ./tuners
  ~/raycal-source/cluster: ./cluster
  ~/raycal-source/pyproject.toml: ./pyproject.toml
  ~/raycal-source/README.md: ./README.md
rsync_exclude: [__pycache__]

setup_commands:
  - bash ~/raycal-source/cluster/install.sh

# Ray sends one report even with usage statistics off, so its address is a closed port of the head.
# The dashboard is reached through SSH: `ray dashboard`.
# The second autoscaler never learns what these machines hold, so it would start none of them.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n hard; RAY_enable_autoscaler_v2=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
    ray start --head --port=6379 --disable-usage-stats --dashboard-host=127.0.0.1
    --node-ip-address=$(echo $SSH_CONNECTION | cut -d' ' -f3)
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - >-
    ulimit -n hard;
    ray start --address=$RAY_HEAD_IP:6379 --node-ip-address=$(echo $SSH_CONNECTION | cut -d' ' -f3)
