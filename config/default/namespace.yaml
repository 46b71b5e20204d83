apiVersion: v1
kind: Namespace
metadata:
  name: sexton-system
  # It holds the manifests of released owners, so no tool may prune it.
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    sexton.dev/keep: "true"
  labels:
    pod-security.kubernetes.io/enforce: restricted
