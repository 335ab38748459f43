"""Converts the task messages that a release with ledger format 1 has left in the broker."""

from typing import Any

from exporter.celery.publisher import encode_argument
from exporter.ledger.models import StagedPage


def convert_arguments(kwargs: dict[str, Any]) -> dict[str, Any] | None:
    """Return a message's keyword arguments in the current format, or None to drop the message.

    Raises `TypeError` if they are malformed.
    """
    if isinstance(kwargs.get("lease"), dict):
        return None  # The migration releases this lease, so its slice is read again.
    current = {name: value for name, value in kwargs.items() if name not in {"cursor", "parked"}}
    # The ledger does not track the page of a direct call. Its layout in Redis is unchanged.
    if page := kwargs.get("parked"):
        staged_page = _convert_page(**page)
        current["staged_page"] = encode_argument(staged_page)
    return current


def _convert_page(feed: str, page: str, batches: int) -> StagedPage:
    return StagedPage(feed, page, 1, batches)
