"""Slices have no gap and no overlap, and a size that uses the quota well."""

import math
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exporter.pipeline.slice_sizing import (
    Burst,
    compute_slice_seconds,
    detect_burst,
    get_next_slice_seconds,
    is_split_worthwhile,
    split_around_burst,
)
from exporter.sources.base import Page
from exporter.time_range import TimeRange

deterministic = settings(derandomize=True, database=None, deadline=None)
epoch_seconds = st.integers(10**9, 4 * 10**9)
durations = st.integers(1, 10**6)


def assert_partition(slices, start, stop):
    assert (slices[0].start, slices[-1].stop) == (start, stop)
    assert all(older.stop == newer.start for older, newer in pairwise(slices))
    assert all(time_range.seconds > 0 for time_range in slices)


def build_page(seconds, is_out_of_range=False, **fields):
    records = [(b"{}", second, is_out_of_range, b"") for second in seconds]
    return Page(records, **{"has_more_records": True} | fields)


@deterministic
@given(epoch_seconds, durations, durations, durations, st.integers(1, 4))
def test_the_parts_of_a_burst_partition_its_slice(start, seconds, offset, slice_seconds, count):
    time_range = TimeRange(start, start + seconds)
    parts = split_around_burst(time_range, Burst(start + offset % seconds, slice_seconds), count)
    assert_partition(parts, *time_range)
    assert len(parts) <= count + 1
    assert all(part.seconds == slice_seconds for part in parts[1:-1])


@pytest.mark.parametrize(
    ("priority_class", "min_pages", "max_pages"),
    [("live", 6, 6), ("backlog", 10, 25), ("reread", 10, 50)],
)
def test_a_padded_slice_nearly_fills_its_pages_at_any_rate_within_the_quota(
    priority_class, min_pages, max_pages
):
    for rate in range(1, 401):
        page_count = (compute_slice_seconds(rate, 1000, priority_class) + 2) * rate / 1000
        assert min_pages <= math.ceil(page_count) <= max_pages
        assert page_count % 1 >= 0.5


def test_a_dense_page_is_a_burst_only_if_more_than_two_slices_precede_it():
    page = build_page(range(900, 910))  # One page per 10 s, so a slice has 97 s.
    assert detect_burst(page, TimeRange(705, 1000), 10, "backlog") == Burst(909, 97)
    assert detect_burst(page, TimeRange(706, 1000), 10, "backlog") is None


def test_the_partial_oldest_second_of_a_page_does_not_lower_the_density():
    page = build_page([*range(901, 910)] * 11 + [900])
    burst = detect_burst(page, TimeRange(0, 1000), 100, "backlog")
    assert burst.slice_seconds == compute_slice_seconds(11, 100, "backlog")


@pytest.mark.parametrize(
    "page",
    [
        build_page([900] * 10, has_more_records=False),
        build_page([900] * 10, is_verification=True),
        build_page([900] * 10, is_out_of_range=True),
        build_page([900] * 9),
    ],
)
def test_a_page_that_is_no_sample_of_the_remaining_records_is_no_burst(page):
    assert detect_burst(page, TimeRange(0, 1000), 10, "backlog") is None


def test_a_split_never_discards_more_sparse_pages_than_dense_ones():
    assert is_split_worthwhile(dense_page_count=1, page_count=0)
    assert not is_split_worthwhile(dense_page_count=2, page_count=4)
    assert is_split_worthwhile(dense_page_count=3, page_count=5)


def test_only_a_burst_at_the_end_of_a_slice_sizes_the_next_one():
    assert get_next_slice_seconds(TimeRange(0, 1000), Burst(990, 10)) == 10
    assert get_next_slice_seconds(TimeRange(0, 1000), Burst(989, 10)) is None
