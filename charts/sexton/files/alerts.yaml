groups:
  - name: sexton
    rules:
      - alert: SextonDeletionStuck
        expr: max by (kind, phase) (sexton_owners_terminating{phase=~"Held|Blocked|Retrying"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A deletion will not finish without a person.
          description: '{{ $value }} deletions of {{ $labels.kind }} are {{ $labels.phase }}. "kubectl get cleanups" lists them, and "kubectl sexton why" gives the cause.'
      - alert: SextonOperatorNotFinishing
        expr: max by (kind) (sexton_owners_overdue) > 0
        labels: {severity: warning}
        annotations:
          summary: An operator has not finished a deletion for an hour, and may be refusing on purpose.
          description: '{{ $value }} deletions of {{ $labels.kind }} wait, and no deadline will end them. "kubectl get cleanups" lists them, "kubectl sexton why" gives the cause, and "kubectl sexton release" overrules the operator.'
      - alert: SextonReleaseDue
        expr: min by (kind) (sexton_next_release_timestamp_seconds) - time() < 600
        labels: {severity: warning}
        annotations:
          summary: Sexton is about to remove an operator's finalizer, so that its clean-up will never run.
          description: 'A finalizer on {{ $labels.kind }} is released within 10 minutes. To prevent it, repair the operator or annotate the object with sexton.dev/paused=true. "kubectl get cleanups" names it.'
      - alert: SextonReleased
        # A process that releases before its first scrape never shows the zero.
        expr: |-
          sum by (kind) (
            increase(sexton_finalizers_released_total[15m]) > 0
            or (sexton_finalizers_released_total > 0 unless sexton_finalizers_released_total offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: Sexton removed an operator's finalizer, so that its clean-up did not run.
          description: 'A finalizer on {{ $labels.kind }} was released. "kubectl sexton leaks -A" lists what may be left.'
      - alert: SextonReleaseUnresolved
        expr: max by (kind) (sexton_releases_unresolved) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Nobody has dealt with what a release may have leaked.
          description: '{{ $value }} releases of {{ $labels.kind }} are unresolved. "kubectl sexton leaks -A" lists them, with the commands that restore or resolve each.'
      - alert: SextonReleaseLimitReached
        expr: max by (kind) (sexton_owners_over_release_limit) > 0
        labels: {severity: warning}
        annotations:
          summary: More deletions are stuck than the kind's release-limit allows, as when an operator was deleted by mistake.
          description: 'The release-limit of {{ $labels.kind }} holds back {{ $value }} owners. Bring the operator back, and it finishes them. "kubectl get cleanups" names them.'
      - alert: SextonBadSettings
        expr: max by (kind) (sexton_settings_errors) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A kind only audits, because its settings are wrong.
          description: '"kubectl describe crd {{ $labels.kind }}" has an Event that names the setting.'
      - alert: SextonCannotWatch
        expr: max by (resource) (sexton_watch_failing) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Sexton cannot see a resource, and so cannot clean it up.
          description: 'Watching {{ $labels.resource }} fails, and the log says why. Check the chart value rbac.apiGroups, and the conversion webhook if there is one.'
      - alert: SextonWebhookNotReached
        # increase() misses the first event, which is the one that creates the series.
        expr: |-
          sum by (kind) (
            increase(sexton_webhook_missed_total[15m]) > 0
            or (sexton_webhook_missed_total > 0 unless sexton_webhook_missed_total offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: The API server admits objects without asking Sexton.
          description: 'New {{ $labels.kind }} arrived without the finalizer. Run "helm test", and check that the control plane can reach the webhook port.'
      - alert: SextonDown
        expr: absent(sexton_build_info)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No replica of Sexton answers.
          description: Deletions of opted-in kinds wait for the finalizer sexton.dev/cleanup until Sexton is back or uninstalled.
