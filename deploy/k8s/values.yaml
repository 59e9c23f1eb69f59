# The rules, as in a rules file. Edits apply without a restart. Quote a name, key
# or value that looks like a number or a boolean: "007", "NO".
rules: []
#  - {name: api, limit: 1000/s}
#  - {name: plan, quota: 1000000/month}

# Or a ConfigMap of your own, with the key rules.yaml.
existingRulesConfigMap: ""

image:
  # What `make image` builds. No image is published.
  repository: localhost/ration
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Other namespaces that get a copy of the applications' Secret. They must exist.
clientNamespaces: []

clusterDomain: cluster.local
logLevel: info

tls:
  # A Secret with ca.crt, tls.crt and tls.key, in place of generated ones. The
  # certificate must name NAME-leader.NAMESPACE.svc and NAME-agent.NAMESPACE.svc.
  existingSecret: ""

tokens:
  # A Secret with leader.tokens, agent.tokens and use.token, in place of
  # generated ones. Monitors also need read.token, and rationctl admin.token.
  existingSecret: ""
  # More tokens to generate, each as NAME.token.
  extra: []
  #  - {name: shop, role: use, prefixes: [shop/]}

leader:
  replicas: 3
  # No CPU limit: a throttled leader renews its term late.
  resources:
    requests: {cpu: 250m, memory: 128Mi}
    limits: {memory: 2Gi}
  extraArgs: []
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

agent:
  # How long a stopping daemon serves while its node's Service forgets it.
  lingerSeconds: 5
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 1Gi}
  extraArgs: []
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  # A pod can reach only its own node's daemon, so every node needs one.
  tolerations:
    - operator: Exists
  affinity: {}

etcd:
  # Your own etcd, as HOST:PORT, in place of the chart's three members.
  endpoints: []
  # A Secret with ca.crt, tls.crt and tls.key. For your own etcd it is the
  # leaders' client certificate, and without it they use no TLS. For the chart's
  # it replaces the generated one, and must name NAME-etcd-N.NAMESPACE.svc.
  existingSecret: ""
  # Where in etcd this installation lives.
  prefix: /ration

  # The rest is for the chart's own members.
  storage:
    size: 8Gi
    # Empty means the cluster's default.
    className: ""
  # Names the directory on each volume that holds the data. Change it only to restore.
  generation: 1
  restore:
    # Stops the leaders and etcd, and unpacks a snapshot as the generation above.
    enabled: false
    # Any image with etcdutl on its PATH, of the same minor version as Ration's etcd.
    image: gcr.io/etcd-development/etcd:v3.7.4
    # The volume that holds the snapshot, such as {persistentVolumeClaim: {claimName: backups}}.
    volume: {}
    file: snapshot.db
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 2Gi}
  extraArgs: []
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

# Set these to null where the platform assigns them, as OpenShift does.
podSecurityContext:
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532

# Each list holds NetworkPolicy peers. An empty list admits nobody.
networkPolicy:
  enabled: true
  # Who may call the daemons, with a token.
  clients:
    - namespaceSelector: {}
  # Who may call the admin API, with a token. `kubectl port-forward` always can.
  admins: []
  # Who may scrape, if monitors are enabled.
  scrapers:
    - namespaceSelector: {}
      podSelector:
        matchLabels: {app.kubernetes.io/name: prometheus}

# PodMonitors for the Prometheus Operator.
monitors:
  enabled: false
  interval: 15s
  labels: {}
