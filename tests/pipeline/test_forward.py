"""One forwarder at a time, on a real Redis and real outputs, without a worker."""

import json
import threading
import time

import pytest

from exporter.emulator import TENANT, TENANT_DOMAIN
from exporter.emulator.destinations import DestinationEmulator
from exporter.ledger.dead_letters import DeadLetterAdmin, DeadLetterQueue
from exporter.ledger.keys import TASK_QUEUES
from exporter.ledger.subscriptions import SubscriptionClient
from exporter.pipeline.forward import StreamForwarder, compute_backoff_seconds
from exporter.pipeline.inline import InlinePublisher
from exporter.pipeline.lease_renewal import LeaseLostError
from exporter.pipeline.output_selection import resolve_outputs
from exporter.pipeline.output_sender import OutputSender
from exporter.pipeline.recovery import FeedMonitor
from exporter.pipeline.runtime import Runtime
from exporter.pipeline.subscriptions import SubscriptionMonitor
from exporter.queues import QUEUE_TYPES, create_queue
from exporter.settings import SettingsError, load_settings
from tests.cli.support import run_json
from tests.deployment import QUEUE_KEY
from tests.destinations import build_output_entries, read_destination, read_envelopes


class ManualWorker:
    """Runs each step of a worker when the test calls it."""

    def __init__(self, deployment, outputs, **overrides):
        entries = [entry | {"batch_timeout": 0} for entry in outputs]
        config_path = deployment.write_config(outputs=entries, **overrides)
        self.runtime = Runtime(load_settings({"app_config": config_path}))
        deployment.callback(self.runtime.close_idle_connections)
        self.client = SubscriptionClient(self.runtime.scripts)
        self.monitor = FeedMonitor(self.runtime)
        settings = self.runtime.settings
        self.senders = {
            each.name: OutputSender(each, settings) for each in resolve_outputs(settings)
        }
        self.subscriptions = SubscriptionMonitor(self.runtime)
        self.sync_ledger()

    def sync_ledger(self):
        self.runtime.ledger.send_heartbeat(TASK_QUEUES, 30)
        self.monitor.sync_feeds()
        self.subscriptions.apply_runtime(self.runtime)  # Makes the sync due.
        self.subscriptions.announce_outputs(TASK_QUEUES)
        self.subscriptions.sync_if_due(self.monitor.summaries.values(), TASK_QUEUES)

    def end_heartbeat(self):
        """As after a reload, its announced filters remain until they expire."""
        self.runtime.ledger.send_heartbeat(TASK_QUEUES, 0)

    def fetch_records(self):
        InlinePublisher(self.runtime).drain_feeds(self.monitor.summaries)

    def claim_stream(self, name, lease_seconds=10):
        claim = self.client.claim_subscription(name, lease_seconds, is_message=False)
        return claim and StreamForwarder(self.client, self.senders[name], claim, threading.Event())

    def forward_records(self, name):
        """Forward until no stream is due."""
        while forwarder := self.claim_stream(name):
            forwarder.forward_stream()

    def trim_stream(self):
        queue = create_queue(self.runtime.feeds[0].config.queue, self.runtime.page_store)
        QUEUE_TYPES["stream"].trim_queues([queue])


@pytest.fixture
def archive(deployment):
    return deployment.directory / "archive"


def start_emulator(deployment, output_type, **options):
    return deployment.enter_context(DestinationEmulator(output_type, **options))


def forward_until_confirmed(deployment, worker, name):
    def is_confirmed():
        worker.forward_records(name)
        return not deployment.get_feed().snapshot.outputs[name].pending_count

    deployment.wait_until(is_confirmed, timeout=10)


def share_stream(deployment):
    """Configure the tenants a and b with one stream, and 20 records each."""
    start, end = deployment.add_backlog(10, 2)
    deployment.graph.add_tenant("b.example")
    deployment.graph.add_traffic(start, end, 2, tenant="b.example")
    deployment.settings["tenant"] = None
    deployment.settings["tenants"] = [
        {"name": "a", "tenant": TENANT, "queue_key": QUEUE_KEY},
        {"name": "b", "tenant": "b.example", "queue_key": QUEUE_KEY},
    ]


