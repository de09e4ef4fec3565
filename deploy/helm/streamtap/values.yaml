# The model server, usually a Service. Empty means the one in `config`, or else http://vllm:8000.
upstream: ""
# `gen_ai.provider.name`. Empty leaves it to streamtap.
provider: ""

# Build deploy/Dockerfile, and name the place where you pushed it.
image:
  repository: streamtap
  tag: local
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Replicas share nothing. Two, so that one can be drained.
replicaCount: 2

# Listens on IPv6 as well, for a cluster whose pods have such addresses.
ipv6: false

service:
  type: ClusterIP
  port: 8400
  annotations: {}

# The pod's grace period is derived from these.
shutdown:
  # Kubernetes routes to a pod for a few seconds after it has signalled it.
  delaySeconds: 5
  # Make this as long as your longest reply.
  drainSeconds: 600

# Writes each request's record to stdout, as JSON.
logRequests: false

otlp:
  # A base URL such as http://collector:4318. Empty turns OTLP off.
  endpoint: ""
  # grpc, http/protobuf or http/json. Empty leaves it to streamtap.
  protocol: ""

# Any other setting, as TOML, with at most one [[proxy]]. The values above take precedence over it.
config: ""

# For secrets that the configuration names, and for OTEL_* variables.
env: []
envFrom: []
# For certificates and tokenizers.
volumes: []
volumeMounts: []

# Needs the Prometheus Operator.
podMonitor:
  enabled: false
  interval: 15s
  labels: {}

# No CPU limit: a throttled proxy delays tokens. The memory limit leaves room for the 512 MiB
# that the tap may hold by default.
resources:
  requests:
    cpu: 250m
    memory: 128Mi
  limits:
    memory: 1Gi

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
