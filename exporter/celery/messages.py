"""Validates broker messages. kombu and Celery crash on a malformed one, or log its content."""

import inspect
import logging
from annotationlib import Format
from collections.abc import Collection, Mapping
from functools import cache
from typing import Annotated, Any

import kombu
from celery import Task
from kombu.matcher import match
from kombu.transport import virtual
from kombu.utils import json
from msgspec import Meta, Struct, ValidationError, convert

from exporter.celery.format_1_messages import convert_arguments

log = logging.getLogger(__name__)

type _TimeLimit = Annotated[float, Meta(ge=0, le=1e9)] | None


class MalformedMessageError(Exception):
    """The text names the defect, and never quotes the message, which may hold a secret."""


class _Properties(Struct):
    delivery_tag: str | int
    delivery_info: dict[str, Any] | None = None


class _Envelope(Struct):
    body: str
    properties: _Properties
    headers: dict[str, Any] | None = None


class _Workflow(Struct):
    callbacks: list[dict[str, Any]] | None = None
    errbacks: list[dict[str, Any]] | None = None
    chain: list[dict[str, Any]] | None = None
    chord: dict[str, Any] | None = None


class _TaskHeaders(_Workflow, kw_only=True):
    task: str
    id: str
    shadow: str | None = None
    retries: int | None = None
    timelimit: tuple[_TimeLimit, _TimeLimit] | None = None
    stamped_headers: list[str] | None = None
    stamps: dict[str, Any] | None = None


class _Protocol1Task(_TaskHeaders, kw_only=True):
    """Celery's task protocol 1 has the headers' fields in the body."""

    args: list[Any] = []
    kwargs: dict[str, Any] = {}


class _ReplyAddress(Struct):
    exchange: str
    routing_key: str


class _ControlHeaders(Struct):
    clock: int | None = None


class _ControlCommand(Struct, forbid_unknown_fields=True):
    method: str
    arguments: dict[str, Any] | None = None
    destination: list[str] | str | None = None
    pattern: str | None = None
    matcher: str | None = None
    ticket: str | None = None
    reply_to: _ReplyAddress | None = None


def validate_envelope(entry: bytes, channel: virtual.Channel) -> None:
    """Raise `MalformedMessageError` unless `entry` is a kombu message with a JSON body."""
    # The decoders raise many types, such as RecursionError, and none of them does I/O.
    try:
        envelope = json.loads(entry.decode())
    except Exception:
        raise MalformedMessageError("it is not JSON in UTF-8") from None
    _convert_part(envelope, _Envelope, "envelope")
    try:
        message = channel.Message(envelope, channel=channel, accept={"application/json"})
        message.decode()
    except Exception:
        raise MalformedMessageError("its body cannot be decoded as JSON") from None
    if message.errors:
        raise MalformedMessageError("its body cannot be decompressed")


def validate_task(message: kombu.Message, tasks: Mapping[str, Task]) -> None:
    """Raise `MalformedMessageError` unless `message` fits the signature of one of `tasks`."""
    if "task" in message.headers:
        task_name = _convert_part(message.headers, _TaskHeaders, "task header").task
        body_type: Any = tuple[list[Any], dict[str, Any], _Workflow | None]
        args, kwargs, _ = _convert_part(message.payload, body_type, "task body")
    else:
        body = _convert_part(message.payload, _Protocol1Task, "task body")
        task_name, args, kwargs = body.task, body.args, body.kwargs
    if task_name not in tasks:
        raise MalformedMessageError("it names an unknown task")
    try:
        # The task ignores a message of ledger format 1 whose arguments convert to None.
        if (current_kwargs := convert_arguments(kwargs)) is not None:
            _get_signature(tasks[task_name]).bind(*args, **current_kwargs)
    except TypeError:
        raise MalformedMessageError(f"its arguments do not match those of {task_name}") from None


def validate_control_command(message: kombu.Message, method_names: Collection[str]) -> None:
    """Raise `MalformedMessageError` unless `message` calls one of `method_names`."""
    _convert_part(message.headers, _ControlHeaders, "command header")
    command = _convert_part(message.payload, _ControlCommand, "command")
    if command.method not in method_names:
        raise MalformedMessageError("it names an unknown command")
    if command.pattern and command.matcher:
        try:
            match("", command.pattern, command.matcher)
        except Exception:  # Each matcher has its own error types.
            raise MalformedMessageError("its pattern or matcher is invalid") from None


def log_dropped_message(location: str, reason: object) -> None:
    log.warning("Dropped a malformed message from %s: %s. No records are lost.", location, reason)


@cache
def _get_signature(task: Task) -> inspect.Signature:
    return inspect.signature(task.run, annotation_format=Format.STRING)


def _convert_part[T](value: object, schema: type[T], part_name: str) -> T:
    try:
        return convert(value, schema)
    except ValidationError as error:
        # Apart from the name of an unknown field, msgspec's text comes from the schema.
        detail = "unknown field" if "unknown field" in str(error) else error
        raise MalformedMessageError(f"its {part_name} is invalid ({detail})") from None
    except UnicodeError:
        raise MalformedMessageError(f"its {part_name} has an unpaired surrogate") from None
