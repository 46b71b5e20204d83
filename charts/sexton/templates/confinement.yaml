{{- if include "sexton.confined" . }}
{{- $account := printf "system:serviceaccount:%s:sexton" .Release.Namespace }}
{{- range .Files.Get "files/confinement.yaml" | replace "system:serviceaccount:sexton-system:sexton" $account | splitList "\n---\n" }}
{{- $object := fromYaml . }}
{{- $_ := set $object.metadata "labels" (include "sexton.labels" $ | fromYaml) }}
{{- if and $.Values.rbac.autopilot $object.spec.matchConstraints }}
{{- $constraints := $object.spec.matchConstraints }}
{{- $named := include "sexton.namedPolicyRules" $ | fromYamlArray }}
{{- $_ := set $constraints "resourceRules" (concat $named (rest $constraints.resourceRules)) }}
{{- end }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
