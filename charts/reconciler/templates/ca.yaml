{{- with .Values.ca.bundle }}
apiVersion: v1
kind: ConfigMap
{{ include "reconciler.metadata" (dict "root" $ "name" (include "reconciler.caConfigMap" $)) }}
data: {{- toYaml (dict $.Values.ca.key .) | nindent 2 }}
{{- end }}
