apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: graph-exporter-to-redis
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: graph-exporter}
  policyTypes: [Egress]
  egress:
    # Plain, TLS and Sentinel. Keep your server's port, and add its address under `to`.
    - ports: [{port: 6379}, {port: 6380}, {port: 26379}]
    # Azure Managed Redis, and its shards under the OSS clustering policy.
    - ports: [{port: 10000}, {port: 8500, endPort: 8599}]
