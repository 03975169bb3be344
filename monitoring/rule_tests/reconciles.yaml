# Failing, stale and unhealthy environments.
# promtool test rules monitoring/rule_tests/*.yaml
rule_files: [../../charts/reconciler/files/rules.yaml]
evaluation_interval: 1m
tests:
  - name: a failure fires across a change of leader, and is not also stale or unhealthy
    interval: 1m
    input_series:
      - {series: 'reconciler_environment_suspended{environment="a/web", pod="a"}', values: 0x5 stale}
      - series: 'reconciler_environment_status{environment="a/web", condition="Ready", status="False", pod="a"}'
        values: 1x5 stale
      - {series: 'reconciler_environment_suspended{environment="a/web", pod="b"}', values: _x8 0x30}
      - series: 'reconciler_environment_status{environment="a/web", condition="Ready", status="False", pod="b"}'
        values: _x8 1x11 0x10
      - series: 'reconciler_condition_timestamp_seconds{environment="a/web", condition="Healthy", status="False", reason="Failed", pod="b"}'
        values: _x8 0x30
    promql_expr_test:
      - eval_time: 14m
        expr: &firing |
          count without (alertstate, severity) (ALERTS{alertstate="firing", alertname=~"Reconciler(Environment.*)"})
        exp_samples: []
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ReconcilerEnvironmentFailing", environment="a/web"}', value: 1}
      - eval_time: 19m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ReconcilerEnvironmentFailing", environment="a/web"}', value: 1}
      - {eval_time: 20m, expr: *firing, exp_samples: []}
      - {eval_time: 24m, expr: *firing, exp_samples: []}

  - name: a suspended environment is neither failing, stale nor unhealthy
    interval: 1m
    input_series:
      - {series: 'reconciler_environment_suspended{environment="a/held"}', values: 1x20}
      - {series: 'reconciler_environment_status{environment="a/held", condition="Ready", status="False"}', values: 1x20}
      - series: 'reconciler_condition_timestamp_seconds{environment="a/held", condition="Healthy", status="False", reason="Failed"}'
        values: 0x20
    promql_expr_test:
      - {eval_time: 20m, expr: *firing, exp_samples: []}

  - name: staleness goes by each environment's own interval
    interval: 1m
    input_series:
      - {series: 'reconciler_environment_suspended{environment="a/minutely"}', values: 0x210}
      - {series: 'reconciler_environment_interval_seconds{environment="a/minutely"}', values: 60x210}
      - {series: 'reconciler_last_success_timestamp_seconds{environment="a/minutely"}', values: 0x210}
      - {series: 'reconciler_environment_suspended{environment="a/hourly"}', values: 0x210}
      - {series: 'reconciler_environment_interval_seconds{environment="a/hourly"}', values: 3600x210}
      - {series: 'reconciler_last_success_timestamp_seconds{environment="a/hourly"}', values: 0x210}
      - {series: 'reconciler_environment_suspended{environment="a/busy"}', values: 0x210}
      - {series: 'reconciler_environment_interval_seconds{environment="a/busy"}', values: 1x210}
      - {series: 'reconciler_last_success_timestamp_seconds{environment="a/busy"}', values: -55+60x210}
    promql_expr_test:
      - {eval_time: 23m, expr: *firing, exp_samples: []}
      - eval_time: 24m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ReconcilerEnvironmentStale", environment="a/minutely"}', value: 1}
      - eval_time: 200m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ReconcilerEnvironmentStale", environment="a/minutely"}', value: 1}
      - eval_time: 201m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ReconcilerEnvironmentStale", environment="a/minutely"}', value: 1}
          - {labels: '{alertname="ReconcilerEnvironmentStale", environment="a/hourly"}', value: 1}

  - name: it stays stale under a new leader until that one succeeds
    interval: 1m
    input_series:
      - {series: 'reconciler_environment_suspended{environment="a/web", pod="a"}', values: 0x14 stale}
      - {series: 'reconciler_environment_interval_seconds{environment="a/web", pod="a"}', values: 60x14 stale}
      - {series: 'reconciler_last_success_timestamp_seconds{environment="a/web", pod="a"}', values: 0x14 stale}
      - {series: 'reconciler_environment_suspended{environment="a/web", pod="b"}', values: _x17 0x20}
      - {series: 'reconciler_environment_interval_seconds{environment="a/web", pod="b"}', values: _x17 60x20}
      - {series: 'reconciler_last_success_timestamp_seconds{environment="a/web", pod="b"}', values: _x26 1560x10}
    promql_expr_test:
      - eval_time: 24m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ReconcilerEnvironmentStale", environment="a/web"}', value: 1}
      - {eval_time: 26m, expr: *firing, exp_samples: []}

  - name: failed workloads fire, and a rollout does not
    interval: 1m
    input_series:
      - {series: 'reconciler_environment_suspended{environment="a/broken"}', values: 0x20}
      - {series: 'reconciler_environment_interval_seconds{environment="a/broken"}', values: 3600x20}
      - {series: 'reconciler_last_success_timestamp_seconds{environment="a/broken"}', values: 0x20}
      - series: 'reconciler_condition_timestamp_seconds{environment="a/broken", condition="Healthy", status="False", reason="Failed"}'
        values: 0x20
      - {series: 'reconciler_environment_suspended{environment="a/rolling"}', values: 0x20}
      - {series: 'reconciler_environment_interval_seconds{environment="a/rolling"}', values: 3600x20}
      - {series: 'reconciler_last_success_timestamp_seconds{environment="a/rolling"}', values: 0x20}
      - series: 'reconciler_condition_timestamp_seconds{environment="a/rolling", condition="Healthy", status="False", reason="Progressing"}'
        values: 0x20
    promql_expr_test:
      - {eval_time: 14m, expr: *firing, exp_samples: []}
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ReconcilerEnvironmentUnhealthy", environment="a/broken"}', value: 1}

  - name: failed workloads stay so while a new leader waits out their timeout again
    interval: 1m
    input_series:
      - {series: 'reconciler_environment_suspended{environment="a/web"}', values: 0x7 stale _ 0x20}
      - {series: 'reconciler_environment_interval_seconds{environment="a/web"}', values: 3600x30}
      - {series: 'reconciler_last_success_timestamp_seconds{environment="a/web"}', values: 0x30}
      - series: 'reconciler_condition_timestamp_seconds{environment="a/web", condition="Healthy", status="False", reason="Failed"}'
        values: 0x7 stale
      - series: 'reconciler_condition_timestamp_seconds{environment="a/web", condition="Healthy", status="False", reason="Progressing"}'
        values: _x10 0x7 stale _ 0x10
    promql_expr_test:
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ReconcilerEnvironmentUnhealthy", environment="a/web"}', value: 1}
      - {eval_time: 18m, expr: *firing, exp_samples: []}
      - {eval_time: 22m, expr: 'ALERTS{alertname="ReconcilerEnvironmentUnhealthy"}', exp_samples: []}
