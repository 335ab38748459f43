"""Every cause of a feed's state, its threshold, and the precedence among causes."""

from typing import get_args

import pytest

from exporter.ledger.models import ConfigConflict, Gap, QueueConfig, QueueState
from exporter.ledger.subscription_models import OutputState
from exporter.microsoft.errors import ThrottledError
from exporter.monitoring.health import evaluate_health
from exporter.monitoring.models import NOT_COVERED, Cause, DeploymentState, FeedProgress
from exporter.pipeline.retry_policy import classify_failure
from tests.monitoring.status_builders import NOW, build_snapshot

GRACE = 185
"""Three periods of 60 s, and 5 s."""
TIMELAG = 120
OTHER_QUEUE = QueueConfig(type="list", key="other")
THROTTLED_ERROR = classify_failure(ThrottledError("Graph returned 429"), "slice").message

CASES = {
    "redis_error": ("failing", "fix the disk", {"deployment": {"redis_error": "fix the disk"}}),
    "paused": ("paused", "graph-exporter resume", {"state": {"is_paused": True}}),
    "no_worker": ("stalled", "start one", {"deployment": {"worker_count": 0}}),
    "unserved_queue": (
        "stalled",
        "graph.store; start one",
        {"deployment": {"unserved_queues": ["graph.store"]}},
    ),
    "unconfigured": ("paused", "ledger is kept", {"snapshot": {"is_active": False}}),
    "ledger_damaged": ("failing", "rebuilds", {"snapshot": {"is_damaged": True}}),
    "queue_error": ("failing", "drain it", {"queue": {"actual_type": "hash"}}),
    "config_conflict": (
        "failing",
        "its own Redis database",
        {"state": {"conflict": ConfigConflict(OTHER_QUEUE, NOW - GRACE - 1)}},
    ),
    "clock_skew": ("failing", "correct the time", {"state": {"clock_skew_seconds": 3600}}),
    "read_error": ("failing", "Grant the app", {"state": {"error": "Grant the app"}}),
    "throttled": ("failing", "same quota", {"counters": {"throttled_since": NOW - GRACE - 1}}),
    "no_schedule": ("stalled", "same broker", {"state": {"advanced_at": NOW - GRACE - 1}}),
    "output_unserved": ("stalled", "give one that output", {"outputs": {"a": OutputState()}}),
    "output_error": (
        "failing",
        "Set token",
        {"outputs": {"b": OutputState(is_served=True, error="Set token")}},
    ),
    "output_stalled": (
        "stalled",
        "destination responds",
        {"outputs": {"c": OutputState(is_served=True, idle_seconds=21)}},
    ),
    "queue_blocked": ("blocked", "no subscriber", {"queue": {"blocked_reason": "no subscriber"}}),
    "queue_full": ("blocked", "max_queue_length", {"queue": {"is_full": True}}),
    "consumer_timeout": ("blocked", "repair the", {"queue": {"consumer_lag_seconds": 900}}),
    "dead_letters": (
        "failing",
        "dead-letters list",
        {"outputs": {"d": OutputState(is_served=True, dead_letter_count=1)}},
    ),
    "gap": ("failing", "graph-exporter replay", {"snapshot": {"gaps": [Gap(1, 2, "expired")]}}),
    "silence": ("stalled", "graph-exporter acknowledge", {"state": {"silence_start": NOW - 600}}),
    "over_quota": ("catching_up", "need 101%", {"progress": {"quota_share": 1.01}}),
    "no_progress": (
        "stalled",
        "slices list",
        {"snapshot": {"oldest_unread": 1}, "counters": {"progress_at": NOW - 3 * GRACE - 61}},
    ),
    "reread_overdue": (
        "catching_up",
        "or add a worker",
        {"snapshot": {"last_reread_due_at": NOW - GRACE - 361}},
    ),
    "backlog": (
        "catching_up",
        "backlog",
        {"snapshot": {"oldest_unread": NOW - TIMELAG - GRACE - 1}},
    ),
}
"""By cause, in order of precedence: the state, a part of the detail, and the condition."""


def evaluate_conditions(*conditions):
    """Return the health of a feed that is healthy apart from `conditions`."""

    def merge_fields(part):
        return {name: value for each in conditions for name, value in each.get(part, {}).items()}

    snapshot = build_snapshot(
        state=merge_fields("state"),
        queue=QueueState(**merge_fields("queue")),
        outputs=merge_fields("outputs"),
        counters={"progress_at": NOW} | merge_fields("counters"),
        **merge_fields("snapshot"),
    )
    progress = FeedProgress(snapshot, NOW, **{"quota_share": 0} | merge_fields("progress"))
    deployment = DeploymentState(NOW, 1, 0, [], True, None)._replace(**merge_fields("deployment"))
    return evaluate_health(progress, deployment)


@pytest.mark.parametrize("cause", get_args(Cause.__value__))
def test_each_cause_has_a_state_and_a_remedy(cause):
    state, remedy, condition = CASES[cause]
    health = evaluate_conditions(condition)
    assert (health.state, health.cause) == (state, cause)
    assert remedy in health.detail
    assert health.needs_attention == (cause not in {"paused", "unconfigured", "backlog"})


def test_each_cause_takes_precedence_over_all_later_ones():
    conditions = [condition for _, _, condition in CASES.values()]
    causes = [evaluate_conditions(*conditions[index:]).cause for index in range(len(CASES))]
    assert causes == list(CASES)


@pytest.mark.parametrize(
    "condition",
    [
        {},
        {"deployment": {"lost_worker_count": 1}},
        {"state": {"conflict": ConfigConflict(OTHER_QUEUE, NOW - GRACE)}},
        {"counters": {"throttled_since": NOW - GRACE}},
        {"state": {"advanced_at": NOW - GRACE}},
        {"queue": {"consumer_lag_seconds": 899}},
        {"snapshot": {"gaps": [Gap(1, 2, "expired", is_acknowledged=True)]}},
        {"snapshot": {"gaps": [Gap(1, 2, NOT_COVERED)]}},
        {"progress": {"quota_share": 1}},
        {"counters": {"progress_at": 1}},
        {"snapshot": {"last_reread_due_at": NOW - GRACE - 360}},
        {"snapshot": {"oldest_unread": NOW - TIMELAG - GRACE}},
    ],
    ids=str,
)
def test_a_condition_within_its_threshold_is_ok(condition):
    health = evaluate_conditions(condition)
    assert (health.state, health.cause, health.needs_attention) == ("ok", None, False)


@pytest.mark.parametrize(
    ("condition", "cause", "remedy"),
    [
        ({"state": {"clock_skew_seconds": -3600}}, "clock_skew", "1h behind"),
        ({"queue": {"is_denied": True}}, "queue_error", "add it to the ACL"),
        ({"state": {"error": THROTTLED_ERROR}}, "throttled", "429; look for another program"),
        (
            {"state": {"advanced_at": 1}, "deployment": {"is_beat_running": False}},
            "no_schedule",
            "beat is not running; start it",
        ),
    ],
)
def test_the_remedy_depends_on_the_form_of_the_cause(condition, cause, remedy):
    health = evaluate_conditions(condition)
    assert health.cause == cause
    assert remedy in health.detail
