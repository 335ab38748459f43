"""Reads the YAML config file.

Every scalar stays text, since YAML's implicit types would convert `off`, `0123` and `2027-01-01`.
Values are built from parser events, so that each limit stops the parser as soon as it is exceeded.
Error messages give the line number but never its text, which may hold a secret.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import yaml

from exporter.settings.declarations import DECLARATIONS, RawSetting, SettingsError
from exporter.settings.parsers import LIST_SEPARATORS, RawValue, describe_unknown_key

MAX_FILE_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_PERCENT_SIGN_COUNT = 10_000
"""libyaml compares each %TAG directive with all earlier ones before it yields an event."""
# These two limits count an aliased value at each use.
MAX_VALUE_COUNT = 100_000
MAX_CHARACTER_COUNT = 5_000_000
NULL_VALUES = {"~", "null", "Null", "NULL"}


def read_config_file(path: Path) -> dict[str, RawSetting]:
    """Return the settings that have a non-empty value in the file."""
    return parse_config_content(path, read_config_content(path))


def read_config_content(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise SettingsError(f"{path}: cannot read the file: {error.strerror}") from None


def parse_config_content(path: Path, content: bytes) -> dict[str, RawSetting]:
    """`path` is only for messages."""
    try:
        if len(content) > MAX_FILE_BYTES:
            raise SettingsError(f"{path}: a config file may have at most 1 MB")
        if content.count(b"%") > MAX_PERCENT_SIGN_COUNT:
            raise SettingsError(
                f"{path}: a config file may have at most {MAX_PERCENT_SIGN_COUNT} % characters"
            )
        return _ConfigReader(path, content).read_settings()
    except yaml.MarkedYAMLError as error:
        raise SettingsError(_describe_syntax_error(path, error)) from None
    except yaml.YAMLError:
        raise SettingsError(f"{path}: not readable as text; save it as UTF-8") from None


def _describe_syntax_error(path: Path, error: yaml.MarkedYAMLError) -> str:
    problem = error.problem or ""
    # The parser detects a missing colon or closing quote on a later line than the one at fault.
    is_unterminated = "simple key" in (error.context or "") or "end of stream" in problem
    mark = error.context_mark if is_unterminated else error.problem_mark
    return (
        f"{path} line {mark.line + 1 if mark else 1}: not valid YAML ({problem}); "
        "indent with spaces, not tabs, and quote values that have special characters"
    )


def _get_line_number(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 1


class _AnchoredValue(NamedTuple):
    value: RawValue
    value_count: int
    character_count: int


class _ConfigReader:
    def __init__(self, path: Path, content: bytes) -> None:
        self._path = path
        self._events: Iterator[yaml.Event] = yaml.parse(content, yaml.CBaseLoader)
        self._anchors: dict[str | None, _AnchoredValue] = {}
        self._value_count = 0
        self._character_count = 0

    def read_settings(self) -> dict[str, RawSetting]:
        raw_settings: dict[str, RawSetting] = {}
        for event in self._events:
            if not isinstance(event, yaml.NodeEvent):
                continue
            if isinstance(event, yaml.ScalarEvent) and not event.value:
                continue  # An empty document.
            if not isinstance(event, yaml.MappingStartEvent):
                problem = "expected settings as `name: value`, with a space after the colon"
                raise self._build_error(event, problem)
            if raw_settings:
                raise self._build_error(event, "expected one YAML document; remove the ---")
            raw_settings = dict(self._read_root_mapping())
        return raw_settings

    def _read_root_mapping(self) -> Iterator[tuple[str, RawSetting]]:
        valid_names = DECLARATIONS.keys() - {"app_config"}
        for key in self._read_keys():
            if key.value not in valid_names:
                problem = f"unknown setting {describe_unknown_key(key.value, valid_names)}"
                raise self._build_error(key, problem)
            if (value := self._read_value(next(self._events), depth=1)) != "":
                yield key.value, RawSetting(value, self._format_location(key))

    def _read_keys(self) -> Iterator[yaml.ScalarEvent]:
        """Yield the current mapping's keys. The caller reads each key's value."""
        line_numbers: dict[str, int] = {}
        while not isinstance(key := next(self._events), yaml.MappingEndEvent):
            if not isinstance(key, yaml.ScalarEvent):
                raise self._build_error(
                    key, "expected a name; quote a value that starts with { or ["
                )
            if key.value in line_numbers:
                key_name = describe_unknown_key(key.value, ())
                problem = f"{key_name} is already set on line {line_numbers[key.value]}"
                raise self._build_error(key, problem)
            line_numbers[key.value] = _get_line_number(key)
            yield key

    def _read_value(self, event: yaml.Event, depth: int) -> RawValue:
        """Read the value that starts with `event`."""
        assert isinstance(event, yaml.NodeEvent)
        if isinstance(event, yaml.AliasEvent):
            return self._resolve_alias(event)
        if depth > MAX_DEPTH:
            raise self._build_error(event, f"values may be nested at most {MAX_DEPTH} levels deep")
        initial_value_count, initial_character_count = self._value_count, self._character_count
        self._add_size(event, value_count=1, character_count=0)
        value: RawValue
        if isinstance(event, yaml.ScalarEvent):
            value = self._read_scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._read_sequence(depth)
        else:
            value = self._read_mapping(event, depth)
        if event.anchor:
            self._anchors[event.anchor] = _AnchoredValue(
                value,
                self._value_count - initial_value_count,
                self._character_count - initial_character_count,
            )
        return value

    def _resolve_alias(self, event: yaml.AliasEvent) -> RawValue:
        if not (anchored := self._anchors.get(event.anchor)):
            problem = "an alias must follow its anchor's value; quote a value that starts with *"
            raise self._build_error(event, problem)
        self._add_size(event, anchored.value_count, anchored.character_count)
        return anchored.value

    def _read_scalar(self, event: yaml.ScalarEvent) -> str:
        text: str = event.value
        has_custom_tag = event.tag and event.tag.startswith("!")
        if has_custom_tag or ((event.tag or event.anchor) and not text and not event.style):
            raise self._build_error(event, "quote a value that starts with ! or &")
        # A list may be written as one text, so each separator counts as a value.
        self._add_size(event, sum(map(text.count, LIST_SEPARATORS)), len(text))
        return "" if not event.style and text in NULL_VALUES else text.strip()

    def _read_sequence(self, depth: int) -> list[RawValue]:
        items = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.append(self._read_value(event, depth + 1))
        return items

    def _read_mapping(self, event: yaml.Event, depth: int) -> dict[str, RawValue]:
        mapping = {
            key.value: self._read_value(next(self._events), depth + 1) for key in self._read_keys()
        }
        inherited = mapping.pop("<<", {})
        if not isinstance(inherited, dict):
            raise self._build_error(event, "<< takes one alias of a mapping")
        return inherited | mapping

    def _add_size(self, event: yaml.Event, value_count: int, character_count: int) -> None:
        self._value_count += value_count
        self._character_count += character_count
        if self._value_count > MAX_VALUE_COUNT or self._character_count > MAX_CHARACTER_COUNT:
            raise self._build_error(
                event,
                f"a config file may hold at most {MAX_VALUE_COUNT} values and "
                f"{MAX_CHARACTER_COUNT} characters, with its aliases expanded",
            )

    def _format_location(self, event: yaml.Event) -> str:
        return f"{self._path} line {_get_line_number(event)}"

    def _build_error(self, event: yaml.Event, problem: str) -> SettingsError:
        return SettingsError(f"{self._format_location(event)}: {problem}")
