apiVersion: apps/v1
kind: Deployment
metadata:
  name: billing
  labels: {antidote: sidecar} # asks for the sidecar
spec:
  replicas: 2
  selector:
    matchLabels: {app: billing}
  template:
    metadata:
      labels: {app: billing}
    spec:
      containers:
        - name: app
          image: your-team/billing:1
          env:
            - {name: RABBITMQ_ADDRESS, value: "127.0.0.1:5673"} # the listener; the app keeps its own login
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
