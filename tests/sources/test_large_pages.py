import json

import pytest

from exporter.sources.catalog import CATALOG
from exporter.sources.identity import MAX_COPIED_PAGE_BYTES, parse_page
from exporter.time_range import TimeRange

SIGNINS = CATALOG["signins"]
TIMESTAMP = "2020-01-01T00:00:00Z"


@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": ")])
def test_the_size_of_a_page_changes_no_record_or_digest(separators):
    records = [
        {"id": "a", "createdDateTime": TIMESTAMP, "authenticationDetails": [{"x": 1}]},
        {"createdDateTime": TIMESTAMP},
        {"id": "b"},
        7,
    ]

    def parse_records(padding_size):
        body = json.dumps({"padding": " " * padding_size, "value": records}, separators=separators)
        arguments = SIGNINS.time_field, SIGNINS.identity, SIGNINS.format_1_identity
        return parse_page(body.encode(), TimeRange(2, 2**32), *arguments).records

    assert parse_records(MAX_COPIED_PAGE_BYTES) == parse_records(0)