def test_record_key_survives_a_loss_of_redis_and_another_spelling(deployment, archive):
    deployment.add_backlog(10, 2)

    def fetch_entries(tenant):
        deployment.redis.flushall()
        ManualWorker(deployment, build_output_entries(a=archive), tenant=tenant).fetch_records()
        return [fields for _, fields in deployment.redis.xrange(QUEUE_KEY)]

    by_guid, by_domain = fetch_entries(TENANT), fetch_entries(TENANT_DOMAIN)

    assert (by_domain[0][b"tenant"], by_domain[0][b"source"]) == (
        TENANT_DOMAIN.encode(),
        b"signins",
    )
    keys = {fields[b"record_key"]: fields[b"body"] for fields in by_guid}
    assert len(keys) == 20
    assert keys == {fields[b"record_key"]: fields[b"body"] for fields in by_domain}


def test_shared_stream_gives_each_output_only_its_tenants(deployment, archive):
    share_stream(deployment)
    everything, only_b = build_output_entries(all=archive / "all", b=archive / "b")
    worker = ManualWorker(deployment, [everything, only_b | {"tenants": ["b"]}])
    worker.fetch_records()

    worker.forward_records("all")
    worker.trim_stream()
    assert deployment.redis.xlen(QUEUE_KEY) == 40
    worker.forward_records("b")
    worker.trim_stream()

    assert not deployment.redis.xlen(QUEUE_KEY)
    assert len({each.record_key for each in read_envelopes(archive / "all")}) == 40
    deployment.assert_delivered_once(read_destination(archive / "all/a"))
    deployment.assert_delivered_once(read_destination(archive / "b"), tenant="b.example")


def test_worker_with_an_earlier_filter_skips_no_record_during_a_rollout(deployment, archive):
    share_stream(deployment)
    entry, other_entry = build_output_entries(archive=archive, other=archive.with_name("other"))
    old_worker = ManualWorker(deployment, [entry | {"tenants": ["a"]}, other_entry])
    ManualWorker(deployment, [entry, other_entry]).fetch_records()

    old_worker.sync_ledger()
    old_worker.forward_records("archive")

    assert len(read_envelopes(archive)) == 40


def test_feed_without_an_output_cannot_share_a_forwarded_stream(deployment, archive):
    share_stream(deployment)
    [entry] = build_output_entries(archive=archive)
    with pytest.raises(SettingsError, match="no entry that selects b/signins"):
        ManualWorker(deployment, [entry | {"tenants": ["a"]}])
    with pytest.raises(SettingsError, match="names 'c', which is not configured"):
        ManualWorker(deployment, [entry | {"tenants": ["c"]}])


def test_entry_from_an_earlier_release_is_forwarded_under_its_feed(deployment, archive):
    deployment.redis.xadd(QUEUE_KEY, {"body": '{"id":"old"}'})
    deployment.redis.xadd(QUEUE_KEY, {"other": "no record"})
    worker = ManualWorker(deployment, build_output_entries(archive=archive))

    worker.forward_records("archive")
    worker.trim_stream()

    [envelope] = read_envelopes(archive)
    assert (envelope.tenant, envelope.source) == (TENANT, "signins")
    assert bytes(envelope.record) == b'{"id":"old"}'
    assert not deployment.redis.xlen(QUEUE_KEY)


def test_forwarder_whose_lease_was_taken_over_sends_nothing(deployment):
    deployment.add_backlog(10, 2)
    receiver = start_emulator(deployment, "http")
    worker = ManualWorker(deployment, build_output_entries(hook=receiver))
    worker.fetch_records()
    stale_forwarder = worker.claim_stream("hook", lease_seconds=1)
    assert not worker.claim_stream("hook")

    forwarder = deployment.wait_until(lambda: worker.claim_stream("hook"))
    with pytest.raises(LeaseLostError):
        stale_forwarder.forward_stream()
    forwarder.forward_stream()

    deployment.assert_delivered_once(read_destination(receiver))


