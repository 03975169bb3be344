{{- /* Not in crds/, which Helm never upgrades. Deleting a CRD would delete its resources, so Helm keeps these. */}}
{{- if .Values.crds.install }}
{{- range .Files.Get "files/crds.json" | fromJsonArray }}
---
apiVersion: {{ .apiVersion }}
kind: {{ .kind }}
{{ include "reconciler.metadata" (dict "root" $ "name" .metadata.name "clusterScoped" true "annotations" (dict "helm.sh/resource-policy" "keep")) }}
spec: {{- toYaml .spec | nindent 2 }}
{{- end }}
{{- end }}
