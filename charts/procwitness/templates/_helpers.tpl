{{- define "procwitness.name" -}}
{{- ternary .Release.Name (print .Release.Name "-procwitness") (contains "procwitness" .Release.Name) | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "procwitness.selector" -}}
app.kubernetes.io/name: procwitness
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "procwitness.labels" -}}
{{ include "procwitness.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | replace "+" "_" | trunc 63 | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- /* Takes the chart's context, and more labels. */}}
{{- define "procwitness.metadata" -}}
{{- $top := first . -}}
name: {{ include "procwitness.name" $top }}
namespace: {{ $top.Release.Namespace | quote }}
labels: {{- merge (include "procwitness.labels" $top | fromYaml) (last . | default dict) | toYaml | nindent 2 }}
{{- end }}

{{- define "procwitness.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion | replace "+" "_" }}{{ end }}
{{- end -}}
{{- end }}

{{- define "procwitness.config" -}}
{{- $config := .Values.config | default "" -}}
{{- if regexMatch `(?m)^\s*(\[\s*metrics\s*\]|metrics\s*[.=])` $config -}}
{{- fail "config may not set [metrics]: use the values metrics.enabled and metrics.port" -}}
{{- end -}}
{{ $config }}
{{ if .Values.metrics.enabled -}}
[metrics]
listen = ":{{ int .Values.metrics.port }}"
{{ end -}}
{{- end }}

{{- /* Takes the chart's context, a value's name and a kind of the Prometheus Operator. It is empty for no. */}}
{{- define "procwitness.wanted" -}}
{{- $top := index . 0 -}}
{{- $enabled := toString (index $top.Values (index . 1)).enabled -}}
{{- if eq $enabled "true" -}}
{{- if not $top.Values.metrics.enabled -}}
{{- fail (print (index . 1) ".enabled needs metrics.enabled=true, which opens a port on each node") -}}
{{- end -}}
yes
{{- else if and (eq $enabled "auto") $top.Values.metrics.enabled -}}
{{- if $top.Capabilities.APIVersions.Has (print "monitoring.coreos.com/v1/" (index . 2)) }}yes{{ end -}}
{{- end -}}
{{- end }}
