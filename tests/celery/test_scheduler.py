"""The scheduler, with the data that Redis holds after its clock has moved back."""

from datetime import timedelta

import pytest
from redbeat import RedBeatSchedulerEntry

from exporter.celery.app import App
from exporter.celery.broker import configure_broker
from exporter.celery.config import CeleryConfigDev
from exporter.celery.scheduler import (
    ENTRY_NAME,
    ReconnectingScheduler,
    is_beat_running,
    write_schedule,
)
from exporter.ledger.keys import MAP_QUEUE
from exporter.settings import load_settings
from tests.support import KEY_SPACE

PERIOD = 600
ENTRY_KEY = KEY_SPACE.schedule_prefix + ENTRY_NAME
SCHEDULE_KEY = f"{KEY_SPACE.schedule_prefix}:schedule"
LOCK_KEY = KEY_SPACE.get_beat_lock_key()


@pytest.fixture
def app(shared_redis):
    shared_redis.flushall()
    redis_url = f"redis://127.0.0.1:{shared_redis.get_connection_kwargs()['port']}/0"
    with App(config_source=CeleryConfigDev, set_as_current=False) as app:
        configure_broker(app, load_settings({"redis_url": redis_url}))
        write_schedule(app, PERIOD)
        yield app
        app.redbeat_redis.connection_pool.disconnect()


def test_an_unchanged_entry_is_not_postponed(app, shared_redis):
    shared_redis.zadd(SCHEDULE_KEY, {ENTRY_KEY: 1})
    write_schedule(app, PERIOD)
    assert shared_redis.zscore(SCHEDULE_KEY, ENTRY_KEY) == 1


def test_an_entry_that_is_not_due_does_not_run(app, shared_redis):
    ReconnectingScheduler(app).tick()
    assert shared_redis.llen(MAP_QUEUE) == 0


@pytest.mark.parametrize("future_field", ["last_run_at", "score"])
def test_an_entry_in_the_future_runs_once_immediately(app, shared_redis, future_field):
    future_time = app.now() + timedelta(hours=1)
    if future_field == "score":
        shared_redis.zadd(SCHEDULE_KEY, {ENTRY_KEY: future_time.timestamp()})
    else:
        RedBeatSchedulerEntry.from_key(ENTRY_KEY, app=app).reschedule(future_time)
        shared_redis.zadd(SCHEDULE_KEY, {ENTRY_KEY: 1})
    scheduler = ReconnectingScheduler(app)
    for _ in range(2):
        scheduler.tick()
        assert shared_redis.llen(MAP_QUEUE) == 1


@pytest.mark.parametrize("observer", ["standby", "worker"])
def test_the_ttl_of_an_abandoned_lock_is_capped_but_never_extended(app, shared_redis, observer):
    for ttl_seconds, max_ttl_seconds in (3600, 10), (5, 5):
        shared_redis.set(LOCK_KEY, "token of a killed beat", ex=ttl_seconds)
        if observer == "standby":
            ReconnectingScheduler(app).tick()
        else:
            assert is_beat_running(app)
        assert 0 < shared_redis.ttl(LOCK_KEY) <= max_ttl_seconds
