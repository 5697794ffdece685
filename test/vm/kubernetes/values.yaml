# Besides the metrics, only times differ from the defaults, for the emulated processor.
metrics: {enabled: true}
startupProbe: {timeoutSeconds: 120}
readinessProbe: {timeoutSeconds: 120}
livenessProbe: {timeoutSeconds: 120}
config: |
  [collect]
  timeout = "2m"
  surface_timeout = "20s"
  [scan]
  interval = "1m"
  [episodes]
  interval = "30s"
