"""Shows the media package's notes and progress on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from vsrnvfi.media.reporter import Reporter


class ConsoleReporter(Reporter):
    def print_note(self, note: str) -> None:
        typer.echo(note, err=True)

    @contextmanager
    def show_progress(self, description: str, total: int) -> Iterator[Callable[[int], None]]:
        columns = *Progress.get_default_columns(), MofNCompleteColumn()
        with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
            task = bar.add_task(description, total=total)
            yield lambda count: bar.update(task, completed=count)
            bar.update(task, completed=total)
