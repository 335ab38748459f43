apiVersion: apps/v1
kind: Deployment
metadata:
  name: graph-exporter-worker
  labels: &labels
    app.kubernetes.io/name: graph-exporter
    app.kubernetes.io/component: worker
spec:
  # One worker can use a tenant's whole quota. The second covers a node failure.
  replicas: 2
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9808"
    spec:
      serviceAccountName: graph-exporter
      automountServiceAccountToken: false
      enableServiceLinks: false # A Service named graph-metrics would set GRAPH_METRICS_PORT.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: *labels
      containers:
        - name: worker
          image: graph-exporter
          command: [celery, -A, exporter, worker, -P, gevent, -c, "128"]
          # Variables, not flags, so that `kubectl exec ... graph-exporter status` has them too.
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: graph-exporter-redis, key: password}
            - name: GRAPH_REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@graph-exporter-redis:6379/0
            - name: GRAPH_APP_CONFIG
              value: /etc/graph-exporter/config/config.yaml
            - name: GRAPH_CLIENT_SECRET_FILE
              value: /etc/graph-exporter/credential/client-secret
          ports:
            - {name: metrics, containerPort: 9808}
          startupProbe:
            httpGet: &healthz {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: *healthz
            periodSeconds: 20
            timeoutSeconds: 10
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/graph-exporter/config, readOnly: true}
            - {name: credential, mountPath: /etc/graph-exporter/credential, readOnly: true}
            - {name: outputs, mountPath: /etc/graph-exporter/outputs, readOnly: true}
      volumes:
        - name: config
          configMap: {name: graph-exporter}
        # The kubelet updates a mounted Secret, unlike a variable, so rotation needs no restart.
        - name: credential
          secret: {secretName: graph-exporter-app}
        - name: outputs
          secret: {secretName: graph-exporter-outputs, optional: true}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: graph-exporter
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: graph-exporter-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: graph-exporter
      app.kubernetes.io/component: worker
