{{/*
An upgrade with --reuse-values may not know a value, so each default is repeated here.
Each of these gives "true" or nothing.
*/}}

{{- define "sexton.confined" -}}
{{- if dig "confine" true .Values.rbac }}true{{ end -}}
{{- end }}

{{/* Naming API groups narrows the install, unless rbac.selfGrant says that they are only an addition. */}}
{{- define "sexton.narrow" -}}
{{- $rbac := .Values.rbac -}}
{{- if and $rbac.apiGroups (not (has "*" $rbac.apiGroups)) (not $rbac.selfGrant) }}true{{ end -}}
{{- end }}

{{- define "sexton.selfGrant" -}}
{{- $rbac := .Values.rbac -}}
{{- $possible := and (include "sexton.confined" .) (not $rbac.readOnly) -}}
{{- if and $rbac.selfGrant (not $possible) -}}
{{- fail "rbac.selfGrant needs rbac.confine, which limits what Sexton can grant itself, and cannot go with rbac.readOnly" -}}
{{- end -}}
{{- $wanted := kindIs "bool" $rbac.selfGrant | ternary $rbac.selfGrant (not $rbac.apiGroups) -}}
{{- if and $wanted $possible }}true{{ end -}}
{{- end }}

{{/* True if no value gives Sexton any custom resource, and none says that this is meant. */}}
{{- define "sexton.withoutCustomResources" -}}
{{- $rbac := .Values.rbac -}}
{{- if not (or (include "sexton.selfGrant" .) $rbac.apiGroups $rbac.extraResources (kindIs "bool" $rbac.selfGrant)) }}true{{ end -}}
{{- end }}

