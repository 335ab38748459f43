"""The state of an OData read, which `paging` updates and task messages carry as JSON. No I/O."""

import math
from collections import Counter

from msgspec import Struct, field
from xxhash import xxh3_64_intdigest

from exporter.microsoft.errors import ServiceError
from exporter.sources.bounds import Bounds

MIN_ORDER_EVIDENCE = math.log(1_000_000)
"""Sorted records prove the sort order if under one in a million of their permutations is sorted."""


class SortOrder(Struct, omit_defaults=True):
    """What the timestamps of one pass show about the order of its results."""

    is_ascending: bool = True
    is_descending: bool = True
    evidence: float = 0
    """The logarithm of the number of distinct permutations, summed over the pages."""
    last_timestamp: float | None = None

    @property
    def is_known(self) -> bool:
        return self.evidence >= MIN_ORDER_EVIDENCE and self.is_ascending != self.is_descending

    def add_timestamps(self, timestamps: list[float]) -> None:
        sequence = timestamps if self.last_timestamp is None else [self.last_timestamp, *timestamps]
        ascending = sorted(sequence)
        self.is_ascending &= sequence == ascending
        self.is_descending &= sequence == ascending[::-1]
        self.last_timestamp = sequence[-1]
        if self.evidence < MIN_ORDER_EVIDENCE:
            self.evidence += math.lgamma(len(sequence) + 1) - sum(
                math.lgamma(tie_size + 1) for tie_size in Counter(sequence).values()
            )


class Pass(Struct, omit_defaults=True):
    """The progress of one traversal from a sub-query's first page to its last."""

    next_link: str | None = None
    has_followed_link: bool = False
    cycle_marker: int = 0
    """The hash of the link on the latest page whose number is a power of two."""
    page_count: int = 0
    record_count: int = 0
    checksum: int = 0
    """Of all pages so far. Computed only if timestamps are mutable."""
    offset_page_checksum: int | None = None
    """Of the latest page, if the next one is requested with `$skip`."""
    extent: Bounds | None = None
    """From the oldest to the newest timestamp so far."""
    sort_order: SortOrder = field(default_factory=SortOrder)

    def add_page(self, record_count: int, timestamps: list[float]) -> None:
        self.next_link = None
        self.page_count += 1
        self.record_count += record_count
        if timestamps:
            self.extent = Bounds.enclose_timestamps(timestamps).get_union(self.extent)
            self.sort_order.add_timestamps(timestamps)

    def follow_link(self, link: str) -> None:
        """Set `next_link`. Brent's algorithm detects a cycle of any length with one marker."""
        link_hash = xxh3_64_intdigest(link.encode())
        if link_hash == self.cycle_marker:
            raise ServiceError("Graph's nextLink leads in a loop")
        if self.page_count.bit_count() == 1:
            self.cycle_marker = link_hash
        self.next_link, self.has_followed_link = link, True


class SubQuery(Struct, omit_defaults=True):
    """A time filter that is part of a read, and the progress through its pages."""

    bounds: Bounds
    page_size: int
    known_extent: Bounds | None = None
    """Set if it verifies the end of an earlier sub-query: the extent that this returned."""
    rejection_count: int = 0
    """Restarts with another `page_size` after a rejected `nextLink` or `$skip`."""
    pass_count: int = 0
    """Completed passes that did not agree with their predecessor."""
    previous_checksum: int | None = None
    current_pass: Pass = field(default_factory=Pass)

    @property
    def has_only_known_records(self) -> bool:
        """Whether it is a verification that has found nothing outside `known_extent`."""
        known_extent, extent = self.known_extent, self.current_pass.extent
        return known_extent is not None and known_extent.get_union(extent) == known_extent


class Probe(Struct, omit_defaults=True):
    """Queries for a page's distant records at the seconds that they display."""

    samples: list[tuple[int, bytes]]
    """The second and the digest of each record that remains to be queried."""
    checksum: int
    """Of all distant records of the page."""
    current_pass: Pass = field(default_factory=Pass)


class Cursor(Struct, omit_defaults=True):
    page_size: int
    max_page_size: int
    sub_queries: list[SubQuery] = []
    """A FIFO queue, whose head is being read."""
    root_index: int = 0
    """The index of the read's initial bounds that `sub_queries` derive from."""
    request_count: int = 0
    last_capped_page: tuple[Bounds, bytes] | None = None
    """The bounds and the lowest digest of the latest page that was full and had no link."""
    is_narrowing_disabled: bool = False
    """Narrower bounds had no effect, so `$skip` continues each full page."""
    probe: Probe | None = None
    """While set, it takes precedence over `sub_queries`."""
    ignored_filter_count: int = 0
    """Consecutive responses that a probe proved to have ignored the time filter."""
    misdated_checksum: int | None = None
    """Of the distant records that a probe did not find at the seconds that they display."""
