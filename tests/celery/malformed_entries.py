"""Broker entries that a worker must drop. Most contain `MARKER`, which no log line may echo."""

import base64
import json

MARKER = "hunter2"


def build_entry(payload, headers, **overrides):
    envelope = {
        "body": base64.b64encode(json.dumps(payload).encode()).decode(),
        "content-type": "application/json",
        "content-encoding": "utf-8",
        "headers": headers,
        "properties": {"body_encoding": "base64", "delivery_tag": MARKER, "delivery_info": {}},
    }
    return json.dumps(envelope | overrides).encode()


def build_task_entry(payload=([], {}, None), **headers):
    return build_entry(payload, {"task": "graph.map_streams", "id": MARKER} | headers)


MALFORMED_ENVELOPES = [
    MARKER.encode(),
    b"",
    b"\xff\xfe" + MARKER.encode(),
    b"[" * 100_000,
    b"null",
    b"{}",
    json.dumps([MARKER]).encode(),
    json.dumps({"__type__": MARKER, "__value__": 1}).encode(),
    json.dumps({"body": MARKER}).encode(),
    build_entry([], {}, properties={MARKER: 1}),
    build_entry([], {}, properties={"delivery_tag": [MARKER]}),
    build_entry([], {}, properties={"delivery_tag": "1", "body_encoding": MARKER}),
    build_entry([], MARKER),
    build_entry([], {"compression": MARKER}),
    build_entry([], {}, body=MARKER + "==!"),
    build_entry([], {}, body=MARKER[:5]),
    build_entry([], {}, body=base64.b64encode(MARKER.encode()).decode()),
    build_entry([], {}, **{"content-type": "application/x-python-serialize"}),
    build_entry([], {}, **{"content-type": [MARKER]}),
]
MALFORMED_TASKS = [
    build_entry(MARKER, None),
    build_entry({"task": "graph.map_streams", "args": MARKER}, {}),
    build_entry([[], {}, None], {"task": "graph.map_streams"}),
    build_task_entry(task=MARKER),
    build_task_entry(task=[MARKER]),
    build_task_entry(id={MARKER: 1}),
    build_task_entry(eta=MARKER),
    build_task_entry(expires=[MARKER]),
    build_task_entry(timelimit=[MARKER, MARKER]),
    build_task_entry(MARKER),
    build_task_entry(None),
    build_task_entry(errbacks=MARKER),
    build_task_entry([[], {MARKER: 1}, None]),
    build_task_entry([[MARKER]]),
    build_task_entry([MARKER, MARKER, MARKER]),
    build_task_entry([[], {}, {"callbacks": MARKER}]),
]
MALFORMED_COMMANDS = [
    build_entry(MARKER, {}),
    build_entry({MARKER: 1}, {}),
    build_entry({"method": MARKER}, {}),
    build_entry({"method": "ping", "arguments": MARKER}, {}),
    build_entry({"method": "ping", "reply_to": MARKER}, {}),
    build_entry({"method": "ping", MARKER: 1}, {}),
    build_entry({"method": "ping", "pattern": "(" + MARKER, "matcher": "pcre"}, {}),
    build_entry({"method": "ping"}, {"clock": MARKER}),
]
