# The exporter with a dedicated Redis. docs/deploy.rst lists the two Secrets to create first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
bases:
  - exporter
  - redis
