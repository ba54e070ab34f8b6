# The web console, with a Service. It reads the sidecar's ConfigMap and Secret, and
# needs the key console-token in that Secret.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - console.yaml
