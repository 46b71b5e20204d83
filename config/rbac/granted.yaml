# Sexton fills this role as kinds are opted in, within what confinement.yaml allows.
# Naming its rules here, even as an empty list, would make every upgrade wipe them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sexton-granted
