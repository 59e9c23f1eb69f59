{{- $restore := .Values.etcd.restore }}
{{- if $restore.enabled }}
{{- if .Values.etcd.endpoints }}{{ fail "etcd.restore is for the chart's own etcd, not for etcd.endpoints" }}{{ end }}
{{- if not $restore.volume }}{{ fail "etcd.restore.volume must say where the snapshot is" }}{{ end }}
{{- if eq (int .Values.etcd.generation) 1 }}{{ fail "raise etcd.generation to restore: the snapshot goes beside the old data, not over it" }}{{ end }}
{{- range until 3 }}
{{- $member := printf "%s-etcd-%d" (include "ration.name" $) . }}
---
apiVersion: batch/v1
kind: Job
metadata: {{- include "ration.metadata" (list $ (printf "restore-%d-%d" (int $.Values.etcd.generation) .)) | nindent 2 }}
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {{- include "ration.labels" (list $ "restore") | nindent 8 }}
    spec:
      {{- include "ration.pod" (list $ (omit $.Values.etcd "affinity")) | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: restore
          image: {{ quote $restore.image }}
          {{- include "ration.container" $.Values.etcd | nindent 10 }}
          command: [etcdutl, snapshot, restore, {{ print "/snapshot/" $restore.file | quote }}]
          args:
            {{- include "ration.etcdMember" (list $ $member) | nindent 12 }}
            # Terms are revisions, and this keeps them rising.
            - --bump-revision={{ mul $.Values.etcd.generation 1000000000 }}
            - --mark-compacted
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: snapshot, mountPath: /snapshot, readOnly: true}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: data-{{ $member }}}}
        - {{ merge (dict "name" "snapshot") $restore.volume | toJson }}
{{- end }}
{{- end }}
