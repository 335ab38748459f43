"""Print the records of a list, one to a line, without losing any in a crash.

    REDIS_URL=redis://... python reliable_list.py KEY MEMBER

A batch is moved to the member's own list, which is deleted only once the batch is handled. A crash
repeats at most that batch. Each running member needs a name of its own, which its restart reuses.
"""

import os
import sys
import time
from typing import Any

import redis

BATCH_SIZE = 500
POLL_SECONDS = 0.2

# At maxmemory Redis refuses a plain LMOVE, although only a consumer can free the memory.
CLAIM_BATCH_LUA = """#!lua flags=allow-oom
if redis.call('EXISTS', KEYS[2]) == 0 then
  for _ = 1, ARGV[1] do
    if not redis.call('LMOVE', KEYS[1], KEYS[2], 'LEFT', 'RIGHT') then break end
  end
end
return redis.call('LRANGE', KEYS[2], 0, -1)
"""


def handle(records: list[bytes]) -> None:
    """Put your own work here. If it raises, the records are delivered again."""
    sys.stdout.buffer.writelines(record + b"\n" for record in records)
    sys.stdout.buffer.flush()


def consume_list(client: Any, key: str, member: str) -> None:
    processing_key = f"{key}:processing:{member}"
    claim_batch = client.register_script(CLAIM_BATCH_LUA)
    while True:
        if records := claim_batch([key, processing_key], [BATCH_SIZE]):
            handle(records)
            client.delete(processing_key)
        else:
            time.sleep(POLL_SECONDS)


if __name__ == "__main__":
    if len(sys.argv) != 3 or not (url := os.environ.get("REDIS_URL")):
        sys.exit(__doc__)
    client_class: Any = redis.RedisCluster if os.environ.get("REDIS_CLUSTER") else redis.Redis
    consume_list(client_class.from_url(url, protocol=2), *sys.argv[1:])
