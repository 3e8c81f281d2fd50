{{- $name := include "oblique.name" . -}}
# Each pod has a name that lasts, by which it finds its state and its machine file.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "oblique.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ $name }}-metrics
  podManagementPolicy: Parallel
  # A balancer needs a while to find a new pod, before the next is taken from it.
  minReadySeconds: {{ .Values.drain.beforeStopSeconds }}
  selector:
    matchLabels: {{- include "oblique.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "oblique.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ include "oblique.config" . | sha256sum }}
    spec:
      terminationGracePeriodSeconds: {{ add .Values.drain.beforeStopSeconds .Values.drain.timeoutSeconds 5 }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        # Otherwise each start would open the stored keys to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
        # A daemon advertises the ports that it listens on, so they must be the public ones.
        sysctls:
          - {name: net.ipv4.ip_unprivileged_port_start, value: "0"}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "oblique.selector" . | nindent 14 }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      containers:
        - name: {{ .Values.role }}
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          command: [oblique-{{ .Values.role }}, --config, /etc/oblique/config/{{ .Values.role }}.toml]
          env:
            - name: POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          ports:
            - {name: metrics, containerPort: {{ include "oblique.metricsPort" . }}}
            {{- range $table, $listener := include "oblique.listeners" . | fromYaml }}
            {{- range $listener.protocols }}
            - {name: {{ $table }}-{{ lower . }}, containerPort: {{ $listener.port }}, protocol: {{ . }}}
            {{- end }}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 3
            timeoutSeconds: 3
          resources: {{ toJson .Values.resources }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/oblique}
            - {name: config, mountPath: /etc/oblique/config, readOnly: true}
            # With a subPath, a renewed certificate would never arrive.
            - {name: certificate, mountPath: /etc/oblique/certificate, readOnly: true}
            {{- if .Values.sharedSecret }}
            - {name: shared, mountPath: /etc/oblique/shared, readOnly: true}
            {{- end }}
            {{- if .Values.fleetSecret }}
            - {name: fleet, mountPath: /etc/oblique/machine.json, subPathExpr: $(POD).machine.json, readOnly: true}
            {{- end }}
            {{- range $index, $secret := .Values.secrets }}
            - {name: secret-{{ $index }}, mountPath: /etc/oblique/secrets/{{ $secret }}, readOnly: true}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ $name }}}}
        {{- $secrets := dict "certificate" .Values.certificateSecret "shared" .Values.sharedSecret "fleet" .Values.fleetSecret }}
        {{- range $index, $secret := .Values.secrets }}
        {{- $_ := set $secrets (printf "secret-%d" $index) $secret }}
        {{- end }}
        {{- range $volume, $secret := $secrets }}
        {{- if $secret }}
        - {name: {{ $volume }}, secret: {secretName: {{ quote $secret }}, defaultMode: 0440}}
        {{- end }}
        {{- end }}
  {{- if not .Values.persistence.enabled }}
        - {name: state, emptyDir: {}}
  {{- else }}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ .Values.persistence.size }}}}
        {{- with .Values.persistence.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
  {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- include "oblique.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "oblique.selector" . | nindent 6 }}
