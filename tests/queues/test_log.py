import io
import logging
from pathlib import Path

import pytest

from exporter.ledger.models import AppendResult
from tests.queues.support import append_records, build_queue, stage_records


@pytest.fixture
def log_queue(page_store):
    return build_queue("log", page_store)


@pytest.fixture
def record_logger(monkeypatch):
    """The logger of the records, without the handlers that pytest gives the root logger."""
    logger = logging.getLogger("exporter.records")
    monkeypatch.setattr(logger, "propagate", False)
    monkeypatch.setattr(logger, "handlers", [])
    return logger


def test_records_reach_the_root_handlers_whatever_the_log_level(log_queue, caplog):
    assert append_records(log_queue, [b'{"id":"%s"}']) == AppendResult.APPENDED
    assert caplog.record_tuples == [("exporter.records", logging.INFO, '{"id":"%s"}')]


@pytest.mark.parametrize("handlers", [[], [logging.NullHandler()], [logging.Handler("WARNING")]])
def test_a_page_stays_staged_until_a_handler_accepts_it(log_queue, record_logger, handlers):
    staged_page = stage_records(log_queue.page_store, [b"1", b"2"])
    record_logger.handlers = handlers
    with pytest.raises(OSError, match=r"no handler accepts INFO.*logging\.basicConfig"):
        log_queue.append_page(None, staged_page)

    record_logger.handlers = [logging.StreamHandler(output := io.StringIO())]
    assert log_queue.append_page(None, staged_page) == AppendResult.APPENDED
    assert log_queue.append_page(None, staged_page) == AppendResult.LOST
    assert output.getvalue() == "1\n2\n"


def test_a_page_stays_staged_after_a_failed_write(log_queue, record_logger):
    staged_page = stage_records(log_queue.page_store, [b"1"])
    with Path("/dev/full").open("w") as full_device:
        record_logger.handlers = [logging.StreamHandler(full_device)]
        with pytest.raises(OSError, match=r"the log cannot be written: .*No space left"):
            log_queue.append_page(None, staged_page)
    assert log_queue.page_store.read_new_records(None, staged_page, 1) == [b"1"]
