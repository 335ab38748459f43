"""Tracks the time from which a feed must be read again if Redis loses its data. No I/O."""

from msgspec.structs import replace

from exporter.ledger.models import FeedSummary
from exporter.time_range import DAY_SECONDS

MAX_UNKNOWN_SECONDS = 7 * DAY_SECONDS
"""The assumed age limit of the records that were queued before this worker started."""


class ResumePoint:
    """A loss also takes the unconsumed records, so the oldest pending second is not enough.

    A checkpoint is the oldest pending second at some moment. It becomes the resume point once the
    consumer has taken every record that was in the queue at that moment.
    """

    _checkpoint: int
    _checkpoint_count: int

    def __init__(self, summary: FeedSummary) -> None:
        self.summary = summary
        """The latest summary of the feed."""
        self.resume_from = summary.oldest_pending
        if summary.queue_length or summary.has_dead_letters:
            oldest_queued = max(summary.start_time, summary.watermark - MAX_UNKNOWN_SECONDS)
            self.resume_from = min(self.resume_from, oldest_queued)
        self._take_checkpoint(summary)

    def observe_summary(self, summary: FeedSummary) -> None:
        self.summary = summary
        # A backfill or replay moves the oldest pending second back.
        self._checkpoint = min(self._checkpoint, summary.oldest_pending)
        self.resume_from = min(self.resume_from, summary.oldest_pending)
        if summary.has_dead_letters:  # They have left the queue, but no output has them.
            return
        if not summary.queue_length:
            self.resume_from = summary.oldest_pending
            self._take_checkpoint(summary)
        elif summary.consumed_count >= self._checkpoint_count:
            self.resume_from = self._checkpoint
            self._take_checkpoint(summary)

    def inherit_from(self, lost: ResumePoint) -> None:
        """Keep what is known of a lost feed, in case its replacement is lost before it is read."""
        self.resume_from = self._checkpoint = min(self.resume_from, lost.resume_from)
        self.summary = replace(
            self.summary,
            start_time=min(self.summary.start_time, lost.summary.start_time),
            is_paused=self.summary.is_paused or lost.summary.is_paused,
            baseline=self.summary.baseline or lost.summary.baseline,
        )

    def _take_checkpoint(self, summary: FeedSummary) -> None:
        self._checkpoint = summary.oldest_pending
        self._checkpoint_count = summary.consumed_count + summary.queue_length
