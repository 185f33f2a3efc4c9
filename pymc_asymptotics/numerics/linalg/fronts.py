"""A supernodal Cholesky factorisation, for patterns whose factor has long columns.

A front is a run of pivots with one set of later neighbours, its border. Its columns of the
factor are a dense panel, so LAPACK does the arithmetic. The panels lie end to end in one array,
each as two blocks in Fortran order, and the selected inverse has the same layout.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from pymc_asymptotics.numerics.linalg.tree import front_work
from pymc_asymptotics.numerics.threads import threads_for

HALVED = 96  # above this order, LAPACK inverts a triangle more slowly than products of its halves


class Front(NamedTuple):
    """`targets` are the slots of the packed lower triangle of `border` by `border`."""

    pivots: slice
    slots: slice
    border: np.ndarray
    targets: np.ndarray

    def panel(self, store: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Views of the pivots' triangle, and of their columns in the border's rows."""
        width = self.pivots.stop - self.pivots.start
        panel = store[self.slots].reshape(-1, width)
        return panel[:width].T, panel[width:].reshape(width, -1).T


class Fronts:
    """A `cholesky.SparseCholesky` that eliminates the nodes in `order`, `widths` at a time."""

    calls = 0  # a batch shares none, so they are counted in `work`

    def __init__(
        self, rows: np.ndarray, columns: np.ndarray, order: np.ndarray, widths: np.ndarray
    ) -> None:
        self.order, self.place, size = order, np.argsort(order), len(order)
        rows, columns = self.place[rows], self.place[columns]
        high, low = np.maximum(rows, columns), np.minimum(rows, columns)
        stops, owner = np.cumsum(widths), np.repeat(np.arange(len(widths)), widths)
        starts, nodes = stops - widths, np.arange(size)
        outside = high >= stops[owner[low]]
        borders = _borders(owner[low[outside]], high[outside], owner, stops)
        lengths = np.array([len(border) for border in borders])
        ends = np.cumsum(widths * (widths + lengths))
        offsets = np.append(0, ends[:-1])
        keys = np.concatenate([k * size + border for k, border in enumerate(borders)])
        skipped = np.cumsum(lengths) - lengths - widths**2

        def row(front: np.ndarray, node: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """A pivot's entry in this row of its front is at `base + stride * pivot`."""
            inside = node < stops[front]
            rank = np.searchsorted(keys, front * size + node) - skipped[front]
            rank = np.where(inside, node - starts[front], rank)
            stride = np.where(inside, widths[front], lengths[front])
            return offsets[front] + rank - stride * starts[front], stride

        base, stride = row(owner[low], high)
        self.entry_slot = base + stride * low
        base, stride = row(owner, nodes)
        self.diagonal_slot = (base + stride * nodes)[self.place]
        self.fronts, upper = [], ~np.tri(lengths.max(), k=-1, dtype=bool)
        for k, border in enumerate(borders):
            later, which = np.unique(owner[border], return_inverse=True)
            base, stride = row(later[:, None], border)
            targets = base[which] + stride[which] * border[:, None]
            spans = slice(int(starts[k]), int(stops[k])), slice(int(offsets[k]), int(ends[k]))
            self.fronts.append(Front(*spans, border, targets[upper[: len(border), : len(border)]]))
        self.slots, self.work = int(ends[-1]), front_work(widths, lengths).sum(dtype=float) / 3

    def factor(self, values: np.ndarray, ridge: np.ndarray | None = None) -> FrontFactor:
        """`values` are at the pattern's entries; `ridge` is added to the diagonal."""
        stores = np.zeros((*values.shape[:-1], self.slots))
        for index in np.ndindex(values.shape[:-1]):
            stores[index][self.entry_slot] = values[index]
        if ridge is not None:
            stores[..., self.diagonal_slot] += ridge
        for store in stores.reshape(-1, self.slots):
            for front in _threaded(self.fronts):
                triangle, side = front.panel(store)
                if lapack.dpotrf(triangle, lower=1, clean=0, overwrite_a=1)[1]:
                    store[:] = np.nan
                    break
                if side.size:
                    blas.dtrsm(1.0, triangle, side, side=1, lower=1, trans_a=1, overwrite_b=1)
                    update = lapack.dtrttp(blas.dsyrk(-1.0, side, lower=1), "L")[0]
                    np.add.at(store, front.targets, update)
        return FrontFactor(self, stores.take(self.diagonal_slot, -1), stores)


def _borders(
    fronts: np.ndarray, nodes: np.ndarray, owner: np.ndarray, stops: np.ndarray
) -> list[np.ndarray]:
    """Each front's own later neighbours, and those that it inherits from its children."""
    order = np.argsort(fronts, kind="stable")
    cuts = np.searchsorted(fronts[order], np.arange(1, len(stops)))
    parts, borders = [[own] for own in np.split(nodes[order], cuts)], []
    for own, stop in zip(parts, stops, strict=True):
        border = np.sort(np.concatenate(own))
        borders.append(border := border[(border >= stop) & (np.diff(border, prepend=-1) > 0)])
        if len(border):
            parts[owner[border[0]]].append(border)
    return borders


def _threaded(fronts: Iterable[Front]) -> Iterator[Front]:
    """Each in turn, with the user's threads for the length of a large one's turn."""
    for front in fronts:
        width = front.pivots.stop - front.pivots.start
        with threads_for(width * (width + len(front.border)) ** 2):
            yield front


def _invert(triangle: np.ndarray) -> None:
    """A lower triangle, in place."""
    if len(triangle) <= HALVED:
        triangle[:] = lapack.dtrtri(triangle, lower=1, overwrite_c=1)[0]
        return
    half = len(triangle) // 2
    first, corner, second = triangle[:half, :half], triangle[half:, :half], triangle[half:, half:]
    _invert(first)
    _invert(second)
    product = blas.dtrmm(1.0, first, corner, side=1, lower=1)
    corner[:] = blas.dtrmm(-1.0, second, product, lower=1, overwrite_b=1)


@dataclass
class FrontFactor:
    """A `cholesky.Factor` as the panels of each matrix in a batch."""

    plan: Fronts
    diagonal: np.ndarray
    stores: np.ndarray

    def _forward(self, store: np.ndarray, x: np.ndarray) -> None:
        for front in self.plan.fronts:
            triangle, side = front.panel(store)
            own = x[front.pivots]
            if x.ndim == 1:
                blas.dtrsv(triangle, own, lower=1, overwrite_x=1)
            else:
                blas.dtrsm(1.0, triangle, own.T, side=1, lower=1, trans_a=1, overwrite_b=1)
            x[front.border] -= side @ own

    def _backward(self, store: np.ndarray, x: np.ndarray) -> None:
        for front in _threaded(reversed(self.plan.fronts)):
            triangle, side = front.panel(store)
            own = x[front.pivots]
            own -= side.T @ x.take(front.border, 0)
            if x.ndim == 1:
                blas.dtrsv(triangle, own, lower=1, trans=1, overwrite_x=1)
            else:
                blas.dtrsm(1.0, triangle, own.T, side=1, lower=1, overwrite_b=1)

    def _swept(
        self, b: np.ndarray, *sweeps: Callable[[np.ndarray, np.ndarray], None]
    ) -> np.ndarray:
        """Each matrix takes all the right-hand sides that share it at once, as columns."""
        shape = np.broadcast_shapes(b.shape, self.diagonal.shape)
        b, result = np.broadcast_to(b, shape), np.empty(shape)
        batch = self.diagonal.shape[:-1]
        for index in np.ndindex(batch if result.size else 0):
            own = (slice(None) if n == 1 else i for i, n in zip(index, batch, strict=True))
            shared = (..., *own, slice(None))
            x = np.ascontiguousarray(b[shared].reshape(-1, shape[-1]).T[self.plan.order], float)
            for sweep in sweeps:
                sweep(self.stores[index], x[:, 0] if x.shape[1] == 1 else x)
            result[shared] = x.take(self.plan.place, 0).T.reshape(result[shared].shape)
        return result

    def whiten(self, b: np.ndarray) -> np.ndarray:
        """C^-1 b."""
        return self._swept(b, self._forward)

    def unwhiten(self, z: np.ndarray) -> np.ndarray:
        """C'^-1 z, which has covariance A^-1 if z is standard normal."""
        return self._swept(z, self._backward)

    def solve(self, b: np.ndarray) -> np.ndarray:
        return self._swept(b, self._forward, self._backward)

    def selected_inverse(self) -> tuple[np.ndarray, np.ndarray]:
        """By the recurrences of Takahashi, Fagan and Chin (1973), a front at a time."""
        plan, inverses = self.plan, self.stores.copy()
        for inverse in inverses.reshape(-1, plan.slots):
            for front in _threaded(reversed(self.plan.fronts)):
                triangle, side = front.panel(inverse)
                _invert(triangle)
                if side.size:
                    multipliers = blas.dtrmm(1.0, triangle, side, side=1, lower=1)
                lapack.dlauum(triangle, lower=1, overwrite_c=1)
                if side.size:
                    later = lapack.dtpttr(len(side), inverse.take(front.targets), "L")[0]
                    blas.dsymm(-1.0, later, multipliers, c=side, lower=1, overwrite_c=1)
                    blas.dgemm(-1.0, multipliers, side, 1.0, triangle, trans_a=1, overwrite_c=1)
        return inverses.take(plan.diagonal_slot, -1), inverses.take(plan.entry_slot, -1)
