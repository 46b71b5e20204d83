apiVersion: v1
kind: ServiceAccount
metadata:
  name: sexton
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sexton.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- /* The generated ClusterRole and Role, each with its binding. */}}
{{- range $document := .Files.Get "files/role.yaml" | trimPrefix "---\n" | splitList "\n---\n" }}
{{- $role := fromYaml $document }}
{{- $metadata := dict "name" "sexton" "labels" (include "sexton.labels" $ | fromYaml) }}
{{- if eq $role.kind "Role" }}
{{- $_ := set $metadata "namespace" $.Release.Namespace }}
{{- end }}
{{- if eq $role.kind "ClusterRole" }}
{{- $_ := set $role "rules" (include "sexton.clusterRules" (list $ $role.rules) | fromYamlArray) }}
{{- end }}
---
{{ set $role "metadata" $metadata | toYaml }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role.kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $role.kind }}, name: sexton}
subjects:
  - {kind: ServiceAccount, namespace: {{ $.Release.Namespace | quote }}, name: sexton}
{{- end }}
