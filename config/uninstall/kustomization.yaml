# Applying this stops Sexton and takes back its finalizers and links: see docs/reference/install.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: sexton-system
labels:
  - pairs:
      app.kubernetes.io/name: sexton
resources:
  - job.yaml
