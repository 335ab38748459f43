import pytest
import redis
from kombu.exceptions import OperationalError

from exporter.microsoft import errors
from exporter.pipeline.retry_policy import (
    classify_failure,
    decide_retry,
    get_poll_seconds,
    is_expected_error,
)


def list_decisions(error, *, is_first_page):
    """Return the decisions on consecutive failures, up to the first that fails the slice."""
    decisions = []
    while not decisions or decisions[-1].should_retry:
        decisions.append(decide_retry(error, len(decisions) + 1, is_first_page=is_first_page))
    return decisions


@pytest.mark.parametrize(
    ("retry_after_seconds", "expected_pauses"),
    [(None, [1, 2, 4, 8, 16, 32]), (0, [0] * 6), (600, [600] * 6)],
)
def test_throttling_pauses_the_bucket_even_after_the_last_attempt(
    retry_after_seconds, expected_pauses
):
    error = errors.ThrottledError("", 429, retry_after_seconds)
    decisions = list_decisions(error, is_first_page=True)
    assert [decision.bucket_pause_seconds for decision in decisions] == expected_pauses


@pytest.mark.parametrize(("status_code", "expected"), [(429, True), (503, False)])
def test_only_429_reduces_the_rate(status_code, expected):
    error = errors.ThrottledError("", status_code)
    assert decide_retry(error, 1, is_first_page=True).reduce_rate == expected


@pytest.mark.parametrize(
    ("error_type", "is_first_page", "expected_waits"),
    [
        (errors.TransientError, False, [1, 2]),
        (errors.TransientError, True, []),
        (errors.TokenRejectedError, True, [0]),
        (errors.AccessDeniedError, False, []),
        (errors.LicenseCheckError, False, [1, 2]),
        (errors.BadRequestError, False, []),
    ],
)
def test_other_errors_are_retried_only_where_that_can_succeed_and_saves_pages(
    error_type, is_first_page, expected_waits
):
    decisions = list_decisions(error_type(""), is_first_page=is_first_page)
    assert [decision.wait_seconds for decision in decisions[:-1]] == expected_waits
    assert all(decision.bucket_pause_seconds is None for decision in decisions)


@pytest.mark.parametrize(
    ("error", "expected_scope", "expected_pause"),
    [
        (errors.TransientError("text"), "slice", 0),
        (errors.ThrottledError("text"), "slice", 0),
        (errors.AccessDeniedError("text"), "feed", 0),
        (errors.LoginThrottledError("text", 30), "feed", 30),
        (redis.ConnectionError("text"), "feed", 0),
    ],
)
def test_an_error_that_any_slice_would_get_fails_the_feed(error, expected_scope, expected_pause):
    failure = classify_failure(error, "slice")
    assert (failure.scope, failure.pause_seconds) == (expected_scope, expected_pause)
    assert "text" in failure.message
    assert is_expected_error(error)


def test_a_wrapped_redis_error_is_described_without_the_records_of_its_command():
    error = OperationalError("alice")
    error.__cause__ = redis.ResponseError(
        "Command # 1 (RPUSH key alice) of pipeline caused error: WRONGTYPE"
    )
    assert is_expected_error(error)
    assert classify_failure(error, "slice").message == "Redis returned an error: WRONGTYPE"


def test_an_unexpected_error_is_described_in_one_short_line():
    error = ValueError("first\n\x1bsecond" + "x" * 1000)
    message = classify_failure(error, "slice").message
    assert not is_expected_error(error)
    assert message.startswith("ValueError: first second")
    assert len(message) <= 300


def test_the_poll_interval_doubles_up_to_one_second():
    assert [get_poll_seconds(count) for count in (0, 1, 7, 10**6)] == [0.01, 0.02, 1, 1]
