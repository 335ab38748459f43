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
            - name: GRAPH_CLIENT_SECRET_FILE
              $patch: delete
            - name: GRAPH_FEDERATED_TOKEN_FILE
              value: /etc/graph-exporter/credential/token
      # The kubelet writes and renews the token, so no webhook is needed, on AKS or elsewhere.
      volumes:
        - name: credential
          secret: null
          projected:
            sources:
              - serviceAccountToken:
                  path: token
                  audience: api://AzureADTokenExchange
                  expirationSeconds: 3600
