# Plans that wait.
# promtool test rules monitoring/rule_tests/*.yaml
rule_files: [../../charts/reconciler/files/rules.yaml]
evaluation_interval: 1m
tests:
  - name: a plan fires after four hours, under any leader, until it is approved
    interval: 1m
    input_series:
      - {series: 'reconciler_environment_suspended{environment="a/web", pod="a"}', values: 0x245 stale}
      - {series: 'reconciler_pending_plan_timestamp_seconds{environment="a/web", pod="a"}', values: 0x245 stale}
      - {series: 'reconciler_environment_suspended{environment="a/web", pod="b"}', values: _x248 0x30}
      - {series: 'reconciler_pending_plan_timestamp_seconds{environment="a/web", pod="b"}', values: _x248 0x11 stale}
      - {series: 'reconciler_environment_suspended{environment="a/held"}', values: 1x270}
      - {series: 'reconciler_pending_plan_timestamp_seconds{environment="a/held"}', values: 0x270}
    promql_expr_test:
      - eval_time: 255m
        expr: &firing |
          count without (alertstate, severity) (ALERTS{alertstate="firing", alertname=~"Reconciler(PlanWaiting)"})
        exp_samples: []
      - eval_time: 256m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ReconcilerPlanWaiting", environment="a/web"}', value: 1}
      - {eval_time: 260m, expr: *firing, exp_samples: []}

  - name: new commits do not hide that nobody approves, and a rollback is no wait
    interval: 1m
    input_series:
      - {series: 'reconciler_environment_suspended{environment="a/busy"}', values: 0x260}
      - {series: 'reconciler_pending_plan_timestamp_seconds{environment="a/busy"}', values: 0+60x260}
      - series: 'reconciler_condition_timestamp_seconds{environment="a/busy", condition="Synced", status="False", reason="ApprovalNeeded"}'
        values: 0x260
      - {series: 'reconciler_environment_suspended{environment="a/back"}', values: 0x260}
      - series: 'reconciler_condition_timestamp_seconds{environment="a/back", condition="Synced", status="False", reason="RolledBack"}'
        values: 0x260
    promql_expr_test:
      - {eval_time: 255m, expr: *firing, exp_samples: []}
      - eval_time: 256m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ReconcilerPlanWaiting", environment="a/busy"}', value: 1}
