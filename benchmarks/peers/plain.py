"""A plain script: requests, json, and a pipelined RPUSH. It reads one page after another."""

import json

import requests


def export_records(job, push_records):
    session = requests.Session()
    session.headers.update(job.headers, Authorization=f"Bearer {job.token}")
    url, params = f"{job.api_url}/v1.0/auditLogs/signIns", {"$filter": job.filter, "$top": 1000}
    while url:
        response = session.get(url, params=params, timeout=120)
        response.raise_for_status()
        page = response.json()
        push_records(json.dumps(record) for record in page["value"])
        url, params = page.get("@odata.nextLink"), None
