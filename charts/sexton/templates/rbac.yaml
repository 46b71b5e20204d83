apiVersion: v1
kind: ServiceAccount
metadata:
  name: sexton
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sexton.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- include "sexton.checkRights" . }}
{{- $roles := include "sexton.roles" . | fromYamlArray }}
{{- if include "sexton.selfGrant" . }}
{{- /* Sexton writes its rules. Naming them here, even as an empty list, would make every upgrade wipe them. */}}
{{- $roles = append $roles (dict "apiVersion" "rbac.authorization.k8s.io/v1" "kind" "ClusterRole" "metadata" (dict "name" "sexton-granted")) }}
{{- end }}
{{- range $role := $roles }}
{{- $metadata := dict "name" $role.metadata.name "labels" (include "sexton.labels" $ | fromYaml) }}
{{- if eq $role.kind "Role" }}
{{- $_ := set $metadata "namespace" $.Release.Namespace }}
{{- end }}
---
{{ set $role "metadata" $metadata | toYaml }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role.kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $role.kind }}, name: {{ $metadata.name }}}
subjects:
  - {kind: ServiceAccount, namespace: {{ $.Release.Namespace | quote }}, name: sexton}
{{- end }}
