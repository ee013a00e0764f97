apiVersion: v1
kind: Service
metadata:
  name: {{ include "daypart.name" . }}
  labels: {{- include "daypart.labels" . | nindent 4 }}
spec:
  selector: {{- include "daypart.labels" . | nindent 4 }}
    daypart/reranks: "true"
  ports:
    - { name: http, port: {{ .Values.service.port }}, targetPort: http }
