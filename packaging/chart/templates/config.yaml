apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "oblique.name" . }}
  labels: {{- include "oblique.labels" . | nindent 4 }}
data:
  {{ .Values.role }}.toml: | {{- include "oblique.config" . | nindent 4 }}
