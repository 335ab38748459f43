# The worker reads this file if .env sets GRAPH_APP_CONFIG. docs/outputs.rst has every type.
outputs:
  - name: archive
    type: file
    path: /var/log/graph # The volume `records`.

  # Put the token in a file beside this one, readable by user 10001. Git ignores *.token here.
  # - name: siem
  #   type: splunk_hec
  #   url: https://splunk.example:8088
  #   token_file: /etc/graph-exporter/hec.token
