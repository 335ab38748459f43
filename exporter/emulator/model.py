"""The messages between the `Emulator` handle and the server process. Times are epoch seconds."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

from .catalog import ALL_SOURCES, SOURCES, Source

# Public demo credentials, valid only for an emulator.
TENANT = "11111111-1111-4111-8111-111111111111"
TENANT_DOMAIN = "contoso.example"
CLIENT_ID = "22222222-2222-4222-8222-222222222222"
CLIENT_SECRET = "emulator-demo-secret"
IDENTITY_HEADER = "emulator-identity-header"

LICENSE_LOOKUP_ROLE = "Directory.Read.All"  # optional; see `Options`
ROLES = frozenset(role for source in ALL_SOURCES.values() for role in source.roles) | {
    LICENSE_LOOKUP_ROLE
}
LICENSES = frozenset(source.license for source in SOURCES.values() if source.license)

type Endpoint = Literal[
    "graph",  # also any unknown path
    "discovery",
    "token",  # includes managed identity
    "subscription_list",  # This and the following belong to the Management Activity API.
    "subscription_start",
    "subscription_stop",
    "listing",
    "blob",
]
LOGIN_ENDPOINTS = ("discovery", "token")

type SubscriptionState = Literal["enabled", "disabled", "missing"]

type UpdateKind = Literal[
    "outcome",  # the status; for a sign-in also its risk. The other kinds are for sign-ins only.
    "authentication_details",
    "conditional_access",
    "risk",
]


@dataclass
class App:
    """An app registration in one tenant."""

    tenant: str = TENANT  # a GUID, or a domain from which the GUID is derived
    _: KW_ONLY
    domain: str | None = None  # another name of the tenant
    client_id: str = CLIENT_ID
    client_secret: str = CLIENT_SECRET
    is_secret_expired: bool = False
    certificate: bytes | None = None  # PEM; its key may sign assertions
    federated_token: str | None = None
    roles: Collection[str] = ROLES  # a token keeps the roles that it was issued with
    licenses: Collection[str] = LICENSES
    is_auditing_enabled: bool = True  # the tenant's unified audit log

    def get_credentials(self) -> dict[str, str]:
        return {name: getattr(self, name) for name in ("tenant", "client_id", "client_secret")}


@dataclass(kw_only=True)
class Options:
    """Behavior of the whole service."""

    token_lifetime: int = 3599
    skip_token_lifetime: float = 600
    pretty_print: bool = False
    add_response_nonce: bool = False  # adds a field to each record that differs between responses
    order: Literal["newest", "oldest", "shuffled"] = "newest"
    # These sources omit the nextLink if the request has $top, and reject $skip above `max_skip`.
    sources_without_next_link: Collection[str] = ("alerts", "incidents")
    max_skip: int = 500
    short_page_probability: float = 0  # of a page with fewer than $top records and a nextLink
    empty_page_probability: float = 0  # never twice in a row, and not for paging by $skip
    retention_days: float | Mapping[str, float] | None = None  # for all sources, or by source
    enforce_quota: bool = False
    time_scale: float = 1  # 10 turns 5 requests per 10 s into 5 per second
    quota_factor: float = 1  # 0.5 makes the real limit half of the documented one
    full_page_seconds: float = 0  # latency of the source's largest page; ignores `time_scale`
    date_offset_seconds: float = 0  # added to the Date header
    # Of a "no premium license" error for sign-ins or provisioning, without `LICENSE_LOOKUP_ROLE`.
    license_lookup_failure_probability: float = 0.2

    # Management Activity API
    management_latency_seconds: float = 0  # of every request; ignores `time_scale`
    listing_page_size: int = 100
    next_page_headers: Sequence[str] = ("NextPageUri", "NextPageUrl", "nextpageuri")  # in rotation
    # A generated blob is cut to the listed window and to its visible records, and has another id
    # for each cut. Otherwise it is listed only whole, once its last record is visible.
    window_dependent_blobs: bool = True
    compress_blobs: bool = False  # if the request accepts gzip
    enabled_subscription_status: str | None = "enabled"  # None omits the field
    subscription_start_interval_seconds: float = 900  # per app; ignores `time_scale`
    subscription_lookback_seconds: float = 0  # of content from before a new subscription
    first_content_delay_seconds: float = 0  # during which a new subscription lists nothing

    def get_retention_days(self, source: Source, default: float | None = None) -> float:
        """Return `retention_days` for `source`, or else `default`, or else the source's own."""
        override = self.retention_days
        if isinstance(override, Mapping):
            override = override.get(source.name)
        return (default or source.retention_days) if override is None else override


@dataclass
class Traffic:
    """Generated records: `rate` per second, from `start` up to but not including `end`.

    For the Management Activity API, all times are arrival times, which `contentCreated` displays,
    and `late_fraction` is a fraction of blobs.
    """

    start: float
    end: float | None = None  # None continues until `end_traffic`
    rate: float = 1
    _: KW_ONLY
    tenant: str = TENANT
    source: str = "signins"
    late_fraction: float = 0  # of records that become visible `late_seconds` after their time
    late_seconds: float = 0
    updated_fraction: float = 0  # of records updated `update_delay_seconds` after becoming visible
    update_delay_seconds: float = 0
    update_kind: UpdateKind = "outcome"
    identical_timestamps: bool = False  # rounds each timestamp down to a whole second
    record_size: int | None = None  # in bytes; None is the template's size, 2 kB for a sign-in
    precompressed: bool = False  # costs about 250 bytes of memory per sign-in
    seed: int = 0

    # Management Activity API
    records_per_blob: int = 100
    record_age_seconds: float = 0  # from a record's `CreationTime` to its arrival
    grown_fraction: float = 0  # of blobs whose second half becomes visible after `late_seconds`
    duplicate_fraction: float = 0  # of records that their blob contains twice
    repeated_fraction: float = 0  # of blobs whose records arrive again after `repeat_delay_seconds`
    repeat_delay_seconds: float = 0
    reorder_duplicate_keys: bool = False  # of both kinds of duplicate


