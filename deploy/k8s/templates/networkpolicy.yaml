{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
{{- $scrapers := ternary $policy.scrapers list .Values.monitors.enabled }}
{{- $pods := dict }}
{{- range list "agent" "leader" "etcd" }}
{{- $_ := set $pods . (list (dict "podSelector" (dict "matchLabels" (include "ration.selector" (list $ .) | fromYaml)))) }}
{{- end }}

{{- /* By component, then by port: who may call it, and whom it may call. */}}
{{- $ingress := dict
  "agent" (dict "7410" $policy.clients "7411" (concat $policy.clients $scrapers))
  "leader" (dict "7400" (concat $pods.agent $pods.leader) "7401" (concat $pods.leader $policy.admins $scrapers)) }}
{{- $egress := dict "agent" (dict "7400" $pods.leader) }}
{{- /* The chart cannot say where the user's own etcd is, so it then leaves the leaders' egress open. */}}
{{- if not .Values.etcd.endpoints }}
{{- $_ := set $ingress "etcd" (dict "2379" $pods.leader "2380" $pods.etcd "2381" $scrapers) }}
{{- $_ := set $egress "etcd" (dict "2380" $pods.etcd) }}
{{- $_ := set $egress "leader" (dict "7400" $pods.leader "7401" $pods.leader "2379" $pods.etcd) }}
{{- end }}

{{- range $component, $callers := $ingress }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "ration.metadata" (list $ $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "ration.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress{{ if hasKey $egress $component }}, Egress{{ end }}]
  ingress:
    {{- range $port, $peers := $callers }}
    {{- /* To Kubernetes an empty list means everyone. */}}
    {{- if $peers }}
    - ports: [{port: {{ $port }}}]
      from: {{- toYaml $peers | nindent 8 }}
    {{- end }}
    {{- end }}
  {{- with get $egress $component }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- range $port, $peers := . }}
    - ports: [{port: {{ $port }}}]
      to: {{- toYaml $peers | nindent 8 }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
