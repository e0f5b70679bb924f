{{/* Short enough for the suffixes that a StatefulSet adds. */}}
{{- define "tilewright.name" -}}
{{- contains "tilewright" .Release.Name | ternary .Release.Name (printf "%s-tilewright" .Release.Name) | trunc 44 | trimSuffix "-" -}}
{{- end }}

{{- define "tilewright.url" -}}
http://{{ include "tilewright.name" . }}.{{ .Release.Namespace }}.svc:8420
{{- end }}

{{/* Takes the root and a component's name. */}}
{{- define "tilewright.labels" -}}
app.kubernetes.io/name: tilewright
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes the root, a variable's name and a key of the Secret. */}}
{{- define "tilewright.secret" -}}
- name: {{ index . 1 }}
  valueFrom:
    secretKeyRef: { name: {{ (first .).Values.secretName | quote }}, key: {{ last . }} }
{{- end }}

{{- define "tilewright.database" -}}
- name: TILEWRIGHT_DB
  value: {{ required "set database.url to postgresql://USER@HOST/NAME" .Values.database.url | quote }}
{{ include "tilewright.secret" (list . "PGPASSWORD" "database-password") }}
{{- end }}

{{/* What every pod has. With the next, it meets the restricted Pod Security Standard. */}}
{{- define "tilewright.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false # they would add TILEWRIGHT_* variables
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
securityContext: { runAsNonRoot: true, runAsUser: 1000, seccompProfile: { type: RuntimeDefault } }
{{- end }}

{{- define "tilewright.container" -}}
securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
{{- end }}
