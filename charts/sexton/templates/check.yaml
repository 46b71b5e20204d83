{{- /* The webhooks fail open, so nothing else would show that the API server cannot reach them. */ -}}
apiVersion: v1
kind: Pod
metadata:
  name: sexton-check
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sexton.podLabels" (list . "check") | nindent 4 }}
  {{- $hook := dict "helm.sh/hook" "test" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
  annotations: {{- merge $hook .Values.podAnnotations | toYaml | nindent 4 }}
spec:
  {{- include "sexton.hookPod" . | nindent 2 }}
  containers:
    - {{ include "sexton.container" . | indent 6 | trim }}
      args:
        - check
        - --namespace={{ .Release.Namespace }}
