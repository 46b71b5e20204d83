groups:
  - name: sexton
    rules:
      - alert: SextonDeletionStuck
        expr: max by (kind, phase) (sexton_owners_terminating{phase=~"Held|Blocked|Retrying"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A deletion will not finish without a person.
          description: '{{ $value }} deletions of {{ $labels.kind }} are {{ $labels.phase }}. To see why: "kubectl sexton status {{ $labels.kind }}".'
          runbook: docs/guides/alerts.md#sextondeletionstuck
      - alert: SextonOperatorNotFinishing
        expr: max by (kind) (sexton_owners_overdue) > 0
        labels: {severity: warning}
        annotations:
          summary: An operator has not finished a deletion for an hour, and may be refusing on purpose.
          description: '{{ $value }} deletions of {{ $labels.kind }} wait, and no deadline will end them. To see why: "kubectl sexton status {{ $labels.kind }}".'
          runbook: docs/guides/alerts.md#sextonoperatornotfinishing
      - alert: SextonReleaseDue
        expr: min by (kind) (sexton_next_release_timestamp_seconds) - time() < 600
        labels: {severity: warning}
        annotations:
          summary: Sexton is about to remove an operator's finalizer, so that its clean-up will never run.
          description: 'A finalizer on {{ $labels.kind }} is released within 10 minutes. To see why: "kubectl sexton status {{ $labels.kind }}". To prevent it: "kubectl sexton pause {{ $labels.kind }} --yes".'
          runbook: docs/guides/alerts.md#sextonreleasedue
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
          description: 'A finalizer on {{ $labels.kind }} was released. To see why, and what may have leaked: "kubectl sexton leaks -A".'
          runbook: docs/guides/alerts.md#sextonreleased
      - alert: SextonReleaseUnresolved
        expr: max by (kind) (sexton_releases_unresolved) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Nobody has dealt with what a release may have leaked.
          description: '{{ $value }} releases of {{ $labels.kind }} are unresolved. To see them: "kubectl sexton leaks -A".'
          runbook: docs/guides/alerts.md#sextonreleaseunresolved
      - alert: SextonReleaseLimitReached
        expr: max by (kind) (sexton_owners_over_release_limit) > 0
        labels: {severity: warning}
        annotations:
          summary: More deletions are stuck than the kind's release-limit allows, as when an operator was deleted by mistake.
          description: 'The release-limit of {{ $labels.kind }} holds back {{ $value }} owners, which are released as it allows. To see why: "kubectl sexton status {{ $labels.kind }}". To prevent it: "kubectl sexton pause {{ $labels.kind }} --yes".'
          runbook: docs/guides/alerts.md#sextonreleaselimitreached
      - alert: SextonBadSettings
        expr: max by (kind) (sexton_settings_errors) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A kind only audits, because its settings are wrong.
          description: 'A setting of {{ $labels.kind }} is wrong. To see which: "kubectl sexton status {{ $labels.kind }}".'
          runbook: docs/guides/alerts.md#sextonbadsettings
      - alert: SextonCannotWatch
        expr: max by (resource) (sexton_watch_failing) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Sexton cannot see a resource, and so cannot clean it up.
          description: 'Watching {{ $labels.resource }} fails. To see why: "kubectl sexton status".'
          runbook: docs/guides/alerts.md#sextoncannotwatch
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
          description: 'New {{ $labels.kind }} arrived without the finalizer. To see whether that goes on: "kubectl sexton status".'
          runbook: docs/guides/alerts.md#sextonwebhooknotreached
      - alert: SextonDown
        expr: absent(sexton_build_info)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No replica of Sexton answers.
          description: 'Deletions of opted-in kinds may wait for Sexton until it is back or uninstalled. To see why it is down: "kubectl sexton status".'
          runbook: docs/guides/alerts.md#sextondown
