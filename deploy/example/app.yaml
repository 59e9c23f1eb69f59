# examples/multitenant, deciding in its own memory through its node's daemon.
# It expects the release "ration" in the namespace "ration", with values.yaml.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: multitenant
spec:
  replicas: 3
  selector:
    matchLabels: {app: multitenant}
  template:
    metadata:
      labels: {app: multitenant}
    spec:
      containers:
        - name: api
          image: localhost/ration-example:0.1.0
          command: [multitenant, -listen, ":8080"]
          env:
            - {name: RATION_ADDRESS, value: "ration-agent.ration.svc:7410"}
            - {name: RATION_CA_FILE, value: /etc/ration/ca.crt}
            - {name: RATION_TOKEN_FILE, value: /etc/ration/token}
          volumeMounts:
            - {name: ration, mountPath: /etc/ration}
          readinessProbe:
            httpGet: {path: /readyz, port: 8080}
            periodSeconds: 2
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - {name: ration, secret: {secretName: ration-client}}
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          labelSelector:
            matchLabels: {app: multitenant}
---
apiVersion: v1
kind: Service
metadata:
  name: multitenant
spec:
  selector: {app: multitenant}
  ports:
    - {port: 8080}
