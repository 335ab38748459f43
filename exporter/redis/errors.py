"""Classifies and describes Redis errors."""

import re

import redis

from exporter.settings.key_prefix import HASH_TAG_REMEDY

CONNECTION_ERRORS = (redis.ConnectionError, redis.TimeoutError)
OUT_OF_MEMORY_MESSAGE = (
    "Redis is out of memory (OOM); raise its maxmemory, or lower max_queue_length"
)
UNREACHABLE_MESSAGE = "Redis cannot be reached"
MISSING_HASH_TAG_MESSAGE = f"Redis is a cluster, so all keys must share a slot; {HASH_TAG_REMEDY}"
WRITE_REFUSAL_MESSAGES = {
    "OOM": OUT_OF_MEMORY_MESSAGE,
    "MISCONF": (
        "Redis refuses writes because it cannot save to disk (MISCONF); "
        "fix the disk error in its log, such as a full or read-only volume"
    ),
    "NOREPLICAS": (
        "Redis refuses writes because too few replicas are in sync (NOREPLICAS); "
        "restore its replicas, or lower min-replicas-to-write"
    ),
    "READONLY": (
        "Redis refuses writes because it is a read-only replica (READONLY); "
        "unless a failover is in progress, set redis_url to its primary"
    ),
    "CROSSSLOT": (
        f"Redis refuses multi-key scripts because it is sharded (CROSSSLOT); {HASH_TAG_REMEDY}"
    ),
}
"""By error code."""
TLS_REMEDIES = {
    "self-signed certificate|unable to get local issuer": "set ssl_ca_certs to the CA's PEM file",
    "ALERT_CERTIFICATE_REQUIRED": "set ssl_certfile and ssl_keyfile to a client certificate",
}
"""By a pattern of OpenSSL's message."""
SCRIPT_ACL_ERROR_PATTERN = "The user executing the script|ACL failure in script"
"""A command that the ACL denies inside a script has the code ERR, not NOPERM."""
NON_LOCAL_KEY_ERROR = "access a non local key"
SELECT_ERROR_PATTERN = "SELECT is not allowed in cluster mode|DB index is out of range"


class TlsMismatchError(redis.ConnectionError):
    """The server uses TLS and the client does not, or the reverse. The message names the remedy."""


class SlotMigrationError(redis.ConnectionError):
    """The cluster is moving the deployment's keys to another node."""

    def __init__(self) -> None:
        super().__init__(
            "Redis is migrating the slot of key_prefix, which pauses the deployment; "
            "if the migration was interrupted, run `redis-cli --cluster fix`"
        )


def find_redis_error(error: BaseException | None) -> redis.RedisError | None:
    """Return the Redis error in the chain of `error`, which Celery or kombu may have wrapped."""
    while error is not None and not isinstance(error, redis.RedisError):
        error = error.__cause__ or error.__context__
    return error


def is_access_refused(error: BaseException) -> bool:
    """Whether Redis is reachable, but unusable with this login, TLS setup or release."""
    return (
        isinstance(error, redis.AuthenticationError | TlsMismatchError)
        or _get_error_code(error) in {"NOPERM", "FORMAT"}
        or bool(re.search(f"CERTIFICATE_VERIFY_FAILED|{SELECT_ERROR_PATTERN}", str(error)))
    )


def is_server_stopped(error: BaseException) -> bool:
    """Whether no process listens on the socket, or the socket does not exist."""
    return isinstance(error.__context__, ConnectionRefusedError | FileNotFoundError)


def is_write_refused(error: BaseException) -> bool:
    """Whether the server's state or topology rules out the ledger's writes."""
    return _get_error_code(error) in WRITE_REFUSAL_MESSAGES


def is_out_of_memory(error: BaseException) -> bool:
    return _get_error_code(error) == "OOM"


def is_pool_exhausted(error: BaseException) -> bool:
    """Whether a command was not sent because all of this process's connections were in use."""
    return isinstance(error, redis.ConnectionError) and str(error).startswith(
        ("Too many connections", "No connection available")
    )


def describe_wrong_type(key: str, actual_type: str, expected_type: str) -> str:
    return (
        f"{key} has the type {actual_type} in Redis, but queue_type is {expected_type}; "
        "drain it with its consumer, or change queue_key or queue_type"
    )


def describe_redis_error(error: BaseException) -> str:
    """Return one line with the cause, and with a remedy only if the error identifies one."""
    error_code, message = _get_error_code(error), _extract_message(error)
    if error_code in WRITE_REFUSAL_MESSAGES:
        return WRITE_REFUSAL_MESSAGES[error_code]
    if error_code == "NOPERM" or re.search(SCRIPT_ACL_ERROR_PATTERN, message):
        return (
            f"Redis denied access (NOPERM): {message}; "
            "grant the user of redis_url the ACL rules in docs/redis.rst"
        )
    if error_code == "FORMAT":
        return message.removeprefix("FORMAT ")
    if (
        error_code == "MOVED" or NON_LOCAL_KEY_ERROR in message
    ):  # `ClusterConnection` raises neither.
        return MISSING_HASH_TAG_MESSAGE
    if re.search(SELECT_ERROR_PATTERN, message):
        return f"Redis has no such database ({message}); use /0 in the URL, and set key_prefix"
    if isinstance(error, TlsMismatchError | SlotMigrationError):
        return message
    if isinstance(error, redis.AuthenticationError):
        return "Redis refused the user name or password; check redis_url"
    if is_pool_exhausted(error):
        return "all connections to Redis are in use; raise redis_pool_max_connections"
    if isinstance(error, (*CONNECTION_ERRORS, OSError)):
        for pattern, remedy in TLS_REMEDIES.items():
            if re.search(pattern, message):
                return f"{UNREACHABLE_MESSAGE}: {message}; in the Redis URL, {remedy}"
        return f"{UNREACHABLE_MESSAGE}: {message}"
    return f"Redis returned an error: {message}"


def _get_error_code(error: BaseException) -> str:
    """Return the first word of the server's error reply, or "" if there was no reply."""
    # Both kinds of connection to a primary convert this reply to a ConnectionError.
    if isinstance(error, redis.ConnectionError) and isinstance(
        error.__context__, redis.ReadOnlyError
    ):
        return "READONLY"
    if "do not hash to the same slot" in str(error):  # Inside a script, its code is ERR.
        return "CROSSSLOT"
    return getattr(error, "status_code", None) or ""


def _extract_message(error: BaseException) -> str:
    """Return the error's text without what redis-py and the script engine add to it."""
    # A pipeline's error quotes its command, which may hold records.
    message = re.sub(r"(?s)^Command # \d+ \(.*\) of pipeline caused error: ", "", str(error))
    message = re.sub(r" script: (\w+, )?on @user_script.*", "", message).rstrip(".")
    # A failed discovery lists each sentinel client with all its options.
    return re.sub(r"<redis\.client\..*?> - \S+: ", "", message)
