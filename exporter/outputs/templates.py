"""Expands `{tenant}`, `{source}` and `{date}` in a path, an index name or a key prefix."""

import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime

import xxhash

from exporter.outputs.base import Batch
from exporter.time_range import DAY_SECONDS

MAX_NAME_BYTES = 200


def escape_name(name: str) -> str:
    """Return `name` as one path segment. A changed name gets a digest, so that it stays unique."""
    if re.fullmatch(r"\w[\w.-]*", name) and len(name.encode()) <= MAX_NAME_BYTES:
        return name
    digest = xxhash.xxh3_64_hexdigest(name.encode(errors="surrogatepass"))
    return f"x{re.sub(r'(?a)[^\w-]', '_', name[:50])}-{digest}"


def expand_template(template: str, batch: Batch, epoch_day: int) -> str:
    return template.format(
        tenant=escape_name(batch.tenant_name),
        source=escape_name(batch.source_name),
        date=datetime.fromtimestamp(epoch_day * DAY_SECONDS, UTC).date(),
    )


def group_by_template(template: str, batch: Batch) -> dict[str, Sequence[int]]:
    """Return the indexes of the records for each expansion of `template`."""
    if "{date}" not in template:
        return {expand_template(template, batch, 0): range(len(batch.records))}
    indexes_by_day: defaultdict[int, list[int]] = defaultdict(list)
    for index, second in enumerate(batch.epoch_seconds):
        indexes_by_day[second // DAY_SECONDS].append(index)
    return {
        expand_template(template, batch, day): indexes for day, indexes in indexes_by_day.items()
    }
