"""Values as users type them."""

import pytest

from exporter.settings import SettingsError
from exporter.time_range import parse_timestamp

NEW_YEAR = parse_timestamp("2027-01-01T00:00:00Z")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("client_secret: 0123", "0123"),
        ("client_secret: 1e3", "1e3"),
        ("client_secret: off", "off"),
        ("client_secret: ' a~b '", "a~b"),
        ("client_secret: ~", None),
        ("tenant: 0A1B2C3D-0000-4000-8000-00000000ABCD  ", "0a1b2c3d-0000-4000-8000-00000000abcd"),
        ("tenant: common.example", "common.example"),
        ("rereads: off", ()),
        ("rereads: [4h, 5m, 300]", (300, 14400)),
        ("rereads: 5m | 1.5h,", (300, 5400)),
        ("max_queue_length: Off", None),
        ("max_queue_length: 1_000", 1000),
        ("consumer_timeout: off", None),
        ("consumer_timeout: 1h", 3600),
        ("redis_pool_block: False", False),
        ("queue_type: Stream", "stream"),
        ("start_from: 2027-01-01", (NEW_YEAR, False)),
        ("start_from: 2027-01-01 02:00:00+02:00", (NEW_YEAR, False)),
        ("start_from: 7d", (604800, True)),
        ("start_from: 3600", (3600, True)),
        ("rate_limit: 5/10s", (5, 10)),
        ("rate_limit: 150/m", (150, 60)),
        ("api_url: https://Graph.Example/", "https://graph.example"),
        ("sources: [{name: a, filter: b eq 'c'}]", ({"name": "a", "filter": "b eq 'c'"},)),
    ],
)
def test_value_is_parsed_as_its_declared_type(config_loader, line, expected):
    assert getattr(config_loader(line), line.split(":")[0]) == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("streams: 0", r"streams \('0' from .*line 1\) must be an integer from 1"),
        ("lease: 1.5", "must be a duration in whole seconds"),
        ("consumer_timeout: 0", "at least 1s, or off"),
        ("queue_type: lists", "must be one of list, channel, stream"),
        ("start_from: 01/02/2027", "must be an ISO 8601 time"),
        ("api_url: http://graph.example", "must be an HTTPS origin"),
        ("client_secret_file: ~hunter2", "~ names an existing home directory"),
        ("tenant: common", "must be one tenant's GUID or domain"),
        ("tenant: Organizations", "must be one tenant's GUID or domain"),
        ("tenants: [{name: b, tenant: consumers}]", "must be one tenant's GUID or domain"),
        ("tenants: [{name: b}]", "entry 'b' without a tenant"),
        ("tenants: [{name: b, tenant: b, secret: hunter2}]", "did you mean client_secret"),
        ("tenants: [{name: b, client_secret:hunter2}]", "unknown key 'client_secret'"),
        ("tenants: [{name: {client_secret: hunter2}}]", "an entry whose name must be one line"),
        ("sources: signins, alerts, signins", "names signins twice"),
        ("redis_url: redis://:hunter2@host:port", r"redis_url \(from .*line 1\) must look like"),
        ("redis_url: redis://:hunter2@a..b", "must look like"),
        ("redis_url: redis://host?master_name=m", "must start with sentinel://"),
        ("redis_url: redis://host?ssl=maybe", "ssl that must be true or false"),
    ],
)
def test_invalid_value_gets_one_line_without_the_secret(config_loader, line, message):
    with pytest.raises(SettingsError, match=message) as caught:
        config_loader(line)
    assert "\n" not in str(caught.value)
    assert "hunter2" not in str(caught.value)
