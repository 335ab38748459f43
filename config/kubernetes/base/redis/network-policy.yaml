apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: graph-exporter-redis
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: graph-exporter-redis}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: graph-exporter}
        # Give your consumer's pods this label, in any namespace.
        - namespaceSelector: {}
          podSelector:
            matchLabels: {graph-exporter/consumer: "true"}
      ports: [{port: 6379}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: graph-exporter-to-redis
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: graph-exporter}
  policyTypes: [Egress]
  egress:
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: graph-exporter-redis}
      ports: [{port: 6379}]
