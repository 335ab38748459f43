apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - worker.yaml
  - beat.yaml
  - network-policy.yaml
images:
  - name: graph-exporter
    newName: graph-exporter # The image's name in your registry.
    newTag: 0.2.0
# With a fixed name, the kubelet updates the mounted file, and the workers reload it. It would not
# update a subPath mount.
generatorOptions:
  disableNameSuffixHash: true
configMapGenerator:
  - name: graph-exporter
    files: [config.yaml]
