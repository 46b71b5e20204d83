# docs/install.md describes every value.

image:
  # Required: no image is published. `make image` builds one.
  repository: ""
  # A tag, a digest or both.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The most that Sexton may do anywhere: enforce, audit or off.
mode: enforce

# Settings by CRD name, or by "*.GROUP". They win over the CRD's annotations.
#   memcacheds.cache.example.com:
#     mode: enforce
#     operator: memcached-system/controller-manager
kinds: {}

# Other defaults for every kind: any setting but mode and owned-by.
#   release-after-gone: 5m
#   release-after-down: 30m
#   release-after: never
defaults: {}

crds:
  # The Cleanup CRD is upgraded with the chart, and stays after an uninstall.
  install: true

rbac:
  # The API groups in which Sexton may read, patch and delete. See docs/security.md.
  apiGroups: ["*"]
  # Installs the ValidatingAdmissionPolicy that confines Sexton's account.
  confine: true

serviceAccount:
  annotations: {}

tls:
  # auto, cert-manager, self-signed or secret. auto takes cert-manager where its API exists.
  source: auto
  certManager:
    # {name, kind, group}. If empty, the chart brings a self-signed Issuer.
    issuerRef: {}
    duration: 2160h
  selfSigned:
    caLifetime: 365d
  # For source secret: holds tls.crt, tls.key and ca.crt, for sexton.NAMESPACE.svc.
  secretName: ""

webhook:
  port: 9443
  timeoutSeconds: 5
  annotations: {}

health:
  port: 8081

metrics:
  enabled: true
  port: 8443
  # false serves plain HTTP to anybody.
  secure: true
  # The ServiceAccounts, as {namespace, name}, that may scrape.
  readers: []
  serviceMonitor:
    enabled: false
    labels: {}
    interval: 30s
    # If empty, Prometheus verifies the certificate against the ca.crt of its Secret.
    tlsConfig: {}
  prometheusRule:
    enabled: false
    labels: {}
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"

networkPolicy:
  enabled: false
  # NetworkPolicy peers. An empty list admits everybody to that port.
  webhookFrom: []
  metricsFrom: []

uninstallHook:
  # Takes back Sexton's finalizers and links before Helm deletes anything.
  enabled: true
  # Also removes sexton.dev/finalizers-added-by from owners. An operator that
  # copies an owner's annotations into a pod template then restarts those pods.
  purge: false

shutdown:
  # How long a stopping pod still answers admission requests.
  delaySeconds: 5
  # How long it may take to finish the collections that it has begun.
  timeoutSeconds: 30

replicas: 2
podDisruptionBudget:
  enabled: true

# GOMEMLIMIT is set to 90% of the memory limit.
resources:
  requests:
    cpu: 50m
    memory: 128Mi
  limits:
    memory: 512Mi

# For control planes that cannot reach pod addresses.
hostNetwork: false
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# If empty, the replicas prefer different nodes.
topologySpreadConstraints: []

podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

commonLabels: {}
podLabels: {}
podAnnotations: {}
extraArgs: []
extraEnv: []
