# Drift, drift that cannot be seen, and heal fights.
# promtool test rules monitoring/rule_tests/*.yaml
rule_files: [../../charts/reconciler/files/rules.yaml]
evaluation_interval: 1m
tests:
  - name: lasting drift fires, and resolves as soon as it ends
    interval: 1m
    input_series:
      - {series: 'reconciler_environment_suspended{environment="a/web"}', values: 0x40}
      - series: 'reconciler_condition_timestamp_seconds{environment="a/web", condition="Drifted", status="True", reason="DriftDetected"}'
        values: 0x19 stale
      - {series: 'reconciler_environment_suspended{environment="a/brief"}', values: 0x40}
      - series: 'reconciler_condition_timestamp_seconds{environment="a/brief", condition="Drifted", status="True", reason="DriftDetected"}'
        values: 0x12 stale 0x12 stale
    promql_expr_test:
      - eval_time: 14m
        expr: &firing |
          count without (alertstate, severity) (ALERTS{alertstate="firing", alertname=~"Reconciler(Drift.*|HealFight)"})
        exp_samples: []
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ReconcilerDrift", environment="a/web"}', value: 1}
      - {eval_time: 20m, expr: *firing, exp_samples: []}

  - name: a change of leader neither restarts, resolves nor doubles the alert
    interval: 1m
    input_series:
      - {series: 'reconciler_environment_suspended{environment="a/web", pod="a"}', values: 0x7 stale _x9 0x20}
      - series: 'reconciler_condition_timestamp_seconds{environment="a/web", condition="Drifted", status="True", reason="DriftDetected", pod="a"}'
        values: 0x7 stale _x9 0x20
      - {series: 'reconciler_environment_suspended{environment="a/web", pod="b"}', values: _x11 0x8 stale}
      - series: 'reconciler_condition_timestamp_seconds{environment="a/web", condition="Drifted", status="True", reason="DriftDetected", pod="b"}'
        values: _x11 0x8 stale
    promql_expr_test:
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ReconcilerDrift", environment="a/web"}', value: 1}
      - eval_time: 19m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ReconcilerDrift", environment="a/web"}', value: 1}
      - eval_time: 21m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ReconcilerDrift", environment="a/web"}', value: 1}

  - name: a snooze silences drift until it ends, and a suspension does not
    interval: 1m
    input_series:
      - {series: 'reconciler_environment_suspended{environment="a/snoozed"}', values: 0x40}
      - series: 'reconciler_condition_timestamp_seconds{environment="a/snoozed", condition="Drifted", status="True", reason="Snoozed"}'
        values: 0x19 stale
      - series: 'reconciler_condition_timestamp_seconds{environment="a/snoozed", condition="Drifted", status="True", reason="DriftDetected"}'
        values: _x20 0x20
      - {series: 'reconciler_environment_suspended{environment="a/held"}', values: 1x40}
      - series: 'reconciler_condition_timestamp_seconds{environment="a/held", condition="Drifted", status="True", reason="DriftDetected"}'
        values: 0x40
    promql_expr_test:
      - eval_time: 34m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ReconcilerDrift", environment="a/held"}', value: 1}
      - eval_time: 35m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ReconcilerDrift", environment="a/held"}', value: 1}
          - {labels: '{alertname="ReconcilerDrift", environment="a/snoozed"}', value: 1}

  - name: the alert of a deleted environment ends within five minutes
    interval: 1m
    input_series:
      - {series: 'reconciler_environment_suspended{environment="a/web"}', values: 0x19 stale}
      - series: 'reconciler_condition_timestamp_seconds{environment="a/web", condition="Drifted", status="True", reason="DriftDetected"}'
        values: 0x19 stale
    promql_expr_test:
      - eval_time: 19m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ReconcilerDrift", environment="a/web"}', value: 1}
      - {eval_time: 25m, expr: *firing, exp_samples: []}

  - name: kinds and clusters that share a name are kept apart
    interval: 1m
    input_series:
      - {series: 'reconciler_environment_suspended{environment="a/web", kind="Environment"}', values: 0x20}
      - {series: 'reconciler_environment_suspended{environment="a/web", kind="TemplateInstance"}', values: 0x20}
      - series: 'reconciler_condition_timestamp_seconds{environment="a/web", condition="Drifted", status="True", reason="DriftDetected", kind="TemplateInstance"}'
        values: 0x20
      - {series: 'reconciler_environment_suspended{environment="a/db", cluster="eu"}', values: 0x20}
      - {series: 'reconciler_environment_suspended{environment="a/db", cluster="us"}', values: 0x20}
      - series: 'reconciler_condition_timestamp_seconds{environment="a/db", condition="Drifted", status="True", reason="DriftDetected", cluster="us"}'
        values: 0x20
    promql_expr_test:
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ReconcilerDrift", environment="a/web", kind="TemplateInstance"}', value: 1}
          - {labels: '{alertname="ReconcilerDrift", environment="a/db", cluster="us"}', value: 1}

  - name: unknown drift fires, unless nothing is applied or run, it is suspended or it already fails
    interval: 1m
    input_series:
      - {series: 'reconciler_environment_suspended{environment="a/blind"}', values: 0x20}
      - series: 'reconciler_condition_timestamp_seconds{environment="a/blind", condition="Drifted", status="Unknown", reason="Forbidden"}'
        values: 0x20
      - {series: 'reconciler_environment_suspended{environment="a/new"}', values: 0x20}
      - series: 'reconciler_condition_timestamp_seconds{environment="a/new", condition="Drifted", status="Unknown", reason="NothingApplied"}'
        values: 0x20
      - {series: 'reconciler_environment_suspended{environment="a/audit"}', values: 0x20}
      - series: 'reconciler_condition_timestamp_seconds{environment="a/audit", condition="Drifted", status="Unknown", reason="RunsNotObserved"}'
        values: 0x20
      - {series: 'reconciler_environment_suspended{environment="a/held"}', values: 1x20}
      - series: 'reconciler_condition_timestamp_seconds{environment="a/held", condition="Drifted", status="Unknown", reason="Interrupted"}'
        values: 0x20
      - {series: 'reconciler_environment_suspended{environment="a/failing"}', values: 0x20}
      - series: 'reconciler_condition_timestamp_seconds{environment="a/failing", condition="Drifted", status="Unknown", reason="Forbidden"}'
        values: 0x20
      - series: 'reconciler_environment_status{environment="a/failing", condition="Ready", status="False"}'
        values: 1x20
    promql_expr_test:
      - {eval_time: 14m, expr: *firing, exp_samples: []}
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ReconcilerDriftUnknown", environment="a/blind"}', value: 1}

  - name: a fight outlasts a new leader that has yet to notice it
    interval: 1m
    input_series:
      - {series: 'reconciler_environment_suspended{environment="a/web", pod="a"}', values: 0x4 stale}
      - {series: 'reconciler_heal_fights{environment="a/web", pod="a"}', values: 1x4 stale}
      - {series: 'reconciler_environment_suspended{environment="a/web", pod="b"}', values: _x6 0x20}
      - {series: 'reconciler_heal_fights{environment="a/web", pod="b"}', values: _x6 0 1x8 0x10}
    promql_expr_test:
      - {eval_time: 9m, expr: *firing, exp_samples: []}
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ReconcilerHealFight", environment="a/web"}', value: 1}
      - {eval_time: 19m, expr: *firing, exp_samples: []}

  - name: a fight that is short, snoozed or suspended is quiet
    interval: 1m
    input_series:
      - {series: 'reconciler_environment_suspended{environment="a/short"}', values: 0x20}
      - {series: 'reconciler_heal_fights{environment="a/short"}', values: 1x4 0x15}
      - {series: 'reconciler_environment_suspended{environment="a/snoozed"}', values: 0x20}
      - {series: 'reconciler_heal_fights{environment="a/snoozed"}', values: 1x20}
      - series: 'reconciler_condition_timestamp_seconds{environment="a/snoozed", condition="Drifted", status="True", reason="Snoozed"}'
        values: 0x20
      - {series: 'reconciler_environment_suspended{environment="a/held"}', values: 1x20}
      - {series: 'reconciler_heal_fights{environment="a/held"}', values: 1x20}
    promql_expr_test:
      - {eval_time: 10m, expr: *firing, exp_samples: []}
