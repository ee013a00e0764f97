image:
  # Required: where you pushed the image that the Dockerfile builds.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  pullSecrets: []

# Required: the brokers, as host:port,host:port.
kafka: ""

# Required: an existing Secret with the keys DAYPART_HTTP_TOKEN and DAYPART_REDIS. It may also have
# DAYPART_KAFKA_PASSWORD, DAYPART_KAFKA_OPTIONS and DAYPART_SCHEMA_REGISTRY.
secret: ""

# An existing Secret of certificates and keys, mounted at /etc/daypart/tls.
tlsSecret: ""

# Other DAYPART_* variables, the same for every worker. Secrets are rejected here.
settings: {}

# The text of the configuration file: --set-file config=daypart.toml. It is stored in a ConfigMap,
# so keep credentials out of it.
config: ""

serviceAccount:
  create: true
  # The release's name if empty; with `create: false`, the namespace's default account.
  name: ""
  annotations: {}
  automountToken: false

# Added to every pod.
extraVolumes: []
extraVolumeMounts: []

# A CronJob that runs `daypart retrain`.
retrain:
  enabled: false
  schedule: "0 4 * * 1"
  timeZone: Etc/UTC
  args: []
  activeDeadlineSeconds: 21600
  resources:
    requests:
      cpu: 2
      memory: 4Gi

# One Deployment for each role: profiles, rerank or both. Set a role to null to drop it.
# A role's entry may also hold its own `resources`.
workers:
  profiles:
    replicas: 1
  rerank:
    replicas: 2

# A worker is one Python process, so add replicas rather than cores.
resources:
  requests:
    cpu: 1
    memory: 1Gi
  limits:
    memory: 2Gi

service:
  port: 6066

# Needs the Prometheus Operator.
podMonitor:
  enabled: false
  labels: {}

podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
