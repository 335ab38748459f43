"""Token acquisition through real MSAL, against the emulator."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from exporter.emulator import CLIENT_ID, CLIENT_SECRET, TENANT, TENANT_DOMAIN
from exporter.emulator.local import find_free_port, wait_until
from exporter.microsoft.errors import LoginThrottledError, TokenRejectedError
from tests.microsoft.support import (
    add_tenant,
    create_client,
    get_error,
    get_page,
    run_server,
    send_response,
    set_identity_environment,
)


def get_token_requests(graph):
    return [request for request in graph.get_requests(login=True) if request.endpoint == "token"]


def test_concurrent_requests_for_several_sources_share_one_token(graph, session):
    client = create_client(graph, session)
    paths = ["auditLogs/signIns", "security/alerts_v2", "auditLogs/provisioning"]
    with ThreadPoolExecutor() as executor:
        list(executor.map(lambda path: get_page(client, path), paths))
    assert len(get_token_requests(graph)) == 1


@pytest.mark.parametrize("identity", ["system", CLIENT_ID])
def test_managed_identity_authenticates_again_after_401(graph, session, monkeypatch, identity):
    set_identity_environment(monkeypatch, graph)
    client = create_client(graph, session, managed_identity=identity)
    get_page(client)
    graph.revoke_tokens()
    get_error(client, TokenRejectedError)
    get_page(client)
    requests = graph.get_requests(login=True)
    assert [request.credential_kind for request in requests] == ["managed_identity"] * 2
    assert (CLIENT_ID in requests[0].target) == (identity == CLIENT_ID)


@pytest.mark.parametrize("spelling", ["guid", "domain"])
def test_managed_identity_is_refused_for_foreign_tenant(graph, session, monkeypatch, spelling):
    set_identity_environment(monkeypatch, graph)
    domain = f"foreign-{spelling}.example"
    guid = add_tenant(graph, domain=domain)
    foreign_id, own_id = (guid, TENANT) if spelling == "guid" else (domain, TENANT_DOMAIN)
    client = create_client(graph, session, foreign_id, managed_identity="system")
    message = str(get_error(client))
    assert f"belongs to tenant {TENANT}, not to tenant {foreign_id}" in message
    assert "replace managed_identity" in message
    assert client.token_provider.cached_token is None
    assert not graph.get_requests()
    get_page(create_client(graph, session, own_id, managed_identity="system"))


@pytest.mark.parametrize(
    ("status_code", "body", "expected"),
    [
        (200, {"access_token": "opaque", "expires_on": 2**32}, "no readable tid claim"),
        (200, ["not an object"], "no token from the managed identity endpoint"),
        (400, {"message": "No such identity."}, "/token returned 400: No such identity"),
    ],
)
def test_unusable_managed_identity_response_is_refused(
    graph, session, monkeypatch, status_code, body, expected
):
    content = json.dumps(body).encode()
    with run_server(lambda handler: send_response(handler, content, status_code)) as port:
        set_identity_environment(monkeypatch, graph, f"http://127.0.0.1:{port}/token")
        assert expected in str(get_error(create_client(graph, session, managed_identity="system")))
    assert not graph.get_requests()


def test_unreachable_managed_identity_endpoint_is_named(graph, session, monkeypatch):
    endpoint = f"http://127.0.0.1:{find_free_port()}/token"
    set_identity_environment(monkeypatch, graph, endpoint)
    message = str(get_error(create_client(graph, session, managed_identity="system")))
    assert f"the managed identity endpoint {endpoint} failed" in message
    assert graph.login_url not in message


@pytest.mark.parametrize(
    ("app_fields", "client_secret", "remedy"),
    [
        ({}, "another-value", "The client secret is wrong; copy its Value"),
        ({}, CLIENT_ID, "it is the secret's ID"),
        ({"is_secret_expired": True}, CLIENT_SECRET, "The client secret has expired"),
        ({"client_id": TENANT}, CLIENT_SECRET, "The tenant has no app with this client_id"),
    ],
)
def test_identified_login_error_has_remedy_and_constant_text(
    graph, session, app_fields, client_secret, remedy
):
    tenant_id = add_tenant(graph, **app_fields)
    client = create_client(graph, session, tenant_id, client_secret=client_secret)
    message = str(get_error(client))
    assert remedy in message
    assert str(get_error(client)) == message


@pytest.mark.parametrize("endpoint", ["discovery", "token"])
@pytest.mark.parametrize("status_code", [400, 429, 500, 503])
def test_unidentified_login_error_has_only_service_text(graph, session, endpoint, status_code):
    graph.inject_fault(status_code, endpoint=endpoint, count=1, message="Try later.")
    client = create_client(graph, session)
    expected = f"the login service {graph.login_url} returned {status_code}: Try later"
    assert str(get_error(client)) == expected
    get_page(client)  # MSAL does not replay the error.


@pytest.mark.parametrize("padding_length", [0, 490])
def test_secret_in_login_error_is_redacted_before_truncation(graph, session, padding_length):
    text = f"{'x' * padding_length} {CLIENT_SECRET}"
    graph.inject_fault(400, endpoint="token", message=text)
    assert str(get_error(create_client(graph, session))).endswith(" ***")


@pytest.mark.parametrize("endpoint", ["discovery", "token"])
def test_login_response_that_is_not_json_is_reported(graph, session, endpoint):
    graph.inject_fault("not_json", endpoint=endpoint)
    assert "no token from the login service" in str(get_error(create_client(graph, session)))


@pytest.mark.parametrize(
    ("status_code", "endpoint", "tenant_id", "credential"),
    [
        (429, "token", TENANT, {}),
        (503, "discovery", TENANT_DOMAIN, {}),
        (429, "token", TENANT, {"managed_identity": "system"}),
    ],
)
def test_no_login_request_is_sent_before_retry_after(
    graph, session, monkeypatch, status_code, endpoint, tenant_id, credential
):
    set_identity_environment(monkeypatch, graph)
    graph.inject_fault(status_code, endpoint=endpoint, count=1, retry_after=1)
    messages = set()

    def try_new_client():
        try:
            return get_page(create_client(graph, session, tenant_id, **credential))
        except LoginThrottledError as error:
            messages.add(str(error))

    assert not try_new_client()
    throttled_at = graph.get_requests(login=True)[-1].time
    graph.clear_requests()
    wait_until(try_new_client)
    assert graph.get_requests(login=True)[0].time >= throttled_at + 1
    assert len(messages) == 1


def test_retry_after_pauses_only_its_tenant_in_either_spelling(graph, session):
    graph.inject_fault(429, endpoint="token", count=1, retry_after=600)
    for tenant_id in (TENANT, TENANT_DOMAIN):
        error = get_error(create_client(graph, session, tenant_id), LoginThrottledError)
        assert error.retry_after_seconds == pytest.approx(600, abs=60)
    assert len(get_token_requests(graph)) == 1
    get_page(create_client(graph, session, add_tenant(graph)))
