import jwt
import msal
import pytest
import trustme

from exporter.emulator import CLIENT_ID, ROLES, TENANT, TENANT_DOMAIN
from tests.emulator.client import START, Client


def test_wrong_credentials_get_their_aadsts_codes(graph, client):
    assert client.acquire_token("wrong")["error_codes"] == [7000215]
    assert client.acquire_token(scope=graph.login_url)["error_codes"] == [70011]
    assert Client(graph.get_settings() | {"client_id": "x"}).acquire_token()["error_codes"] == [
        700016
    ]
    with pytest.raises(ValueError, match="authority"):
        Client(graph.get_settings() | {"tenant": "nobody.example"}).acquire_token()
    graph.update_tenant(is_secret_expired=True)
    assert client.acquire_token()["error_codes"] == [7000222]
    graph.update_tenant(client_secret="new", is_secret_expired=False)
    assert client.acquire_token("new")["access_token"] == graph.get_tokens()[-1]
    graph.inject_fault(503, endpoint="token")
    with pytest.raises(msal.exceptions.MsalServiceError):
        client.acquire_token("new")


def test_assertions_and_managed_identities_are_verified(graph, client, monkeypatch):
    registered, other = (trustme.CA(key_type=trustme.KeyType.RSA) for _ in range(2))
    graph.update_tenant(certificate=registered.cert_pem.bytes(), federated_token="from-the-cluster")
    for owner, accepted in [(registered, True), (other, False)]:
        credential = {
            "private_key": owner.private_key_pem.bytes().decode(),
            "public_certificate": registered.cert_pem.bytes().decode(),
        }
        assert ("access_token" in client.acquire_token(credential)) == accepted
    assert "access_token" in client.acquire_token({"client_assertion": lambda: "from-the-cluster"})
    assert "error" in client.acquire_token({"client_assertion": lambda: "stale"})

    monkeypatch.delenv("IDENTITY_SERVER_THUMBPRINT", raising=False)
    for name, value in graph.get_identity_environment().items():
        monkeypatch.setenv(name, value)
    identity = msal.UserAssignedManagedIdentity(client_id=CLIENT_ID)
    app = msal.ManagedIdentityClient(identity, http_client=client.session)
    token = app.acquire_token_for_client(resource=graph.api_url)["access_token"]
    claims = jwt.decode(token, options={"verify_signature": False})
    graph_roles = ROLES - {"ActivityFeed.Read", "ActivityFeed.ReadDlp"}
    assert (claims["tid"], set(claims["roles"])) == (TENANT, graph_roles)


def get_discovery(client, tenant):
    login_url = client.settings["login_url"]
    return client.session.get(f"{login_url}/{tenant}/v2.0/.well-known/openid-configuration")


def get_token_tenant(token_response):
    return jwt.decode(token_response["access_token"], options={"verify_signature": False})["tid"]


def test_tenant_is_addressable_by_domain_and_by_guid(graph):
    graph.add_tenant("b.example")
    assert graph.get_tenant_guid(TENANT_DOMAIN) == TENANT != graph.get_tenant_guid("b.example")
    for domain in [TENANT_DOMAIN, "b.example"]:
        guid, record = graph.get_tenant_guid(domain), graph.add_record(START, tenant=domain)
        for name in [domain, domain.upper(), guid]:
            client = Client(graph.get_settings() | {"tenant": name})
            assert get_discovery(client, name).json()["issuer"] == f"{graph.login_url}/{guid}/v2.0"
            assert get_token_tenant(client.acquire_token()) == guid
            assert client.read_records() == [record]
        assert len(graph.get_requests(tenant=guid)) == len(graph.get_requests(tenant=domain)) == 3


@pytest.mark.filterwarnings("ignore:Using /common")
def test_multi_tenant_unknown_and_malformed_names_identify_no_tenant(graph):
    for name in ["common", "organizations"]:
        client = Client(graph.get_settings() | {"tenant": name})
        assert "/{tenantid}/" in get_discovery(client, name).json()["issuer"]
        assert get_token_tenant(client.acquire_token()) != TENANT
        assert client.get_page().status_code == 403
    for name, code in [("nobody.example", 90002), ("contoso", 900023), (TENANT[:-1], 900023)]:
        response = get_discovery(client, name)
        assert (response.status_code, response.json()["error_codes"]) == (400, [code])


def test_login_faults_apply_only_to_their_endpoint(graph, client):
    token_url = get_discovery(client, TENANT).json()["token_endpoint"]
    graph.inject_fault(429, endpoint="token", retry_after=7)
    assert get_discovery(client, TENANT).status_code == 200
    graph.inject_fault(503, endpoint="discovery", retry_after=9)
    responses = [client.session.post(token_url), get_discovery(client, TENANT), client.get_page()]
    results = [(each.status_code, each.headers.get("Retry-After")) for each in responses]
    assert results == [(429, "7"), (503, "9"), (200, None)]


def test_managed_identity_endpoint_issues_tokens_for_its_own_tenant(graph, client):
    graph.add_tenant("b.example")
    environment = graph.get_identity_environment("b.example")
    response = client.session.get(
        environment["IDENTITY_ENDPOINT"],
        params={"resource": graph.api_url, "client_id": CLIENT_ID},
        headers={"X-IDENTITY-HEADER": environment["IDENTITY_HEADER"]},
    )
    assert get_token_tenant(response.json()) == graph.get_tenant_guid("b.example")
