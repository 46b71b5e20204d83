{{/*
Every name is fixed, whatever the release is called. A cluster has room for one
Sexton, and this way Helm refuses a second.
*/}}

{{- define "sexton.labels" -}}
{{- $own := dict
  "app.kubernetes.io/name" "sexton"
  "app.kubernetes.io/instance" .Release.Name
  "app.kubernetes.io/managed-by" .Release.Service
  "helm.sh/chart" (printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | trunc 63 | trimAll "-_.") -}}
{{- merge $own .Values.commonLabels | toYaml -}}
{{- end }}

{{/* Takes (list $ LABELS): the usual labels, and those too. */}}
{{- define "sexton.labelsWith" -}}
{{- merge (dict) (last .) (include "sexton.labels" (first .) | fromYaml) | toYaml -}}
{{- end }}

{{- define "sexton.selector" -}}
app.kubernetes.io/name: sexton
app.kubernetes.io/component: controller
{{- end }}

{{/* Takes (list $ COMPONENT). podLabels cannot override what the selectors need. */}}
{{- define "sexton.podLabels" -}}
{{- $fixed := dict "app.kubernetes.io/name" "sexton" "app.kubernetes.io/component" (last .) -}}
{{- include "sexton.labelsWith" (list (first .) (merge $fixed (first .).Values.podLabels)) -}}
{{- end }}

{{/* What the controller's pods and the hooks' pods have in common. */}}
{{- define "sexton.pod" -}}
serviceAccountName: sexton
{{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" }}
{{- with get $.Values $key }}
{{ dict $key . | toYaml }}
{{- end }}
{{- end }}
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- end }}

{{/* A hook does not take pod anti-affinity, which could keep it off every node that runs a replica. */}}
{{- define "sexton.hookPod" -}}
{{ include "sexton.pod" . }}
restartPolicy: Never
{{- with (.Values.affinity | default dict).nodeAffinity }}
affinity:
  nodeAffinity: {{- toYaml . | nindent 4 }}
{{- end }}
{{- end }}

{{- define "sexton.container" -}}
name: sexton
image: {{ include "sexton.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext: {{- toYaml .Values.securityContext | nindent 2 }}
resources: {{- toYaml .Values.resources | nindent 2 }}
{{- $env := .Values.extraEnv }}
{{- $named := list }}
{{- range $env }}{{ $named = append $named .name }}{{ end }}
{{- $limit := dig "limits" "memory" "" (.Values.resources | default dict) }}
{{- if and $limit (not (has "GOMEMLIMIT" $named)) }}
{{- $env = prepend $env (dict "name" "GOMEMLIMIT" "value" (include "sexton.goMemLimit" $limit)) }}
{{- end }}
{{- with $env }}
env: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "sexton.image" -}}
{{- with .Values.image -}}
{{- if not .repository -}}
{{- fail "set image.repository: no image is published, and `make deploy` builds and pushes one" -}}
{{- end -}}
{{- $tag := .tag | default (empty .digest | ternary $.Chart.AppVersion "") -}}
{{ .repository }}{{ with $tag }}:{{ . }}{{ end }}{{ with .digest }}@{{ . }}{{ end }}
{{- end -}}
{{- end }}

{{/* Nine tenths of a quantity, which leaves room for what Go's collector does not count. */}}
{{- define "sexton.goMemLimit" -}}
{{- $bytesPer := dict "M" 1e6 "G" 1e9 "Mi" 1048576 "Gi" 1073741824 -}}
{{- $bytes := mulf (regexFind "^[0-9.]+" .) (get $bytesPer (regexFind "[A-Za-z]+$" .)) -}}
{{ divf (mulf $bytes 0.9) 1048576 | int }}MiB
{{- end }}

{{/* YAML reads an unquoted off as false. */}}
{{- define "sexton.mode" -}}
{{ . | default "off" }}
{{- end }}

{{/* One kind's settings, each as the text that its annotation would hold. */}}
{{- define "sexton.settings" -}}
{{- $text := dict -}}
{{- range $key, $value := . -}}
{{- if eq $key "mode" -}}
{{- $_ := set $text $key (include "sexton.mode" $value) -}}
{{- else if kindIs "slice" $value -}}
{{- $_ := set $text $key (join ", " $value) -}}
{{- else -}}
{{- $_ := set $text $key (toString $value) -}}
{{- end -}}
{{- end -}}
{{- toJson $text -}}
{{- end }}

{{- define "sexton.config" -}}
{{- $kinds := dict -}}
{{- range $name, $settings := .Values.kinds -}}
{{- if $settings -}}
{{- $_ := set $kinds $name (include "sexton.settings" $settings | fromJson) -}}
{{- end -}}
{{- end -}}
{{- $config := dict "defaults" (include "sexton.settings" .Values.defaults | fromJson) "kinds" $kinds -}}
{{- range $name, $settings := .Values.operators -}}
{{- if $settings -}}
{{- $_ := merge $config (dict "operators" (dict $name (include "sexton.settings" $settings | fromJson))) -}}
{{- end -}}
{{- end -}}
{{- toYaml $config -}}
{{- end }}

{{- define "sexton.tlsSource" -}}
{{- if ne .Values.tls.source "auto" -}}
{{ .Values.tls.source }}
{{- else if .Values.tls.secretName -}}
secret
{{- else if or .Values.tls.certManager.issuerRef (.Capabilities.APIVersions.Has "cert-manager.io/v1") -}}
cert-manager
{{- else -}}
self-signed
{{- end -}}
{{- end }}

{{/* The Secret with the ca.crt of the serving certificate. */}}
{{- define "sexton.tlsSecret" -}}
{{- $source := include "sexton.tlsSource" . -}}
{{- if eq $source "secret" -}}
{{ required "tls.source is secret, so set tls.secretName" .Values.tls.secretName }}
{{- else if eq $source "cert-manager" -}}
sexton-tls
{{- else -}}
sexton-ca
{{- end -}}
{{- end }}

{{/*
Not empty if the ServiceMonitor has a token of its own, in a Secret. OpenShift's
user-workload monitoring rejects a ServiceMonitor that names a file.
*/}}
{{- define "sexton.hasScraperToken" -}}
{{- with .Values.metrics -}}
{{- if and .secure .serviceMonitor.enabled (not .serviceMonitor.usePrometheusToken) }}true{{ end -}}
{{- end -}}
{{- end }}
