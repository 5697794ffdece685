{{- if include "procwitness.wanted" (list . "podMonitor" "PodMonitor") }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "procwitness.metadata" (list . .Values.podMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "procwitness.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      {{- with .Values.podMonitor.interval }}
      interval: {{ . }}
      {{- end }}
      # The alert rules expect this job, and name a host by its instance.
      relabelings:
        - {action: replace, targetLabel: job, replacement: procwitness}
        - {action: replace, targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_node_name]}
        - {action: replace, targetLabel: node, sourceLabels: [__meta_kubernetes_pod_node_name]}
{{- end }}
