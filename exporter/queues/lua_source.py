"""Reads the Lua files of the record queues."""

from importlib.resources import files


def read_lua(name: str) -> str:
    return (files(__package__) / "lua" / f"{name}.lua").read_text(encoding="utf-8")
