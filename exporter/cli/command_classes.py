"""The click classes that add the settings flags and the examples to every command."""

from functools import cache
from typing import Any, Literal

import click

from exporter.cli.invocation import Invocation
from exporter.settings.flags import build_flags

_get_settings_flags = cache(build_flags)


class Command(click.Command):
    """Passes the settings flags and the feed filters to its callback as one `Invocation`.

    The callback may return an exit code.
    """

    def __init__(
        self,
        *args: Any,
        examples: list[str],
        settings_help: Literal["full", "names", "none"] = "names",
        **options: Any,
    ) -> None:
        """`settings_help` selects how much `--help` shows of each setting."""
        super().__init__(*args, **options)
        self.examples = examples
        self.settings_help = settings_help

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        return [*super().get_params(ctx), *_get_settings_flags()]

    def invoke(self, ctx: click.Context) -> Any:
        flags = {str(flag.name): ctx.params.pop(str(flag.name)) for flag in _get_settings_flags()}
        ctx.params["invocation"] = Invocation(
            {name: value for name, value in flags.items() if value is not None},
            tenant_names=ctx.params.pop("tenant_name", ()),
            source_names=ctx.params.pop("source", ()),
        )
        return super().invoke(ctx)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Options"):
            options = [each for each in super().get_params(ctx) if isinstance(each, click.Option)]
            records = [option.get_help_record(ctx) for option in options]
            formatter.write_dl([record for record in records if record])
        with formatter.section("Examples"):
            for example in self.examples:
                formatter.write(f"  {ctx.command_path} {example}".rstrip() + "\n")
        if self.settings_help != "none":
            with formatter.section("Settings (precedence: file, flag, variable)"):
                self._format_settings(formatter)

    def _format_settings(self, formatter: click.HelpFormatter) -> None:
        flags = _get_settings_flags()
        if self.settings_help == "full":
            formatter.write_dl([(_format_flag(flag), flag.help or "") for flag in flags])
        else:
            formatter.write_text(" ".join(flag.opts[0] for flag in flags))
            formatter.write_paragraph()
            formatter.write_text("`graph-exporter config --help` describes them.")


class Group(click.Group):
    command_class = Command

    def list_commands(self, ctx: click.Context) -> list[str]:
        """List the commands in registration order, not alphabetically."""
        return list(self.commands)


def _format_flag(flag: click.Option) -> str:
    return f"--[no-]{flag.name}" if flag.is_flag else f"--{flag.name} VALUE"
