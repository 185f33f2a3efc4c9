"""Progress bars that look like PyMC's own."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from pymc.progress_bar import create_simple_progress
from rich.markup import escape

_DESCRIBE: ContextVar[Callable[[str], None] | None] = ContextVar("describe", default=None)


def doing(description: str) -> None:
    """Say on the innermost bar what the work has come to."""
    if describe := _DESCRIBE.get():
        describe(description)


@contextmanager
def progress(
    enabled: bool, description: str, total: int | None = None
) -> Iterator[Callable[..., None]]:
    """Show a progress bar for the length of a ``with`` block.

    Parameters
    ----------
    enabled : bool
        Whether to show anything.
    description : str
        What is being done.
    total : int, optional
        The number of steps, if it is known.

    Yields
    ------
    callable
        ``advance(n=1)``, to call after `n` steps.
    """
    bar = create_simple_progress(enabled)
    with bar:  # PyMC's silent bar gives None to `as`
        task = bar.add_task(escape(description), completed=0, total=total)
        done = 0

        def advance(n: int = 1) -> None:
            nonlocal done
            done += n
            bar.advance(task, n)

        with _DESCRIBE.set(lambda text: bar.update(task, description=escape(text))):
            yield advance
        # Work that ends early, or had no known length, is complete all the same.
        bar.update(
            task,
            description=escape(description),
            completed=done or 1,
            total=done or 1,
            refresh=True,
        )
