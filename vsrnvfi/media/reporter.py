"""The interface through which this package reports to the user. It prints nothing itself."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext


class Reporter:
    """Discards all reports. The command line overrides both methods."""

    def print_note(self, note: str) -> None:
        """Report a sentence about the source, or about what the output does not keep."""

    def show_progress(self, description: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
        """Return a context for one task, which gives a function that sets the completed count out of `total`."""
        return nullcontext(lambda _: None)
