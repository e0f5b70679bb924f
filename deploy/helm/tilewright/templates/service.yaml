{{- $image := required "set service.image to an image built from the Dockerfile" .Values.service.image }}
{{- $tokens := list (list "runners" "runner" "runner-token") }}
{{- if .Values.autoscaling.enabled }}
{{- $tokens = append $tokens (list "metrics" "read" "metrics-token") }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "tilewright.name" . }}
  labels: {{- include "tilewright.labels" (list . "service") | nindent 4 }}
spec:
  replicas: {{ .Values.service.replicas }}
  strategy: { type: Recreate } # an old release must not run on a database that a new one has migrated
  selector:
    matchLabels: {{- include "tilewright.labels" (list . "service") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "tilewright.labels" (list . "service") | nindent 8 }}
    spec:
      {{- include "tilewright.pod" . | nindent 6 }}
      # The first of these migrates the database, under a lock, however long that takes. Each stores one token.
      initContainers:
        {{- range $tokens }}
        - name: {{ last . }}
          image: {{ quote $image }}
          args: [token, create, {{ first . }}, --scope, {{ index . 1 }}, --adopt]
          env:
            {{- include "tilewright.database" $ | nindent 12 }}
            {{- include "tilewright.secret" (list $ "TILEWRIGHT_TOKEN" (last .)) | nindent 12 }}
          resources: {{ toJson $.Values.service.resources }}
          {{- include "tilewright.container" $ | nindent 10 }}
        {{- end }}
      containers:
        - name: service
          image: {{ quote $image }}
          args: [serve, --host, 0.0.0.0, --json-log{{ range .Values.service.allowedHosts }}, --allowed-host, {{ quote . }}{{ end }}]
          env: {{- include "tilewright.database" . | nindent 12 }}
          ports: [{ name: http, containerPort: 8420 }]
          startupProbe: { httpGet: { path: /healthz, port: http }, periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 60 }
          readinessProbe: { httpGet: { path: /healthz, port: http }, timeoutSeconds: 5 }
          # Not /healthz: a restart does not bring a database back.
          livenessProbe: { tcpSocket: { port: http } }
          resources: {{ toJson .Values.service.resources }}
          {{- include "tilewright.container" . | nindent 10 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "tilewright.name" . }}
  labels: {{- include "tilewright.labels" (list . "service") | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "tilewright.labels" (list . "service") | nindent 4 }}
  ports: [{ name: http, port: 8420, targetPort: http }]
