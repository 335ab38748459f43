"""The shared rate limits, on a clock that the test moves."""

import random
from collections import Counter

import pytest

from tests.ledger.harness import DAY, build_record, build_tenants
from tests.ledger.simulation import Simulation, count_peak_requests

REPORT_SOURCES = [
    *({"name": name} for name in ("signins", "directory_audits", "provisioning")),
    {"name": "custom", "base": "signins"},
]


def simulate_backlog(create_harness, *, page_seconds=0.1, **options):
    """Return a simulation whose feeds have a backlog of ten pages to a slice."""
    harness = create_harness(history_seconds=6 * DAY, page_size=1, rereads="off", **options)

    def read_records(lease):
        page_count = 1 if lease.priority_class == "live" else 10
        return [build_record(lease.start, number) for number in range(page_count)]

    return Simulation(harness, read_records, page_seconds=page_seconds)


def select_group(requests, source_names):
    return [request for request in requests if request.lease.source_name in source_names]


@pytest.mark.parametrize("page_seconds", [0.1, 7])
def test_one_tenant_uses_97_percent_of_its_quota(create_harness, page_seconds):
    simulation = simulate_backlog(create_harness, page_seconds=page_seconds)
    requests = simulation.run_for(400)
    assert count_peak_requests(requests, 10) <= 5
    assert len(requests) >= 0.97 * 200


def test_the_sources_of_a_group_share_one_quota_evenly(create_harness):
    simulation = simulate_backlog(create_harness, sources="signins,directory_audits,alerts")
    requests = simulation.run_for(120)
    reports = select_group(requests, {"signins", "directory_audits"})
    for group, limit, window in [(reports, 5, 10), (select_group(requests, {"alerts"}), 150, 60)]:
        assert count_peak_requests(group, window) <= limit
        assert len(group) >= 0.95 * limit * 120 / window
    assert len(select_group(requests, {"signins"})) == pytest.approx(len(reports) / 2, abs=2)


def test_50_tenants_share_95_percent_of_the_app_limit_evenly(create_harness):
    simulation = simulate_backlog(create_harness, sources=REPORT_SOURCES, **build_tenants(50))
    requests = simulation.run_for(50)
    assert count_peak_requests(requests, 10) <= 122
    assert len(requests) >= 0.95 * 122 * 5
    assert {request.lease.priority_class for request in requests[:200]} == {"live"}
    shares = Counter(request.lease.tenant_id for request in requests)
    assert len(shares) == 50
    assert min(shares.values()) >= 0.6 * len(requests) / 50
    for tenant_id in shares:
        tenant_requests = [each for each in requests if each.lease.tenant_id == tenant_id]
        assert count_peak_requests(tenant_requests, 10) <= 5


@pytest.mark.parametrize(("tenant_count", "seconds", "limit"), [(1, 300, 5), (40, 35, 122)])
def test_tasks_that_start_late_never_exceed_the_limit(create_harness, tenant_count, seconds, limit):
    simulation = simulate_backlog(create_harness, **build_tenants(tenant_count))
    generator = random.Random(0)
    simulation.get_start_delay = lambda: generator.choice([0, 0, 0.3, 2, 6])
    requests = simulation.run_for(seconds)
    assert count_peak_requests(requests, 10) <= limit
    assert len(requests) >= 0.6 * limit * seconds / 10


def test_direct_requests_and_leased_ones_share_the_limit(create_harness):
    harness = create_harness()
    harness.register_slots(10)
    limiter = harness.runtime.rate_limiter
    assert limiter.reserve_request(harness.config) == 0
    assert limiter.reserve_request(harness.config, max_wait_seconds=1) is None
    assert limiter.reserve_request(harness.config) == pytest.approx(1.8)
    assert harness.dispatch_slices() == []
    harness.move_time(4)
    assert len(harness.dispatch_slices()) == 1


@pytest.mark.parametrize("rate_limit", ["documented", "off"])
def test_a_429_pauses_the_whole_group_and_no_other(create_harness, rate_limit):
    harness = create_harness(
        sources="signins,provisioning,alerts", rate_limit=rate_limit, **build_tenants(2)
    )
    harness.runtime.rate_limiter.pause_bucket(harness.config, 7.5, reduce_rate=True)
    requests = Simulation(harness, lambda lease: []).run_for(15)
    assert len(requests) == 6
    delayed_ids = {each.lease.feed_id for each in requests if each.sent_at >= harness.now - 7.5}
    assert delayed_ids == {"t0.example/signins", "t0.example/provisioning"}


def test_a_429_delays_a_request_that_was_reserved_before_it(create_harness):
    harness = create_harness()
    harness.register_slots(10)
    [(lease, _)] = harness.dispatch_slices()
    harness.runtime.rate_limiter.pause_bucket(harness.config, 30, reduce_rate=False)
    assert harness.ledger.start_request(lease, 0, can_suspend=True) == "suspend"
    assert harness.ledger.start_request(lease, 0, can_suspend=False) == 30


def test_a_direct_call_that_waits_for_its_tenant_delays_no_other_tenant(create_harness):
    harness = create_harness(**build_tenants(2))
    reserve_request = harness.runtime.rate_limiter.reserve_request
    assert [reserve_request(harness.configs[0]) for _ in range(3)][-1] > 3
    assert reserve_request(harness.configs[1]) < 0.5


def test_a_429_slows_only_its_tenant(create_harness):
    simulation = simulate_backlog(create_harness, **build_tenants(2))
    simulation.run_for(5)
    harness = simulation.harness
    for _ in range(3):  # Concurrent requests lower the rate once.
        harness.runtime.rate_limiter.pause_bucket(harness.config, 0, reduce_rate=True)
    shares = Counter(request.lease.tenant_id for request in simulation.run_for(41))
    assert shares == {"t0.example": 16, "t1.example": 20}


def test_the_rate_recovers_within_minutes_after_every_request_was_throttled(create_harness):
    simulation = simulate_backlog(create_harness)
    simulation.run_for(20)
    simulation.get_retry_after = lambda lease: 10
    simulation.run_for(300)
    simulation.get_retry_after = lambda lease: None
    simulation.run_for(180)
    assert len(simulation.run_for(100)) >= 48


def test_the_rate_adapts_to_a_lower_limit_and_recovers(create_harness):
    simulation = simulate_backlog(create_harness)
    harness, accepted_at = simulation.harness, []

    def enforce_half_rate(lease):
        if len(accepted_at) >= 5 and accepted_at[-5] > harness.now - 20:
            return accepted_at[-5] + 20 - harness.now
        accepted_at.append(harness.now)
        return None

    simulation.get_retry_after = enforce_half_rate
    request_count = len(simulation.run_for(1600))
    assert len(accepted_at) > 0.95 * request_count
    assert len(accepted_at) > 0.75 * 1600 / 4
    simulation.get_retry_after = lambda lease: None
    simulation.run_for(400)
    assert len(simulation.run_for(200)) >= 95
