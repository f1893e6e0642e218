# Built from deploy/Containerfile. The tag defaults to the chart's appVersion.
image:
  repository: rackqual
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Each gets a Job. `rackqual fleet hosts --format json` writes a values file that sets this.
nodes: []
#  - name: gpu001
#    dpus: [10.1.0.1]
#    gpus: 4  # In place of active.gpus.

active:
  # For `rackqual run`, such as [--profile=quick].
  flags: []
  # The text of a plan file: --set-file active.plan=h100.toml
  plan: ""
  # As many as each node offers, so that no other pod has one. A number is the most to ask for.
  gpus: all
  # Whether Helm asks the cluster what its nodes offer, for the fabric's Job too. It must be allowed
  # to list them. `helm template` never asks.
  fitToNode: true
  # It counts time in the queue, too. Raise it for a burn-in.
  deadlineSeconds: 7200
  # A Secret with the files of ~/.config/rackqual, for nodes with DPUs.
  keysSecret: ""
  priorityClassName: ""
  resources: {}

# One indexed Job that tests the network between the nodes, in place of a Job for each.
# It needs Kubernetes 1.29 or later.
fabric:
  enabled: false
  # For `rackqual fleet fabric`, such as [--profile=quick].
  flags: []
  plan: ""
  # The text of a topology file, under 1 MiB: --set-file fabric.topology=topology.conf
  topology: ""
  # Every pod asks for the same count, so a node that offers fewer is not tested. With `all`, it is
  # what most of the nodes offer.
  gpus: all
  # Add what the RDMA device plugin offers, such as {limits: {rdma/hca: 1}}.
  resources: {}
  # RDMA pins memory.
  capabilities: [IPC_LOCK]
  # Without it, attach the rails through annotations such as k8s.v1.cni.cncf.io/networks.
  hostNetwork: true
  annotations: {}
  # Labels that just the listed nodes have. Without them each pod holds the whole list,
  # which is too much for a thousand nodes.
  nodeSelector: {}
  # The controller's UDP port.
  port: 7421
  # How long the scan waits for pods to start, before it goes on without them.
  waitSeconds: 600
  # Raise it for a burn-in.
  deadlineSeconds: 7200
  priorityClassName: ""

passive:
  enabled: true
  # For `rackqual watch`, such as [--check=node.health].
  flags: []
  plan: ""
  intervalSeconds: 60
  nodeSelector:
    nvidia.com/gpu.present: "true"
  # The host's folder for node_exporter's textfile collector, if metrics are wanted.
  textfileDirectory: ""
  resources:
    requests: {cpu: 10m, memory: 64Mi}

# The device plugin's name for a GPU: amd.com/gpu for AMD's.
gpuResource: nvidia.com/gpu
# What `all` means if no listed node says how many GPUs it has.
unknownGpus: 8
# The host's folder in which each Job also leaves its journal, and the DaemonSet its readings.
stateDirectory: /var/lib/rackqual
# Set it if NVIDIA's is not the default runtime.
runtimeClassName: ""
# The kernel's log cannot be read without it.
privileged: true
# Nodes under test are often cordoned or tainted.
tolerations:
  - operator: Exists
