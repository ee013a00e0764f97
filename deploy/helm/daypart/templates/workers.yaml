{{- range $role, $worker := .Values.workers }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "daypart.name" $ }}-{{ $role }}
  labels: {{- include "daypart.labels" $ | nindent 4 }}
spec:
  replicas: {{ $worker.replicas }}
  selector:
    matchLabels: {{- include "daypart.labels" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $role }}
  template:
    metadata:
      labels: {{- include "daypart.labels" $ | nindent 8 }}
        app.kubernetes.io/component: {{ $role }}
        daypart/reranks: {{ ne $role "profiles" | quote }}
        {{- with $.Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        # A worker reads the file once, so a change must restart it.
        checksum/config: {{ sha256sum $.Values.config | quote }}
        {{- with $.Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- include "daypart.pod" $ | nindent 6 }}
      containers:
        - name: worker
          {{- include "daypart.container" $ | nindent 10 }}
          env:
            - name: DAYPART_ROLE
              value: {{ $role }}
            {{- include "daypart.environment" $ | nindent 12 }}
          ports:
            - { name: http, containerPort: 6066 }
          # On another CPU model than the one that built the image, the kernels are compiled again.
          startupProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 3
          # The Service needs time to stop routing requests to a terminating pod.
          lifecycle:
            preStop:
              exec: { command: [sleep, "5"] }
          resources: {{- toYaml ($worker.resources | default $.Values.resources) | nindent 12 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "daypart.name" $ }}-{{ $role }}
  labels: {{- include "daypart.labels" $ | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "daypart.labels" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $role }}
{{- end }}
