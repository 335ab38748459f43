"""How the settings combine into feeds."""

import pytest

from exporter.pipeline.feeds import build_feeds
from exporter.settings import SettingsError
from tests.support import REPOSITORY_ROOT

CONFIG = "tenant: a.example\nclient_id: app\nclient_secret: hunter2\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CONFIG + "queue_key: graph.store", "Celery uses the key graph.store"),
        (
            CONFIG + "tenants: [{name: lock, tenant: b}]",
            "Celery uses the key ms_graph_exporter:lock",
        ),
        (CONFIG + "sources: signin", r"unknown source 'signin'; did you mean signins\?"),
        (CONFIG + "sources: [{name: own, path: a/b}]", "needs a base, or a path and a time_field"),
        (CONFIG + "managed_identity: true", "client_secret .*line 3.* managed_identity .*line 4"),
        (CONFIG + "tenants: [{name: b, tenant: b}, {name: c, tenant: B}]", "has b/signins twice"),
        (
            "tenant: a\nclient_secret: hunter2",
            "client_id is not set: .* --client_id or as GRAPH_CLIENT_ID",
        ),
    ],
)
def test_inconsistent_settings_get_one_line_without_the_secret(config_loader, content, message):
    with pytest.raises(SettingsError, match=message) as caught:
        build_feeds(config_loader(content))
    assert "\n" not in str(caught.value)
    assert "hunter2" not in str(caught.value)


def test_tenants_have_their_own_keys_credentials_clouds_and_sources(config_loader, tmp_path):
    feeds = build_feeds(
        config_loader(f"""{CONFIG}
sources: signins, incidents
page_size: 500
tenants:
  - {{name: b, tenant: b.example, cloud: china, federated_token_file: {tmp_path}/token}}
  - {{name: c, tenant: c.example, cloud: usgov-dod, queue_key: own, sources: [alerts]}}
""")
    )
    global_url, china_url = "https://graph.microsoft.com", "https://microsoftgraph.chinacloudapi.cn"
    assert [
        (config.queue.key, config.page_size, tenant.credential_kind, tenant.api_url)
        for config, tenant in ((feed.config, feed.tenant) for feed in feeds)
    ] == [
        ("ms_graph_exporter", 500, "client_secret", global_url),
        ("ms_graph_exporter:incidents", 50, "client_secret", global_url),
        ("ms_graph_exporter:b", 500, "federated_token_file", china_url),
        ("ms_graph_exporter:b:incidents", 50, "federated_token_file", china_url),
        ("own:alerts", 500, "client_secret", "https://dod-graph.microsoft.us"),
    ]
    assert "hunter2" not in repr(feeds)


def test_multi_tenant_sample_has_the_keys_that_its_comments_name(config_loader):
    sample = (REPOSITORY_ROOT / "config" / "multi-tenant.yaml").read_text()
    assert [feed.config.queue.key for feed in build_feeds(config_loader(sample))] == [
        "graph:contoso",
        "graph:contoso:directory_audits",
        "soc",
        "soc:failed_signins",
        "graph:agency:alerts",
    ]


def test_rate_limit_scales_the_app_limit_by_the_same_factors(config_loader):
    [feed] = build_feeds(config_loader(CONFIG + "rate_limit: 10/1s"))
    rates = [(bucket.request_count, bucket.window_seconds) for bucket in feed.config.buckets]
    assert rates == [(10, 1), (244, 1)]


def test_custom_filter_is_parenthesized_after_the_base_filter(config_loader):
    sources = "sources: [{name: own, base: signins_noninteractive, filter: a eq 1 or b eq 2}]"
    [feed] = build_feeds(config_loader(CONFIG + sources))
    assert feed.source_spec.filter.endswith("'nonInteractiveUser') and (a eq 1 or b eq 2)")


def test_each_tenant_has_its_clouds_management_url_or_its_own(config_loader):
    feeds = build_feeds(
        config_loader(f"""{CONFIG}
sources: m365_dlp
tenants:
  - {{name: b, tenant: b.example, cloud: gcc}}
  - {{name: c, tenant: c.example, management_url: "https://manage.example"}}
""")
    )
    assert [(feed.tenant.api_url, feed.tenant.management_url) for feed in feeds] == [
        ("https://graph.microsoft.com", f"https://{host}")
        for host in ("manage.office.com", "manage-gcc.office.com", "manage.example")
    ]
