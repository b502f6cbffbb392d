"""Shows on standard error how far a run has come. It draws only when told to, so never while a local trial is timed."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from inferlap.report.text import plain, plain_lines

_LINE_EVERY_SECS = 30.0
_REDRAW_EVERY_SECS = 0.1


class ProgressDisplay:
    """Counts a run's finished cases. This base class shows only warnings; its subclasses show the progress too."""

    def __init__(self) -> None:
        self.total = 0
        self.done = 0
        self._began = time.monotonic()

    def expect(self, cases: int) -> None:
        """Adds that many cases to the total."""
        if not self.total:
            self._began = time.monotonic()  # Starting Ray says nothing about the time that a case takes.
        self.total += cases

    def say(self, text: str) -> None:
        """Prints a line that stays on the screen."""

    def warn(self, text: str) -> None:
        """Prints a warning, even where progress is not shown."""
        logging.getLogger("inferlap").warning(plain_lines(text))

    def show(self, under_way: float, doing: str, *, milestone: bool = False) -> None:
        """Shows the progress and what is being done, if it is time to.

        `under_way` is the finished share of the running cohorts, in cases. A log gets a line for each milestone.
        """

    def _time_left(self, under_way: float) -> str:
        if not (finished := self.done + under_way) or self.done >= self.total:
            return ""
        secs = (time.monotonic() - self._began) * (self.total - finished) / finished
        return f"{timedelta(seconds=round(secs))} left"


class _LogLines(ProgressDisplay):
    """Shows progress in a batch log: a line per cohort, and a sign of life during a long one."""

    def __init__(self) -> None:
        super().__init__()
        self._shown_at = self._began

    def say(self, text: str) -> None:
        with suppress(OSError):  # A log that nobody reads any more, as after `| head`, is no reason to stop measuring.
            print(plain_lines(text), file=sys.stderr, flush=True)

    def warn(self, text: str) -> None:
        self.say(text)

    def show(self, under_way: float, doing: str, *, milestone: bool = False) -> None:
        if milestone or time.monotonic() - max(self._began, self._shown_at) >= _LINE_EVERY_SECS:
            self._shown_at = time.monotonic()
            parts = (f"[{self.done}/{self.total}] {plain(doing)}", self._time_left(under_way))
            self.say(", ".join(filter(None, parts)))


class _ProgressBar(ProgressDisplay):
    """Shows progress in a terminal, as a bar that vanishes at the end."""

    def __init__(self) -> None:
        from rich.progress import BarColumn, Progress, TextColumn
        from rich.table import Column

        from inferlap.report.terminal import plain_console

        super().__init__()
        self.bar = Progress(
            BarColumn(bar_width=20),
            TextColumn("{task.fields[count]}", markup=False),
            TextColumn("{task.description}", markup=False, table_column=Column(ratio=1, no_wrap=True)),
            console=plain_console(stderr=True),
            auto_refresh=False,
            transient=True,
            expand=True,
            redirect_stdout=False,
        )
        self._task = self.bar.add_task("", total=None, count="")
        self._shown_at = 0.0

    def say(self, text: str) -> None:
        self.bar.console.print(plain_lines(text))

    def warn(self, text: str) -> None:
        self.bar.console.print(plain_lines(text), style="yellow")

    def show(self, under_way: float, doing: str, *, milestone: bool = False) -> None:
        if time.monotonic() - self._shown_at >= _REDRAW_EVERY_SECS:
            self._shown_at = time.monotonic()
            count = "  ".join(filter(None, (f"{self.done}/{self.total}", self._time_left(under_way))))
            self.bar.update(
                self._task,
                completed=self.done + under_way,
                total=self.total,
                description=plain(doing),
                count=count,
                refresh=True,
            )


@contextmanager
def progress_display(shown: bool) -> Iterator[ProgressDisplay]:
    """Yields the meter that suits standard error, or one that only warns if progress is not to be `shown`."""
    if shown and sys.stderr.isatty():
        drawn = _ProgressBar()
        with drawn.bar:
            yield drawn
    else:
        yield _LogLines() if shown else ProgressDisplay()
