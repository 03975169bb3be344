{{/* Short enough for the longest suffix, "-admission-98". */}}
{{- define "reconciler.fullname" -}}
{{- $usual := ternary .Release.Name (printf "%s-reconciler" .Release.Name) (contains "reconciler" .Release.Name) -}}
{{- .Values.fullnameOverride | default $usual | trunc 50 | trimSuffix "-" -}}
{{- end }}

{{/*
Takes (list ROOT SHARD). The count is part of the name, so that a new count replaces all Deployments at once. In a
rolling update, daemons that divide the owners differently would work side by side for minutes.
*/}}
{{- define "reconciler.shardName" -}}
{{- $root := first . -}}
{{- include "reconciler.fullname" $root -}}
{{- if gt (int $root.Values.shards) 1 }}-{{ last . }}-of-{{ $root.Values.shards }}{{ end -}}
{{- end }}

{{/* Takes (list ROOT SHARD). */}}
{{- define "reconciler.admissionName" -}}
{{- include "reconciler.fullname" (first .) }}-admission-{{ last . -}}
{{- end }}

{{- define "reconciler.serviceAccount" -}}
{{- if .Values.serviceAccount.create -}}
{{- .Values.serviceAccount.name | default (include "reconciler.fullname" .) -}}
{{- else -}}
{{- required "serviceAccount.name is needed when serviceAccount.create is false." .Values.serviceAccount.name -}}
{{- end -}}
{{- end }}

{{- define "reconciler.image" -}}
{{- $image := .Values.image -}}
{{- required "Set image.repository to where you pushed the image that the Dockerfile builds." $image.repository -}}
{{- if $image.digest }}@{{ $image.digest }}{{ else }}:{{ $image.tag | default .Chart.AppVersion }}{{ end -}}
{{- end }}

{{/* A JSON list, which is empty for the whole cluster. */}}
{{- define "reconciler.namespaces" -}}
{{- $listed := .Values.watchNamespaces | default list -}}
{{- ternary list (prepend $listed .Release.Namespace | uniq) (empty $listed) | toJson -}}
{{- end }}

{{- define "reconciler.labels" -}}
app.kubernetes.io/name: reconciler
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "reconciler.selector" -}}
app.kubernetes.io/name: reconciler
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: daemon
{{- end }}

{{/* Takes (list ROOT SHARD). */}}
{{- define "reconciler.shardSelector" -}}
{{ include "reconciler.selector" (first .) }}
reconciler.dev/shard: {{ last . | quote }}
{{- end }}

{{/* Takes a dict with `root`, and any of `name`, `namespace`, `labels` and `annotations`. */}}
{{- define "reconciler.metadata" -}}
metadata:
  name: {{ .name | default (include "reconciler.fullname" .root) | quote }}
  {{- if not .clusterScoped }}
  namespace: {{ .namespace | default .root.Release.Namespace | quote }}
  {{- end }}
  labels: {{- merge (include "reconciler.labels" .root | fromYaml) (.labels | default dict) | toYaml | nindent 4 }}
  {{- with .annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
