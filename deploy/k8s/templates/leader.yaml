{{- $self := list . "leader" }}
{{- $etcdSecret := include "ration.etcdSecret" . }}
{{- $endpoints := .Values.etcd.endpoints }}
{{- if not $endpoints }}
{{- range until 3 }}
{{- $endpoints = append $endpoints (printf "%s:2379" (include "ration.host" (list $ (printf "etcd-%d" .)))) }}
{{- end }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "ration.metadata" $self | nindent 2 }}
spec:
  replicas: {{ ternary 0 .Values.leader.replicas .Values.etcd.restore.enabled }}
  minReadySeconds: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "ration.selector" $self | nindent 6 }}
  template:
    metadata:
      labels: {{- include "ration.labels" $self | nindent 8 }}
      {{- with .Values.leader.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "ration.pod" (list . .Values.leader) | nindent 6 }}
      topologySpreadConstraints: {{- include "ration.spread" $self | nindent 8 }}
      containers:
        - name: leader
          {{- include "ration.image" . | nindent 10 }}
          {{- include "ration.container" .Values.leader | nindent 10 }}
          command: [leader]
          args:
            - --listen=:7400
            - --http=:7401
            # The brackets suit both IPv4 and IPv6.
            - --advertise=[$(POD_IP)]:7400
            - --rules=/etc/ration/rules/rules.yaml
            - --tokens=/etc/ration/tokens/leader.tokens
            - {{ print "--prefix=" .Values.etcd.prefix | quote }}
            - {{ print "--etcd=" (join "," $endpoints) | quote }}
            {{- if not .Values.etcd.endpoints }}
            # Compaction acts on the whole of an etcd, and nobody shares the chart's own.
            - --etcd-compaction=1m
            {{- end }}
            {{- if $etcdSecret }}
            - --etcd-ca=/etc/ration/etcd/ca.crt
            - --etcd-cert=/etc/ration/etcd/tls.crt
            - --etcd-key=/etc/ration/etcd/tls.key
            {{- end }}
            {{- range .Values.leader.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- include "ration.serverEnv" . | nindent 12 }}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            # For rationctl under `kubectl exec`.
            - {name: RATION_TOKEN_FILE, value: /etc/ration/tokens/admin.token}
          ports:
            - {name: grpc, containerPort: 7400}
            - {name: https, containerPort: 7401}
          {{- include "ration.serverProbes" . | nindent 10 }}
          volumeMounts:
            - {name: rules, mountPath: /etc/ration/rules}
            - {name: tls, mountPath: /etc/ration/tls}
            - {name: tokens, mountPath: /etc/ration/tokens}
            {{- if $etcdSecret }}
            - {name: etcd, mountPath: /etc/ration/etcd}
            {{- end }}
      volumes:
        - {name: rules, configMap: {name: {{ .Values.existingRulesConfigMap | default (printf "%s-rules" (include "ration.name" .)) | quote }}}}
        - {name: tls, secret: {secretName: {{ include "ration.tlsSecret" . | quote }}}}
        - {name: tokens, secret: {secretName: {{ include "ration.tokensSecret" . | quote }}}}
        {{- if $etcdSecret }}
        - {name: etcd, secret: {secretName: {{ quote $etcdSecret }}}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "ration.metadata" $self | nindent 2 }}
spec:
  selector: {{- include "ration.selector" $self | nindent 4 }}
  ports:
    - {name: grpc, port: 7400, targetPort: grpc}
    - {name: https, port: 7401, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "ration.metadata" $self | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "ration.selector" $self | nindent 6 }}
