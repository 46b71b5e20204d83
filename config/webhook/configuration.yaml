# Sexton writes rules, matchConditions, namespaceSelector and caBundle.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: sexton
webhooks:
  - name: owners.sexton.dev
    clientConfig:
      service: {namespace: sexton-system, name: sexton, path: /owners, port: 443}
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    matchPolicy: Equivalent
    sideEffects: None
    timeoutSeconds: 5
    reinvocationPolicy: IfNeeded
  - name: dependents.sexton.dev
    clientConfig:
      service: {namespace: sexton-system, name: sexton, path: /dependents, port: 443}
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    matchPolicy: Equivalent
    sideEffects: None
    timeoutSeconds: 5
    reinvocationPolicy: Never
  - name: settings.sexton.dev
    clientConfig:
      service: {namespace: sexton-system, name: sexton, path: /settings, port: 443}
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    matchPolicy: Equivalent
    sideEffects: None
    timeoutSeconds: 5
    reinvocationPolicy: Never
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: sexton
webhooks:
  - name: teardown.sexton.dev
    clientConfig:
      service: {namespace: sexton-system, name: sexton, path: /teardown, port: 443}
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    matchPolicy: Equivalent
    sideEffects: NoneOnDryRun
    timeoutSeconds: 5
  - name: guard.sexton.dev
    clientConfig:
      service: {namespace: sexton-system, name: sexton, path: /guard, port: 443}
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    matchPolicy: Equivalent
    sideEffects: NoneOnDryRun
    timeoutSeconds: 5
