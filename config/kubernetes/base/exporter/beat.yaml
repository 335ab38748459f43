apiVersion: apps/v1
kind: Deployment
metadata:
  name: graph-exporter-beat
  labels: &labels
    app.kubernetes.io/name: graph-exporter
    app.kubernetes.io/component: beat
spec:
  # The active replica holds a lock in Redis. If it exits or hangs, the standby acquires the lock
  # within 15 s, which is sooner than a liveness probe would fail.
  replicas: 2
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
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: *labels
      containers:
        - name: beat
          image: graph-exporter
          command: [celery, -A, exporter, beat]
          # Workers write the schedule, so beat needs neither their settings nor the credential.
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: graph-exporter-redis, key: password}
            - name: GRAPH_REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@graph-exporter-redis:6379/0
          resources:
            requests: {cpu: 10m, memory: 96Mi}
            limits: {memory: 160Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: graph-exporter-beat
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: graph-exporter
      app.kubernetes.io/component: beat
