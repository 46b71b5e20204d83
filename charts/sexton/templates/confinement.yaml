{{- /* An upgrade with --reuse-values may not know the value. */}}
{{- if dig "confine" true .Values.rbac }}
{{- $account := printf "system:serviceaccount:%s:sexton" .Release.Namespace }}
{{- range .Files.Get "files/confinement.yaml" | replace "system:serviceaccount:sexton-system:sexton" $account | splitList "\n---\n" }}
{{- $object := fromYaml . }}
{{- $_ := set $object.metadata "labels" (include "sexton.labels" $ | fromYaml) }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
