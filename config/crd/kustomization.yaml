apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - bases/sexton.dev_cleanups.yaml
# The records go with the CRD, and one may be the only trace of a leak. So no tool may prune it.
commonAnnotations:
  argocd.argoproj.io/sync-options: Prune=false,Delete=false
  helm.sh/resource-policy: keep
  kustomize.toolkit.fluxcd.io/prune: disabled
