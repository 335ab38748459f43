"""Runs the pipeline without a broker: in the eager profile, and while Redis is at `maxmemory`."""

import math
from collections.abc import Iterable, Sequence

from exporter.ledger.models import Claim, Lease, StagedPage
from exporter.pipeline.failures import report_failure
from exporter.pipeline.fetch import SliceFetcher
from exporter.pipeline.retry_policy import classify_failure, is_expected_error
from exporter.pipeline.runtime import Runtime
from exporter.pipeline.store import store_page


class InlinePublisher:
    """A `TaskPublisher` that runs each task in the calling thread."""

    max_sleep_seconds = math.inf
    can_suspend = False

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def drain_feeds(self, feed_ids: Iterable[str]) -> None:
        """Read these feeds, one after another, until no slice is due."""
        for feed_id in feed_ids:
            while claim := self._runtime.ledger.claim_slice(feed_id):
                self.send_fetches([claim])

    def send_fetches(self, claims: Sequence[Claim]) -> None:
        for claim in claims:
            try:
                if feed := self._runtime.find_feed(claim.lease):
                    SliceFetcher(self._runtime, self, feed, claim).fetch_slice()
            except Exception as error:
                report_failure(self._runtime, claim.lease, classify_failure(error, "slice"))
                if not is_expected_error(error):
                    raise

    def send_store(
        self, lease: Lease | None, staged_page: StagedPage, delay_seconds: float = 0
    ) -> None:
        try:
            store_page(self._runtime, self, lease, staged_page)
        except Exception as error:
            if lease:  # This ends the lease, so the nack in `send_fetches` has no effect.
                report_failure(self._runtime, lease, classify_failure(error, "feed"))
            raise
