# The workers' settings; config/example.yaml shows more. Secrets do not belong here.

tenant:
client_id:
sources: [signins]

# A new feed starts 7 days back. Set an age such as 1h for a shorter first backlog.
start_from:

# Redis is sized for one record queue of this length. Raise its memory before you add a busy source.
max_queue_length: 100000

# To deliver to a SIEM in place of a Redis list. The token is in the Secret graph-exporter-outputs,
# and network-policy.yaml must allow the port.
# outputs:
#   - name: siem
#     type: splunk_hec
#     url: https://splunk.example:8088
#     token_file: /etc/graph-exporter/outputs/hec-token
