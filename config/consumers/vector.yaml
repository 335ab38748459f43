# Takes sign-ins from the list. Give your sink a disk buffer, since a record that Vector has taken
# is no longer in Redis.

sources:
  graph:
    type: redis
    url: redis://:PASSWORD@HOST:6379/0
    data_type: list
    key: ms_graph_exporter
    list:
      method: lpop # The exporter pushes to the other end.
    decoding:
      codec: json

transforms:
  # Records come in no order, and some come hours late, so use the record's own time.
  signins:
    type: remap
    inputs: [graph]
    source: .timestamp = parse_timestamp(.createdDateTime, "%+") ?? now()

# Put your SIEM's sink here.
sinks:
  out:
    type: console
    inputs: [signins]
    encoding:
      codec: json
