{{- with .Values.config }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "daypart.name" $ }}
  labels: {{- include "daypart.labels" $ | nindent 4 }}
data:
  daypart.toml: {{ toJson . }}
{{- end }}
