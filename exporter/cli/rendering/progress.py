"""The progress bar of the commands that wait for reads."""

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from exporter.cli.rendering.console import stderr_console


def create_progress_bar() -> Progress:
    """It is shown only on a terminal, and is erased at the end."""
    return Progress(
        BarColumn(30),
        TaskProgressColumn(),
        TextColumn("{task.description}"),
        TimeRemainingColumn(),
        TextColumn("left"),
        console=stderr_console,
        transient=True,
        disable=not stderr_console.is_interactive,
    )
