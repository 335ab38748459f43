"""Starts the private Redis of `run` and `export`."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click
import redis

from exporter.ledger.restart import release_previous_run
from exporter.ledger.scripts import create_script_runner
from exporter.redis.embedded_server import (
    DirectoryLockedError,
    EmbeddedServerError,
    run_embedded_server,
)
from exporter.settings import Settings


@contextmanager
def open_state_directory(settings: Settings, locked_message: str) -> Iterator[None]:
    """Serve `settings.state_dir` during the block. `locked_message` is the error if it is used."""
    try:
        with run_embedded_server(settings.redis_url):
            # The worker reports a Redis error with its remedy.
            scripts = create_script_runner(settings)
            with scripts.redis, suppress(redis.RedisError):
                release_previous_run(scripts)
            yield
    except DirectoryLockedError:
        raise click.ClickException(f"{locked_message}; stop it first") from None
    except EmbeddedServerError as error:
        raise click.ClickException(str(error)) from None
