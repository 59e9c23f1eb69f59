{{- if .Values.monitors.enabled }}
{{- range $component := concat (list "leader" "agent") (ternary (list "etcd") list (empty .Values.etcd.endpoints)) }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "ration.metadata" (list $ $component) | nindent 2 }}
    {{- with $.Values.monitors.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "ration.selector" (list $ $component) | nindent 6 }}
  podMetricsEndpoints:
    - interval: {{ $.Values.monitors.interval }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: ration-{{ $component }}}
      {{- if eq $component "etcd" }}
      port: metrics
      {{- else }}
      port: https
      scheme: https
      authorization:
        credentials: {name: {{ include "ration.tokensSecret" $ | quote }}, key: read.token}
      tlsConfig:
        serverName: {{ include "ration.host" (list $ $component) }}
        ca:
          secret: {name: {{ include "ration.tlsSecret" $ | quote }}, key: ca.crt}
      {{- end }}
{{- end }}
{{- end }}
