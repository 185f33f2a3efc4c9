"""Progress bars that look like PyMC's own."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import wraps
from time import monotonic
from typing import Any

from pymc.progress_bar import create_simple_progress
from rich.markup import escape

PATIENCE = 1.5  # seconds after which work that is usually quick gets a bar


class _Bar:
    """It appears at the first `tick` after its `delay`."""

    def __init__(self, enabled: bool, description: str, total: int | None, delay: float) -> None:
        self.enabled, self.description, self.total = enabled, description, total
        self.due, self.done, self.stack = monotonic() + delay, 0, ExitStack()
        self.shown: Any = None

    def tick(self) -> None:
        if self.shown is None and self.enabled and monotonic() >= self.due:
            self.shown = create_simple_progress(True)
            self.stack.enter_context(self.shown)
            self.task = self.shown.add_task(escape(self.description), completed=0, total=self.total)

    def advance(self, count: int = 1) -> None:
        self.done += count
        self.tick()
        if self.shown is not None:
            self.shown.advance(self.task, count)

    def update(self, description: str, **changes: Any) -> None:
        self.description = description
        if self.shown is not None:
            self.shown.update(self.task, description=escape(description), **changes)


_CURRENT: ContextVar[_Bar | None] = ContextVar("bar", default=None)


def tick() -> None:
    """Called by all numerical work, so that a bar can appear without a thread to time it."""
    if bar := _CURRENT.get():
        bar.tick()


def doing(description: str) -> None:
    """Say what the work has come to."""
    if bar := _CURRENT.get():
        bar.update(description)


@contextmanager
def progress(
    enabled: bool, description: str, total: int | None = None, delay: float = 0.0
) -> Iterator[Callable[..., None]]:
    """Show a progress bar for the length of a ``with`` block. Inside another, it shares that one.

    Parameters
    ----------
    enabled : bool
        Whether to show anything.
    description : str
        What is being done.
    total : int, optional
        The number of steps, if it is known.
    delay : float
        Seconds before it appears.

    Yields
    ------
    callable
        ``advance(n=1)``, to call after `n` steps.
    """
    if outer := _CURRENT.get():
        before, done = outer.description, 0

        def advance(count: int = 1) -> None:
            nonlocal done
            done += count
            outer.update(f"{description}: {done:,} of {total:,}" if total else description)
            outer.tick()

        yield advance
        outer.update(before)
        return
    bar = _Bar(enabled, description, total, delay)
    with bar.stack, _CURRENT.set(bar):
        bar.tick()
        yield bar.advance
        # Work that ends early, or had no known length, is complete all the same.
        bar.update(description, completed=bar.done or 1, total=bar.done or 1, refresh=True)


def waiting(enabled: bool, description: str) -> Any:
    """A bar for work that is usually over before one would be worth showing."""
    return progress(enabled, description, delay=PATIENCE)


def patiently[**P, T](description: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """`waiting`, for the whole of a function that takes `progressbar=`."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        @wraps(function)
        def call(*arguments: P.args, **options: P.kwargs) -> T:
            with waiting(bool(options.get("progressbar", True)), description):
                return function(*arguments, **options)

        return call

    return decorate
