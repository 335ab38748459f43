"""A proxy password that contains URL delimiters appears in no output."""

import pytest

from exporter.emulator.local import find_free_port
from tests.acceptance.support import wait_for_feed_json


@pytest.mark.parametrize("delimiter", ["#", "/"])
def test_an_unreachable_proxy_is_reported_without_its_password(deployment, delimiter):
    password_parts = "first-half", "second-half"
    proxy_url = f"http://user:{delimiter.join(password_parts)}@127.0.0.1:{find_free_port()}"
    environment = {"https_proxy": proxy_url, "no_proxy": "", "NO_PROXY": ""}
    worker = deployment.start_worker("-l", "DEBUG", environment=environment)
    result = deployment.run_cli("check", environment=environment)
    feed = wait_for_feed_json(deployment, lambda feed: feed["last_error"], "the error")

    assert result.returncode == 1
    for output in (result.stdout + result.stderr, worker.output, feed["last_error"]):
        assert not any(part in output for part in password_parts), output
        assert "proxy" in output
