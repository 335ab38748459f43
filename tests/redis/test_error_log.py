import pytest
import redis

from exporter.redis import error_log


def test_outage_and_recovery_are_each_logged_once(server, client, caplog, monkeypatch):
    monkeypatch.setattr(error_log, "_last_error_times", {})
    client.ping()
    server.kill_process()
    for _ in range(3):
        with pytest.raises(redis.ConnectionError) as caught:
            client.ping()
        error_log.log_error(caught.value)
        error_log.log_recovery()
    [message] = caplog.messages
    assert message.startswith("Redis cannot be reached: ")
    assert message.endswith(". Retrying. No records are lost.")

    monkeypatch.setattr(error_log, "RECOVERY_SECONDS", 0)
    error_log.log_recovery()
    error_log.log_recovery()
    assert caplog.messages[1:] == ["Redis works again"]
