"""The four tasks. A record's path from Graph to its queue starts here."""

from collections.abc import Callable

from exporter.celery.app import app
from exporter.celery.graph_api_base import GraphApiTask
from exporter.celery.publisher import decode_argument
from exporter.ledger.models import Claim, FailureScope, Lease, StagedPage
from exporter.pipeline import direct
from exporter.pipeline.dispatcher import dispatch_slices
from exporter.pipeline.fetch import SliceFetcher
from exporter.pipeline.inline import InlinePublisher
from exporter.pipeline.recovery import FeedMonitor
from exporter.pipeline.store import store_page
from exporter.time_range import TimeRange

MAX_FORWARD_COUNT = 50
"""How often a message is passed to another worker. Those of a removed feed or output then end."""


def _register_task[F](name: str, failure_scope: FailureScope = "slice") -> Callable[[F], F]:
    decorator: Callable[[F], F] = app.task(
        name=f"graph.{name}", base=GraphApiTask, bind=True, failure_scope=failure_scope
    )
    return decorator


@_register_task("map_streams")
def map_streams(self: GraphApiTask) -> None:
    """Enqueue the time that has passed in each feed, and start the slices that are due."""
    runtime = self.get_runtime()
    if self.is_direct_call:
        FeedMonitor(runtime).sync_feeds()  # A worker's maintenance loop does this.
    runtime.registry.advance_watermarks()
    if self.app.conf.task_always_eager:
        InlinePublisher(runtime).drain_feeds(runtime.tenant_resolver.apply_aliases())
    else:
        dispatch_slices(runtime, self.create_publisher())


@_register_task("fetch_stream")
def fetch_stream(
    self: GraphApiTask,
    slice_start: str,
    slice_end: str,
    *,
    lease: str | None = None,
    progress: str | None = None,
) -> None:
    """Read one slice, and send a `store_records` for each page. Both bounds are inclusive."""
    runtime, publisher = self.get_runtime(), self.create_publisher()
    slice_lease = decode_argument(lease, Lease)
    if slice_lease is None:
        time_range = TimeRange.parse_inclusive(slice_start, slice_end)
        for records in direct.read_pages(runtime, time_range):
            publisher.send_store(None, direct.stage_records(runtime, records, runtime.push_options))
    elif feed := runtime.find_feed(slice_lease):
        SliceFetcher(runtime, publisher, feed, Claim(slice_lease, progress)).fetch_slice()
        dispatch_slices(self.get_runtime(), publisher)  # This task's slot is free.
    elif self.request.retries < MAX_FORWARD_COUNT:
        # During a rollout, only some workers have a new feed.
        self.signature_from_request(retries=self.request.retries + 1).apply_async()


# A queue that refuses one page refuses all, so bisecting the slice would not help.
@_register_task("store_records", failure_scope="feed")
def store_records(
    self: GraphApiTask,
    records: direct.DecodedRecords,
    *,
    lease: str | None = None,
    staged_page: str | None = None,
) -> None:
    """Append a staged page to its feed's queue or, in a direct call, `records` to the first's."""
    runtime = self.get_runtime()
    if page := decode_argument(staged_page, StagedPage):
        publisher = self.create_publisher()
        if store_page(runtime, publisher, decode_argument(lease, Lease), page):
            dispatch_slices(self.get_runtime(), publisher)  # The feed has room for another lease.
    elif not direct.push_records(runtime, records, *runtime.push_options[:2]):
        raise RuntimeError("the channel did not take the records: it has no ready subscriber")


@_register_task("forward_records")
def forward_records(self: GraphApiTask, output_name: str) -> None:
    """Start to send the output its stream that has been due longest. The ledger has the batches."""
    self.get_runtime()
    if self.forwarders.has_output(output_name):
        self.forwarders.start_forwarder(output_name)
    elif not self.is_direct_call and self.request.retries < MAX_FORWARD_COUNT:
        # During a rollout, only some workers have a new output.
        self.signature_from_request(retries=self.request.retries + 1).apply_async()
