"""Decides when a command that must end stops waiting for a feed whose reads fail."""

import time

from exporter.monitoring.models import FeedStatus

MAX_FEED_FAILURE_COUNT = 3
"""Rounds of an error that no slice can avoid, such as a missing permission. They take about 3 s."""
MAX_FAILING_SECONDS = 60
"""For any other error, counted from the feed's last progress."""


class FailureDetector:
    def __init__(self) -> None:
        self._progress: dict[str, tuple[tuple[int, int], float]] = {}

    def find_lasting_error(self, feed: FeedStatus) -> str | None:
        """Call it at each poll. Return the feed's error once retries are unlikely to help."""
        state = feed.snapshot.state
        progress = feed.get_counter("delivered"), feed.get_counter("pending:backlog")
        last_progress, progress_at = self._progress.get(feed.config.id, (None, 0))
        if progress != last_progress or not state.error:
            progress_at = time.monotonic()
            self._progress[feed.config.id] = progress, progress_at
        is_denied = state.error_scope == "feed" and state.failure_count >= MAX_FEED_FAILURE_COUNT
        is_timed_out = time.monotonic() - progress_at > MAX_FAILING_SECONDS
        return state.error if is_denied or is_timed_out else None
