{{/* Takes (list $ RULES): the generated rules, as rbac.apiGroups and rbac.readOnly narrow them. */}}
{{- define "sexton.clusterRules" -}}
{{- $rbac := (first .).Values.rbac -}}
{{- $mode := include "sexton.mode" (first .).Values.mode -}}
{{- if and $rbac.readOnly (ne $mode "audit") -}}
{{- fail (printf "rbac.readOnly needs mode=audit, but mode is %s, in which Sexton has to write to your objects" $mode) -}}
{{- end -}}
{{- $rules := list -}}
{{- range $rule := last . -}}
{{- if $rbac.readOnly -}}
{{- /* Records, Events, reviews and its own webhooks are no user's objects. */ -}}
{{- $own := list "sexton.dev" "events.k8s.io" "authentication.k8s.io" "authorization.k8s.io" -}}
{{- if not (or $rule.resourceNames (has (first $rule.apiGroups) $own)) -}}
{{- $_ := set $rule "verbs" (without $rule.verbs "create" "update" "patch" "delete") -}}
{{- end -}}
{{- end -}}
{{- if and (has "*" $rule.apiGroups) (not (has "*" $rbac.apiGroups)) -}}
{{- /* A wildcard in the core group covers nodes/proxy, which a kubelet honours without admission. */ -}}
{{- if has "" $rbac.apiGroups -}}
{{- $core := list "configmaps" "endpoints" "limitranges" "persistentvolumeclaims" "pods" "podtemplates"
  "replicationcontrollers" "resourcequotas" "secrets" "serviceaccounts" "services" -}}
{{- $rules = append $rules (dict "apiGroups" (list "") "resources" $core "verbs" $rule.verbs) -}}
{{- end -}}
{{- $_ := set $rule "apiGroups" (without $rbac.apiGroups "") -}}
{{- end -}}
{{- if and $rule.apiGroups $rule.verbs -}}
{{- $rules = append $rules $rule -}}
{{- end -}}
{{- end -}}
{{- toYaml $rules -}}
{{- end }}
