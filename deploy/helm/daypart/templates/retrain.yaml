{{- if .Values.retrain.enabled }}
apiVersion: batch/v1
kind: CronJob
metadata:
  # Kubernetes limits a CronJob's name to 52 characters.
  name: {{ include "daypart.name" . | trunc 44 | trimSuffix "-" }}-retrain
  labels: {{- include "daypart.labels" . | nindent 4 }}
spec:
  schedule: {{ .Values.retrain.schedule | quote }}
  timeZone: {{ .Values.retrain.timeZone | quote }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      activeDeadlineSeconds: {{ int64 .Values.retrain.activeDeadlineSeconds }}
      template:
        metadata:
          labels: {{- include "daypart.labels" . | nindent 12 }}
            app.kubernetes.io/component: retrain
            {{- with .Values.podLabels }}{{ toYaml . | nindent 12 }}{{ end }}
          annotations: {{- toYaml .Values.podAnnotations | nindent 12 }}
        spec:
          restartPolicy: Never
          {{- include "daypart.pod" . | nindent 10 }}
          containers:
            - name: retrain
              {{- include "daypart.container" . | nindent 14 }}
              args:
                - retrain
                - --allow-no-gain
                {{- range .Values.retrain.args }}
                - {{ include "daypart.formatScalar" . | quote }}
                {{- end }}
              env: {{- include "daypart.environment" . | nindent 16 }}
              resources: {{- toYaml .Values.retrain.resources | nindent 16 }}
{{- end }}
