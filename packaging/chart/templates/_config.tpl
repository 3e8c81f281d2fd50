{{/* The daemon's config file: the operator's `config`, and what the chart sets. */}}
{{- define "oblique.config" -}}
{{- $config := fromToml .Values.config }}
{{- include "oblique.refusals" (dict "Values" .Values "config" $config) }}

{{- $own := dict
  "tls" (dict "certificate" "/etc/oblique/certificate/tls.crt")
  "service" (dict
    "metrics" (printf "[::]:%s" (include "oblique.metricsPort" .))
    "drain-before-stop" (printf "%ds" (int .Values.drain.beforeStopSeconds))
    "drain-timeout" (printf "%ds" (int .Values.drain.timeoutSeconds))) }}
{{- if not (dig "keys" "tls" "" $config) }}
  {{- $_ := set $own.tls "key" "/etc/oblique/certificate/tls.key" }}
{{- end }}
{{- range $table, $listener := include "oblique.listeners" . | fromYaml }}
  {{- $settings := dict "listen" (printf "[::]:%d" (int $listener.port)) }}
  {{- with $.Values.service.proxyProtocol }}{{ $_ := set $settings "proxy-protocol" . }}{{ end }}
  {{- $_ := set $own $table $settings }}
{{- end }}
{{- if .Values.sharedSecret }}
  {{- $_ := set $own "odoh" (dict "shared-secret" "/etc/oblique/shared/secret") }}
{{- end }}
{{- if .Values.fleetSecret }}
  {{- $_ := set $own "keys" (dict "machine" "/etc/oblique/machine.json") }}
{{- end }}

{{- range $table, $settings := $own }}
  {{- range $key, $_ := $settings }}
    {{- if dig $table $key nil $config }}
      {{- fail (printf "config has %s.%s, which the chart sets" $table $key) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- mergeOverwrite $config $own | toToml }}
{{- end }}
