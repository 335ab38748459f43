import pytest

from exporter.microsoft.service_text import extract_page_text, normalize_service_text

GUID = "0b1c2d3e-1111-4111-8111-111111111111"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"AADSTS1: No. Trace ID: {GUID} Timestamp: 2027-01-01 00:00:00Z", "AADSTS1: No"),
        (f"Failed - Operation ID (for customer support): 0 - Activity ID: {GUID}", "Failed"),
        (f"Failed. CorrelationId={GUID}, retry", "Failed. CorrelationId=<id>, retry"),
        ("Current time: 2027-01-01T00:00:00.1234567Z.", "Current time: <time>"),
        ("No route https://host/path?$filter=1 here", "No route https://host/path here"),
        (f"Tenant '{GUID}'\r\n\x1bnot found.", f"Tenant '{GUID}' not found"),
    ],
)
def test_per_request_values_are_removed(text, expected):
    assert normalize_service_text(text) == expected


def test_error_page_is_reduced_to_its_text():
    page = f"<html><style>p {{color: red}}</style><p>Blocked by policy</p>Reference {GUID}</html>"
    assert extract_page_text(page) == "Blocked by policy Reference <id>"
