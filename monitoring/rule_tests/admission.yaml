# An API server that cannot reach the admission webhook.
# promtool test rules monitoring/rule_tests/*.yaml
rule_files: [../../charts/reconciler/files/rules.yaml]
evaluation_interval: 1m
tests:
  - name: one shard that a cluster cannot reach alerts, also across a change of leader, and a short gap does not
    interval: 1m
    input_series:
      - {series: 'reconciler_admission_reachable{pod="a"}', values: 0 1x3 0x2 1x20}
      - {series: 'reconciler_admission_reachable{pod="a", target="edge"}', values: 1x25}
      - {series: 'reconciler_admission_reachable{pod="b", target="edge"}', values: 0x5 stale}
      - {series: 'reconciler_admission_reachable{pod="c", target="edge"}', values: _x7 0x6 1x10}
    alert_rule_test:
      - {eval_time: 9m, alertname: ReconcilerAdmissionUnreachable, exp_alerts: []}
      - eval_time: 12m
        alertname: ReconcilerAdmissionUnreachable
        exp_alerts:
          - exp_labels: {severity: warning, target: edge}
            exp_annotations:
              summary: Admission requests of the Cluster edge do not reach the daemon.
              description: Edits go through, but name no user and get no warning or refusal. The leader's log says why.
              runbook_url: docs/runbook.md#reconcileradmissionunreachable
      - {eval_time: 18m, alertname: ReconcilerAdmissionUnreachable, exp_alerts: []}
