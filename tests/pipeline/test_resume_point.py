"""The resume point never passes a record that is pending or unconsumed."""

from exporter.ledger.models import FeedSummary
from exporter.pipeline.resume_point import MAX_UNKNOWN_SECONDS, ResumePoint
from tests.monitoring.status_builders import build_snapshot


def build_summary(oldest_pending, queue_length=0, consumed_count=0, start_time=0, **fields):
    return FeedSummary(
        config=build_snapshot().state.config,
        generation_id="generation",
        start_time=start_time,
        watermark=oldest_pending,
        oldest_pending=oldest_pending,
        is_active=True,
        needs_repair=False,
        queue_length=queue_length,
        consumed_count=consumed_count,
        **fields,
    )


def list_resume_times(point, *summaries):
    resume_times = []
    for summary in summaries:
        point.observe_summary(summary)
        resume_times.append(point.resume_from)
    return resume_times


def test_with_an_empty_queue_it_is_the_oldest_pending_second():
    point = ResumePoint(build_summary(100))
    assert list_resume_times(point, build_summary(200), build_summary(50)) == [200, 50]


def test_records_queued_before_the_worker_started_are_assumed_old():
    assert ResumePoint(build_summary(100, queue_length=1, start_time=10)).resume_from == 10
    now = 10**9
    assert ResumePoint(build_summary(now, queue_length=1)).resume_from == now - MAX_UNKNOWN_SECONDS


def test_it_advances_to_a_checkpoint_once_the_records_queued_then_are_consumed():
    point = ResumePoint(build_summary(100))
    assert list_resume_times(
        point,
        build_summary(200, queue_length=10),
        build_summary(300, queue_length=11, consumed_count=9),
        build_summary(400, queue_length=20, consumed_count=10),
        build_summary(500, queue_length=1, consumed_count=30),
    ) == [100, 100, 200, 400]


def test_a_backfill_holds_it_back_until_its_records_are_consumed():
    point = ResumePoint(build_summary(100))
    assert list_resume_times(
        point,
        build_summary(200, queue_length=10),
        build_summary(20, queue_length=10),
        build_summary(300, queue_length=50, consumed_count=10),
        build_summary(400, queue_length=1, consumed_count=60),
    ) == [100, 20, 20, 300]


def test_the_replacement_of_a_lost_feed_keeps_its_resume_point_start_and_pause():
    lost = ResumePoint(build_summary(100, start_time=10, is_paused=True))
    point = ResumePoint(build_summary(500, start_time=500))
    point.inherit_from(lost)
    assert (point.resume_from, point.summary.start_time, point.summary.is_paused) == (100, 10, True)
    assert list_resume_times(point, build_summary(600, queue_length=5)) == [100]


def test_dead_letters_hold_it_back_although_the_queue_is_empty():
    point = ResumePoint(build_summary(100))
    summaries = build_summary(200, consumed_count=5, has_dead_letters=True), build_summary(300)
    assert list_resume_times(point, *summaries) == [100, 300]
