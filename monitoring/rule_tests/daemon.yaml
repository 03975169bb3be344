# A missing daemon, and notifications.
# promtool test rules monitoring/rule_tests/*.yaml
rule_files: [../../charts/reconciler/files/rules.yaml]
evaluation_interval: 1m
tests:
  - name: a standby is no missing daemon, and neither is a change of leader
    interval: 1m
    input_series:
      - {series: 'reconciler_leader{shard="0", pod="a"}', values: 1x5 stale}
      - {series: 'reconciler_leader{shard="0", pod="b"}', values: 0x7 1x10}
    promql_expr_test:
      - eval_time: 5m
        expr: &firing |
          count without (alertstate, severity) (ALERTS{alertstate="firing", alertname=~"Reconciler(Daemon.*|Notif.*|ChangeLog.*)"})
        exp_samples: []
      - {eval_time: 7m, expr: *firing, exp_samples: []}
      - {eval_time: 12m, expr: *firing, exp_samples: []}

  - name: a shard with only standbys is missing
    interval: 1m
    input_series:
      - {series: 'reconciler_leader{shard="0", pod="a"}', values: 1x20}
      - {series: 'reconciler_leader{shard="1", pod="b"}', values: 1x4 0x9 1x5}
      - {series: 'reconciler_leader{shard="1", pod="c"}', values: 0x20}
    promql_expr_test:
      - {eval_time: 9m, expr: *firing, exp_samples: []}
      - {eval_time: 15m, expr: *firing, exp_samples: []}
    alert_rule_test:
      - eval_time: 10m
        alertname: ReconcilerDaemonMissing
        exp_alerts:
          - exp_labels: {severity: critical, shard: "1"}
            exp_annotations:
              summary: Shard 1 has no leader.
              description: Its environments are not applied, watched or healed, and their alerts are silent.
              runbook_url: docs/runbook.md#reconcilerdaemonmissing

  - name: so is one with no Pod, until there are fewer shards
    interval: 1m
    input_series:
      - {series: 'reconciler_leader{shard="0", pod="a"}', values: 1x20}
      - {series: 'reconciler_expected_shard{shard="0", pod="a"}', values: 1x20}
      - {series: 'reconciler_expected_shard{shard="1", pod="a"}', values: 1x9 stale}
    promql_expr_test:
      - eval_time: 5m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ReconcilerDaemonMissing", shard="1"}', value: 1}
      - {eval_time: 10m, expr: *firing, exp_samples: []}

  - name: another installation's leader does not count
    interval: 1m
    input_series:
      - {series: 'reconciler_leader{shard="0", namespace="one"}', values: 1x10}
      - {series: 'reconciler_leader{shard="0", namespace="two"}', values: 0x10}
    promql_expr_test:
      - eval_time: 5m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ReconcilerDaemonMissing", shard="0", namespace="two"}', value: 1}

  - name: no daemon at all
    interval: 1m
    input_series:
      - {series: 'reconciler_leader{shard="0", pod="a"}', values: 1x4 stale}
    promql_expr_test:
      - {eval_time: 9m, expr: *firing, exp_samples: []}
    alert_rule_test:
      - eval_time: 10m
        alertname: ReconcilerDaemonMissing
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No daemon is being scraped.
              description: Its environments are not applied, watched or healed, and their alerts are silent.
              runbook_url: docs/runbook.md#reconcilerdaemonmissing

  - name: attempts that keep failing fire across a change of leader, and one that fails does not
    interval: 1m
    input_series:
      - {series: 'reconciler_leader{shard="0", pod="a"}', values: 1x40}
      - {series: 'reconciler_notifications_total{type="slack", result="failed", pod="a"}', values: 0+1x7 stale}
      - {series: 'reconciler_notifications_total{type="slack", result="failed", pod="b"}', values: 0x9 1+1x9 10x20}
      - {series: 'reconciler_notifications_total{type="webhook", result="failed"}', values: 0 1x40}
      - {series: 'reconciler_notifications_total{type="webhook", result="sent"}', values: 0+1x40}
    promql_expr_test:
      - {eval_time: 15m, expr: *firing, exp_samples: []}
      - eval_time: 16m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ReconcilerNotificationsFailing", type="slack"}', value: 1}
      - {eval_time: 30m, expr: *firing, exp_samples: []}

  - name: a change log that cannot be written fires until it can
    interval: 1m
    input_series:
      - {series: 'reconciler_leader{shard="0", pod="a"}', values: 1x40}
      - {series: 'reconciler_unlogged_changes{environment="a/web"}', values: 2x20 0x19}
    promql_expr_test:
      - {eval_time: 14m, expr: *firing, exp_samples: []}
      - eval_time: 16m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ReconcilerChangeLogFailing"}', value: 1}
      - {eval_time: 22m, expr: *firing, exp_samples: []}

  - name: a dropped notification fires at once
    interval: 1m
    input_series:
      - {series: 'reconciler_leader{shard="0", pod="a"}', values: 1x40}
      - {series: 'reconciler_notifications_total{type="webhook", result="dropped"}', values: 0x4 1x35}
    promql_expr_test:
      - {eval_time: 4m, expr: *firing, exp_samples: []}
      - eval_time: 5m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ReconcilerNotificationsDropped", type="webhook"}', value: 1}
      - {eval_time: 36m, expr: *firing, exp_samples: []}
