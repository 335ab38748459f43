apiVersion: apps/v1
kind: Deployment
metadata:
  name: graph-exporter-worker
spec:
  template:
    spec:
      containers:
        - name: worker
          env:
            - name: REDIS_PASSWORD
              $patch: delete
            - name: GRAPH_REDIS_URL
              value: null
              valueFrom:
                secretKeyRef: {name: graph-exporter-redis, key: url}
            - name: GRAPH_KEY_PREFIX
              valueFrom:
                secretKeyRef: {name: graph-exporter-redis, key: key-prefix, optional: true}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: graph-exporter-beat
spec:
  template:
    spec:
      containers:
        - name: beat
          env:
            - name: REDIS_PASSWORD
              $patch: delete
            - name: GRAPH_REDIS_URL
              value: null
              valueFrom:
                secretKeyRef: {name: graph-exporter-redis, key: url}
            - name: GRAPH_KEY_PREFIX
              valueFrom:
                secretKeyRef: {name: graph-exporter-redis, key: key-prefix, optional: true}
