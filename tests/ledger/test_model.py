"""Drives the ledger with any order of events, beside a model that keeps a set of seconds."""

from collections import Counter, defaultdict
from functools import partial

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from exporter.ledger.models import AppendResult, RequestDenial, StageResult
from exporter.pipeline.slice_sizing import Burst, split_around_burst
from exporter.time_range import TimeRange
from tests.ledger.harness import DAY, HOUR, START, LedgerHarness, build_record, list_seconds

READ_DELAYS = (0, 20, 60)
LEASE_SECONDS, SUSPENDED_SECONDS = 10, 100
SLOT_COUNT = 4
REDUNDANT_KEYS = [
    *("ranges", "counters", "leases", "index:all", "index:live", "index:backfill", "index:reread"),
    *("due:live", "due:reread", "due:backlog"),
]
any_index = st.integers(0, 50)
requires_lease = precondition(lambda self: self.leases)


class LedgerMachine(RuleBasedStateMachine):
    """Each second has one record that is visible at once, and one for each re-read to find."""

    def __init__(self, client):
        super().__init__()
        self.harness = LedgerHarness(
            client,
            history_seconds=30,
            timelag=2,
            stream_frame=3,
            rereads=READ_DELAYS[1:],
            lease=LEASE_SECONDS,
            rate_limit="off",
        )
        self.leases = []  # Ended leases too.
        self.claimed_at, self.expires_at, self.page_counts = {}, {}, Counter()
        self.suspended_leases = set()
        self.staged_pages = []
        self.read_at = defaultdict(int)  # second -> claim time of its latest acked read
        self.replay_counts = Counter()
        self.gap_seconds = set()
        self.retention_start = 0
        self.prevent_silence()

    def prevent_silence(self):
        """A silence defers last re-reads, which the model does not describe."""
        self.harness.redis.hset(self.harness.get_key("counters"), "newest_record_at", START + DAY)

    def get_lease(self, index):
        return self.leases[-1 - index % len(self.leases)]

    def is_valid(self, lease):
        return self.expires_at[lease] > self.harness.now

    def is_running(self, lease):
        return self.is_valid(lease) and lease not in self.suspended_leases

    def read_records(self, lease):
        return [
            build_record(second, delay)
            for second in range(lease.query_start, lease.stop)
            for delay in READ_DELAYS
            if second + delay < self.harness.now
        ]

    def end_leases(self, time_range=None):
        for lease in self.leases:
            if time_range is None or lease.time_range.count_overlap(time_range):
                self.expires_at[lease] = 0

    @rule(seconds=st.sampled_from([1, 1, 3, 6, 11, 40]), is_scheduled=st.booleans())
    def move_time(self, seconds, is_scheduled):
        (self.harness.advance_watermark if is_scheduled else self.harness.move_time)(seconds)

    @rule()
    def claim_slices(self):
        self.expire_seconds()
        claim_slice = partial(self.harness.ledger.claim_slice, self.harness.config.id)
        self.record_claims(list(iter(claim_slice, None)))

    @rule()
    def dispatch_slices(self):
        """The dispatcher finds work whenever a claim would, unless the tenant's slots are full."""
        harness = self.harness
        harness.register_slots(SLOT_COUNT)
        harness.move_time(1)  # A tenant at its share of the slots is polled with a delay.
        self.expire_seconds()
        self.record_claims(claims := harness.dispatch_slices())
        running_count = sum(map(self.is_running, self.leases))
        assert not claims or running_count <= SLOT_COUNT // 2 + 1
        if running_count <= SLOT_COUNT // 2:
            assert harness.ledger.claim_slice(harness.config.id) is None

    def expire_seconds(self):
        leased_seconds = list_seconds(filter(self.is_valid, self.leases))
        unleased_seconds = self.compute_pending().keys() - leased_seconds
        self.gap_seconds |= {each for each in unleased_seconds if each < self.retention_start}

    def record_claims(self, claims):
        for lease, progress in claims:
            valid_leases = list(filter(self.is_valid, self.leases))
            if progress:
                assert lease in valid_leases
                assert progress == str(self.page_counts[lease])
                self.suspended_leases.remove(lease)
            else:
                assert not set(list_seconds([lease])) & set(list_seconds(valid_leases))
                self.leases.append(lease)
                self.claimed_at[lease] = self.harness.now
            self.expires_at[lease] = self.harness.now + LEASE_SECONDS

    @requires_lease
    @rule(index=any_index, is_duplicate=st.booleans(), is_request=st.booleans())
    def renew_lease(self, index, is_duplicate, is_request):
        lease, ledger = self.get_lease(index), self.harness.ledger
        page_count = self.page_counts[lease] - is_duplicate
        if is_request:
            result = ledger.start_request(lease, page_count, can_suspend=False)
            is_renewed = result != RequestDenial.LOST
        else:
            is_renewed = ledger.renew_lease(lease, page_count)
        assert is_renewed == (self.is_running(lease) and not is_duplicate)
        if is_renewed:
            self.expires_at[lease] = self.harness.now + LEASE_SECONDS

    @requires_lease
    @rule(index=any_index, is_duplicate=st.booleans(), delay_seconds=st.sampled_from([0, 0, 5]))
    def suspend_fetch(self, index, is_duplicate, delay_seconds):
        lease = self.get_lease(index)
        page_count = self.page_counts[lease] - is_duplicate
        self.harness.ledger.suspend_fetch(lease, page_count, str(page_count), delay_seconds)
        if self.is_running(lease) and not is_duplicate:
            self.suspended_leases.add(lease)
            self.expires_at[lease] = self.harness.now + SUSPENDED_SECONDS

    @requires_lease
    @rule(index=any_index)
    def store_intermediate_page(self, index):
        self.store_page(self.get_lease(index), is_last=False)

    @requires_lease
    @rule(index=any_index)
    def finish_slice(self, index):
        lease = self.get_lease(index)
        self.store_page(lease, is_last=True)
        assert self.harness.ledger.ack_slice(lease) == self.is_running(lease)
        if self.is_running(lease):
            self.read_at.update(dict.fromkeys(list_seconds([lease]), self.claimed_at[lease]))
            self.expires_at[lease] = 0
            self.credit_lookback(lease)

    @rule()
    def read_live_time(self):
        """Makes lookbacks frequent, as they need adjacent time that was read."""
        self.harness.advance_watermark(6)
        self.claim_slices()
        for index in range(len(self.leases)):
            if self.is_running(lease := self.get_lease(index)) and lease.priority_class == "live":
                self.finish_slice(index)

    def credit_lookback(self, lease):
        """The ledger may credit a second of the lookback, if that has delivered its records."""
        delays = self.read_pending()
        expected_delays, delivered = self.compute_pending(), set(self.harness.delivered)
        for second in range(lease.query_start, lease.start):
            if delays.get(second) != expected_delays.get(second):
                assert 0 < expected_delays[second] < delays[second]
                assert build_record(second, expected_delays[second])[0] in delivered
                self.read_at[second] = self.claimed_at[lease]

    def store_page(self, lease, is_last):
        page_number = self.page_counts[lease] + 1
        result, staged_page = self.harness.stage_page(
            lease, self.read_records(lease), page_number=page_number, is_last=is_last
        )
        assert (result == StageResult.STAGED) == self.is_running(lease)
        if staged_page:
            self.page_counts[lease] = page_number
            self.expires_at[lease] = self.harness.now + LEASE_SECONDS
            self.harness.append_page(lease, staged_page)
            self.staged_pages.append((lease, staged_page))

    @precondition(lambda self: self.staged_pages)
    @rule(index=any_index)
    def duplicate_store_message(self, index):
        lease, staged_page = self.staged_pages[index % len(self.staged_pages)]
        assert self.harness.append_page(lease, staged_page) == AppendResult.LOST

    @requires_lease
    @rule(index=any_index, scope=st.sampled_from(["slice", "feed"]))
    def nack_slice(self, index, scope):
        self.harness.nack_slice(self.get_lease(index), scope=scope)
        self.expires_at[self.get_lease(index)] = 0

    @requires_lease
    @rule(index=any_index)
    def split_slice(self, index):
        lease = self.get_lease(index)
        parts = split_around_burst(lease.time_range, Burst(lease.stop - 1, 2), 2)
        self.harness.ledger.split_slice(lease, parts, 4, 5)
        self.expires_at[lease] = 0

    @requires_lease
    @rule(index=any_index)
    def release_lease(self, index):
        """Another worker stops while it holds the lease's message."""
        lease = self.get_lease(index)
        released_count = self.harness.create_runtime("stopping").ledger.release_worker_leases(
            [lease.token]
        )
        assert self.is_valid(lease) <= released_count <= 1
        self.expires_at[lease] = 0

    @requires_lease
    @rule(index=any_index, seconds=st.integers(0, 5))
    def set_retention_start(self, index, seconds):
        lease = self.get_lease(index)
        retention_start = min(lease.start + seconds, self.harness.now)
        self.harness.ledger.set_retention_start(lease, retention_start)
        if self.is_valid(lease):
            self.retention_start = max(self.retention_start, retention_start)
        self.expires_at[lease] = 0

    @rule(seconds=st.integers(1, 9))
    def start_backfill(self, seconds):
        harness = self.harness
        start_time = harness.snapshot.state.start_time - seconds
        assert harness.admin.start_backfill(harness.feed_ids, start_time) == [seconds]
        self.retention_start = 0

    @rule(offset=st.integers(-9, 9))
    def restore_feed(self, offset):
        harness = self.harness
        start_time = harness.snapshot.state.start_time
        summary = harness.monitor.summaries[harness.config.id]
        harness.runtime.registry.restore_feed(summary, start_time + offset)
        assert harness.snapshot.state.start_time == start_time + min(offset, 0)

    @rule(age=st.integers(1, 30), length=st.integers(1, 9), is_drop=st.booleans())
    def drop_or_replay(self, age, length, is_drop):
        harness, state = self.harness, self.harness.snapshot.state
        start = max(state.watermark - age, state.start_time)
        time_range = TimeRange(start, min(start + length, state.watermark))
        seconds = set(range(*time_range))
        self.end_leases(time_range)
        if is_drop:
            self.gap_seconds |= self.compute_pending().keys() & seconds
            harness.admin.drop_range(harness.config.id, time_range)
        else:
            assert harness.admin.start_replay(harness.feed_ids, time_range) == [(len(seconds), 0)]
            self.replay_counts.update(seconds)
            self.gap_seconds -= seconds
            self.read_at.update(dict.fromkeys(seconds, 0))
            self.retention_start = 0

    @rule(name=st.sampled_from(REDUNDANT_KEYS))
    def delete_key_and_repair(self, name):
        if self.harness.redis.delete(self.harness.get_key(name)):
            self.harness.monitor.sync_feeds()
            self.prevent_silence()
            self.end_leases()
            if name == "ranges":  # index:all has only the bounds, so each range is unread again.
                self.read_at.update(dict.fromkeys(self.compute_pending(), 0))

    @rule(should_read=st.booleans())
    def jump_clock_ahead_and_back(self, should_read):
        harness = self.harness
        harness.set_clock_offset(HOUR)
        self.end_leases()
        harness.advance_watermark()
        if should_read:
            self.read_under_fast_clock()
        harness.set_clock_offset(0)
        harness.monitor.sync_feeds()
        assert harness.snapshot.state.watermark == harness.now - harness.config.timelag
        # Time that expired under a fast clock is read again once a backfill lowers retention_start.
        restored_seconds = self.gap_seconds - set(list_seconds(harness.snapshot.gaps))
        assert all(second >= self.retention_start for second in restored_seconds)
        self.gap_seconds -= restored_seconds
        self.replay_counts.update(restored_seconds)
        self.read_at.update(dict.fromkeys(restored_seconds, 0))

    def read_under_fast_clock(self):
        """The source's clock decides the credit, and the seconds within timelag stay unread."""
        harness = self.harness
        self.gap_seconds |= {each for each in self.compute_pending() if each < self.retention_start}
        for lease in harness.claim_slices():
            stop = min(lease.stop, harness.now - harness.config.timelag)
            records = [record for record in self.read_records(lease) if record[1] < stop]
            assert harness.finish_slice(lease, records)
            self.read_at.update(dict.fromkeys(range(lease.start, stop), harness.now))

    def normalize_delay(self, second, delay):
        """Once a second has reached the last delay, any re-read of it is the last one."""
        return READ_DELAYS[-1] if delay and second + READ_DELAYS[-1] < self.harness.now else delay

    def read_pending(self):
        """Return, by the ledger, the delay of each second's next read."""
        return {
            second: self.normalize_delay(second, pending.delay)
            for pending in self.harness.ranges
            for second in list_seconds([pending])
        }

    def compute_pending(self):
        """Return, by the model, the delay of each second's next read."""
        state = self.harness.snapshot.state
        return {
            second: self.normalize_delay(second, delays[0])
            for second in set(range(state.start_time, state.watermark)) - self.gap_seconds
            if (delays := [each for each in READ_DELAYS if self.read_at[second] <= second + each])
        }

    @invariant()
    def check_ledger_matches_model(self):
        snapshot = self.harness.snapshot
        assert not snapshot.is_damaged
        pending = self.read_pending()
        assert pending == self.compute_pending()
        counters = snapshot.counters
        assert sum(counters[name] for name in counters if "pending:" in name) == len(pending)
        unread_seconds = [second for second, delay in pending.items() if delay == 0]
        assert snapshot.oldest_unread == min(unread_seconds, default=None)
        assert set(list_seconds(snapshot.gaps)) == self.gap_seconds

    @invariant()
    def check_only_running_fetches_occupy_slots(self):
        key = self.harness.scripts.keys.get_global_key("fetching")
        members = self.harness.redis.zrangebyscore(key, f"({self.harness.now * 1000}", "+inf")
        expected_tokens = {lease.token for lease in self.leases if self.is_running(lease)}
        assert {member.split()[0].decode() for member in members} == expected_tokens

    @invariant()
    def check_only_replays_repeat(self):
        for body, delivery_count in Counter(self.harness.delivered).items():
            assert delivery_count <= 1 + self.replay_counts[int(body.split(b"/")[0])]

    def teardown(self):
        """Without further faults, the ledger delivers every record and then holds nothing."""
        harness, state = self.harness, self.harness.snapshot.state
        self.gap_seconds |= {each for each in self.compute_pending() if each < self.retention_start}
        harness.move_time(1000)
        harness.drain_slices(self.read_records)
        assert set(harness.delivered) >= {
            build_record(second, delay)[0]
            for second in set(range(state.start_time, state.watermark)) - self.gap_seconds
            for delay in READ_DELAYS
        }
        self.check_only_replays_repeat()
        assert {key.split(b":")[-1] for key in harness.list_keys("")} <= {
            b"counters",
            b"day_counts",
            b"gaps",
        }


def test_any_order_of_events_loses_and_repeats_nothing(shared_redis):
    seeded_settings = settings(
        max_examples=30,
        stateful_step_count=40,
        deadline=None,
        derandomize=True,
        database=None,
    )
    run_state_machine_as_test(lambda: LedgerMachine(shared_redis), settings=seeded_settings)
