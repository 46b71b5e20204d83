{{- $metrics := .Values.metrics }}
{{- if $metrics.serviceMonitor.enabled }}
{{- if not $metrics.enabled }}{{ fail "metrics.serviceMonitor.enabled needs metrics.enabled" }}{{ end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: sexton
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sexton.labelsWith" (list . $metrics.serviceMonitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: sexton
      app.kubernetes.io/component: metrics
  endpoints:
    - port: metrics
      interval: {{ $metrics.serviceMonitor.interval }}
      {{- if $metrics.secure }}
      scheme: https
      {{- if include "sexton.hasScraperToken" . }}
      authorization:
        type: Bearer
        credentials: {name: sexton-scraper, key: token}
      {{- else }}
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      {{- end }}
      tlsConfig:
        {{- with $metrics.serviceMonitor.tlsConfig }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        serverName: sexton.{{ .Release.Namespace }}.svc
        ca:
          secret: {name: {{ include "sexton.tlsSecret" . | quote }}, key: ca.crt}
        {{- end }}
      {{- end }}
{{- end }}
{{- if $metrics.prometheusRule.enabled }}
{{- if not $metrics.enabled }}{{ fail "metrics.prometheusRule.enabled needs metrics.enabled" }}{{ end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: sexton
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sexton.labelsWith" (list . $metrics.prometheusRule.labels) | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $metrics.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: sexton-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sexton.labelsWith" (list . $metrics.dashboard.labels) | nindent 4 }}
data:
  sexton.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
