{{- if .Values.metrics.enabled -}}
apiVersion: v1
kind: Service
metadata:
  name: sexton-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sexton.labelsWith" (list . (dict "app.kubernetes.io/component" "metrics")) | nindent 4 }}
spec:
  selector: {{- include "sexton.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ .Values.metrics.port }}, targetPort: metrics}
{{- if .Values.metrics.secure }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sexton-metrics-reader
  labels: {{- include "sexton.labels" . | nindent 4 }}
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
{{- $readers := .Values.metrics.readers | default list }}
{{- if include "sexton.hasScraperToken" . }}
{{- $readers = append $readers (dict "namespace" .Release.Namespace "name" "sexton-scraper") }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sexton-scraper
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sexton.labels" . | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: sexton-scraper
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sexton.labels" . | nindent 4 }}
  annotations:
    kubernetes.io/service-account.name: sexton-scraper
{{- end }}
{{- if $readers }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sexton-metrics-reader
  labels: {{- include "sexton.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sexton-metrics-reader}
subjects:
  {{- range $readers }}
  - {kind: ServiceAccount, namespace: {{ quote .namespace }}, name: {{ quote .name }}}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
