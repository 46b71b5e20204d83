apiVersion: v1
kind: Service
metadata:
  name: sexton
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sexton.labels" . | nindent 4 }}
spec:
  selector: {{- include "sexton.selector" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook, appProtocol: https}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: sexton
  labels: {{- include "sexton.labels" . | nindent 4 }}
  {{- with .Values.webhook.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- /*
Sexton writes rules, matchConditions, namespaceSelector and caBundle. Naming one
here, even empty, would make every upgrade wipe it or fail with a conflict.
*/}}
webhooks:
  {{- range $name := list "owners" "dependents" "settings" }}
  - name: {{ $name }}.sexton.dev
    clientConfig:
      service:
        namespace: {{ $.Release.Namespace | quote }}
        name: sexton
        path: /{{ $name }}
        port: 443
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    matchPolicy: Equivalent
    sideEffects: None
    timeoutSeconds: {{ $.Values.webhook.timeoutSeconds }}
    reinvocationPolicy: {{ eq $name "owners" | ternary "IfNeeded" "Never" }}
  {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: sexton
  labels: {{- include "sexton.labels" . | nindent 4 }}
  {{- with .Values.webhook.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
webhooks:
  {{- range $name := list "teardown" "guard" }}
  - name: {{ $name }}.sexton.dev
    clientConfig:
      service:
        namespace: {{ $.Release.Namespace | quote }}
        name: sexton
        path: /{{ $name }}
        port: 443
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    matchPolicy: Equivalent
    sideEffects: NoneOnDryRun
    timeoutSeconds: {{ $.Values.webhook.timeoutSeconds }}
  {{- end }}
