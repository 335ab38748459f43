"""The `Output` interface: all that the pipeline knows about a destination.

An output sends one batch and reports what the destination confirmed. Batching, back-off and dead
letters belong to the caller, which acks a record only once it is accepted or a dead letter.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import xxhash

from exporter.microsoft.transport_errors import classify_transport_error

MAX_EPOCH_SECOND = 253_402_300_799
"""The end of the year 9999."""
RECORD_OVERHEAD_BYTES = 400
"""Count this per record, besides its body, against `batch_max_bytes`. It covers the envelope."""

type OutputRecord = tuple[bytes, bytes, int | None]
"""`(body, record_key, epoch_second)`. A plain tuple, as one is built per record.

`body` is the source's JSON on one line. `record_key` is ASCII that needs no escape in JSON, and has
at most 512 bytes. `epoch_second` is None if the record has no readable timestamp.
"""


@dataclass(frozen=True, kw_only=True)
class Batch:
    """One or more records of one feed. A retry passes an equal batch, or its unconfirmed part."""

    tenant_name: str
    tenant_id: str
    source_name: str
    first_entry_id: str
    """The stream id of the first record, such as `1799265600000-0`."""
    last_entry_id: str
    records: Sequence[OutputRecord] = field(repr=False)

    @property
    def id(self) -> str:
        """Names files and objects. The digest keeps it unique if Redis reuses stream ids."""
        digest = xxhash.xxh3_64_hexdigest(b" ".join([record[1] for record in self.records]))
        return f"{self.first_entry_id}_{self.last_entry_id}_{digest}"

    @cached_property
    def epoch_seconds(self) -> list[int]:
        """Each record's time. The default is that of `first_entry_id`, which a retry shares."""
        default = int(self.first_entry_id.partition("-")[0]) // 1000
        return [
            second if second and 0 < second <= MAX_EPOCH_SECOND else default
            for _, _, second in self.records
        ]


class OutputError(Exception):
    """Records are unconfirmed, and must be sent again after a back-off.

    The message is one line with the cause and, where the cause identifies one, the remedy. It holds
    no secret, and does not name the output or the feed.
    """

    def __init__(
        self, message: str, *, retry_after_seconds: float | None = None, is_too_large: bool = False
    ) -> None:
        super().__init__(message)
        self.retry_after_seconds = retry_after_seconds
        """The minimum back-off that the destination requested."""
        self.is_too_large = is_too_large
        """Nothing was stored: send each half at once. A batch of one record is a dead letter."""


class WrittenFile(NamedTuple):
    path: Path
    record_count: int


@dataclass(kw_only=True)
class BatchResult:
    """The outcome per record, by index in `Batch.records`. A record not listed is accepted."""

    rejections: Mapping[int, str] = field(default_factory=dict)
    """The destination's reason for each record that it will never accept."""
    retry_indexes: Sequence[int] = ()
    retry_error: OutputError | None = None
    """The cause of `retry_indexes`. Its `is_too_large` is never set."""
    files: Sequence[WrittenFile] = ()
    """The local files that hold the batch, including those of an earlier attempt."""


def build_partial_result(
    batch: Batch, rejections: Mapping[int, str], retry_indexes: Sequence[int], error: OutputError
) -> BatchResult:
    """Return the result of a batch that `error` interrupted. Raise it if nothing is confirmed."""
    if len(retry_indexes) == len(batch.records):
        raise error
    retry_error = OutputError(str(error), retry_after_seconds=error.retry_after_seconds)
    return BatchResult(rejections=rejections, retry_indexes=retry_indexes, retry_error=retry_error)


class Output(ABC):
    """One destination. Threads and greenlets share an instance, and its constructor does no I/O."""

    @abstractmethod
    def send_batch(self, batch: Batch) -> BatchResult:
        """Return once the destination has stored the accepted records durably.

        Raises `OutputError` if no record is confirmed. The next call tries again from the start,
        with the current content of secret files.
        """

    @abstractmethod
    def check_connection(self) -> str:
        """Test the destination without writing a record. Return what was verified, as a clause.

        Raises `OutputError`.
        """

    def close_connections(self) -> None:  # noqa: B027  Optional: an output may hold none.
        """Close idle connections. The output remains usable."""


def describe_transport_error(error: BaseException, origin: str) -> str:
    """The top-level `ca_bundle`, which the remedy names, does not apply to an output."""
    message = str(classify_transport_error(error, origin))
    return message.replace("in ca_bundle", "in this output's ca_bundle")
