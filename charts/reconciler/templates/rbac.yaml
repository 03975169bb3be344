{{- $name := include "reconciler.fullname" . }}
{{- /* The namespace "" stands for the whole cluster. */}}
{{- $scopes := include "reconciler.namespaces" . | fromJsonArray | default (list "") }}
{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
{{ include "reconciler.metadata" (dict "root" . "name" (include "reconciler.serviceAccount" .) "annotations" .Values.serviceAccount.annotations) }}
{{- end }}

{{- if .Values.rbac.create }}
{{- $leases := "- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update, patch]}" }}
{{- include "reconciler.boundRole" (dict "root" . "name" (print $name "-leases") "namespace" .Release.Namespace "rules" $leases) }}
{{- if and .Values.watchNamespaces .Values.rbac.readFreezes }}
{{- $freezes := "- {apiGroups: [reconciler.dev], resources: [freezes], verbs: [list, watch]}\n- {apiGroups: [\"\"], resources: [namespaces], verbs: [get]}" }}
{{- include "reconciler.boundRole" (dict "root" . "name" (print $name "-freezes") "rules" $freezes) }}
{{- end }}
{{- range $namespace := $scopes }}
{{- include "reconciler.boundRole" (dict "root" $ "name" $name "namespace" $namespace "rules" (include "reconciler.rules" $)) }}

{{- if $.Values.rbac.userRoles }}
{{- range $role, $rules := include "reconciler.userRules" $ | fromYaml }}
{{- $labels := dict }}
{{- if and $.Values.rbac.aggregate (has $role (list "view" "edit")) }}
{{- $labels = dict (print "rbac.authorization.k8s.io/aggregate-to-" $role) "true" }}
{{- end }}
{{- include "reconciler.role" (dict "root" $ "name" (print $name "-" $role) "namespace" $namespace "rules" (toYaml $rules) "labels" $labels) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
