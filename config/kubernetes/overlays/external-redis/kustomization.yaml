# The exporter without Redis. The key `url` of the Secret graph-exporter-redis holds redis_url,
# and its optional key `key-prefix` holds key_prefix, which beat needs too.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
bases:
  - ../../base/exporter
resources:
  - network-policy.yaml
patchesStrategicMerge:
  - redis-url.yaml
