# graph-exporter check --app_config config.yaml
# graph-exporter run --app_config config.yaml
#
# Each key is also a flag (--tenant) and a variable (GRAPH_TENANT). The file overrides both, and
# an empty value is unset. docs/settings.rst lists them all.

# The app registration: its directory (tenant) id and its application (client) id.
tenant: contoso.onmicrosoft.com
client_id: 00000000-0000-0000-0000-000000000000

# One credential. The others are client_secret, client_certificate, federated_token_file and
# managed_identity. A file is read again when it changes.
client_secret_file: /run/secrets/client-secret

# Holds the records, the ledger and Celery's queues. It must persist, and never evict.
redis_url: redis://localhost:6379/0
# Or, for a private Redis that `graph-exporter run` starts:
# state_dir: /var/lib/graph-exporter

# Sign-ins go to queue_key, and each other source to queue_key:<source>.
sources: [signins, directory_audits]

# Where a feed starts: an age or a time. An earlier value extends an existing feed. If unset, a new
# feed starts 7 days back.
start_from: 1h

# The rest are the defaults.

# list, stream or channel. A channel keeps nothing for a subscriber that is disconnected.
queue_type: list
queue_key: ms_graph_exporter
# A feed pauses while this many of its records wait for the consumer. Each takes 2 kB of Redis.
max_queue_length: 100000
# A feed is reported as blocked when its consumer takes no record for this long.
consumer_timeout: 15m

# The first read stays this far behind now.
timelag: 2m
# Graph shows some records late, so each time range is read again after each of these delays.
rereads: [5m, 15m, 45m, 2h, 8h, 24h, 48h]

# A port here serves /metrics and /healthz.
metrics_port: off
