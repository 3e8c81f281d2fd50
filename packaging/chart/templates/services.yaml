apiVersion: v1
kind: Service
metadata:
  name: {{ include "oblique.name" . }}
  labels: {{- include "oblique.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  {{- if ne .Values.service.type "ClusterIP" }}
  externalTrafficPolicy: {{ .Values.service.externalTrafficPolicy }}
  {{- end }}
  ipFamilyPolicy: {{ .Values.service.ipFamilyPolicy }}
  selector: {{- include "oblique.selector" . | nindent 4 }}
  ports:
    {{- range $table, $listener := include "oblique.listeners" . | fromYaml }}
    {{- range $listener.protocols }}
    - {name: {{ $table }}-{{ lower . }}, port: {{ $listener.port }}, protocol: {{ . }}}
    {{- end }}
    {{- end }}
---
# The metrics have no authentication, so they stay off the public Service.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "oblique.name" . }}-metrics
  labels: {{- include "oblique.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "oblique.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ include "oblique.metricsPort" . }}}
