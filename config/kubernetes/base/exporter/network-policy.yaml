# For workers and beats. Egress to Redis is in base/redis or in overlays/external-redis.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: graph-exporter
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: graph-exporter}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring} # Where Prometheus runs.
      ports: [{port: 9808}]
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    # Graph and the login service. Their addresses change, and a policy cannot name a host.
    - ports: [{port: 443}]
    # For an output on another port, such as Splunk's or Elasticsearch's:
    # - ports: [{port: 8088}, {port: 9200}]
