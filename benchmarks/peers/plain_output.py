"""A plain script that sends each page to an output's destination, with requests and json."""

import json
import os
from datetime import datetime
from itertools import batched
from pathlib import Path

import requests

MAX_EVENT_COUNT = 400
"""Splunk Cloud refuses a request of over 1 MB."""


def export_records(job, push_records):
    graph, destination = requests.Session(), requests.Session()
    graph.headers.update(job.headers, Authorization=f"Bearer {job.token}")
    url, params = f"{job.api_url}/v1.0/auditLogs/signIns", {"$filter": job.filter, "$top": 1000}
    send_page = {"file": write_file, "splunk_hec": post_events, "elasticsearch": post_documents}
    while url:
        response = graph.get(url, params=params, timeout=120)
        response.raise_for_status()
        page = response.json()
        if page["value"]:
            send_page[job.output["type"]](destination, job, page["value"])
        url, params = page.get("@odata.nextLink"), None
    push_records(["finished"])


def build_envelope(job, record):
    names = {"tenant": job.tenant, "source": "signins"}
    return {"@timestamp": record["createdDateTime"], **names, "record": record}


def write_file(_, job, records):
    Path(job.output["path"]).mkdir(exist_ok=True)
    with Path(job.output["path"], "plain.ndjson").open("a") as file:
        file.writelines(json.dumps(build_envelope(job, record)) + "\n" for record in records)
        file.flush()
        os.fsync(file.fileno())


def post_events(session, job, records):
    authorization = f"Splunk {job.output['token']}"
    for batch in batched(records, MAX_EVENT_COUNT, strict=False):
        lines = []
        for record in batch:
            second = datetime.fromisoformat(record["createdDateTime"]).timestamp()
            lines.append(json.dumps({"time": second, "host": job.tenant, "event": record}))
        post_lines(session, job, "/services/collector/event", lines, authorization)


def post_documents(session, job, records):
    lines = []
    for record in records:
        lines.append(json.dumps({"create": {"_id": record["id"]}}))
        lines.append(json.dumps(build_envelope(job, record)))
    reply = post_lines(session, job, "/graph/_bulk", lines, f"ApiKey {job.output['api_key']}")
    assert not reply["errors"]


def post_lines(session, job, path, lines, authorization):
    response = session.post(
        job.output["url"] + path,
        "\n".join([*lines, ""]).encode(),
        headers={"Authorization": authorization, "Content-Type": "application/x-ndjson"},
        verify=job.output["ca_bundle"],
        timeout=120,
    )
    response.raise_for_status()
    return response.json()
