apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - role.yaml
  - granted.yaml
  - account.yaml
  - confinement.yaml
  - metrics_reader.yaml
  - reader.yaml
