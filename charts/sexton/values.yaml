# The comment above a value is its description, which `make generate` puts into README.md.

image:
  # Required: no image is published. `make deploy` builds and pushes one.
  repository: ""
  # The chart's version, if neither this nor the digest is set.
  tag: ""
  # As `sha256:…`. It wins over the tag.
  digest: ""
  # For the controller's pods and the hooks'.
  pullPolicy: IfNotPresent
# Each as `{name}`.
imagePullSecrets: []

# The most that Sexton may do anywhere: enforce, audit or off.
mode: enforce

# Settings by CRD name, or by `*.GROUP`. They win over the CRD's annotations.
#   memcacheds.cache.example.com:
#     mode: enforce
#     operator: memcached-system/controller-manager
kinds: {}

# Other defaults for every kind: any setting but mode and owned-by.
#   release-after-gone: 5m
#   release-after-down: 30m
#   release-after: 4h
defaults: {}

# Operators that have no CRD, by any name, with their finalizers on built-in objects.
#   tailscale:
#     operator: tailscale/operator
#     operator-finalizers: tailscale.com/finalizer
operators: {}

crds:
  # The Cleanup CRD is upgraded with the chart, and stays after an uninstall.
  install: true

rbac:
  # Single resources that Sexton may also read, patch and delete, such as `clusterroles.rbac.authorization.k8s.io`.
  extraResources: []
  # `false` takes away Secrets outside Sexton's namespace. It then neither collects nor protects them.
  secrets: true
  # Fixed API groups, in place of those that Sexton grants itself. Only these then hold dependents.
  apiGroups: []
  # Whether Sexton grants itself the opted-in API groups. If unset, it does unless `rbac.apiGroups` names some.
  selfGrant: null
  # Installs the ValidatingAdmissionPolicy that confines Sexton's account. Self-granting needs it.
  confine: true
  # For GKE Autopilot: that policy has no wildcard, and so covers only the custom resources that you name above.
  autopilot: false
  # Grants no write on your objects. Needs `mode=audit`, and your API groups in `rbac.apiGroups`.
  readOnly: false

serviceAccount:
  # On Sexton's ServiceAccount.
  annotations: {}

tls:
  # auto, cert-manager, self-signed or secret. auto takes cert-manager where its API exists.
  source: auto
  certManager:
    # Your issuer, as `{name, kind, group}`. If empty, the chart brings a self-signed Issuer.
    issuerRef: {}
    # The certificate's lifetime.
    duration: 2160h
  selfSigned:
    # The built-in authority's lifetime, at least `1m`.
    caLifetime: 365d
  # For source `secret`: holds `tls.crt`, `tls.key` and `ca.crt`, for `sexton.NAMESPACE.svc`.
  secretName: ""

webhook:
  # With `hostNetwork`, this and the other two ports must be free on the node.
  port: 9443
  # How long the API server waits before it goes on without Sexton.
  timeoutSeconds: 5
  # On the webhook configurations.
  annotations: {}

health:
  # For the probes.
  port: 8081

metrics:
  # Serves Prometheus metrics.
  enabled: true
  # For the metrics.
  port: 8443
  # HTTPS with Kubernetes authentication. `false` serves HTTP to anybody.
  secure: true
  # The ServiceAccounts, as `{namespace, name}`, that may scrape with their own tokens.
  readers: []
  serviceMonitor:
    # Installs a ServiceMonitor.
    enabled: false
    # On the ServiceMonitor.
    labels: {}
    # Between scrapes.
    interval: 30s
    # If empty, Prometheus verifies the certificate against the ca.crt of its Secret.
    tlsConfig: {}
    # Scrapes with Prometheus' own token, which OpenShift's user-workload monitoring forbids. If `false`, the chart makes one that may only get `/metrics`.
    usePrometheusToken: false
  prometheusRule:
    # Installs the alerts.
    enabled: false
    # On the PrometheusRule.
    labels: {}
  dashboard:
    # Installs the Grafana dashboard, as a ConfigMap.
    enabled: false
    # On that ConfigMap.
    labels:
      grafana_dashboard: "1"

networkPolicy:
  # Admits traffic only to the webhook and metrics ports.
  enabled: false
  # NetworkPolicy peers; none admits everybody. Run `helm test` after narrowing it.
  webhookFrom: []
  # The same for the metrics.
  metricsFrom: []

uninstallHook:
  # Takes back Sexton's finalizers and links before Helm deletes anything. If `false`, run `kubectl sexton uninstall` yourself.
  enabled: true
  # Also removes sexton.dev/finalizers-added-by from owners. An operator that
  # copies an owner's annotations into a pod template then restarts those pods.
  purge: false

shutdown:
  # How long a stopping pod still answers admission requests.
  delaySeconds: 5
  # How long it may go on collecting. The grace period is the longer of the two, plus 15 s.
  timeoutSeconds: 30

# All serve admission; one leads.
replicas: 2
podDisruptionBudget:
  # Lets one pod be unavailable.
  enabled: true

# `GOMEMLIMIT` is 90% of the memory limit, unless `extraEnv` sets it.
resources:
  requests:
    cpu: 50m
    memory: 128Mi
  limits:
    memory: 512Mi

# For control planes that cannot reach pod addresses. Needs a node per replica, and a namespace that allows it. Upgrades stop an old pod first.
hostNetwork: false
# Also for the hooks.
priorityClassName: ""
# Also for the hooks.
nodeSelector: {}
# Also for the hooks.
tolerations: []
# The hooks take only its node affinity.
affinity: {}
# If empty, the replicas prefer different nodes.
topologySpreadConstraints: []

# Meets the `restricted` profile. No fixed UID, so OpenShift can assign one.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
# The same for the container.
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# On every object.
commonLabels: {}
# On every pod.
podLabels: {}
# On every pod.
podAnnotations: {}
# More flags, such as `--workers=16`.
extraArgs: []
# More variables, such as `WORKER_MEMCACHED_CACHE_EXAMPLE_COM`.
extraEnv: []
