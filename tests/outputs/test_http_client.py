"""What the three HTTP outputs have in common."""

import json
import socketserver
import threading

import pytest

from exporter.emulator.local import find_free_port
from exporter.outputs.base import BatchResult, OutputError
from tests.outputs.support import build_batch, build_output, build_record


@pytest.fixture(params=["http", "splunk_hec", "elasticsearch"])
def emulator(request, emulator_factory):
    return emulator_factory(request.param)


def get_send_error(output):
    with pytest.raises(OutputError) as caught:
        output.send_batch(build_batch())
    return caught.value


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_batch_is_stored_with_one_request(emulator, compression):
    output = build_output(emulator.output_entry, compression=compression)
    assert output.send_batch(build_batch()) == BatchResult()
    assert emulator.count_records() == 5
    [request] = emulator.list_requests()
    assert request.headers.get("content-encoding", "none") == compression


def test_check_tests_the_token_and_stores_nothing(emulator):
    output = build_output(emulator.output_entry)
    assert output.check_connection()
    emulator.set_token("another")
    with pytest.raises(OutputError, match=r"Set (token|api_key) to"):
        output.check_connection()
    assert emulator.count_records() == 0


@pytest.mark.parametrize("status", [400, 401, 403, 404, 408, 429, 500, 502, 503, 504])
def test_failed_request_confirms_nothing_and_the_next_succeeds(emulator, status):
    output = build_output(emulator.output_entry)
    emulator.inject_fault(status=status, headers={"Retry-After": "7"})
    error = get_send_error(output)
    assert f"returned {status}" in str(error)
    assert (error.retry_after_seconds, error.is_too_large) == (7, False)
    assert output.send_batch(build_batch()) == BatchResult()
    assert emulator.count_records() == 5


def test_413_requests_a_split(emulator):
    emulator.inject_fault(status=413)
    assert get_send_error(build_output(emulator.output_entry)).is_too_large


@pytest.mark.parametrize("kind", ["reset", "lost_reply"])
def test_disconnect_confirms_nothing(emulator, kind):
    emulator.inject_fault(kind=kind)
    assert "the connection to" in str(get_send_error(build_output(emulator.output_entry)))
    assert len(emulator.list_requests()) == 1


def test_stalled_reply_ends_at_http_timeout(emulator):
    emulator.inject_fault(kind="stall", delay_seconds=5)
    output = build_output(emulator.output_entry, {"http_timeout": "0.3"})
    assert "within http_timeout" in str(get_send_error(output))


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_redirect_is_refused(emulator, status):
    emulator.inject_fault(status=status, headers={"Location": f"{emulator.origin}/moved"})
    assert "Redirects are refused" in str(get_send_error(build_output(emulator.output_entry)))
    assert len(emulator.list_requests()) == 1


def test_untrusted_certificate_is_refused(emulator):
    error = get_send_error(build_output(emulator.output_entry, ca_bundle=""))
    assert "name it in this output's ca_bundle" in str(error)
    assert not emulator.list_requests()


def test_missing_ca_file_is_reported_and_read_once_it_exists(emulator, tmp_path):
    output = build_output(emulator.output_entry, ca_bundle=tmp_path / "ca.pem")
    assert "ca.pem" in str(get_send_error(output))
    emulator.ca_bundle.copy(tmp_path / "ca.pem")
    assert output.send_batch(build_batch()) == BatchResult()


def test_secret_file_is_read_again_when_it_changes(emulator, tmp_path):
    entry, path = emulator.output_entry, tmp_path / "secret"
    key = "api_key" if "api_key" in entry else "token"
    token = entry.pop(key)
    output = build_output(entry | {f"{key}_file": path})
    assert f"{key}_file cannot be read" in str(get_send_error(output))
    for content, expected in [
        ("\n", "is empty"),
        ("first\nX-Injected: 1", "one line"),
        ("t\u20acken", "ASCII"),
        ("expired", f"Set {key}_file to"),
    ]:
        path.write_text(content)
        assert expected in str(get_send_error(output))
    path.write_text(f"\ufeff{token}\r\n")
    assert output.send_batch(build_batch()) == BatchResult()


def test_token_that_a_reply_quotes_is_masked(emulator):
    emulator.set_token(token := "lowercase.token")
    text = f"invalid\n\x1b[2J {token}"
    body = json.dumps({"text": text, "code": 4, "error": {"reason": text}}).encode()
    emulator.inject_fault(status=401, body=body)
    output = build_output(emulator.output_entry)
    message = str(get_send_error(output))
    assert "***" in message
    assert message.isprintable()
    assert token not in message + repr(vars(output))


def test_netrc_does_not_replace_the_token(emulator, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login user password other")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert build_output(emulator.output_entry).send_batch(build_batch()) == BatchResult()


def test_proxy_variable_is_used(emulator, monkeypatch):
    request_lines = []

    class RefusingProxy(socketserver.StreamRequestHandler):
        def handle(self):
            request_lines.append(self.rfile.readline().decode())
            self.wfile.write(b"HTTP/1.1 407 Denied\r\n\r\n")

    with socketserver.TCPServer(("127.0.0.1", 0), RefusingProxy) as proxy:
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        monkeypatch.setenv(
            "https_proxy", f"http://user:hunter2@127.0.0.1:{proxy.server_address[1]}"
        )
        monkeypatch.setenv("no_proxy", "")
        message = str(get_send_error(build_output(emulator.output_entry)))
    assert request_lines[0].startswith(f"CONNECT {emulator.origin.removeprefix('https://')}")
    assert "proxy" in message
    assert "hunter2" not in message


def test_invalid_text_in_one_record_harms_no_other(emulator):
    records = [
        build_record(0),
        (b'{"id":1,"name":"\xff\xed\xa0\x80"}', b"key1", None),
        build_record(2, name="\ud800"),
        build_record(3),
    ]
    result = build_output(emulator.output_entry).send_batch(build_batch(records))
    assert not result.retry_indexes
    assert set(result.rejections) <= {2}
    assert emulator.count_records() == 4 - len(result.rejections)


def test_connection_error_omits_the_path_and_query_of_the_url():
    url = f"http://127.0.0.1:{find_free_port()}/collector/hunter2?key=hunter2"
    message = str(get_send_error(build_output({"type": "http", "url": url})))
    assert "Check url" in message
    assert "hunter2" not in message
