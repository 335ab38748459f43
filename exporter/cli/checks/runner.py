"""Runs the checks in the order of their dependencies."""

from collections.abc import Iterator

from exporter.cli.checks.broker_checks import check_broker
from exporter.cli.checks.feed_checks import (
    GuidResolver,
    check_conflicts,
    check_duplicate_tenants,
    check_quota_demand,
)
from exporter.cli.checks.finding import Finding
from exporter.cli.checks.graph_checks import check_graph
from exporter.cli.checks.output_checks import check_outputs, check_shared_lists
from exporter.cli.checks.redis_checks import check_redis
from exporter.cli.checks.request_pacer import RequestPacer
from exporter.cli.invocation import Invocation
from exporter.cli.rendering.text import format_count
from exporter.ledger.rate_limiter import RateLimiter
from exporter.ledger.scripts import create_script_runner
from exporter.microsoft.session import HttpSession
from exporter.pipeline.feeds import build_feeds
from exporter.settings import SettingsError


def run_checks(invocation: Invocation) -> Iterator[Finding]:
    try:
        settings = invocation.settings
    except SettingsError as error:
        yield Finding("failed", "settings", str(error))
        return
    scripts = create_script_runner(settings)
    try:
        all_feeds = build_feeds(settings)
    except SettingsError as error:
        yield Finding("failed", "settings", str(error))
        yield from check_redis(scripts, settings, [])
        yield from check_broker(settings)
        yield Finding("skipped", "Graph", "the settings are incomplete")
        return

    all_configs = [feed.config for feed in all_feeds]
    feed_ids = invocation.select_feed_ids(all_configs)
    feeds = [feed for feed in all_feeds if feed.config.id in feed_ids]
    tenants = format_count(len({feed.tenant for feed in feeds}), "tenant")
    yield Finding("ok", "settings", f"{format_count(len(feeds), 'feed')} of {tenants}")
    yield from check_quota_demand(all_configs, feed_ids)
    yield from check_shared_lists(all_configs)
    status = yield from check_redis(scripts, settings, [feed.config.queue for feed in feeds])
    yield from check_broker(settings)

    session = HttpSession(settings.http_timeout, settings.ca_bundle)
    pacer = RequestPacer(RateLimiter(scripts) if status else None)
    yield from check_graph(feeds, session, pacer)
    yield from check_outputs(settings, [feed.config for feed in feeds])
    resolver = GuidResolver(session)
    yield from check_duplicate_tenants(feeds, resolver)
    if status:
        yield from check_conflicts(feeds, status.feeds, resolver)
