"""A plain script that lists blobs, and downloads one after another. It drops no duplicate."""

import json

import requests


def export_records(job, push_records):
    session = requests.Session()
    session.headers["Authorization"] = f"Bearer {job.token}"
    session.params = {"PublisherIdentifier": job.tenant}
    url = f"{job.management_url}/api/v1.0/{job.tenant}/activity/feed/subscriptions/content"
    params = {"contentType": "Audit.Exchange", "startTime": job.since, "endTime": job.until}
    while url:
        listing = session.get(url, params=params, timeout=120)
        listing.raise_for_status()
        for blob in listing.json():
            response = session.get(blob["contentUri"], timeout=120)
            response.raise_for_status()
            push_records(json.dumps(record) for record in response.json())
        url, params = listing.headers.get("NextPageUri") or listing.headers.get("NextPageUrl"), None
