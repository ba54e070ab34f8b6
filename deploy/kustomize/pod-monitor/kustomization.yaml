# Has the Prometheus Operator scrape every sidecar in the namespace, so include it once for each.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - podmonitor.yaml
