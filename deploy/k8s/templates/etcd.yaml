{{- if not .Values.etcd.endpoints }}
{{- $self := list . "etcd" }}
{{- $name := include "ration.name" . }}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "ration.metadata" $self | nindent 2 }}
spec:
  serviceName: {{ $name }}-etcd
  replicas: {{ ternary 0 3 .Values.etcd.restore.enabled }}
  # No member is ready without a quorum, so they start together. They still roll one by one.
  podManagementPolicy: Parallel
  minReadySeconds: 5
  selector:
    matchLabels: {{- include "ration.selector" $self | nindent 6 }}
  template:
    metadata:
      labels: {{- include "ration.labels" $self | nindent 8 }}
      {{- with .Values.etcd.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "ration.pod" (list . .Values.etcd) | nindent 6 }}
      topologySpreadConstraints: {{- include "ration.spread" $self | nindent 8 }}
      containers:
        - name: etcd
          {{- include "ration.image" . | nindent 10 }}
          {{- include "ration.container" .Values.etcd | nindent 10 }}
          command: [etcd]
          args:
            {{- include "ration.etcdMember" (list . "$(POD_NAME)") | nindent 12 }}
            - --advertise-client-urls=https://$(POD_NAME).{{ .Release.Namespace }}.svc:2379
            - --listen-client-urls=https://0.0.0.0:2379
            # With HTTP on the same port, etcd would serve gRPC through a slower handler.
            - --listen-client-http-urls=https://127.0.0.1:2382
            - --listen-peer-urls=https://0.0.0.0:2380
            - --listen-metrics-urls=http://0.0.0.0:2381
            - --client-cert-auth
            - --trusted-ca-file=/etc/ration/etcd/ca.crt
            - --cert-file=/etc/ration/etcd/tls.crt
            - --key-file=/etc/ration/etcd/tls.key
            - --peer-client-cert-auth
            - --peer-trusted-ca-file=/etc/ration/etcd/ca.crt
            - --peer-cert-file=/etc/ration/etcd/tls.crt
            - --peer-key-file=/etc/ration/etcd/tls.key
            # A peer calls from its pod's address, which no certificate can hold. The CA is still checked.
            - --peer-skip-client-san-verification
            - --enable-grpc-gateway=false
            # The leaders compact more often; this holds while none is running.
            - --auto-compaction-retention=10m
            # Checkpoints are large, and Raft keeps this many entries in memory.
            - --snapshot-count=1000
            - --snapshot-catchup-entries=500
            - --log-level={{ .Values.logLevel }}
            {{- range .Values.etcd.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            # Members would otherwise reach each other through an injected HTTPS_PROXY.
            - {name: NO_PROXY, value: "*"}
          ports:
            - {name: client, containerPort: 2379}
            - {name: peer, containerPort: 2380}
            - {name: metrics, containerPort: 2381}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 5
          # A member that waits for a quorum must not be restarted for it.
          livenessProbe:
            tcpSocket: {port: peer}
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tls, mountPath: /etc/ration/etcd}
      volumes:
        - {name: tls, secret: {secretName: {{ include "ration.etcdSecret" . | quote }}}}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.etcd.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.etcd.storage.size }}}
---
apiVersion: v1
kind: Service
metadata: {{- include "ration.metadata" $self | nindent 2 }}
spec:
  clusterIP: None
  selector: {{- include "ration.selector" $self | nindent 4 }}
  ports:
    - {name: client, port: 2379, targetPort: client}
{{- range until 3 }}
---
# Each member has an address that outlives its pod. With the pods' own names, a
# cache of DNS could point at three dead addresses after a quick roll.
apiVersion: v1
kind: Service
metadata: {{- include "ration.metadata" (list $ (printf "etcd-%d" .)) | nindent 2 }}
spec:
  publishNotReadyAddresses: true
  selector:
    statefulset.kubernetes.io/pod-name: {{ $name }}-etcd-{{ . }}
  ports:
    - {name: client, port: 2379, targetPort: client}
    - {name: peer, port: 2380, targetPort: peer}
{{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "ration.metadata" $self | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "ration.selector" $self | nindent 6 }}
{{- end }}
