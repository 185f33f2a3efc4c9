"""The log-determinant of a conditional autoregression, as a function of its one correlation."""

from functools import cached_property

import numpy as np
from numpy.polynomial import Chebyshev

from pymc_asymptotics.numerics.linalg.cholesky import SparseCholesky, sparse_cholesky

WIDTH, ORIGIN = 3.0, -0.5  # of the panels in t; the first reaches a correlation of 0.987
PANELS = range(-4, 4)  # beyond, 1 - |alpha| is under 2e-10, and the function is linear in t
DEGREES = (8, 16, 32)  # poles are pi / 2 off the real line, so the last leaves 2.5 ** -32
SLOTS_AT_ONCE = 2**18


class LogDeterminant:
    """log det(D - tanh(t) W), for symmetric weights W >= 0 whose row sums are D.

    Sparse factorisations at Chebyshev points give it to rounding, with every derivative. A panel
    is made when it is first read, and any number of points then cost next to nothing.
    """

    def __init__(self, rows: np.ndarray, columns: np.ndarray, weights: np.ndarray) -> None:
        """W is given by its lower triangle."""
        self.size, off = int(rows.max(initial=0)) + 1, rows != columns
        self._ends, each = (rows[off], columns[off]), np.r_[weights, weights[off]]
        self._degrees = np.bincount(np.r_[rows, columns[off]], each, self.size)
        self._links = np.r_[np.bincount(rows[~off], weights[~off], self.size), weights[off]]
        self._panels: dict[int, Chebyshev] = {}

    @cached_property
    def _plan(self) -> SparseCholesky:
        each = np.arange(self.size)
        rows, columns = (np.r_[each, end] for end in self._ends)
        return sparse_cholesky(rows, columns, self.size)

    def exact(self, t: np.ndarray) -> np.ndarray:
        results, step = [], max(SLOTS_AT_ONCE // self._plan.slots, 1)
        for start in range(0, len(t), step):
            values = -np.tanh(t[start : start + step, None]) * self._links
            values[:, : self.size] += self._degrees
            results.append(2 * np.log(self._plan.factor(values).diagonal).sum(-1))
        return np.concatenate(results)

    def _panel(self, index: int) -> Chebyshev:
        if index not in self._panels:
            self._panels[index] = self._fitted(index) if index in PANELS else self._tail(index)
        return self._panels[index]

    def _fitted(self, index: int) -> Chebyshev:
        ends = ORIGIN + WIDTH * np.array([index, index + 1])
        t = ends.mean() + WIDTH / 2 * np.cos(np.linspace(0, np.pi, DEGREES[-1] + 1))
        noise = 1e-15 * self.size + 1e-17 * np.exp(2 * np.abs(ends).max())
        values, known = np.zeros(len(t)), np.zeros(len(t), bool)
        for degree in DEGREES:
            new = ~known & (np.arange(len(t)) % (DEGREES[-1] // degree) == 0)
            values[new], known = self.exact(t[new]), known | new
            series = Chebyshev.fit(t[known], values[known], degree, ends)
            if np.abs(series.coef[-2:]).max() < noise:
                break
        return series

    def _tail(self, index: int) -> Chebyshev:
        """Each eigenvalue that vanishes takes 2 off the slope."""
        last, edge = (PANELS[-1], index) if index > 0 else (PANELS[0], PANELS[0])
        t, series = ORIGIN + WIDTH * edge, self._panel(last)
        slope = 2 * np.round(series.deriv()(t) / 2)
        return Chebyshev([series(t) - slope * t, slope])

    def __call__(self, t: np.ndarray, order: int = 0) -> np.ndarray:
        """The derivative of this order."""
        t = np.asarray(t, float)
        indices = np.clip(np.floor((t - ORIGIN) / WIDTH), PANELS[0] - 1, PANELS[-1] + 1)
        result = np.full(t.shape, np.nan)
        for index in np.unique(indices[np.isfinite(t)]):
            own = indices == index
            result[own] = self._panel(int(index)).deriv(order)(t[own])
        return result