def test_retry_sends_the_same_batch_although_the_stream_has_grown(deployment):
    deployment.add_backlog(10, 2)
    receiver = start_emulator(deployment, "http")
    receiver.inject_fault(kind="lost_reply")
    worker = ManualWorker(deployment, build_output_entries(hook=receiver))
    worker.fetch_records()
    worker.forward_records("hook")
    assert not worker.claim_stream("hook")

    deployment.redis.xadd(QUEUE_KEY, {"body": "{}"})
    forward_until_confirmed(deployment, worker, "hook")

    first, retry, last = receiver.list_requests()
    assert (first.body, first.headers) == (retry.body, retry.headers)
    assert last.body.count(b"\n") == 1


def test_partly_stored_batch_is_retried_without_the_stored_records(deployment):
    deployment.add_backlog(10, 2)
    elastic = start_emulator(deployment, "elasticsearch")
    elastic.inject_fault(kind="item", status=429, stored_count=15)
    worker = ManualWorker(deployment, build_output_entries(siem=elastic))
    worker.fetch_records()

    forward_until_confirmed(deployment, worker, "siem")

    assert [request.body.count(b"\n") for request in elastic.list_requests()] == [40, 10]
    assert deployment.get_feed().get_counter("forwarded:siem") == 20


def test_large_batch_is_split_and_only_an_oversized_record_is_a_dead_letter(deployment):
    deployment.add_backlog(10, 4, record_size=1000)
    receiver = start_emulator(deployment, "http", max_body_bytes=20_000)
    worker = ManualWorker(deployment, build_output_entries(hook=receiver))
    worker.fetch_records()
    deployment.redis.xadd(QUEUE_KEY, {"body": json.dumps({"id": "x" * 30_000})})

    worker.forward_records("hook")

    deployment.assert_delivered_once(read_destination(receiver))
    assert deployment.get_feed().snapshot.outputs["hook"].dead_letter_count == 1


def test_output_pauses_at_the_dead_letter_limit_until_a_retry_or_purge(deployment):
    deployment.add_backlog(10, 2)
    elastic = start_emulator(deployment, "elasticsearch")
    elastic.reject_records(b'"id"')
    worker = ManualWorker(deployment, build_output_entries(siem=elastic), max_queue_length=20)
    worker.fetch_records()
    worker.forward_records("siem")
    deployment.redis.xadd(QUEUE_KEY, {"body": "{}"})
    worker.sync_ledger()
    worker.forward_records("siem")

    feed = deployment.get_feed()
    [(_, state, health)] = feed.outputs
    assert (health.state, state.dead_letter_count, state.pending_count) == ("blocked", 20, 1)
    assert worker.monitor.summaries[feed.config.id].has_dead_letters

    admin, queue = DeadLetterAdmin(deployment.scripts), DeadLetterQueue(feed.config, "siem", 20)
    keys = [each.record_key for each in admin.list_dead_letters([queue], 0, 50)]
    assert admin.retry_dead_letters(queue) == 20
    worker.forward_records("siem")
    assert [each.record_key for each in admin.list_dead_letters([queue], 0, 50)] == keys

    assert admin.purge_dead_letters(queue) == 20
    worker.forward_records("siem")
    assert read_destination(elastic) == [b"{}"]
    assert deployment.get_feed().outputs[0].health.state == "ok"


def test_stream_is_not_trimmed_before_every_output_has_its_group(deployment, archive):
    deployment.add_backlog(10, 2)
    worker = ManualWorker(deployment, build_output_entries(archive=archive))
    worker.fetch_records()
    deployment.redis.xgroup_create(QUEUE_KEY, "own", 0)
    deployment.redis.xreadgroup("own", "member", {QUEUE_KEY: ">"}, noack=True)

    worker.trim_stream()

    assert deployment.redis.xlen(QUEUE_KEY) == 20


def test_deleted_group_repeats_no_record(deployment, archive):
    deployment.add_backlog(10, 2)
    worker = ManualWorker(deployment, build_output_entries(archive=archive))
    worker.fetch_records()
    worker.forward_records("archive")
    deployment.redis.xgroup_destroy(QUEUE_KEY, "graph-exporter:archive")

    worker.sync_ledger()
    worker.forward_records("archive")
    worker.trim_stream()

    assert not deployment.redis.xlen(QUEUE_KEY)
    deployment.assert_delivered_once(read_destination(archive))


