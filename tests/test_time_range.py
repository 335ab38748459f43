from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exporter.time_range import TimeRange, format_duration


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(10**9, 4 * 10**9), st.integers(1, 10**6))
def test_a_range_survives_conversion_to_inclusive_timestamps(start, seconds):
    time_range = TimeRange(start, start + seconds)
    assert TimeRange.parse_inclusive(*time_range.format_inclusive()) == time_range


def test_an_offset_is_applied_and_a_timestamp_without_one_is_utc():
    time_range = TimeRange.parse_inclusive("1970-01-01T02:00:10+02:00", "1970-01-01T00:00:10.9")
    assert time_range == (10, 11)


def test_a_range_that_ends_before_it_starts_is_rejected():
    with pytest.raises(ValueError, match="before it starts"):
        TimeRange.parse_inclusive("2027-01-01T00:00:01Z", "2027-01-01T00:00:00Z")


def test_overlap_counts_the_seconds_that_two_ranges_share():
    ranges = [TimeRange(*bounds) for bounds in product(range(5), repeat=2)]
    for left, right in product(ranges, repeat=2):
        assert left.count_overlap(right) == len(set(range(*left)) & set(range(*right)))


@pytest.mark.parametrize(
    ("seconds", "expected"), [(-1, "0s"), (59.6, "1m"), (3601, "1h"), (90_061, "1d 1h")]
)
def test_a_duration_has_at_most_two_adjacent_units(seconds, expected):
    assert format_duration(seconds) == expected
