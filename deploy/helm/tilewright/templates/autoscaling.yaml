{{- if .Values.autoscaling.enabled }}
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: {{ include "tilewright.name" . }}-metrics
  labels: {{- include "tilewright.labels" (list . "runner") | nindent 4 }}
spec:
  secretTargetRef:
    - { parameter: token, name: {{ quote .Values.secretName }}, key: metrics-token }
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ include "tilewright.name" . }}-runner
  labels: {{- include "tilewright.labels" (list . "runner") | nindent 4 }}
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: StatefulSet, name: {{ include "tilewright.name" . }}-runner }
  minReplicaCount: {{ .Values.autoscaling.minReplicas }}
  maxReplicaCount: {{ .Values.autoscaling.maxReplicas }}
  cooldownPeriod: {{ .Values.autoscaling.idleSeconds }}
  pollingInterval: 15
  triggers:
    - type: metrics-api
      authenticationRef: { name: {{ include "tilewright.name" . }}-metrics }
      metadata:
        url: {{ include "tilewright.url" . }}/metrics
        format: prometheus
        valueLocation: tilewright_queue_depth
        targetValue: {{ quote .Values.autoscaling.jobsPerRunner }}
        authMode: bearer
{{- end }}
