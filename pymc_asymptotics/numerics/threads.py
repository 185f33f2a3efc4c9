"""BLAS threads: one for small products, where more only wait on each other, and all for large.

NumPy and SciPy each ship a BLAS whose idle threads spin, so alternating between them, or sharing a
core with another process, makes a 300 by 300 product many times slower than one thread would.
"""

import gc
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any

import numpy as np
import scipy.linalg  # noqa: F401  (loads the BLAS that the controller must find)
from threadpoolctl import ThreadpoolController

LARGE = 3e8  # multiply-adds


@cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


class _Limit:
    """Shared by nested and concurrent calls; the last one out restores the user's settings."""

    def __init__(self) -> None:
        self.lock, self.callers, self.lifted = threading.Lock(), 0, 0
        self.original: list[int] = []
        self.collection = gc.get_threshold()

    @contextmanager
    def changed(self, callers: int, lifted: int) -> Iterator[None]:
        self._apply(callers, lifted)
        try:
            yield
        finally:
            self._apply(-callers, -lifted)

    def _apply(self, callers: int, lifted: int) -> None:
        with self.lock:
            if not self.callers and not self.lifted:
                self.original = [library.num_threads for library in _libraries()]
                self.collection = gc.get_threshold()
            self.callers, self.lifted = self.callers + callers, self.lifted + lifted
            for library, count in zip(_libraries(), self.original, strict=True):
                library.set_num_threads(1 if self.callers and not self.lifted else count)
            # A full collection walks all that PyMC has imported, which takes half as long as a fit.
            young, middle, old = self.collection
            ours = self.callers and not self.lifted
            gc.set_threshold(young * (10 if ours else 1), middle, old)


_LIMIT = _Limit()
_ERRORS: ContextVar[Any] = ContextVar("errors", default=None)  # the user's NumPy error state


@cache
def _keep_freed_memory() -> None:
    """glibc hands freed memory back at once, and each batch's temporaries then fault in again.

    It keeps twice the largest block that it has seen freed, up to 32 MiB (see `man mallopt`).
    This one is never touched, so it takes no memory.
    """
    np.empty(31 * 2**20, np.uint8)


@contextmanager
def numerical_work() -> Iterator[None]:
    """For the length of a public call: one BLAS thread, fewer collections, no float warnings."""
    _keep_freed_memory()
    with _LIMIT.changed(1, 0), _ERRORS.set(_ERRORS.get() or np.geterr()), np.errstate(all="ignore"):
        yield


@contextmanager
def users_settings() -> Iterator[None]:
    """Lifts `numerical_work` while a function that the user wrote runs."""
    with _LIMIT.changed(0, 1), np.errstate(**_ERRORS.get() or {}):
        yield


def threads_for(multiply_adds: float) -> Any:
    """A context in which a large enough job has the user's threads back."""
    return _LIMIT.changed(0, 1) if multiply_adds > LARGE else ExitStack()


def side_by_side[T, R](
    function: Callable[[T], R], pieces: Iterable[T], multiply_adds: float
) -> Iterator[R]:
    """Like `map`, on as many threads as the user gives BLAS if the job is large enough.

    BLAS shares out a product itself, but not the copying and scaling that lead up to it.
    """
    if multiply_adds <= LARGE:
        yield from map(function, pieces)
        return
    context = copy_context()  # it holds NumPy's error state
    with _LIMIT.changed(1, 0), ThreadPoolExecutor(max(_LIMIT.original, default=1)) as pool:
        yield from pool.map(lambda piece: context.copy().run(function, piece), pieces)
