apiVersion: apps/v1
kind: Deployment
metadata:
  name: antidote-console
spec:
  replicas: 1 # a job's progress is in the memory of the console that runs it
  selector:
    matchLabels: {antidote: console}
  template:
    metadata:
      labels: {antidote: console}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: antidote
          image: antidote
          args: [console, "--addr=:7480", --token-file=/etc/antidote/secrets/console-token]
          env:
            - {name: ANTIDOTE_CONFIG, value: /etc/antidote/config/antidote.yaml}
          ports:
            - {name: console, containerPort: 7480}
          readinessProbe:
            httpGet: {path: /healthz, port: console}
          resources:
            requests: {cpu: 50m, memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: antidote-config, mountPath: /etc/antidote/config, readOnly: true}
            - {name: antidote-secrets, mountPath: /etc/antidote/secrets, readOnly: true}
      volumes:
        - {name: antidote-config, configMap: {name: antidote}}
        - {name: antidote-secrets, secret: {secretName: antidote}}
---
apiVersion: v1
kind: Service
metadata:
  name: antidote-console
spec:
  selector: {antidote: console}
  ports:
    - {name: console, port: 7480, targetPort: console}
