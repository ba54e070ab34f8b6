# Adds antidote to each Deployment or StatefulSet that has the label antidote: sidecar.
# It needs a ConfigMap and may have a Secret, both named antidote; see ../example.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - path: sidecar.yaml
    target: {kind: Deployment|StatefulSet, labelSelector: antidote=sidecar}
