{{- if include "procwitness.wanted" (list . "prometheusRule" "PrometheusRule") }}
{{- $rules := .Files.Get "files/alerts.yml" | fromYaml }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "procwitness.metadata" (list . .Values.prometheusRule.labels) | nindent 2 }}
spec:
  groups: {{- required "files/alerts.yml must be a link to contrib/prometheus/alerts.yml" $rules.groups | toYaml | nindent 4 }}
{{- end }}
