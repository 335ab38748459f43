import json

import pytest

from exporter.microsoft import errors
from exporter.microsoft.management_errors import StartThrottledError, classify_management_error
from exporter.time_range import DAY_SECONDS, parse_timestamp


def classify_error(status_code, code, message="text"):
    body = json.dumps({"error": {"code": code, "message": message}}).encode()
    headers = {"Date": "Wed, 08 Jan 2020 00:00:00 GMT"}
    return classify_management_error(status_code, headers, body, "Example.Read")


@pytest.mark.parametrize(
    ("status_code", "code", "expected_class"),
    [
        (403, "AF429", errors.ThrottledError),
        (429, "", errors.ThrottledError),
        (403, 429, errors.ThrottledError),
        (401, "AF10001", errors.AccessDeniedError),
        (401, "", errors.TokenRejectedError),
        (400, "AF20010", errors.AccessDeniedError),
        (400, "AF50005", errors.TransientError),
        (408, "", errors.TransientError),
        (400, "unknown", errors.BadRequestError),
        (302, "", errors.ServiceError),
    ],
)
def test_the_code_is_matched_before_the_status(status_code, code, expected_class):
    assert type(classify_error(status_code, code)) is expected_class


def test_a_code_is_found_in_a_body_that_is_not_json():
    error = classify_management_error(403, {}, b"<p>AF429: too many requests</p>", "")
    assert isinstance(error, errors.ThrottledError)


def test_a_refused_start_has_its_wait_outside_the_message():
    first, second = (classify_error(403, "429", f"Retry after {wait}") for wait in ("8m 46s", "3s"))
    assert isinstance(first, StartThrottledError)
    assert (first.retry_after_seconds, str(first)) == (527, str(second))


def test_a_listing_that_is_too_old_gives_the_retention_on_the_servers_clock():
    retention_start = classify_error(400, "AF20055").retention_start
    assert retention_start == parse_timestamp("2020-01-08T00:05:00Z") - 7 * DAY_SECONDS
