{{- /* A template, because Helm never upgrades what is in crds/. */ -}}
{{- if .Values.crds.install -}}
{{- $crd := .Files.Get "files/crd.yaml" | fromYaml -}}
{{- /* The records go with the CRD, and one may be the only trace of a leak. */ -}}
{{- $keep := dict
  "helm.sh/resource-policy" "keep"
  "argocd.argoproj.io/sync-options" "Prune=false,Delete=false"
  "kustomize.toolkit.fluxcd.io/prune" "disabled" -}}
{{- $_ := merge $crd.metadata (dict "annotations" $keep "labels" (include "sexton.labels" . | fromYaml)) -}}
{{ toYaml $crd }}
{{- end }}
