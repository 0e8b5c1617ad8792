"""Progress and error reporting for both command lines. Standard output is reserved for results."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress


def track_progress[T](items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Yield `items` while drawing a progress bar on standard error."""
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        yield from bar.track(items, total, description=description)


@contextmanager
def report_user_errors(*error_types: type[Exception]) -> Iterator[None]:
    """Report errors in the user's input in one line, with no traceback, and exit with status 1."""
    expected_types: tuple[type[Exception], ...] = ValueError, OSError, MemoryError, *error_types
    try:
        yield
    except expected_types as error:
        typer.echo(f"Error: {str(error).strip()}", err=True)
        raise typer.Exit(1) from None
