import json
import time

import pytest

from exporter.emulator import LICENSES, ROLES
from exporter.microsoft.errors import (
    AccessDeniedError,
    BadRequestError,
    LicenseCheckError,
    PageTooLargeError,
    RetentionError,
    ServiceError,
    ThrottledError,
    TokenRejectedError,
    TransientError,
)
from exporter.microsoft.session import HttpSession
from tests.microsoft.support import PERMISSION, add_tenant, create_client, get_error, get_page

GRANT_REMEDY = f"Grant the app {PERMISSION} (application), with admin consent"


def strip_request_id(error):
    return str(error).partition(" (request-id ")[0]


def test_response_has_body_and_server_time(graph, session):
    graph.inject_fault(200, body=b"{}", headers={"Date": "Thu, 01 Jan 1970 00:01:40 GMT"}, count=1)
    client = create_client(graph, session)
    assert get_page(client).server_time == 100
    response = get_page(client)
    assert json.loads(response.decompress_body())["value"] == []
    assert response.server_time == pytest.approx(time.time(), abs=30)


def test_url_with_another_origin_is_refused_without_request(graph, session):
    with pytest.raises(ServiceError, match="refused a nextLink"):
        create_client(graph, session).get_response(f"{graph.login_url}/v1.0/users", PERMISSION)
    assert not graph.get_requests(login=True)


def test_oversized_page_is_refused(graph, session):
    graph.inject_fault("oversized")
    with pytest.raises(PageTooLargeError):
        get_page(create_client(graph, session)).decompress_body()


@pytest.mark.parametrize(
    ("app_fields", "path", "remedy"),
    [
        ({"roles": []}, "auditLogs/signIns", GRANT_REMEDY),
        ({"roles": []}, "security/alerts_v2", GRANT_REMEDY),
        (
            {"roles": ROLES - {"DeviceManagementApps.Read.All"}},
            "deviceManagement/auditEvents",
            GRANT_REMEDY,
        ),
        ({"licenses": []}, "auditLogs/signIns", "licence check fails intermittently"),
        ({"licenses": LICENSES - {"Defender"}}, "security/alerts_v2", "not set up in the tenant"),
        ({"licenses": []}, "identityProtection/riskDetections", "a licence for this source"),
    ],
)
def test_identified_denial_has_its_remedy_and_constant_text(
    graph, session, app_fields, path, remedy
):
    client = create_client(graph, session, add_tenant(graph, **app_fields))
    first_error, second_error = (get_error(client, path=path) for _ in range(2))
    assert type(first_error) is (
        LicenseCheckError if "NonPremium" in str(first_error) else AccessDeniedError
    )
    assert strip_request_id(first_error).endswith(remedy)
    assert strip_request_id(first_error) == strip_request_id(second_error)
    assert client.token_provider.cached_token is None


@pytest.mark.parametrize(
    ("status_code", "error_class"),
    [
        (400, BadRequestError),
        (401, TokenRejectedError),
        (403, AccessDeniedError),
        (404, ServiceError),
        (429, ThrottledError),
        (500, TransientError),
    ],
)
def test_unidentified_error_has_only_service_text(graph, session, status_code, error_class):
    graph.inject_fault(status_code, code="Unusual", message="Blocked by policy.")
    error = get_error(create_client(graph, session), ServiceError)
    assert (type(error), error.status_code) == (error_class, status_code)
    assert strip_request_id(error) == f"Graph returned {status_code} Unusual Blocked by policy"


def test_retention_error_has_retention_start(graph, session):
    graph.inject_fault(400, message="Minimum allowed time for time is 1/2/1970 12:00:05 AM")
    assert get_error(create_client(graph, session), RetentionError).retention_start == 86405


@pytest.mark.parametrize("fault", ["stall", "stall_body"])
def test_timeout_names_its_setting(graph, fault):
    graph.inject_fault(fault)
    with HttpSession(0.5, graph.ca_bundle) as session:
        error = get_error(create_client(graph, session), ServiceError)
    assert str(error).endswith("did not respond within http_timeout")


def test_token_in_error_text_is_redacted(graph, session):
    client = create_client(graph, session)
    graph.inject_fault(500, message=f"You sent {client.token_provider.get_token()}")
    assert strip_request_id(get_error(client, TransientError)).endswith("You sent ***")


@pytest.mark.parametrize("retry_after_as_date", [False, True])
def test_throttled_error_has_retry_after(graph, session, retry_after_as_date):
    graph.inject_fault(429, retry_after=20.5, retry_after_as_date=retry_after_as_date)
    error = get_error(create_client(graph, session), ThrottledError)
    assert error.retry_after_seconds == pytest.approx(21, abs=1)


@pytest.mark.parametrize("fault", ["reset", "truncated_body"])
def test_transport_error_text_has_no_request_details(graph, session, fault):
    graph.inject_fault(fault)
    client = create_client(graph, session)
    paths = "auditLogs/signIns", "identityProtection/riskDetections"
    assert len({str(get_error(client, TransientError, path=path)) for path in paths}) == 1
