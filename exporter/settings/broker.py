"""The variable that moves the broker away from `redis_url`."""

import os

from exporter.settings import Settings, SettingsError, read_variable
from exporter.settings.redis_address import RedisAddress, apply_key_prefix, parse_redis_address

BROKER_VARIABLE = "CELERY_BROKER_URL"
"""Celery's `-b` sets it too."""


def unquote_broker_variable() -> str:
    """Return the variable without quotes, and store it so, because Celery reads it directly."""
    broker_url = read_variable(BROKER_VARIABLE)
    if BROKER_VARIABLE in os.environ:
        os.environ[BROKER_VARIABLE] = broker_url
    return broker_url


def parse_broker_override(settings: Settings) -> RedisAddress | None:
    """Return the broker's address, or None unless the variable names a Redis server."""
    override_url = unquote_broker_variable()
    if override_url and settings.state_dir:
        raise SettingsError(
            f"state_dir (from {settings.get_value_source('state_dir')}) and a broker (from -b or "
            f"{BROKER_VARIABLE}) are set together: keep one"
        )
    if not override_url.startswith(("redis:", "rediss:", "sentinel:")):
        return None
    try:
        return apply_key_prefix(parse_redis_address(override_url), settings.key_prefix)
    except ValueError as error:
        raise SettingsError(f"the broker (from -b or {BROKER_VARIABLE}) {error}") from None