def test_idle_stream_costs_no_write(deployment, archive):
    deployment.add_backlog(10, 2)
    worker = ManualWorker(deployment, build_output_entries(archive=archive))
    worker.fetch_records()
    worker.forward_records("archive")
    worker.trim_stream()
    change_count = deployment.redis.info()["rdb_changes_since_last_save"]

    SubscriptionMonitor(worker.runtime).sync_if_due(worker.monitor.summaries.values(), TASK_QUEUES)
    assert worker.client.dispatch_outputs(["archive"])[0] == []
    worker.trim_stream()

    assert deployment.redis.info()["rdb_changes_since_last_save"] == change_count


def test_lost_message_is_sent_again_and_no_more_are_in_flight(deployment, archive):
    deployment.add_backlog(10, 2)
    worker = ManualWorker(deployment, build_output_entries(archive=archive))
    worker.fetch_records()
    started_at = time.monotonic()
    assert worker.client.dispatch_outputs(["archive"])[0] == ["archive"]

    deployment.wait_until(lambda: worker.client.dispatch_outputs(["archive"])[0], timeout=5)

    assert time.monotonic() - started_at > 0.9


def test_backoff_is_bounded_and_respects_retry_after():
    assert compute_backoff_seconds(1, None) <= 0.5
    assert 10 <= compute_backoff_seconds(10_000, None) <= 15
    assert compute_backoff_seconds(1, 40) == 40
    assert compute_backoff_seconds(1, 86_400) == 300


def test_outdated_forwarder_sends_a_tenant_that_another_worker_has_added(deployment, archive):
    share_stream(deployment)
    [output], tenants = build_output_entries(out=archive), deployment.settings["tenants"]
    outdated = ManualWorker(deployment, [output | {"tenants": "a"}], tenants=tenants[:1])
    outdated.fetch_records()
    forwarder = outdated.claim_stream("out")

    ManualWorker(deployment, [output | {"tenants": "a,b"}]).fetch_records()
    forwarder.forward_stream()

    assert len(read_destination(archive)) == 40


def test_output_drains_a_removed_tenant_that_its_filter_named(deployment, archive):
    share_stream(deployment)
    [output], tenants = build_output_entries(out=archive), deployment.settings["tenants"]
    previous = ManualWorker(deployment, [output | {"tenants": "a,b"}])
    previous.fetch_records()
    previous.end_heartbeat()
    deployment.redis.delete(deployment.scripts.keys.get_global_key("output_filters"))  # Expiry.

    worker = ManualWorker(deployment, [output | {"tenants": "a"}], tenants=tenants[:1])
    worker.forward_records("out")

    assert len(read_destination(archive)) == 40


def build_tenant_outputs(archive, **tenants):
    """Return a file output for each keyword, whose value is its `tenants` filter."""
    entries = build_output_entries(**{name: archive / name for name in tenants})
    return [entry | {"tenants": tenants[entry["name"]]} for entry in entries]


def test_tenants_that_swap_their_names_keep_their_outputs(deployment, archive):
    share_stream(deployment)
    first, second = (entry | {"queue_key": None} for entry in deployment.settings["tenants"])
    outputs = build_tenant_outputs(archive, first="a", second="b")
    previous = ManualWorker(deployment, outputs, tenants=[first, second])
    previous.fetch_records()
    previous.end_heartbeat()

    outputs = build_tenant_outputs(archive, first="b", second="a")
    tenants = [first | {"name": "b"}, second | {"name": "a"}]
    worker = ManualWorker(deployment, outputs, tenants=tenants)

    for name, tenant in {"first": TENANT, "second": "b.example"}.items():
        worker.forward_records(name)
        deployment.assert_delivered_once(read_destination(archive / name), tenant=tenant)


def test_new_tenant_gets_no_record_of_a_former_one_with_its_name(deployment, archive):
    share_stream(deployment)
    former, new = deployment.settings["tenants"]
    previous = ManualWorker(deployment, build_tenant_outputs(archive, old="a"), tenants=[former])
    previous.fetch_records()
    previous.end_heartbeat()

    outputs = build_tenant_outputs(archive, new="a")
    worker = ManualWorker(deployment, outputs, tenants=[new | {"name": "a"}])
    worker.fetch_records()
    worker.forward_records("new")

    deployment.assert_delivered_once(read_destination(archive / "new"), tenant="b.example")


