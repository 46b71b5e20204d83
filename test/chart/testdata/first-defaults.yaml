# The defaults of the first release's chart, which helm upgrade --reuse-values puts in place of today's.
image:
  repository: ""
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
mode: enforce
kinds: {}
defaults: {}
crds:
  install: true
rbac:
  apiGroups: ["*"]
serviceAccount:
  annotations: {}
tls:
  source: auto
  certManager:
    issuerRef: {}
    duration: 2160h
  selfSigned:
    caLifetime: 365d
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
  secure: true
  readers: []
  serviceMonitor:
    enabled: false
    labels: {}
    interval: 30s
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
  webhookFrom: []
  metricsFrom: []
uninstallHook:
  enabled: true
shutdown:
  delaySeconds: 5
  timeoutSeconds: 30
replicas: 2
podDisruptionBudget:
  enabled: true
resources:
  requests:
    cpu: 50m
    memory: 128Mi
  limits:
    memory: 512Mi
hostNetwork: false
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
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
