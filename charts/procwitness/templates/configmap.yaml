apiVersion: v1
kind: ConfigMap
metadata: {{- include "procwitness.metadata" (list . dict) | nindent 2 }}
data:
  config.toml: {{ include "procwitness.config" . | toJson }}
