"""Print the records of a stream, one to a line, as a member of a consumer group.

    REDIS_URL=redis://... python stream_group.py KEY GROUP MEMBER

A record is acknowledged only once it is handled, so a crash loses none, and repeats at most a
batch. Members of one group share the records; each needs a name of its own.
"""

import os
import sys
from typing import Any

import redis

BATCH_SIZE = 500
MIN_IDLE_MS = 60_000


def handle(records: list[bytes]) -> None:
    """Put your own work here. If it raises, the records are delivered again."""
    sys.stdout.buffer.writelines(record + b"\n" for record in records)
    sys.stdout.buffer.flush()


def consume_batch(client: Any, key: str, group: str, member: str) -> None:
    def read_entries(start_id: str) -> Any:
        reply = client.xreadgroup(group, member, {key: start_id}, count=BATCH_SIZE, block=1000)
        return reply[0][1] if reply else []

    # Claim the entries of idle members. Then "0" reads this member's pending entries, ">" new ones.
    client.xautoclaim(key, group, member, MIN_IDLE_MS, count=BATCH_SIZE, justid=True)
    if entries := read_entries("0") or read_entries(">"):
        handle([fields[b"body"] for _, fields in entries])
        client.xack(key, group, *[entry_id for entry_id, _ in entries])


def consume_stream(client: Any, key: str, group: str, member: str) -> None:
    while True:
        try:
            consume_batch(client, key, group, member)
        except redis.ResponseError as error:
            if not str(error).startswith("NOGROUP"):
                raise
            # Not before NOGROUP: at maxmemory, Redis can refuse this even for an existing group.
            create_group(client, key, group)


def create_group(client: Any, key: str, group: str) -> None:
    try:
        # The id 0 includes the records that are already in the stream; $ would skip them.
        client.xgroup_create(key, group, id="0", mkstream=True)
    except redis.ResponseError as error:
        if not str(error).startswith("BUSYGROUP"):  # Another member has just created it.
            raise


if __name__ == "__main__":
    if len(sys.argv) != 4 or not (url := os.environ.get("REDIS_URL")):
        sys.exit(__doc__)
    client_class: Any = redis.RedisCluster if os.environ.get("REDIS_CLUSTER") else redis.Redis
    consume_stream(client_class.from_url(url, protocol=2), *sys.argv[1:])
