apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: antidote
spec:
  selector:
    matchLabels: {antidote: sidecar}
  podMetricsEndpoints:
    - port: antidote
