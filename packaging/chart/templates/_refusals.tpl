{{/* Fails for each combination that would install, and then be unsafe or lose queries. */}}
{{- define "oblique.refusals" -}}
{{- $config := .config }}
{{- $service := .Values.service }}
{{- $isTarget := eq .Values.role "target" }}

{{- $_ := required "set role to proxy or target" .Values.role }}
{{- $_ := required "set image.repository to where you have pushed the image" .Values.image.repository }}
{{- $_ := required "set certificateSecret to the name of a TLS Secret" .Values.certificateSecret }}
{{- with $config.Error }}{{ fail (printf "config is not TOML: %s" .) }}{{ end }}
{{- range list "acme" "http" "state-dir" }}
  {{- if hasKey $config . }}{{ fail (printf "config has %s, which the chart does not support" .) }}{{ end }}
{{- end }}
{{- range list "https" "http3" "doh" "doh3" "dot" "doq" "dns" }}
  {{- if or (dig . "listen" nil $config) (dig . "proxy-protocol" nil $config) }}
    {{- fail (printf "config sets up the listener [%s]; use the values under `service`" .) }}
  {{- end }}
{{- end }}
{{- if and (not $isTarget) (or $service.plainDns .Values.sharedSecret) }}
  {{- fail "service.plainDns and sharedSecret are only for a target" }}
{{- end }}

{{- /* Behind source NAT every client looks private, and all share one allowance. */}}
{{- if ne $service.externalTrafficPolicy "Local" }}
  {{- fail "service.externalTrafficPolicy must be Local, or every client would have a node's private address" }}
{{- end }}
{{- if and $service.plainDns $service.proxyProtocol }}
  {{- fail "service.plainDns cannot go with service.proxyProtocol: a datagram without the header would look private" }}
{{- end }}
{{- /* The chart cannot see whether the balancer keeps addresses, so private ones earn no trust. */}}
{{- $goesByAddress := and $isTarget (or $service.plainDns $config.tokens) }}
{{- $namesClients := or (get $config "allow-clients") (dig "limits" "allow" nil $config) }}
{{- if and $goesByAddress (ne $service.type "ClusterIP") (not $namesClients) }}
  {{- fail "with plain DNS or tokens, config needs allow-clients: a balancer that hides addresses would let everyone in" }}
{{- end }}

{{- $isMany := gt (int .Values.replicas) 1 }}
{{- if ne (empty .Values.fleetSecret) (empty $config.keys) }}
  {{- fail "fleetSecret and [keys] in config go together" }}
{{- end }}
{{- $hasOwnKey := and $isTarget (not .Values.sharedSecret) (not (dig "keys" "odoh" nil $config)) }}
{{- if and $hasOwnKey $isMany }}
  {{- fail "more than one target needs sharedSecret, or fleetSecret with keys.odoh: otherwise their ODoH keys differ" }}
{{- end }}
{{- if and $hasOwnKey (not .Values.persistence.enabled) }}
  {{- fail "a target with a key of its own needs persistence, or each restart would fail its clients" }}
{{- end }}
{{- if or $isMany (not .Values.persistence.enabled) }}
  {{- if and $config.ech (not (dig "keys" "ech" nil $config)) }}
    {{- fail "[ech] needs one replica with persistence, or a fleet's keys.ech" }}
  {{- end }}
  {{- if and (get $config "pinned-key") (not (dig "keys" "pinned" nil $config)) }}
    {{- fail "pinned-key needs one replica with persistence, or a fleet's keys.pinned" }}
  {{- end }}
{{- end }}
{{- end }}
