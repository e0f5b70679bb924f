# A StatefulSet, because a device is named after its pod, and a Deployment would add a device at every restart.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "tilewright.name" . }}-runner
  labels: {{- include "tilewright.labels" (list . "runner") | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.runner.replicas }}
  {{- end }}
  podManagementPolicy: Parallel
  serviceName: {{ include "tilewright.name" . }}-runner
  selector:
    matchLabels: {{- include "tilewright.labels" (list . "runner") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "tilewright.labels" (list . "runner") | nindent 8 }}
    spec:
      {{- include "tilewright.pod" . | nindent 6 }}
      {{- with .Values.runner.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      nodeSelector: {{ toJson .Values.runner.nodeSelector }}
      tolerations: {{ toJson .Values.runner.tolerations }}
      containers:
        - name: runner
          image: {{ required "set runner.image to an image built with EXTRAS=cuda13 or cuda12" .Values.runner.image | quote }}
          args: [runner, --json-log{{ if .Values.runner.allowUploadedKernels }}, --allow-uploaded-kernels{{ end }}]
          env:
            - { name: TILEWRIGHT_SERVER, value: {{ include "tilewright.url" . | quote }} }
            - { name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility" }
            {{- include "tilewright.secret" (list . "TILEWRIGHT_TOKEN" "runner-token") | nindent 12 }}
          resources: {{ toJson .Values.runner.resources }}
          {{- include "tilewright.container" . | nindent 10 }}
