apiVersion: v1
kind: ServiceAccount
metadata:
  name: sexton
  namespace: sexton-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sexton
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sexton}
subjects:
  - {kind: ServiceAccount, namespace: sexton-system, name: sexton}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sexton-dependents
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sexton-dependents}
subjects:
  - {kind: ServiceAccount, namespace: sexton-system, name: sexton}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sexton-granted
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sexton-granted}
subjects:
  - {kind: ServiceAccount, namespace: sexton-system, name: sexton}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sexton
  namespace: sexton-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sexton}
subjects:
  - {kind: ServiceAccount, namespace: sexton-system, name: sexton}
