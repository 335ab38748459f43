"""Builds batches and outputs."""

import json

from exporter.outputs import create_output
from exporter.outputs.base import Batch
from exporter.settings import load_settings

RECORD_SECOND = 1_799_236_800
"""2027-01-06T12:00:00Z."""
TENANT_ID = "11111111-2222-3333-4444-555555555555"


def build_record(number, second=RECORD_SECOND, **members):
    return json.dumps({"id": number, **members}).encode(), b"key%d" % number, second


def build_batch(records=5, **fields):
    """`records` is a list, or the number of records to generate."""
    if isinstance(records, int):
        records = [build_record(number) for number in range(records)]
    defaults = {
        "tenant_name": "contoso",
        "tenant_id": TENANT_ID,
        "source_name": "signins",
        "first_entry_id": "1799323200000-0",
        "last_entry_id": "1799323200000-4",
    }
    return Batch(records=records, **defaults | fields)


def build_output(entry, settings=None, **keys):
    settings = load_settings({"outputs": [{"name": "test", **entry, **keys}], **(settings or {})})
    return create_output(settings.outputs[0], settings)
