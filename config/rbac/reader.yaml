# Bind this to people who read records. It has no Secrets, which hold the released manifests.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sexton-reader
rules:
  - apiGroups: [sexton.dev]
    resources: [cleanups]
    verbs: [get, list, watch]
