import json

from exporter.emulator import LICENSES, ROLES
from tests.emulator.client import START, create_authenticated_client


def test_token_is_limited_to_its_tenant_roles_and_lifetime(graph, client):
    graph.add_traffic(START, START + 5)
    other = create_authenticated_client(
        graph.add_tenant("b.example", roles=ROLES - {"SecurityAlert.Read.All"})
    )
    assert (len(client.read_records()), other.read_records()) == (5, [])
    assert other.get_page(source="alerts").status_code == 403
    graph.update_tenant("b.example", licenses=[])
    assert "NonPremiumTenant" in other.get_page().json()["error"]["code"]
    graph.revoke_tokens("b.example")
    assert (client.get_page().status_code, other.get_page().status_code) == (200, 401)
    graph.set_options(token_lifetime=0)
    assert create_authenticated_client(graph.get_settings()).get_page().status_code == 401


def test_missing_licenses_and_permissions_get_the_error_of_their_service(graph, client):
    graph.update_tenant(licenses=[])
    for source, message in [
        ("alerts", "Account is not provisioned"),
        ("incidents", "Account is not provisioned"),
        ("risk_detections", "not licensed for this feature"),
    ]:
        response = client.get_page(source=source)
        assert response.status_code == 403
        assert message in response.json()["error"]["message"]

    graph.update_tenant(licenses=LICENSES, roles=ROLES - {"DeviceManagementApps.Read.All"})
    client.acquire_token()
    response = client.get_page(source="intune_audits")
    assert response.status_code == 401
    assert json.loads(response.json()["error"]["message"])["ErrorCode"] == "Forbidden"


def test_signins_without_directory_permission_fail_only_intermittently(graph):
    graph.update_tenant(roles=["AuditLog.Read.All"])
    graph.set_options(license_lookup_failure_probability=0.5)
    client = create_authenticated_client(graph.get_settings())
    assert {client.get_page().status_code for _ in range(10)} == {200, 403}
