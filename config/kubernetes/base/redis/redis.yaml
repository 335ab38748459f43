apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: graph-exporter-redis
  labels: &labels
    app.kubernetes.io/name: graph-exporter-redis
spec:
  serviceName: graph-exporter-redis
  replicas: 1
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:8-alpine
          # An empty password disables authentication, so the shell rejects it.
          command:
            - sh
            - -c
            - >-
              exec redis-server --port 6379 --dir /data
              --requirepass "${REDISCLI_AUTH:?the password in the Secret is empty}"
              --appendonly yes --appendfsync always --save ""
              --maxmemory 640mb --maxmemory-policy noeviction
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: graph-exporter-redis, key: password}
          ports:
            - {name: redis, containerPort: 6379}
          # While it loads its append-only file, Redis accepts connections but returns LOADING.
          livenessProbe:
            tcpSocket: {port: redis}
          readinessProbe:
            exec:
              command: [redis-cli, -e, -p, "6379", ping]
            periodSeconds: 5
            timeoutSeconds: 5
          # Twice maxmemory, for the fork that rewrites that file; see docs/deploy.rst.
          resources:
            requests: {cpu: 50m, memory: 1280Mi}
            limits: {memory: 1280Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 4Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: graph-exporter-redis
spec:
  selector:
    app.kubernetes.io/name: graph-exporter-redis
  ports:
    - {name: redis, port: 6379}
