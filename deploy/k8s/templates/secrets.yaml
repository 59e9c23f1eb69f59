{{- /* Whatever the cluster already holds is kept, so an upgrade changes no credential. */ -}}
{{- $name := include "ration.name" . }}
{{- $namespace := .Release.Namespace }}

{{- /* etcd has a CA of its own, so that the key on every node does not open it. */}}
{{- $certificates := dict }}
{{- if not .Values.tls.existingSecret }}
{{- $_ := set $certificates "tls" (list "leader" "agent") }}
{{- end }}
{{- if not (or .Values.etcd.existingSecret .Values.etcd.endpoints) }}
{{- $_ := set $certificates "etcd-tls" (list "etcd-0" "etcd-1" "etcd-2") }}
{{- end }}

{{- $client := dict }}
{{- range $secret, $services := $certificates }}
{{- $data := (lookup "v1" "Secret" $namespace (printf "%s-%s" $name $secret)).data }}
{{- if not $data }}
{{- $hosts := list "localhost" }}
{{- range $services }}
{{- $host := include "ration.host" (list $ .) }}
{{- $hosts = concat $hosts (list (printf "%s-%s" $name .) (trimSuffix ".svc" $host) $host (printf "%s.%s" $host $.Values.clusterDomain)) }}
{{- end }}
{{- $ca := genCAWithKey (printf "%s-%s CA" $name $secret) 3650 (genPrivateKey "ecdsa") }}
{{- $pair := genSignedCertWithKey $name (list "127.0.0.1" "::1") $hosts 3650 $ca (genPrivateKey "ecdsa") }}
{{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $pair.Cert) "tls.key" (b64enc $pair.Key) }}
{{- end }}
{{- if eq $secret "tls" }}{{ $_ := set $client "ca.crt" (get $data "ca.crt") }}{{ end }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "ration.metadata" (list $ $secret) | nindent 2 }}
type: kubernetes.io/tls
data: {{- toYaml $data | nindent 2 }}
{{- end }}

{{- if not .Values.tokens.existingSecret }}
{{- $kept := (lookup "v1" "Secret" $namespace (include "ration.tokensSecret" .)).data | default dict }}
{{- $data := dict }}
{{- $leader := "" }}
{{- $agent := "" }}
{{- $standard := list (dict "name" "use" "role" "use") (dict "name" "read" "role" "read") (dict "name" "admin" "role" "admin") }}
{{- range concat $standard .Values.tokens.extra }}
{{- $key := printf "%s.token" .name }}
{{- if hasKey $data $key }}{{ fail (printf "tokens.extra: the name %s is taken" .name) }}{{ end }}
{{- $token := get $kept $key | b64dec | trim | default (randAlphaNum 32) }}
{{- $_ := set $data $key (b64enc $token) }}
{{- $line := printf "%s %s %s %s\n" .name .role $token (join " " .prefixes) }}
{{- $leader = print $leader $line }}
{{- /* Admin tokens stay off the nodes. */}}
{{- if ne .role "admin" }}{{ $agent = print $agent $line }}{{ end }}
{{- end }}
{{- $_ := set $client "token" (get $data "use.token") }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "ration.metadata" (list . "tokens") | nindent 2 }}
data: {{- merge $data (dict "leader.tokens" (b64enc $leader) "agent.tokens" (b64enc $agent)) | toYaml | nindent 2 }}
{{- else if .Values.tokens.extra }}
{{- fail "tokens.extra cannot add to tokens.existingSecret: put the tokens in that Secret" }}
{{- end }}

{{- if eq (len $client) 2 }}
{{- range prepend .Values.clientNamespaces $namespace | uniq }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-client
  namespace: {{ quote . }}
  labels: {{- include "ration.labels" (list $ "client") | nindent 4 }}
data: {{- toYaml $client | nindent 2 }}
{{- end }}
{{- else if .Values.clientNamespaces }}
{{- fail "clientNamespaces copies generated credentials: with an existingSecret, create the applications' Secret yourself" }}
{{- end }}
