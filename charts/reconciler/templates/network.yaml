apiVersion: v1
kind: Service
{{ include "reconciler.metadata" (dict "root" . "labels" (include "reconciler.selector" . | fromYaml) "annotations" .Values.service.annotations) }}
spec:
  selector: {{- include "reconciler.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ int .Values.listen.port }}, targetPort: http}

{{- $ingress := .Values.hooks.ingress }}
{{- if $ingress.host }}
{{- $_ := required "hooks.ingress.host needs hooks.secretName: without a secret, /hooks/git takes nothing." .Values.hooks.secretName }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
{{ include "reconciler.metadata" (dict "root" . "annotations" $ingress.annotations) }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $ingress.tlsSecretName }}
  tls: [{hosts: [{{ quote $ingress.host }}], secretName: {{ quote . }}}]
  {{- end }}
  rules:
    - host: {{ quote $ingress.host }}
      http:
        paths:
          - path: /hooks/git
            pathType: Exact
            backend: {service: {name: {{ include "reconciler.fullname" . | quote }}, port: {name: http}}}
{{- end }}

{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "reconciler.metadata" (dict "root" .) }}
spec:
  podSelector:
    matchLabels: {{- include "reconciler.selector" . | nindent 6 }}
  policyTypes: [Ingress{{ if $policy.egress }}, Egress{{ end }}]
  ingress:
    - ports: [{port: http, protocol: TCP}]
      from: {{- $policy.from | default (list (dict "namespaceSelector" dict)) | toYaml | nindent 8 }}
    {{- if include "reconciler.admission" . }}
    # An API server is seldom a Pod, and has no address that a chart could know.
    - ports: [{port: admission, protocol: TCP}]
      {{- with $policy.admissionFrom }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
  {{- with $policy.egress }}
  egress: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
