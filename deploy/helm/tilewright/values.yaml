# docs/guide/clusters.md has the steps. The two images and the database have no default.

database:
  # postgresql://USER@HOST/NAME, without the password.
  url: ""

# A Secret that you make, with the keys database-password, runner-token and, for autoscaling, metrics-token.
secretName: tilewright

imagePullSecrets: []

service:
  # The Dockerfile as it is.
  image: ""
  replicas: 1
  type: ClusterIP
  # The public names of the proxies in front of it.
  allowedHosts: []
  resources:
    requests: { cpu: 500m, memory: 1Gi }

runner:
  # The Dockerfile with --build-arg EXTRAS=cuda13 (or cuda12).
  image: ""
  # Each has one GPU. Autoscaling overrides the number.
  replicas: 1
  allowUploadedKernels: false
  runtimeClassName: ""
  nodeSelector: {}
  tolerations:
    - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
  resources:
    # Compiling uses every core that it is given.
    requests: { cpu: "4", memory: 16Gi }
    limits: { nvidia.com/gpu: 1 }

# Needs KEDA 2.14 or later in the cluster.
autoscaling:
  enabled: false
  minReplicas: 0
  maxReplicas: 8
  # Queued and running jobs for each runner.
  jobsPerRunner: 4
  # How long the queue stays empty before the last GPU is given back.
  idleSeconds: 120
