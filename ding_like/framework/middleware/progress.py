"""Progress on standard output: a bar in a terminal or a notebook, and plain lines anywhere else."""

import datetime
import html
import math
import statistics
import sys
from collections import deque
from collections.abc import Sequence
from typing import Any

from ding_like.framework.context import RLContext
from ding_like.utils.stopwatch import clock
from ding_like.utils.streams import isolated_randomness

_SECONDS_PER_REDRAW, _SECONDS_PER_LINE = 0.25, 5.0
_UNITS = {"env_step": "step", "train_iter": "update"}


class ProgressDisplay:
    def __init__(self, enabled: bool, counters: Sequence[str] = ("env_step", "train_iter")) -> None:
        """The first of the context's `counters` is shown. Any of them may have a limit."""
        self.enabled, self.counters = enabled, counters
        self._bar: Any = None
        self._due = math.inf
        self._history: deque[tuple[float, dict[str, int]]] = deque()

    def start(self, ctx: RLContext) -> None:
        if not self.enabled:
            return
        if NotebookBar.can_show():
            self._bar = NotebookBar()
        elif sys.stdout is not None and sys.stdout.isatty():
            with isolated_randomness():  # Importing rich draws from `random`, and a terminal must not change the run.
                self._bar = _start_bar()
        self._began = clock(), self._counts(ctx)
        self._history = deque([self._began], maxlen=20 if self._bar else 2)
        self._due = 0.0 if self._bar else clock() + _SECONDS_PER_LINE

    def update(self, ctx: RLContext, returns: Sequence[float], last: bool = False) -> None:
        now = clock()
        if self._due == math.inf or (now < self._due and not last):
            return
        self._due = now + (_SECONDS_PER_REDRAW if self._bar else _SECONDS_PER_LINE)
        self._history.append((now, counts := self._counts(ctx)))
        then, earlier = self._began if last else self._history[0]
        elapsed = max(now - then, 1e-9)
        speeds, shown = {name: (count - earlier[name]) / elapsed for name, count in counts.items()}, self.counters[0]
        speed = f"{speeds[shown]:.2g}" if 0 < speeds[shown] < 10 else f"{speeds[shown]:,.0f}"
        parts = [f"{_UNITS[shown]} {counts[shown]:,}", f"{speed} {_UNITS[shown]}s/s"]
        if returns:
            parts.append(f"return {statistics.fmean(returns):.4g}")
        if ctx.last_eval_value > -math.inf:
            parts.append(f"eval {ctx.last_eval_value:.4g}")
        limits = {counter: limit for counter, limit in ctx._run.limits.items() if 0 < limit < math.inf}
        seconds = [
            (limit - getattr(ctx, counter)) / speeds[counter] for counter, limit in limits.items() if speeds[counter]
        ]
        if seconds and not last:
            parts.append(f"{datetime.timedelta(seconds=round(min(max(min(seconds), 0), 1e9)))} left")
        if self._bar is None:
            print("  ".join(parts), flush=True)
        else:
            share = max((getattr(ctx, counter) / limit for counter, limit in limits.items()), default=0)
            self._bar.update(
                0, description="  ".join(parts), completed=share, total=1 if limits else None, refresh=True
            )

    def _counts(self, ctx: RLContext) -> dict[str, int]:
        return {counter: getattr(ctx, counter) for counter in self.counters}

    def close(self) -> None:
        bar, self._bar, self._due = self._bar, None, math.inf
        if bar is not None:
            bar.stop()


class NotebookBar:
    """Plain HTML that replaces itself, so it needs no widgets. Its methods are those of rich's bar."""

    def __init__(self) -> None:
        self._show = sys.modules["IPython.display"].DisplayHandle()
        self._show.display({"text/plain": ""}, raw=True)

    @staticmethod
    def can_show() -> bool:
        shell = sys.modules["IPython"].get_ipython() if "IPython.display" in sys.modules else None
        return type(shell).__module__.startswith(("ipykernel", "google.colab"))

    def update(self, _task: int, description: str, completed: float, total: float | None, refresh: bool) -> None:
        value = f' value="{min(completed, 1):.3f}"' if total else ""
        page = f'<progress{value}></progress> <span style="white-space: pre">{html.escape(description)}</span>'
        self._show.update({"text/html": page, "text/plain": description}, raw=True)

    def stop(self) -> None:
        """The last state stays in the cell's output."""


def _start_bar() -> Any:
    """Return a bar that is showing, or None if the terminal cannot redraw one."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn
    from rich.table import Column

    console = Console()
    if not console.is_interactive:
        return None
    text = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True))
    # Rich prints what it redirects above the bar, which would take messages away from `2>errors.txt`.
    shares_terminal = sys.stderr is not None and sys.stderr.isatty()
    columns = BarColumn(bar_width=None), text
    bar = Progress(*columns, console=console, auto_refresh=False, expand=True, redirect_stderr=shares_terminal)
    bar.add_task("", total=None)
    bar.start()
    return bar
