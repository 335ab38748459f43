"""Checks that the app can authenticate to each tenant, and can read each source."""

import time
from collections.abc import Iterator, Sequence

import jwt

from exporter.cli.checks.finding import Finding, Result
from exporter.cli.checks.request_pacer import RequestPacer
from exporter.microsoft.api_client import ApiClient
from exporter.microsoft.clouds import ApiName
from exporter.microsoft.errors import ServiceError, ThrottledError
from exporter.microsoft.session import HttpSession
from exporter.microsoft.tenant import Tenant
from exporter.pipeline.feeds import Feed
from exporter.sources.base import Query
from exporter.time_range import TimeRange

SIGNINS_PATH = "auditLogs/signIns"
POLICY_ROLES = {
    "Policy.Read.ConditionalAccess",
    "Policy.Read.All",
    "Policy.ReadWrite.ConditionalAccess",
}
"""Microsoft's "List signIns" page: an app needs one to see `appliedConditionalAccessPolicies`."""
QUERY_SECONDS = 60


def check_graph(
    feeds: Sequence[Feed], session: HttpSession, pacer: RequestPacer
) -> Iterator[Finding]:
    signin_tenants = {
        feed.tenant for feed in feeds if getattr(feed.source_spec, "path", None) == SIGNINS_PATH
    }
    clients: dict[tuple[Tenant, ApiName], ApiClient] = {}
    for tenant, api_name in dict.fromkeys(map(_get_client_key, feeds)):
        client, subject = ApiClient(tenant, session, api_name), f"authentication to {tenant.name}"
        if api_name != "graph":
            subject += f" for {client.origin}"
        try:
            token = client.token_provider.get_token()
        except ServiceError as error:
            yield Finding("failed", subject, str(error))
            continue
        clients[tenant, api_name] = client
        yield Finding("ok", subject, f"as {tenant.app_id}, with {tenant.credential_kind}")
        if api_name == "graph" and tenant in signin_tenants:
            yield from _check_policy_role(tenant, token)

    # Ordered by source, so that one tenant's wait for quota overlaps the others' requests.
    for feed in sorted(feeds, key=lambda feed: feed.config.source_name):
        if _get_client_key(feed) not in clients:
            yield Finding("skipped", feed.config.name, "authentication failed")
            continue
        result, detail = _query_source(feed, clients[_get_client_key(feed)], pacer)
        if feed.cloud_warning:
            result, detail = "warning", f"{feed.cloud_warning}. {detail}"
        yield Finding(result, feed.config.name, detail)


def _get_client_key(feed: Feed) -> tuple[Tenant, ApiName]:
    return feed.tenant, feed.source_spec.api_name


def _check_policy_role(tenant: Tenant, token: str) -> Iterator[Finding]:
    try:
        roles = jwt.decode(token, options={"verify_signature": False}).get("roles") or ()
    except jwt.PyJWTError:  # Microsoft does not guarantee that a client can decode its token.
        return
    if POLICY_ROLES.isdisjoint(roles):
        yield Finding(
            "warning",
            f"conditional access in {tenant.name}",
            "Graph omits appliedConditionalAccessPolicies from sign-ins, without an error; "
            "grant the app Policy.Read.ConditionalAccess (application), with admin consent",
        )


def _query_source(feed: Feed, client: ApiClient, pacer: RequestPacer) -> tuple[Result, str]:
    if not pacer.wait_for_quota(feed.config):
        return "warning", "not tested, because the quota is exhausted; try again later"
    stop = int(time.time()) - feed.config.timelag
    query = Query(TimeRange(stop - QUERY_SECONDS, stop), feed.source_spec.identity)
    try:
        warning = feed.source_spec.create_source(client, page_size=1).probe_access(query)
    except ServiceError as error:
        if isinstance(error, ThrottledError) and error.is_over_quota:
            pacer.pause_bucket(feed.config, error.retry_after_seconds or 1)
            return "warning", f"{error}. That is not a setup error; try again later"
        return "failed", str(error)
    return ("warning", warning) if warning else ("ok", "the test request succeeded")
