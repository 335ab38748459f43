from contextlib import ExitStack

import pytest

from exporter.emulator.destinations import DestinationEmulator


@pytest.fixture(autouse=True)
def _disable_proxies(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture(scope="session")
def _emulator_pool():
    with ExitStack() as stack:
        yield stack, {}


@pytest.fixture
def emulator_factory(_emulator_pool):
    """A function that returns an empty emulator. Tests share one process for each type."""
    stack, emulators = _emulator_pool

    def get_emulator(output_type, **options):
        if output_type not in emulators:
            emulators[output_type] = stack.enter_context(DestinationEmulator(output_type))
        emulators[output_type].reset_state(**options)
        return emulators[output_type]

    return get_emulator
