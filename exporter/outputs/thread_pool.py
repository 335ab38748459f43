"""Runs blocking calls outside gevent's event loop."""

from collections.abc import Callable
from functools import cache

from gevent import monkey
from gevent.threadpool import ThreadPool

MAX_THREADS = 10


@cache
def _get_pool(name: str) -> ThreadPool:
    return ThreadPool(MAX_THREADS)


def run_in_thread[T](function: Callable[[], T], pool_name: str = "") -> T:
    """Call `function` in a thread pool, or directly in a process without gevent.

    A call that can hang needs a `pool_name` of its own, so that it starves no other output.
    """
    if not monkey.is_module_patched("socket"):
        return function()

    # The pool would print the traceback of an exception that `function` raises.
    def capture_outcome() -> tuple[T] | Exception:
        try:
            return (function(),)
        except Exception as error:
            return error

    outcome: tuple[T] | Exception = _get_pool(pool_name).apply(capture_outcome)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome[0]
