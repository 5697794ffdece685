image:
  # The name that the archive of `make image` has once it is imported. Set it to where you pushed the image.
  repository: localhost/procwitness
  # The default is the chart's appVersion. A digest, such as sha256:..., wins over the tag.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The daemon's config.toml. The chart sets the socket, the directories and [metrics].
config: ""
# A Secret whose keys become files beside config.toml, for [tls] and [ship].
secretName: ""
# Where each node keeps its bundles, episodes and host key. The systemd service has /var/lib/procwitness.
stateDir: /var/lib/procwitness-pod

# /metrics on the node's addresses, without authentication.
metrics:
  enabled: false
  # Not 9714, which the systemd service on the same node may have.
  port: 9716

# For the Prometheus Operator. "auto" is on if metrics are, and the cluster knows the kind.
podMonitor:
  enabled: auto
  labels: {}
  interval: 30s
prometheusRule:
  enabled: auto
  labels: {}

# No CPU limit: it would make reads miss their deadlines. The daemon cuts collections short at 640 MiB.
resources:
  requests: {cpu: 20m, memory: 96Mi}
  limits: {memory: 1Gi}

# It is needed most on a node that is tainted, or short of memory.
priorityClassName: system-node-critical
tolerations:
  - operator: Exists
nodeSelector:
  kubernetes.io/os: linux
affinity: {}

updateStrategy:
  type: RollingUpdate
  rollingUpdate: {maxUnavailable: 10%}

# Each runs `procwitness status --probe`. They are patient, as the node may be sick.
startupProbe: {periodSeconds: 5, timeoutSeconds: 20, failureThreshold: 60}
readinessProbe: {periodSeconds: 60, timeoutSeconds: 20, failureThreshold: 2}
livenessProbe: {periodSeconds: 60, timeoutSeconds: 20, failureThreshold: 3}

# Not privileged. docs/operating/kubernetes.md says what each of these is for.
securityContext:
  runAsUser: 0
  runAsGroup: 0
  privileged: false
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
    add: [SYS_ADMIN, SYS_PTRACE, DAC_READ_SEARCH, FOWNER, SYSLOG, IPC_LOCK, IPC_OWNER, SYS_RESOURCE, NET_ADMIN]
  seccompProfile: {type: RuntimeDefault}
  appArmorProfile: {type: Unconfined}
  seLinuxOptions: {type: spc_t}

podLabels: {}
podAnnotations: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
