import threading

import pytest
import redis

from exporter.pipeline.pool_retry import call_with_pool_retry


def test_a_call_waits_for_a_free_connection_and_raises_any_other_error(shared_redis):
    port = shared_redis.get_connection_kwargs()["port"]
    with redis.Redis("127.0.0.1", port, max_connections=1, retry=None) as client:
        pool = client.connection_pool
        threading.Timer(0.2, pool.release, [pool.get_connection()]).start()
        assert call_with_pool_retry(client.incr, "counter") == 1
        with pytest.raises(redis.ResponseError, match="WRONGTYPE"):
            call_with_pool_retry(client.llen, "counter")
