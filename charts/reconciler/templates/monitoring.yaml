{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "reconciler.metadata" (dict "root" . "labels" .Values.serviceMonitor.labels) }}
spec:
  # So that the job is "reconciler", whatever the release is called.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "reconciler.selector" . | nindent 6 }}
  endpoints:
    - {port: http, path: /metrics, interval: {{ .Values.serviceMonitor.interval }}}
{{- end }}

{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "reconciler.metadata" (dict "root" . "labels" .Values.prometheusRule.labels) }}
spec: {{- .Files.Get "files/rules.yaml" | nindent 2 }}
{{- end }}

{{- with .Values.dashboards }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "reconciler.metadata" (dict "root" $ "name" (print (include "reconciler.fullname" $) "-dashboards") "namespace" .namespace "labels" .labels "annotations" .annotations) }}
data:
  {{- /* The sidecar puts every chart's files in one folder, so the names say whose they are. */}}
  {{- range $path, $_ := $.Files.Glob "files/dashboards/*.json" }}
  reconciler-{{ base $path | trimPrefix "reconciler-" }}: {{ $.Files.Get $path | toJson }}
  {{- end }}
{{- end }}
{{- end }}
