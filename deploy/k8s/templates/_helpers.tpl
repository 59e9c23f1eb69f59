{{/* The stem of every name. It leaves room for the longest suffix and a StatefulSet's hash. */}}
{{- define "ration.name" -}}
{{- $name := ternary .Release.Name (printf "%s-ration" .Release.Name) (contains "ration" .Release.Name) -}}
{{- if gt (len $name) 40 }}{{ fail (printf "the name %s is longer than 40 characters: shorten the release's" $name) }}{{ end -}}
{{- $name -}}
{{- end }}

{{/* The helpers that take a list take the root context, then a component. */}}
{{- define "ration.host" -}}
{{ include "ration.name" (first .) }}-{{ last . }}.{{ (first .).Release.Namespace }}.svc
{{- end }}

{{- define "ration.selector" -}}
app.kubernetes.io/name: ration
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "ration.labels" -}}
{{ include "ration.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
{{- end }}

{{- define "ration.metadata" -}}
name: {{ include "ration.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "ration.labels" . | nindent 2 }}
{{- end }}

{{- define "ration.tlsSecret" -}}
{{ .Values.tls.existingSecret | default (printf "%s-tls" (include "ration.name" .)) }}
{{- end }}

{{- define "ration.tokensSecret" -}}
{{ .Values.tokens.existingSecret | default (printf "%s-tokens" (include "ration.name" .)) }}
{{- end }}

{{/* Empty for the user's own etcd without TLS. */}}
{{- define "ration.etcdSecret" -}}
{{ .Values.etcd.existingSecret | default (ternary (printf "%s-etcd-tls" (include "ration.name" .)) "" (empty .Values.etcd.endpoints)) }}
{{- end }}

{{/* What every pod has. It takes the root context, then the component's values. */}}
{{- define "ration.pod" -}}
{{- $root := first . -}}
automountServiceAccountToken: false
# A Service's variables would start with RATION_, as the programs' flags do.
enableServiceLinks: false
securityContext:
  {{- $restricted := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") "fsGroupChangePolicy" "OnRootMismatch" }}
  {{- merge (dict) ($root.Values.podSecurityContext | default dict) $restricted | toYaml | nindent 2 }}
{{- with $root.Values.image.pullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- range $field, $value := pick (last .) "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- if $value }}
{{ dict $field $value | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{- define "ration.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* What every container has. It takes the component's values. */}}
{{- define "ration.container" -}}
resources: {{- toYaml .resources | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* The variables of both servers. */}}
{{- define "ration.serverEnv" -}}
- {name: RATION_LOG_FORMAT, value: json}
- {name: RATION_LOG_LEVEL, value: {{ .Values.logLevel }}}
- {name: RATION_TLS_CERT, value: /etc/ration/tls/tls.crt}
- {name: RATION_TLS_KEY, value: /etc/ration/tls/tls.key}
- {name: RATION_CA_FILE, value: /etc/ration/tls/ca.crt}
# Redirects name a pod's address, which no certificate can hold.
- {name: RATION_SERVER_NAME, value: {{ include "ration.host" (list . "leader") }}}
{{- end }}

{{/* Liveness depends on neither the leader nor etcd, and standbys are ready. */}}
{{- define "ration.serverProbes" -}}
readinessProbe:
  httpGet: {path: /readyz, port: https, scheme: HTTPS}
  periodSeconds: 2
  timeoutSeconds: 2
  failureThreshold: 5
livenessProbe:
  httpGet: {path: /healthz, port: https, scheme: HTTPS}
  timeoutSeconds: 5
  failureThreshold: 6
{{- end }}

{{/* The flags with which etcd and etcdutl agree on a member. It takes the root context, then the member's name. */}}
{{- define "ration.etcdMember" -}}
{{- $root := first . -}}
{{- $name := include "ration.name" $root -}}
{{- $peers := list -}}
{{- range until 3 -}}
{{- $peers = append $peers (printf "%s-etcd-%d=https://%s:2380" $name . (include "ration.host" (list $root (printf "etcd-%d" .)))) -}}
{{- end -}}
- --name={{ last . }}
- --data-dir=/data/{{ $root.Values.etcd.generation }}
- --initial-advertise-peer-urls=https://{{ last . }}.{{ $root.Release.Namespace }}.svc:2380
- --initial-cluster={{ join "," $peers }}
- --initial-cluster-token={{ $name }}-{{ $root.Values.etcd.generation }}
{{- end }}

{{/* Replicas share a node only if there are too few nodes. A Deployment's old pods do not count. */}}
{{- define "ration.spread" -}}
{{- range $key, $otherwise := dict "kubernetes.io/hostname" "DoNotSchedule" "topology.kubernetes.io/zone" "ScheduleAnyway" }}
- topologyKey: {{ $key }}
  maxSkew: 1
  whenUnsatisfiable: {{ $otherwise }}
  nodeTaintsPolicy: Honor
  matchLabelKeys: [pod-template-hash]
  labelSelector:
    matchLabels: {{- include "ration.selector" $ | nindent 6 }}
{{- end }}
{{- end }}
