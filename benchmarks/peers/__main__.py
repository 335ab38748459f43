"""Runs one peer: `python -m benchmarks.peers NAME JOB`. It starts on a signal through Redis."""

import json
import sys
from importlib import import_module
from types import SimpleNamespace

import msal
import redis

name, job = sys.argv[1], SimpleNamespace(**json.loads(sys.argv[2]))
peer = import_module(f"benchmarks.peers.{name}")
client = redis.Redis.from_url(job.redis_url, socket_timeout=None)
app = msal.ConfidentialClientApplication(
    job.client_id,
    job.client_secret,
    authority=f"{job.login_url}/{job.tenant}",
    instance_discovery=False,
)
audience = getattr(job, "audience", job.api_url)
job.token = app.acquire_token_for_client([f"{audience}/.default"])["access_token"]
job.headers = {"Prefer": "include-unknown-enum-members"}


def push_records(records):
    with client.pipeline(transaction=False) as pipeline:
        for record in records:
            pipeline.rpush(job.key, record)
        pipeline.execute()


client.rpush("ready", "")
client.blpop("start")
peer.export_records(job, push_records)
client.blpop("end")  # Block, so that CPU time and memory can be read from /proc.
