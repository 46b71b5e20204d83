# Each test lists every alert that fires, so it also shows that the others do not.
rule_files: [../../../charts/sexton/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a healthy Sexton with waiting owners and a distant release
    interval: 1m
    input_series:
      - {series: 'sexton_build_info', values: 1x60}
      - {series: 'sexton_owners_terminating{kind="a",phase="Waiting"}', values: 5x60}
      - {series: 'sexton_owners_terminating{kind="a",phase="Blocked"}', values: 1x20 0x39}
      - {series: 'sexton_next_release_timestamp_seconds{kind="a"}', values: 9000x60}
      - {series: 'sexton_settings_errors{kind="a"}', values: 0x60}
      - {series: 'sexton_watch_failing{resource="a"}', values: 0x60}
      - {series: 'sexton_webhook_missed_total{kind="a"}', values: 0x60}
    promql_expr_test:
      - {eval_time: 15m, expr: &firing 'ALERTS{alertstate="firing"}', exp_samples: []}
      - {eval_time: 45m, expr: *firing, exp_samples: []}

  - name: a deletion stays blocked while the leader changes
    interval: 1m
    input_series:
      - {series: 'sexton_build_info', values: 1x60}
      - {series: 'sexton_owners_terminating{kind="a",phase="Blocked",pod="1"}', values: 1x19 stale}
      - {series: 'sexton_owners_terminating{kind="a",phase="Blocked",pod="2"}', values: _x20 1x40}
    promql_expr_test:
      - {eval_time: 29m, expr: *firing, exp_samples: []}
      - eval_time: 31m
        expr: *firing
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="SextonDeletionStuck",alertstate="firing",kind="a",phase="Blocked",severity="warning"}'}

  - name: a release is due at minute 30
    interval: 1m
    input_series:
      - {series: 'sexton_build_info', values: 1x60}
      - {series: 'sexton_next_release_timestamp_seconds{kind="a"}', values: 1800x29 stale}
    promql_expr_test:
      - {eval_time: 19m, expr: *firing, exp_samples: []}
      - eval_time: 21m
        expr: *firing
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="SextonReleaseDue",alertstate="firing",kind="a",severity="warning"}'}
      - {eval_time: 31m, expr: *firing, exp_samples: []}

  - name: the first release, which is resolved at minute 90
    interval: 1m
    input_series:
      - {series: 'sexton_build_info', values: 1x120}
      - {series: 'sexton_finalizers_released_total{kind="a",operator_state="Gone"}', values: 0x19 1x100}
      - {series: 'sexton_finalizers_released_total{kind="a",operator_state="Down"}', values: 0x120}
      - {series: 'sexton_releases_unresolved{kind="a"}', values: 0x19 1x69 0x30}
    promql_expr_test:
      - {eval_time: 19m, expr: *firing, exp_samples: []}
      - eval_time: 21m
        expr: *firing
        exp_samples: &released
          - {value: 1, labels: 'ALERTS{alertname="SextonReleased",alertstate="firing",kind="a",severity="warning"}'}
      - {eval_time: 60m, expr: *firing, exp_samples: []}
      - eval_time: 81m
        expr: *firing
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="SextonReleaseUnresolved",alertstate="firing",kind="a",severity="warning"}'}
      - {eval_time: 91m, expr: *firing, exp_samples: []}

  - name: a new leader releases before its first scrape
    interval: 1m
    input_series:
      - {series: 'sexton_build_info', values: 1x60}
      - {series: 'sexton_finalizers_released_total{kind="a",operator_state="Gone"}', values: _x10 1x50}
    promql_expr_test:
      - {eval_time: 11m, expr: *firing, exp_samples: *released}
      - {eval_time: 30m, expr: *firing, exp_samples: []}

  - name: bad settings and a missing right
    interval: 1m
    input_series:
      - {series: 'sexton_build_info', values: 1x60}
      - {series: 'sexton_settings_errors{kind="a"}', values: 2x60}
      - {series: 'sexton_watch_failing{resource="b"}', values: 1x60}
    promql_expr_test:
      - {eval_time: 4m, expr: *firing, exp_samples: []}
      - eval_time: 11m
        expr: *firing
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="SextonBadSettings",alertstate="firing",kind="a",severity="warning"}'}
          - {value: 1, labels: 'ALERTS{alertname="SextonCannotWatch",alertstate="firing",resource="b",severity="warning"}'}

  - name: the webhook is missed for the first time, and again later
    interval: 1m
    input_series:
      - {series: 'sexton_build_info', values: 1x60}
      - {series: 'sexton_webhook_missed_total{kind="a"}', values: _x10 1x29 2x20}
    promql_expr_test:
      - eval_time: 11m
        expr: *firing
        exp_samples: &missed
          - {value: 1, labels: 'ALERTS{alertname="SextonWebhookNotReached",alertstate="firing",kind="a",severity="warning"}'}
      - {eval_time: 30m, expr: *firing, exp_samples: []}
      - {eval_time: 41m, expr: *firing, exp_samples: *missed}

  - name: every replica dies at minute 10
    interval: 1m
    input_series:
      - {series: 'sexton_build_info', values: 1x9 stale}
    promql_expr_test:
      - {eval_time: 19m, expr: *firing, exp_samples: []}
      - eval_time: 21m
        expr: *firing
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="SextonDown",alertstate="firing",severity="critical"}'}

  - name: the release limit holds owners back
    interval: 1m
    input_series:
      - {series: 'sexton_build_info', values: 1x60}
      - {series: 'sexton_owners_over_release_limit{kind="a"}', values: 395x9 stale}
    promql_expr_test:
      - eval_time: 1m
        expr: *firing
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="SextonReleaseLimitReached",alertstate="firing",kind="a",severity="warning"}'}
      - {eval_time: 12m, expr: *firing, exp_samples: []}

  - name: an operator has not finished for an hour
    interval: 1m
    input_series:
      - {series: 'sexton_build_info', values: 1x60}
      - {series: 'sexton_owners_overdue{kind="a"}', values: 2x9 stale}
    promql_expr_test:
      - eval_time: 1m
        expr: *firing
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="SextonOperatorNotFinishing",alertstate="firing",kind="a",severity="warning"}'}
      - {eval_time: 12m, expr: *firing, exp_samples: []}
