{{- $security := deepCopy .Values.securityContext -}}
{{- $annotations := dict "checksum/config" (include "procwitness.config" . | sha256sum) -}}
{{- /* Before Kubernetes 1.30, AppArmor was set by an annotation. */ -}}
{{- if and $security.appArmorProfile (semverCompare "<1.30-0" .Capabilities.KubeVersion.Version) -}}
{{- $profile := $security.appArmorProfile -}}
{{- $names := dict "Unconfined" "unconfined" "RuntimeDefault" "runtime/default" "Localhost" (print "localhost/" $profile.localhostProfile) -}}
{{- $_ := set $annotations "container.apparmor.security.beta.kubernetes.io/procwitness" (get $names $profile.type) -}}
{{- $_ := unset $security "appArmorProfile" -}}
{{- end -}}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "procwitness.metadata" (list . dict) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "procwitness.selector" . | nindent 6 }}
  {{- with .Values.updateStrategy }}
  updateStrategy: {{- toYaml (ternary (pick . "type") . (eq (toString .type) "OnDelete")) | nindent 4 }}
  {{- end }}
  template:
    metadata:
      labels: {{- merge (include "procwitness.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations: {{- merge $annotations (.Values.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      hostPID: true
      # This also gives the pod the node's host name, and lets it start where pod networking is broken.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      {{- range $key := list "priorityClassName" "tolerations" "nodeSelector" "affinity" "imagePullSecrets" }}
      {{- with index $.Values $key }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: procwitness
          image: {{ include "procwitness.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - daemon
            - --config=/etc/procwitness/config.toml
            - --runtime-dir=/run/procwitness
            - --socket=/run/procwitness/api.sock
            - --state-dir=/var/lib/procwitness
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            # The node's own leak budget. A volume would go stale if the directory were removed and made again.
            - {name: PROCWITNESS_BUDGET_DIR, value: /proc/1/root/run/procwitness}
            - {name: GOMEMLIMIT, value: 512MiB}
            - {name: GOMAXPROCS, value: "4"}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- if .Values.metrics.enabled }}
          ports:
            - {name: metrics, containerPort: {{ int .Values.metrics.port }}}
          {{- end }}
          {{- range $probe := list "startupProbe" "readinessProbe" "livenessProbe" }}
          {{- with index $.Values $probe }}
          {{ $probe }}:
            exec:
              command: [procwitness, status, --probe]
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- end }}
          {{- with .Values.resources }}
          resources: {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext: {{- toYaml $security | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/procwitness, readOnly: true}
            - {name: run, mountPath: /run/procwitness}
            - {name: state, mountPath: /var/lib/procwitness}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          projected:
            defaultMode: 256 # 0400
            sources:
              - configMap: {name: {{ include "procwitness.name" . }}}
              {{- with .Values.secretName }}
              - secret: {name: {{ quote . }}}
              {{- end }}
        - name: run
          emptyDir: {medium: Memory, sizeLimit: 64Mi}
        - name: state
          hostPath: {path: {{ quote .Values.stateDir }}, type: DirectoryOrCreate}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
