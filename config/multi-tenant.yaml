# Several tenants in one deployment. Each has its own quota, and one that fails delays no other.

redis_url: redis://localhost:6379/0
queue_key: graph

# Defaults for the entries below: one multi-tenant app, and these sources.
client_id: 00000000-0000-0000-0000-000000000000
client_secret_file: /run/secrets/client-secret
sources: [signins, directory_audits]

tenants:
  # To graph:contoso and graph:contoso:directory_audits.
  - name: contoso
    tenant: contoso.onmicrosoft.com

  # With an app registration and a key of its own. To soc and soc:failed_signins.
  - name: fabrikam
    tenant: fabrikam.onmicrosoft.com
    client_id: 00000000-0000-0000-0000-000000000001
    client_secret_file: /run/secrets/fabrikam-secret
    queue_key: soc
    sources:
      - signins
      # A custom source: a built-in one, narrowed.
      - name: failed_signins
        base: signins
        filter: status/errorCode eq 50126

  # In another cloud. To graph:agency:alerts.
  - name: agency
    tenant: agency.onmicrosoft.us
    cloud: usgov
    client_id: 00000000-0000-0000-0000-000000000002
    client_certificate: /run/secrets/agency.pem
    sources: [alerts]
