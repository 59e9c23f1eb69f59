{{- $self := list . "agent" }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "ration.metadata" $self | nindent 2 }}
spec:
  minReadySeconds: 2
  # The Service drops a node's traffic while it has no daemon, so the new one starts first.
  updateStrategy:
    rollingUpdate: {maxSurge: 10%, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "ration.selector" $self | nindent 6 }}
  template:
    metadata:
      labels: {{- include "ration.labels" $self | nindent 8 }}
      {{- with .Values.agent.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "ration.pod" (list . .Values.agent) | nindent 6 }}
      terminationGracePeriodSeconds: {{ add .Values.agent.lingerSeconds 25 }}
      containers:
        - name: agent
          {{- include "ration.image" . | nindent 10 }}
          {{- include "ration.container" .Values.agent | nindent 10 }}
          command: [agent]
          args:
            - --listen=:7410
            - --http=:7411
            - --leader={{ include "ration.host" (list . "leader") }}:7400
            - --tokens=/etc/ration/tokens/agent.tokens
            - --token-file=/etc/ration/tokens/use.token
            - --linger={{ .Values.agent.lingerSeconds }}s
            {{- range .Values.agent.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- include "ration.serverEnv" . | nindent 12 }}
            - name: RATION_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          ports:
            - {name: grpc, containerPort: 7410}
            - {name: https, containerPort: 7411}
          {{- include "ration.serverProbes" . | nindent 10 }}
          volumeMounts:
            - {name: tls, mountPath: /etc/ration/tls}
            - {name: tokens, mountPath: /etc/ration/tokens}
      volumes:
        - {name: tls, secret: {secretName: {{ include "ration.tlsSecret" . | quote }}}}
        - name: tokens
          secret:
            secretName: {{ include "ration.tokensSecret" . | quote }}
            items:
              - {key: agent.tokens, path: agent.tokens}
              - {key: use.token, path: use.token}
---
apiVersion: v1
kind: Service
metadata: {{- include "ration.metadata" $self | nindent 2 }}
spec:
  internalTrafficPolicy: Local
  selector: {{- include "ration.selector" $self | nindent 4 }}
  ports:
    - {name: grpc, port: 7410, targetPort: grpc}
    - {name: https, port: 7411, targetPort: https}
