{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "daypart.name" . }}
  labels: {{- include "daypart.labels" . | fromYaml | merge (dict) .Values.podMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "daypart.labels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      path: /metrics
      authorization:
        credentials: { name: {{ .Values.secret | quote }}, key: DAYPART_HTTP_TOKEN }
{{- end }}
