{{- /* Each shard's leader points its Service at itself, and registers a webhook that goes with its ClusterRole. */}}
{{- with $admission := include "reconciler.admission" . | fromYaml }}
{{- $services := list }}
{{- range $shard := until (int $.Values.shards) }}
{{- $name := include "reconciler.admissionName" (list $ $shard) }}
{{- $services = append $services $name }}
---
apiVersion: v1
kind: Service
{{ include "reconciler.metadata" (dict "root" $ "name" $name "annotations" $admission.service.annotations) }}
spec:
  type: {{ $admission.service.type }}
  ports:
    - {name: admission, port: 443, targetPort: {{ int $admission.port }}}
{{- if $.Values.rbac.create }}
{{- $registration := printf "%s-%d.%s.reconciler.dev" (include "reconciler.fullname" $) $shard $.Release.Namespace }}
{{- $rules := list
  (dict "apiGroups" (list "admissionregistration.k8s.io") "resources" (list "validatingwebhookconfigurations") "resourceNames" (list $registration) "verbs" (list "get" "create" "patch" "delete"))
  (dict "apiGroups" (list "rbac.authorization.k8s.io") "resources" (list "clusterroles") "resourceNames" (list $name) "verbs" (list "get"))
}}
{{- include "reconciler.boundRole" (dict "root" $ "name" $name "rules" (toYaml $rules)) }}
{{- end }}
{{- end }}

{{- if $.Values.rbac.create }}
{{- $rules := list (dict "apiGroups" (list "") "resources" (list "endpoints") "resourceNames" $services "verbs" (list "create" "patch")) }}
{{- include "reconciler.boundRole" (dict "root" $ "name" (print (include "reconciler.fullname" $) "-admission") "namespace" $.Release.Namespace "rules" (toYaml $rules)) }}
{{- end }}
{{- end }}
