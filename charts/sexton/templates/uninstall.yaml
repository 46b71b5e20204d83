{{- if .Values.uninstallHook.enabled -}}
apiVersion: batch/v1
kind: Job
metadata:
  name: sexton-uninstall
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sexton.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  template:
    metadata:
      labels: {{- include "sexton.podLabels" (list . "uninstall") | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "sexton.hookPod" . | nindent 6 }}
      containers:
        - {{ include "sexton.container" . | indent 10 | trim }}
          args:
            - uninstall
            - --namespace={{ .Release.Namespace }}
            - --deployment=sexton
            - --webhook-configuration=sexton
            {{- if .Values.uninstallHook.purge }}
            - --purge
            {{- end }}
{{- end }}
