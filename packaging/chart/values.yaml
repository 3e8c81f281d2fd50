# `proxy` or `target`. The two protect a client only if different people run them.
role: ""
replicas: 1

image:
  # Where you have pushed the image.
  repository: ""
  # By default, the chart's version.
  tag: ""
  pullSecrets: []

# A Secret of type kubernetes.io/tls, as cert-manager makes. A renewal needs no restart.
certificateSecret: ""

# More than one target needs one of these two.
# A Secret whose entry `secret` is the file of `odoh.shared-secret`.
sharedSecret: ""
# A Secret with an entry POD.machine.json for each pod. Put the rest of `[keys]` in `config`.
fleetSecret: ""

# The daemon's TOML, without what the chart sets: listeners, certificate, state folder and drain.
config: ""
# Further Secrets, which `config` can name as /etc/oblique/secrets/NAME/ENTRY.
secrets: []

service:
  # LoadBalancer, NodePort or ClusterIP.
  type: LoadBalancer
  # Only `Local` is taken, since `Cluster` hides the addresses of clients.
  externalTrafficPolicy: Local
  ipFamilyPolicy: PreferDualStack
  annotations: {}
  # The networks of a balancer that hides those addresses itself, and sends a PROXY header instead.
  # The daemon then serves only TCP.
  proxyProtocol: []
  # Whether a target also serves plain DNS.
  plainDns: false

drain:
  # How long a pod that is told to stop goes on serving, while the balancer lets go of it.
  beforeStopSeconds: 15
  # How long open queries then get.
  timeoutSeconds: 5

# A volume for each pod's state folder, which holds a target's own keys and the rules of `oblique ctl`.
persistence:
  enabled: true
  size: 1Gi
  storageClassName: ""

# The daemon fits its cache and connections to the limit on memory.
resources:
  requests: {cpu: 250m, memory: 512Mi}
  limits: {memory: 512Mi}
nodeSelector: {}
tolerations: []

monitoring:
  # These two need the Prometheus operator.
  serviceMonitor: false
  alerts: false
  # A ConfigMap for Grafana's sidecar. Turn it and `alerts` on in only one release of a cluster.
  dashboards: false
  # The labels by which your Prometheus selects ServiceMonitors and rules.
  labels: {}
  # The overview dashboard groups pods by this.
  site: main