@dataclass
class BlobContent:
    """One explicitly added blob, which is never cut. `time` is its `contentCreated`."""

    time: float
    records: Sequence[bytes] | int = 1  # served verbatim, or the number of records to generate
    _: KW_ONLY
    tenant: str = TENANT
    source: str = "m365_exchange"
    record_time: float | None = None  # `CreationTime` of generated records; None is `time`
    visible_from: float | None = None  # None is `time`
    reorder_keys: bool = False


@dataclass
class Record:
    """One explicitly added record. Audits count it at `time`, whatever `raw` contains.

    For the Management Activity API, it is a blob that is created, and counted, at `filter_time`.
    """

    time: float
    raw: bytes | None = None  # served verbatim; None generates a record that displays `time`
    _: KW_ONLY
    tenant: str = TENANT
    source: str = "signins"
    filter_time: float | None = None  # the time that $filter compares; None is `time`
    visible_from: float | None = None  # None is `time`


@dataclass
class RecordUpdate:
    """The arguments of `Emulator.update_record`."""

    record: bytes
    raw: bytes | None
    time: float | None
    update_kind: UpdateKind


@dataclass
class FeedRange:
    """One feed's records, by displayed time, from `start` up to but not including `end`."""

    start: float = 0
    end: float | None = None  # None is unbounded; live traffic is counted up to the current time
    _: KW_ONLY
    tenant: str = TENANT
    source: str = "signins"


type FaultKind = Literal[
    "reset",  # a TCP reset instead of a response
    "stall",  # a delay of `delay_seconds` before the response
    "stall_body",  # the same delay halfway through the body
    "slow_body",  # one byte of the body every `delay_seconds`
    "truncated_body",  # half of the body, then the connection closes
    "truncated_json",  # a complete response that contains half of the body
    "not_json",  # 200 with HTML
    "no_value",  # 200 with JSON that lacks `value`
    "partial",  # 206 with a Warning header and half of the records
    "truncated_page",  # the first `page_size` records, and no nextLink although more exist
    "ignored_filter",  # the time filter is ignored, in the response's nextLink too
    "expired_skip_token",  # 410 for a next page
    "rejected_link",  # 400 for a next page that resumes after `record`
    "link_loop",  # a nextLink to the page itself
    "cross_origin_link",  # a nextLink to `origin`
    "redirect",  # 302 to `origin`
    "oversized",  # a valid page of over 64 MiB
    "retention_error",  # 400 for a query that starts before `retention_start`
    "management_error",  # the Management Activity API's status and message for `code`
    "cross_origin_blob",  # a listing whose blobs, or that with `covered_time`, are on `origin`
]


@dataclass
class Fault:
    """A failure mode or an HTTP status, and the requests to which it applies."""

    kind: FaultKind | int
    _: KW_ONLY

    # Request selection
    count: int | None = None  # None applies until `clear_faults`
    probability: float = 1
    endpoint: Endpoint | None = None  # None is any but `LOGIN_ENDPOINTS`
    tenant: str | None = None
    source: str | None = None
    covered_time: float | None = None  # only queries (with padding) and blobs that span this time
    page_number: int | None = None  # 1 is the first page of a read
    next_pages_only: bool = False
    top_above: int = 0

    # Parameters of an HTTP status
    body: bytes | None = None  # None is the endpoint's error object with `code` and `message`
    code: str = ""
    message: str = "Injected fault."
    headers: Mapping[str, str] = field(default_factory=dict)
    retry_after: float | None = None
    retry_after_as_date: bool = False

    # Parameters of a `FaultKind`
    delay_seconds: float = 3600
    origin: str = ""
    page_size: int | None = None  # None is half of the page, and at least one record
    record: bytes | None = None  # None is the record after which the first matching request resumes
    retention_start: float = 0


@dataclass(slots=True)
class Request:
    """An entry of the request log. It is added on arrival and completed with the response."""

    time: float
    connection_id: int
    target: str  # path and query string
    headers: dict[str, str]  # names in lower case
    endpoint: Endpoint = "graph"
    tenant: str | None = None  # spelled as in `add_tenant`, if the tenant exists
    source: str | None = None
    credential_kind: str | None = None  # secret, certificate, federated or managed_identity
    start: float | None = None  # the filter's bounds as written
    end: float | None = None
    filter_range: range = range(0)  # the timestamps that the filter selects, in units of 100 ns
    top: int | None = None
    skip: int = 0
    page_number: int = 1  # for paging by $skip, derived from `skip` and `top`
    publisher_id: str | None = None
    content_id: str | None = None
    record_count: int = 0  # for a listing, the number of blobs
    fault: FaultKind | int | None = None
    status: int = 0  # 0 until the response is sent, and after a reset
    response_time: float | None = None

    @property
    def is_next_page(self) -> bool:
        return self.page_number > 1


@dataclass
class Audit:
    """Counts of delivered records against all existing records, requested or not.

    The last version of each record is expected. An earlier version is expected if it was served
    and delivered. If it was served but not delivered, it counts only as `superseded`: it may have
    been served in a query's padding, or just before a crash.
    """

    expected: int = 0
    missing: int = 0
    repeated: int = 0
    unexpected: int = 0  # altered, or from outside the time range
    late: int = 0  # a subset of `expected`
    superseded: int = 0
    examples: dict[str, list[bytes]] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        return not (self.missing or self.repeated or self.unexpected)
