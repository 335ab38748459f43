from functools import partial

import pytest

from tests.ledger.harness import LedgerHarness


@pytest.fixture
def create_harness(shared_redis):
    return partial(LedgerHarness, shared_redis)
