import pytest

from exporter.emulator import TENANT, TENANT_DOMAIN
from exporter.microsoft.discovery import resolve_tenant_guid
from exporter.microsoft.errors import AccessDeniedError, UnknownTenantError
from tests.microsoft.support import create_client, get_error


def test_domain_is_resolved_with_one_request(graph, session):
    for tenant_id in (TENANT, TENANT_DOMAIN, TENANT_DOMAIN.upper()):
        assert resolve_tenant_guid(session, graph.login_url, tenant_id) == TENANT
    assert len(graph.get_requests(login=True)) == 1


@pytest.mark.parametrize(
    ("tenant_id", "remedy"),
    [
        ("common", "Set tenant to the Directory (tenant) ID"),
        ("organizations", "Set tenant to the Directory (tenant) ID"),
        ("contoso", "Set tenant to the Directory (tenant) ID"),
        ("unknown.example", "check tenant and cloud"),
        ("99999999-9999-4999-8999-999999999999", "check tenant and cloud"),
    ],
)
def test_invalid_tenant_is_attributed_to_tenant_setting(graph, session, tenant_id, remedy):
    message = str(get_error(create_client(graph, session, tenant_id), UnknownTenantError))
    assert remedy in message
    assert "client_secret" not in message
    assert not graph.get_requests()


@pytest.mark.parametrize("fault", [500, "reset", "not_json"])
def test_failed_discovery_is_retried_and_is_no_unknown_tenant(graph, session, fault):
    graph.inject_fault(fault, endpoint="discovery", count=1)
    with pytest.raises(AccessDeniedError) as raised:
        resolve_tenant_guid(session, graph.login_url, TENANT_DOMAIN)
    assert not isinstance(raised.value, UnknownTenantError)
    assert resolve_tenant_guid(session, graph.login_url, TENANT_DOMAIN) == TENANT