def test_filter_selects_the_entries_of_each_spelling_of_its_tenant(deployment, archive):
    deployment.add_backlog(10, 2)
    deployment.settings["tenant"] = None
    entries = [{"name": "a", "tenant": tenant} for tenant in (TENANT, TENANT_DOMAIN)]
    previous = ManualWorker(deployment, build_tenant_outputs(archive, old="a"), tenants=entries[:1])
    previous.fetch_records()
    previous.end_heartbeat()

    worker = ManualWorker(deployment, build_tenant_outputs(archive, new="a"), tenants=entries[1:])
    worker.runtime.tenant_resolver.verify_spelling(worker.runtime.feeds[0])
    worker.sync_ledger()
    worker.forward_records("new")

    deployment.assert_delivered_once(read_destination(archive / "new"))


def test_feed_that_leaves_a_shared_stream_is_pending_until_it_is_drained(
    deployment, archive, caplog
):
    share_stream(deployment)
    moving, staying = deployment.settings["tenants"]
    outputs = build_tenant_outputs(archive, a="a", b="b")
    previous = ManualWorker(deployment, outputs)
    previous.fetch_records()
    previous.end_heartbeat()

    worker = ManualWorker(deployment, outputs, tenants=[staying, moving | {"queue_key": "own"}])
    worker.forward_records("b")
    feed = deployment.get_feed(tenant="a")
    assert feed.snapshot.outputs["a"].pending_count
    assert feed.snapshot.oldest_unforwarded

    worker.forward_records("a")
    assert not deployment.get_feed(tenant="a").snapshot.outputs["a"].pending_count
    worker.trim_stream()
    deployment.redis.xadd(QUEUE_KEY, {"body": "{}"})
    deployment.assert_delivered_once(read_destination(archive / "a"))

    def is_unsubscribed():
        worker.sync_ledger()
        return "a" not in worker.client.list_subscriptions()[0][QUEUE_KEY].feed_ids_by_output

    deployment.wait_until(is_unsubscribed, timeout=10)
    assert "no longer holds" not in caplog.text


def test_former_stream_reports_its_error_and_repeats_nothing_on_a_return(deployment):
    deployment.add_backlog(10, 2)
    healthy, failing = (start_emulator(deployment, "http") for _ in range(2))
    failing.inject_fault(status=503, count=None)
    outputs = build_output_entries(healthy=healthy, failing=failing)
    worker = ManualWorker(deployment, outputs)
    worker.fetch_records()

    for queue_key in ("moved", QUEUE_KEY):
        worker.forward_records("healthy")
        worker.forward_records("failing")
        worker.end_heartbeat()
        worker = ManualWorker(deployment, outputs, queue_key=queue_key)
        assert deployment.get_feed().health.cause == "output_error"
    worker.forward_records("healthy")

    deployment.assert_delivered_once(read_destination(healthy))


def test_feed_that_a_worker_without_outputs_adds_is_not_skipped(deployment, archive):
    share_stream(deployment)
    outputs, tenants = build_output_entries(out=archive), deployment.settings["tenants"]
    worker = ManualWorker(deployment, outputs, tenants=tenants[:1])

    ManualWorker(deployment, [], queue_type="stream").fetch_records()
    worker.forward_records("out")

    assert len(read_destination(archive)) == 40


def test_rejection_in_flight_creates_no_key_of_a_removed_feed(deployment):
    share_stream(deployment)
    elastic = start_emulator(deployment, "elasticsearch")
    elastic.reject_records(b'"id"')
    worker = ManualWorker(deployment, build_output_entries(siem=elastic))
    worker.fetch_records()
    forwarder = worker.claim_stream("siem")
    worker.end_heartbeat()

    run_json(deployment, "remove", "b", "--yes")
    forwarder.forward_stream()

    assert not deployment.redis.keys("*b.example*")
    assert deployment.get_feed(tenant="a").snapshot.outputs["siem"].dead_letter_count == 20
