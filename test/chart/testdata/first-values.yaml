# Values that the first release's chart took, with every setting that it had.
image: {repository: sexton, tag: dev, pullPolicy: Always}
imagePullSecrets: [{name: registry}]
mode: audit
defaults: {release-after: never, release-after-down: 1d, release-after-gone: 1m30s, collect-timeout: 2m, resync: 1h, workers: 4}
kinds:
  memcacheds.cache.example.com:
    mode: enforce
    inject-finalizer: true
    inject-owner-references: "false"
    collect-dependents: true
    release-finalizers: false
    bypass-dead-webhooks: false
    operator: [ops/manager]
    owner-label: app
    dependent-names: "{name}, {name}-*"
    extra-dependents: [pvc]
    protect-finalizers: ["*.example.com/*"]
    allow-finalizers: legacy
  backups.cache.example.com: {mode: off, owned-by: memcacheds.cache.example.com=.spec.cache}
crds: {install: false}
rbac: {apiGroups: ["", apps, cache.example.com]}
serviceAccount: {annotations: {team: platform}}
tls: {source: cert-manager, certManager: {issuerRef: {name: own, kind: ClusterIssuer}, duration: 720h}}
webhook: {port: 10260, timeoutSeconds: 10, annotations: {team: platform}}
health: {port: 10261}
metrics:
  port: 10262
  readers: [{namespace: monitoring, name: prometheus}]
  serviceMonitor: {enabled: true, interval: 1m}
  prometheusRule: {enabled: true}
  dashboard: {enabled: true}
networkPolicy: {enabled: true, metricsFrom: [{namespaceSelector: {}}]}
uninstallHook: {enabled: true}
shutdown: {delaySeconds: 0, timeoutSeconds: 60}
replicas: 3
hostNetwork: true
resources: {limits: {memory: 1Gi}}
extraArgs: [--workers=16]
extraEnv: [{name: WORKER_MEMCACHED_CACHE_EXAMPLE_COM, value: "2"}]
