# What the chart installs by default, with the built-in certificate authority.
# Set the image in an overlay: see docs/reference/install.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: sexton-system
labels:
  - pairs:
      app.kubernetes.io/name: sexton
resources:
  - namespace.yaml
  - ../crd
  - ../rbac
  - ../manager
  - ../webhook
