"""The `Source` interface: all that the pipeline knows about a log and its protocol."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, Self

from msgspec import Struct

from exporter.microsoft.clouds import ApiName
from exporter.settings.parsers import Rate
from exporter.time_range import DAY_SECONDS, TimeRange

if TYPE_CHECKING:  # Importing it loads requests and MSAL, which `status` does not need.
    from exporter.microsoft.api_client import ApiClient

NO_TIMESTAMP = 0

type RecordBody = bytes | memoryview
type Record = tuple[RecordBody, int, bool, bytes]
"""`(body, epoch_second, is_out_of_range, digest)`. A plain tuple, as one is built per record.

`body` is the source's JSON on one line, and `digest` is 8 bytes that identify its version. A record
is out of range if the query returned it although its timestamp is unreadable (`NO_TIMESTAMP`) or
outside the query's bounds.
"""


class Identity(Struct, frozen=True):
    """The fields that a record's digest covers, besides its timestamp.

    The ledger stores it with the time from which it applies, so a change repeats no record.
    """

    id_field: str = "id"
    version_fields: tuple[str, ...] = ()
    """Dotted paths whose decoded values distinguish the versions of one record."""
    raw_version_fields: tuple[str, ...] = ()
    """Top-level version fields that are too large to decode, and are digested as bytes."""


class Quota(NamedTuple):
    """The documented request limits of a group of sources."""

    group: str
    tenant_rate: Rate
    app_rate: Rate | None = None
    """The limit of one app registration over all tenants, if there is one."""


class Receipt(NamedTuple):
    """Identifies a page that never changes, so that later reads need not request it again."""

    second: int
    """When the source created the page."""
    digest: bytes


type ReceiptLookup = Callable[[Sequence[Receipt]], Sequence[bool]]
"""Returns for each receipt whether all records of its page have been delivered."""

type Outage = Literal["missing", "disabled"]
"""The state of a subscription that has kept the source from collecting records until now."""


class Query(NamedTuple):
    """The parameters of one read. They are the same for each of its pages."""

    time_range: TimeRange
    identity: Identity
    retention_start: int = 0
    """The source rejects a bound before this epoch second."""
    must_confirm_end: bool = False
    """No re-read follows, so the source must verify that its last page was not truncated."""
    is_isolated: bool = False
    """The range is one second whose padded query keeps failing: avoid the adjacent seconds."""
    find_receipts: ReceiptLookup | None = None
    """None if the read has no ledger."""


class Page(NamedTuple):
    """The result of one request."""

    records: Sequence[Record]
    next_cursor: str | None = None
    """Opaque state for the next `fetch_page` call. None ends the read."""
    has_more_records: bool = False
    """The source indicated more records in the range. Used only to split dense slices."""
    is_verification: bool = False
    """The request only verified earlier pages, so its records do not count towards density."""
    server_time: int | None = None
    """The source's clock, in epoch seconds, when it responded."""
    status_code: int | None = 200
    """Differs from 200 if the source handled a failure by changing `next_cursor`."""
    truncated_seconds: Sequence[int] = ()
    """Seconds that hold more records than any query can return. Each is recorded as a gap."""
    expired_seconds: Sequence[int] = ()
    """Seconds whose records the source lists but no longer serves. Each is recorded as a gap."""
    outage: Outage | None = None
    """The ledger records it before the next request, which may end it."""
    receipt: Receipt | None = None
    """The ledger stores it once all of `records` are appended."""
    split_seconds: Sequence[int] = ()
    """Ascending seconds inside the range, at which to split it for parallel readers."""
    target_slice_seconds: int | None = None
    """Replaces the slice length that the density of records suggests."""

    @property
    def decoded_size(self) -> int:
        return 0

    def decode_page(self) -> Self:
        return self


class EncodedPage(Protocol):
    """A response as received. Decoding is a separate step, so that its memory can be bounded."""

    @property
    def decoded_size(self) -> int:
        """An estimate of the bytes that `decode_page` will allocate."""

    def decode_page(self) -> Page:
        """Decompress and parse. Raises `ServiceError` if the response is invalid."""


class Source(ABC):
    """Reads one log of one tenant. Threads share an instance, so read state is in the cursor."""

    @property
    def is_authenticated(self) -> bool:
        """Whether `fetch_page` can send its request without calling the login service first."""
        return True

    def authenticate_client(self) -> None:  # noqa: B027  Optional: a source may need no token.
        """Acquire credentials. Called before quota is taken. Raises `ServiceError`."""

    @abstractmethod
    def fetch_page(self, query: Query, cursor: str | None) -> EncodedPage:
        """Send exactly one request. `cursor` is None for the first page.

        Raises `ServiceError`, whose subclass selects the retry policy. A retry passes the same
        `cursor`. A record may be returned more than once; the ledger drops duplicates.
        """

    def probe_access(self, query: Query) -> str | None:
        """Send one request that changes nothing. Return a warning, or raise `ServiceError`."""
        self.fetch_page(query, None).decode_page()
        return None


@dataclass(frozen=True, kw_only=True)
class SourceSpec(ABC):
    """An entry of the catalog: the facts that scheduling needs, and a factory for the `Source`."""

    name: str
    quota: Quota
    api_name: ApiName = "graph"
    identity: Identity = Identity()  # noqa: RUF009  Immutable.
    format_1_identity: Identity | None = None
    """The identity of the digests in a ledger of format 1, if it differs from `identity`."""
    page_size: int = 1000
    retention_days: int = 30
    min_retention_days: int | None = None
    """Set if a lower licence retains fewer days and returns empty pages for older time."""
    retention_margin_seconds: int = 0
    """Queries stay this far inside `retention_days`."""
    max_slice_seconds: int = 7 * DAY_SECONDS
    max_parallel_slices: int = 8
    """Per urgency. Graph's slow pages need about four readers to use the quota."""
    max_arrival_delay_seconds: int = 0
    """If not 0, a time range selects records by their arrival at the source, which follows their
    timestamp, or an earlier copy of them, by up to this long. See lua/shared/arrivals.lua."""

    @abstractmethod
    def create_source(self, client: ApiClient, page_size: int) -> Source:
        """Create the reader for `client`'s tenant. `page_size` is at most `self.page_size`."""
