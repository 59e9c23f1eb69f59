{{- if not .Values.existingRulesConfigMap }}
{{- $file := dict "rules" .Values.rules | toYaml }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "ration.metadata" (list . "rules") | nindent 2 }}
data:
  rules.yaml: | {{- nindent 4 $file }}
{{- if .Values.rules }}
---
# A running leader ignores a faulty file, but a new one would not start. So the
# rules are checked before Helm changes anything.
apiVersion: v1
kind: ConfigMap
metadata: {{- include "ration.metadata" (list . "check-rules") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data:
  rules.yaml: | {{- nindent 4 $file }}
---
apiVersion: batch/v1
kind: Job
metadata: {{- include "ration.metadata" (list . "check-rules") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels: {{- include "ration.labels" (list . "check-rules") | nindent 8 }}
    spec:
      {{- include "ration.pod" (list . (omit .Values.leader "affinity")) | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: check
          {{- include "ration.image" . | nindent 10 }}
          {{- include "ration.container" .Values.agent | nindent 10 }}
          command: [rationctl, rules, validate, /etc/ration/rules/rules.yaml]
          volumeMounts:
            - {name: rules, mountPath: /etc/ration/rules}
      volumes:
        - {name: rules, configMap: {name: {{ include "ration.name" . }}-check-rules}}
{{- end }}
{{- else if .Values.rules }}
{{- fail "set rules or existingRulesConfigMap, not both" }}
{{- end }}
