# raycal on Google Cloud. Fill in the project and make the network as cluster/README.md shows, then, in the
# checkout's root:
#   ray up cluster/gcp.yaml
cluster_name: raycal
auth_mode: token
max_workers: 4
upscaling_speed: 4
idle_timeout_minutes: 5

provider:
  type: gcp
  project_id: FILL-IN
  region: us-west1
  availability_zone: us-west1-a
  cache_stopped_nodes: false # a stopped instance's disk is still billed
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: { CPU: 2 } # of 4: the others serve the study's driver and the dashboard
    node_config:
      machineType: n2-standard-4
      networkInterfaces: &network # the default network opens SSH to everyone
        - network: global/networks/raycal
          accessConfigs: [{ name: External NAT, type: ONE_TO_ONE_NAT }]
      disks: &disks
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 80
            sourceImage: projects/ubuntu-os-cloud/global/images/family/ubuntu-2404-lts-amd64
  worker:
    min_workers: 0
    resources: { CPU: 16, memory: 44_000_000_000 } # of 64 GB; the object store has the rest
    node_config:
      machineType: n2-standard-16
      scheduling: { provisioningModel: SPOT, instanceTerminationAction: DELETE }
      networkInterfaces: *network
      disks: *disks

# Only raycal's own code goes up, and none of your logs.
file_mounts:
  ~/raycal-source/raycal: ./raycal
  ~/raycal-source/tuners: ./tuners
  ~/raycal-source/cluster: ./cluster
  ~/raycal-source/pyproject.toml: ./pyproject.toml
  ~/raycal-source/README.md: ./README.md
rsync_exclude: [__pycache__]

initialization_commands:
  - cloud-init status --wait || true
  - sudo apt-get update && sudo apt-get -o DPkg::Lock::Timeout=300 install -y python3-venv
setup_commands:
  - bash ~/raycal-source/cluster/install.sh google-api-python-client
head_setup_commands: [] # Ray's defaults here install unpinned or outdated packages
worker_setup_commands: []

# Ray sends one report even with usage statistics off, so its address is a closed port of the head.
# The dashboard is reached through SSH: `ray dashboard`.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n hard; RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
    ray start --head --port=6379 --disable-usage-stats --dashboard-host=127.0.0.1
    --node-ip-address=$(echo $SSH_CONNECTION | cut -d' ' -f3)
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - >-
    ulimit -n hard;
    ray start --address=$RAY_HEAD_IP:6379 --node-ip-address=$(echo $SSH_CONNECTION | cut -d' ' -f3)