{{/* Refuses values that would leave Sexton unable to take its finalizers back. */}}
{{- define "sexton.checkRights" -}}
{{- $mode := include "sexton.mode" .Values.mode -}}
{{- if and .Values.rbac.readOnly (ne $mode "audit") -}}
{{- fail (printf "rbac.readOnly needs mode=audit, but mode is %s, in which Sexton has to write to your objects" $mode) -}}
{{- end -}}
{{- if and (not (dig "secrets" true .Values.rbac)) (has "*" (.Values.rbac.apiGroups | default list)) -}}
{{- fail "rbac.secrets is false, but * in rbac.apiGroups includes Secrets: empty rbac.apiGroups, or name your groups there" -}}
{{- end -}}
{{- if include "sexton.withoutCustomResources" . -}}
{{- range (lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" "sexton").rules -}}
{{- if or (has "*" .apiGroups) (has "escalate" .verbs) -}}
{{- fail "this upgrade would take every custom resource from Sexton, which cannot grant itself any with rbac.confine=false or rbac.readOnly: name your API groups in rbac.apiGroups, or set rbac.selfGrant=false if you bind a role of your own" -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end }}

{{/* Takes (list $ RULES): the generated rules of the ClusterRole sexton, less what the values make unsafe. */}}
{{- define "sexton.ownRules" -}}
{{- $root := first . -}}
{{- $rules := list -}}
{{- range $rule := last . -}}
{{- $resource := first $rule.resources -}}
{{- /* Only the admission policy keeps Sexton from deleting these, and on Autopilot it cannot cover volumes. */ -}}
{{- if and (has $resource (list "namespaces" "customresourcedefinitions" "persistentvolumes")) (not (include "sexton.confined" $root)) -}}
{{- $_ := set $rule "verbs" (without $rule.verbs "delete") -}}
{{- end -}}
{{- if and (eq $resource "persistentvolumes") $root.Values.rbac.autopilot -}}
{{- $_ := set $rule "verbs" (list "list") -}}
{{- end -}}
{{- if and (has "escalate" $rule.verbs) (not (include "sexton.selfGrant" $root)) -}}
{{- $_ := set $rule "verbs" (list "watch") -}}
{{- end -}}
{{- $rules = append $rules $rule -}}
{{- end -}}
{{- toYaml $rules -}}
{{- end }}

{{/* Takes (list $ RULES): the generated rules of the ClusterRole sexton-dependents, as the values narrow and widen them. */}}
{{- define "sexton.dependentsRules" -}}
{{- $root := first . -}}
{{- $rbac := $root.Values.rbac -}}
{{- $groups := $rbac.apiGroups | default list -}}
{{- $verbs := (last . | first).verbs -}}
{{- $rules := list -}}
{{- range $rule := last . -}}
{{- $group := first $rule.apiGroups -}}
{{- if not (dig "secrets" true $rbac) -}}
{{- $_ := set $rule "resources" (without $rule.resources "secrets") -}}
{{- end -}}
{{- if or (has $group $groups) (not (include "sexton.narrow" $root)) -}}
{{- $rules = append $rules $rule -}}
{{- end -}}
{{- end -}}
{{- /* A wildcard in the core group would cover nodes/proxy, which a kubelet honours without admission. */ -}}
{{- with without $groups "" -}}
{{- $rules = append $rules (dict "apiGroups" . "resources" (list "*") "verbs" $verbs) -}}
{{- end -}}
{{- range $rbac.extraResources -}}
{{- $parts := splitn "." 2 . -}}
{{- $rules = append $rules (dict "apiGroups" (list ($parts._1 | default "")) "resources" (list $parts._0) "verbs" $verbs) -}}
{{- end -}}
{{- toYaml $rules -}}
{{- end }}

{{/* Takes RULES, and leaves out the writes to users' objects. Records, Events, reviews and Sexton's own webhooks are none. */}}
{{- define "sexton.readOnlyRules" -}}
{{- $own := list "sexton.dev" "events.k8s.io" "authentication.k8s.io" "authorization.k8s.io" -}}
{{- $rules := list -}}
{{- range $rule := . -}}
{{- if or (has "*" $rule.resources) (not (or $rule.resourceNames (has (first $rule.apiGroups) $own))) -}}
{{- $_ := set $rule "verbs" (without $rule.verbs "create" "update" "patch" "delete") -}}
{{- end -}}
{{- if $rule.verbs -}}
{{- $rules = append $rules $rule -}}
{{- end -}}
{{- end -}}
{{- toYaml $rules -}}
{{- end }}

{{/* The ClusterRoles and the Role, by kind and name, as the values have them. */}}
{{- define "sexton.roles" -}}
{{- $roles := list -}}
{{- range .Files.Get "files/role.yaml" | trimPrefix "---\n" | splitList "\n---\n" -}}
{{- $role := fromYaml . -}}
{{- if eq $role.kind "ClusterRole" -}}
{{- $template := eq $role.metadata.name "sexton" | ternary "sexton.ownRules" "sexton.dependentsRules" -}}
{{- $_ := set $role "rules" (include $template (list $ $role.rules) | fromYamlArray) -}}
{{- if $.Values.rbac.readOnly -}}
{{- $_ := set $role "rules" (include "sexton.readOnlyRules" $role.rules | fromYamlArray) -}}
{{- end -}}
{{- end -}}
{{- $roles = append $roles $role -}}
{{- end -}}
{{- toYaml $roles -}}
{{- end }}

{{/*
The admission policy's rules for GKE Autopilot, which refuses a wildcard that also matches
nodes, volumes, certificate requests or token reviews. They name what the ClusterRoles let Sexton write.
*/}}
{{- define "sexton.namedPolicyRules" -}}
{{- if has "*" (.Values.rbac.apiGroups | default list) -}}
{{- fail "rbac.autopilot cannot go with * in rbac.apiGroups, since the admission policy must then name each API group" -}}
{{- end -}}
{{- $rules := list -}}
{{- range include "sexton.roles" . | fromYamlArray -}}
{{- range .rules -}}
{{- if or (has "patch" .verbs) (has "delete" .verbs) -}}
{{- $resources := has "*" .resources | ternary (list "*/*") .resources -}}
{{- $rules = append $rules (dict "apiGroups" .apiGroups "apiVersions" (list "*") "resources" $resources "operations" (list "UPDATE" "DELETE" "CONNECT")) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- $rules | uniq | toYaml -}}
{{- end }}
