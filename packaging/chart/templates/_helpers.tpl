{{/* The alerts expect a job whose name starts with `oblique`. */}}
{{- define "oblique.name" -}}
{{ if not (hasPrefix "oblique" .Release.Name) }}oblique-{{ end }}{{ .Release.Name }}
{{- end }}

{{- define "oblique.selector" -}}
app.kubernetes.io/name: oblique
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "oblique.labels" -}}
{{ include "oblique.selector" . }}
app.kubernetes.io/component: {{ .Values.role }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Each listener by its table in the config, from which the pod's and the Service's ports come too. */}}
{{- define "oblique.listeners" -}}
{{- $hasUdp := not .Values.service.proxyProtocol }}
{{- if eq .Values.role "proxy" }}
https: {port: 443, protocols: [TCP]}
{{- if $hasUdp }}
http3: {port: 443, protocols: [UDP]}
{{- end }}
{{- else }}
doh: {port: 443, protocols: [TCP]}
dot: {port: 853, protocols: [TCP]}
{{- if $hasUdp }}
doh3: {port: 443, protocols: [UDP]}
doq: {port: 853, protocols: [UDP]}
{{- end }}
{{- if .Values.service.plainDns }}
dns: {port: 53, protocols: [TCP, UDP]}
{{- end }}
{{- end }}
{{- end }}

{{- define "oblique.metricsPort" -}}
{{ eq .Values.role "proxy" | ternary 9531 9532 }}
{{- end }}
