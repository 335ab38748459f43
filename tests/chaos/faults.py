"""The faults of a chaos run. Each is a context manager that injects on entry and clears on exit."""

import json
import signal
import time
from contextlib import contextmanager
from functools import partial

from exporter.ledger.keys import TASK_QUEUES
from tests.support import duplicate_messages

LAST_REREAD_SECONDS = 10
INVALID_RESPONSES = (
    *(429, 500, 503, 403, "reset", "stall", "stall_body", "truncated_body", "not_json"),
    *("no_value", "partial", "expired_skip_token", "link_loop"),
)
INVALID_MESSAGES = (b"hello", b"", b"\xff\x00", b"[]", b"null", json.dumps({"body": "e30="}))
GLOBAL_KEY_NAMES = ("feeds", "due", "heartbeats", "meta")


class Faults:
    """A fault yields a description of its parameters, or None."""

    def __init__(self, deployment, redis_clock, random):
        self.deployment = deployment
        self.redis = deployment.redis
        self.graph = deployment.graph
        self.redis_clock = redis_clock
        self.random = random
        self.keys = deployment.keys
        self.broker_lists = list(map(self.keys.get_queue_key, TASK_QUEUES))
        self.is_redis_reachable = self.is_redis_writable = True
        self.consumers = []
        self.required_faults = []
        """The names of the faults that Redis gets first, before random ones."""

    def group_by_component(self, processes):
        """Return the faults of each component. A component has at most one fault at a time."""
        process_faults = self.kill_process, self.suspend_process, self.terminate_process
        return {
            **{
                name: {fault.__name__: partial(fault, process) for fault in process_faults}
                for name, process in processes.items()
            },
            "redis": _index_by_name(
                *self.list_server_faults(),
                self.delete_ledger_key,
                self.purge_broker,
                self.duplicate_broker_messages,
                self.push_invalid_messages,
            ),
            "graph": _index_by_name(
                self.send_invalid_responses,
                self.throttle_all_requests,
                self.truncate_page,
                self.omit_next_links,
                self.reject_next_link,
                self.ignore_time_filter,
                self.fail_logins,
                self.fail_blobs,
                self.send_management_errors,
            ),
            "consumer": _index_by_name(self.stop_consumer),
        }

    def list_server_faults(self):
        return self.kill_redis, self.exhaust_memory, self.fail_snapshot, self.advance_clock

    # Workers and beats

    @contextmanager
    def kill_process(self, process):
        assert_running(process)
        process.kill_process()
        yield
        process.start_process()

    @contextmanager
    def suspend_process(self, process):
        process.send_group_signal(signal.SIGSTOP)
        yield
        process.send_group_signal(signal.SIGCONT)

    @contextmanager
    def terminate_process(self, process):
        assert_running(process)
        process.stop_process(timeout=10)
        yield
        process.start_process()

    # Redis

    @contextmanager
    def kill_redis(self):
        self.is_redis_reachable = False
        self.deployment.redis_server.kill_process()
        yield
        self.deployment.redis_server.start_process()
        self.redis.connection_pool.disconnect()
        self.is_redis_reachable = True

    @contextmanager
    def exhaust_memory(self):
        used_bytes = self.redis.info()["used_memory"]
        max_bytes = self.random.choice([1, used_bytes, used_bytes + 100_000])
        self.redis.config_set("maxmemory", max_bytes)
        yield f"maxmemory {max_bytes}"
        self.redis.config_set("maxmemory", 0)

    @contextmanager
    def fail_snapshot(self):
        """Redis refuses writes with MISCONF while save points are set and the last save failed."""
        self.is_redis_writable = False
        (self.deployment.redis_server.log_path.parent / "dump.rdb").mkdir(exist_ok=True)
        self.redis.config_set("save", "3600 1")
        self.redis.bgsave()
        self.deployment.wait_until(lambda: self.redis.info()["rdb_last_bgsave_status"] == "err")
        yield
        self.redis.config_set("save", "")
        self.deployment.wait_until(lambda: not self.redis.info()["rdb_bgsave_in_progress"])
        self.is_redis_writable = True

    @contextmanager
    def advance_clock(self):
        hours = self.random.choice([1, 48])
        self.redis_clock.set_offset(hours * 3600)
        yield f"by {hours} h"
        self.redis_clock.set_offset(0)

    @contextmanager
    def delete_ledger_key(self):
        """Dead letters are exempt, and digests, without which a re-read must repeat records."""
        feed_keys = self.redis.keys(self.keys.get_feed_key("*"))
        keys = [key.decode() for key in sorted(feed_keys)]
        keys = [key for key in keys if ":digests:" not in key and not key.endswith(":out_of_range")]
        keys = [key for key in keys if ":dead_letters:" not in key]
        key = self.random.choice(keys + list(map(self.keys.get_global_key, GLOBAL_KEY_NAMES)))
        self.redis.delete(key)
        yield key

    @contextmanager
    def purge_broker(self):
        with self._accumulate_messages():
            self.redis.delete(*self.broker_lists)
        yield

    @contextmanager
    def duplicate_broker_messages(self):
        with self._accumulate_messages():
            duplicate_messages(self.redis, self.broker_lists)
        yield

    @contextmanager
    def _accumulate_messages(self):
        """Deny BRPOP. Otherwise a worker takes each message within a millisecond."""
        self.redis.execute_command("ACL SETUSER default -brpop")
        time.sleep(1.5)
        yield
        self.redis.execute_command("ACL SETUSER default +brpop")

    @contextmanager
    def push_invalid_messages(self):
        for key in self.broker_lists:
            self.redis.lpush(key, *INVALID_MESSAGES)
        yield

    # Graph and its login service

    @contextmanager
    def _inject_fault(self, kind, **options):
        self.graph.inject_fault(kind, **options)
        yield f"{kind} {options}"
        self.graph.clear_faults()

    def send_invalid_responses(self):
        kind, probability = self.random.choice(INVALID_RESPONSES), self.random.choice([0.3, 1])
        return self._inject_fault(kind, probability=probability)

    def throttle_all_requests(self):
        return self._inject_fault(429, retry_after=self.random.choice([None, 1, 3]))

    def truncate_page(self):
        """Truncate one page of a last re-read.

        No client can detect an empty first page, or a truncated confirmation of a truncated page.
        """
        return self._inject_fault(
            "truncated_page",
            covered_time=time.time() - LAST_REREAD_SECONDS,
            page_size=self.random.randint(1, 20),
            count=1,
        )

    @contextmanager
    def omit_next_links(self):
        self.graph.set_options(sources_without_next_link=["signins"])
        yield
        self.graph.set_options(sources_without_next_link=[])

    def reject_next_link(self):
        return self._inject_fault("rejected_link")

    def ignore_time_filter(self):
        return self._inject_fault("ignored_filter", probability=self.random.choice([0.3, 1]))

    def fail_blobs(self):
        kind = self.random.choice(["truncated_body", "truncated_json", "stall_body"])
        return self._inject_fault(kind, endpoint="blob", probability=self.random.choice([0.3, 1]))

    def send_management_errors(self):
        code = self.random.choice(["AF429", "AF20031", "AF20050", "AF50000"])
        return self._inject_fault("management_error", code=code, probability=0.3)

    def fail_logins(self):
        self.graph.revoke_tokens()
        if self.random.random() < 0.5:
            return self._inject_fault(429, endpoint="token", retry_after=2)
        return self._inject_fault(500, endpoint="token", probability=0.5)

    @contextmanager
    def hide_new_records(self):
        self.graph.hide_records(time.time())
        yield
        self.graph.reveal_records()

    # The consumer

    @contextmanager
    def stop_consumer(self):
        """The runner does not consume while this fault is active."""
        yield


def assert_running(process):
    assert process.is_alive, f"{process.log_path.stem} exited by itself"


def _index_by_name(*faults):
    return {fault.__name__: fault for fault in faults}
