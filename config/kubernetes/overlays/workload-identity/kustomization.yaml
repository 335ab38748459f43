# Authenticates with the service account's token, so that no client secret is stored.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
bases:
  - ../../base
patchesStrategicMerge:
  - federated-token.yaml
