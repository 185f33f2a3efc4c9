"""BLAS threads: one for small products, where more only wait on each other, and all for large.

NumPy and SciPy each ship a BLAS whose idle threads spin, so alternating between them, or sharing a
core with another process, makes a 300 by 300 product many times slower than one thread would.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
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
            self.callers, self.lifted = self.callers + callers, self.lifted + lifted
            for library, count in zip(_libraries(), self.original, strict=True):
                library.set_num_threads(1 if self.callers and not self.lifted else count)


_LIMIT = _Limit()


@contextmanager
def numerical_work() -> Iterator[None]:
    """For the length of a public call: one BLAS thread, and no floating-point warnings."""
    with _LIMIT.changed(1, 0), np.errstate(all="ignore"):
        yield


def threads_for(multiply_adds: float) -> Any:
    """A context in which a large enough job has the user's threads back."""
    return _LIMIT.changed(0, 1) if multiply_adds > LARGE else ExitStack()
