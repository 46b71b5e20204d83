apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sexton-reader
  labels: {{- include "sexton.labels" . | nindent 4 }}
rules:
  - apiGroups: [sexton.dev]
    resources: [cleanups]
    verbs: [get, list, watch]
