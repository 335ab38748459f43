"""A short run of `make chaos`."""

from tests.chaos.runner import run_seed


def test_random_faults_lose_and_repeat_nothing(tmp_path):
    assert "0 missing, 0 repeated" in run_seed(1, 15, tmp_path)
