{{- define "daypart.name" -}}
{{ contains "daypart" .Release.Name | ternary .Release.Name (printf "%s-daypart" .Release.Name) | trunc 53 | trimSuffix "-" }}
{{- end }}

{{- define "daypart.labels" -}}
app.kubernetes.io/name: daypart
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Helm parses numbers as floats, which print as 1e+06 unless they go through JSON. */}}
{{- define "daypart.formatScalar" -}}
{{ kindIs "string" . | ternary . (toJson .) }}
{{- end }}

{{- define "daypart.serviceAccountName" -}}
{{- $account := .Values.serviceAccount -}}
{{ $account.name | default ($account.create | ternary (include "daypart.name" .) "default") | quote }}
{{- end }}

{{- define "daypart.environment" -}}
- name: DAYPART_KAFKA
  value: {{ .Values.kafka | quote }}
{{- if .Values.config }}
{{- if hasKey .Values.settings "DAYPART_CONFIG" }}
{{- fail "DAYPART_CONFIG is set by the chart when config is given, not in settings" }}
{{- end }}
- name: DAYPART_CONFIG
  value: /etc/daypart/config/daypart.toml
{{- end }}
{{- range $name, $optional := dict "DAYPART_HTTP_TOKEN" false "DAYPART_REDIS" false "DAYPART_KAFKA_PASSWORD" true "DAYPART_KAFKA_OPTIONS" true "DAYPART_SCHEMA_REGISTRY" true }}
{{- if hasKey $.Values.settings $name }}
{{- fail (printf "%s belongs in the Secret %s, not in settings" $name $.Values.secret) }}
{{- end }}
- name: {{ $name }}
  valueFrom:
    secretKeyRef: { name: {{ $.Values.secret | quote }}, key: {{ $name }}, optional: {{ $optional }} }
{{- end }}
{{- range $name, $value := .Values.settings }}
{{- if has $name (list "DAYPART_HTTP" "DAYPART_KAFKA" "DAYPART_ROLE") }}
{{- fail (printf "%s is set by the chart, not in settings" $name) }}
{{- end }}
- name: {{ $name | quote }}
  value: {{ include "daypart.formatScalar" $value | quote }}
{{- end }}
{{- end }}

{{/* The fields that the pods of the workers and of the CronJob share. */}}
{{- define "daypart.pod" -}}
serviceAccountName: {{ include "daypart.serviceAccountName" . }}
automountServiceAccountToken: {{ .Values.serviceAccount.automountToken }}
# A Service's links would arrive as DAYPART_* variables.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  fsGroup: 10001
  seccompProfile: { type: RuntimeDefault }
imagePullSecrets: {{- toYaml .Values.image.pullSecrets | nindent 2 }}
nodeSelector: {{- toYaml .Values.nodeSelector | nindent 2 }}
tolerations: {{- toYaml .Values.tolerations | nindent 2 }}
affinity: {{- toYaml .Values.affinity | nindent 2 }}
volumes:
  {{- with .Values.tlsSecret }}
  - name: tls
    secret: { secretName: {{ quote . }}, defaultMode: 0440 }
  {{- end }}
  {{- if .Values.config }}
  - name: config
    configMap: { name: {{ include "daypart.name" . }} }
  {{- end }}
  {{- with .Values.extraVolumes }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}

{{/* The fields that their containers share. */}}
{{- define "daypart.container" -}}
image: "{{ .Values.image.repository }}:{{ include "daypart.formatScalar" (.Values.image.tag | default .Chart.AppVersion) }}"
securityContext:
  allowPrivilegeEscalation: false
  capabilities: { drop: [ALL] }
volumeMounts:
  {{- if .Values.tlsSecret }}
  - { name: tls, mountPath: /etc/daypart/tls, readOnly: true }
  {{- end }}
  {{- if .Values.config }}
  - { name: config, mountPath: /etc/daypart/config, readOnly: true }
  {{- end }}
  {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}
