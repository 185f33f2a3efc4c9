"""The leverage of independent units: corrected scores, and the degrees of freedom of their squares.

Where the whole information is the identity and a unit has the share L of it, the unit's score at
the estimate has variance L (1 - L). Dividing it by the root of 1 - L is HC2 (MacKinnon and White,
1985) or CR2 (Bell and McCaffrey, 2002), with no matrix as large as a cluster.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import sparse

ALONE = 1e-6  # a leverage this near to 1 is 1: the residual is no larger than the fit's own error
WORK = 1e9  # multiply-adds for degrees of freedom, beyond which a sample of the units is used
AT_ONCE = 2**21
FEWEST_SAMPLED = 500  # axes
MOST_PAIRED = 2000  # units; pairs of others take about one degree of freedom for each parameter


class Leverage:
    """Each unit's share as eigenvalues `shares` along the rows of `axes`, which have `owners`.

    It is made from `roots`, whose outer products add up to the information in their owners. A unit
    stands for `counts` equal ones, and its score is divided by this `power` of 1 - L.
    """

    def __init__(
        self, roots: np.ndarray, owners: np.ndarray, counts: np.ndarray, power: float
    ) -> None:
        weighted = roots if (counts == 1).all() else roots * np.sqrt(counts[owners, None])
        values, vectors = np.linalg.eigh(weighted.T @ weighted)
        lengths = np.sqrt(np.where(values > 1e-12 * values.max(), values, 1))
        self.whiten, self.colour = (vectors / lengths).T, vectors * lengths
        parts = zip(*_spectra(roots @ self.whiten.T, owners, len(counts)), strict=True)
        self.axes, self.shares, self.owners = map(np.concatenate, parts)
        self.counts, self._alone = counts, self.shares > 1 - ALONE
        self.factors = np.where(self._alone, 0, np.maximum(1 - self.shares, ALONE) ** -power)

    @property
    def alone(self) -> np.ndarray:
        """A root of the information that single units have all of, and so give no residual for."""
        return self.colour @ self.axes[self._alone].T

    def corrected(self, scores: np.ndarray) -> np.ndarray:
        """For `(direction, unit)`. Away from the estimate, they are first moved a step to it."""
        scores, copies = scores.T @ self.whiten.T, np.sqrt(self.counts)
        step = self.shares * (self.axes @ (copies @ scores)) * copies[self.owners]
        parts = np.einsum("mp,mp->m", self.axes, scores[self.owners])
        change = self.factors * (parts - step) - parts
        return self.colour @ (scores + _adding(self.owners, change, len(copies)) @ self.axes).T

    @cached_property
    def _variances(self) -> np.ndarray:
        """Of the corrected scores along the axes, if the model is right."""
        return self.shares * (1 - self.shares) * self.factors**2

    @cached_property
    def _mean(self) -> np.ndarray:
        weights = self._variances * self.counts[self.owners] + self._alone
        return (self.axes.T * weights) @ self.axes

    @cached_property
    def _traces(self) -> np.ndarray:
        return np.bincount(self.owners, self.shares * ~self._alone, len(self.counts))

    def degrees(self, slopes: np.ndarray) -> np.ndarray:
        """For slopes `(set, quantity, direction)`, those of a Wishart matrix for each set.

        It has the mean and total variance of the set's sandwich (Pustejovsky and Tipton, 2018).
        """
        sets, count, size = slopes.shape
        slopes = np.nan_to_num(slopes, posinf=0, neginf=0) @ self.colour
        values, vectors = np.linalg.eigh(slopes @ self._mean @ slopes.mT)
        slopes = vectors.mT @ slopes / np.sqrt(np.where(values > 0, values, np.inf))[..., None]
        each = WORK / max(sets * size * count**2, 1)
        variance = self._within(slopes, max(min(each, 10 * AT_ONCE / count**2), FEWEST_SAMPLED))
        paired = max(each / size, min(each**0.5, size))
        variance += self._between(slopes, int(np.clip(paired, 2, MOST_PAIRED)))
        return (
            count
            * (count + 1)
            / np.maximum(variance, count * (count + 1) / (self.counts.sum() - 1))
        )

    def _within(self, slopes: np.ndarray, most: float) -> np.ndarray:
        """The variances of the units' own squares; of a sample by leverage if over `most` axes."""
        chances, drawn = np.ones(len(self.counts)), np.arange(len(self.counts))
        if len(self.axes) > most and self._traces.any():
            mass, order = self._traces * self.counts, np.argsort(self._traces)
            chances = np.minimum(mass * most / mass[self.owners].sum(), 1)
            drawn = order[np.diff(np.floor(np.cumsum(chances[order]) + 0.5), prepend=0) > 0]
        kept, owners = self._of(drawn)
        axes, add = self.axes[kept], _adding(owners, self._variances[kept], len(drawn))
        total, count = np.zeros(len(slopes)), slopes.shape[1]
        for piece in _pieces(len(slopes), len(axes) * count**2):
            parts = np.tensordot(axes, slopes[piece], (1, 2))
            squares = (parts[..., None] * parts[..., None, :]).reshape(
                len(axes), parts.shape[1] * count**2
            )
            blocks = (add @ squares).reshape(len(drawn), parts.shape[1], count, count)
            total[piece] = (self.counts[drawn] / chances[drawn]) @ _spread(blocks)
        return total

    def _between(self, slopes: np.ndarray, most: int) -> np.ndarray:
        """The covariances that fitting puts between squares, for the units of most leverage."""
        chosen = np.argsort(-self._traces)[:most]
        (kept, owners), (sets, count, size) = self._of(chosen), slopes.shape
        axes, counts = self.axes[kept], self.counts[chosen]
        entries = axes * ((self.shares * self.factors)[kept] * np.sqrt(counts[owners]))[:, None]
        add = _adding(owners[:, None] * size + np.arange(size), entries, len(chosen) * size)
        total = np.zeros(sets)
        for piece in _pieces(sets, len(chosen) * size * count**2):
            pulls = add @ (axes @ slopes[piece].reshape(-1, size).T)
            pulls = pulls.reshape(len(chosen), size, -1, count).transpose(2, 0, 1, 3).copy()
            own = _spread(np.einsum("qgps,qgpt->qgst", pulls, pulls)) @ (1 / counts)
            flat = pulls.reshape(len(pulls), len(chosen), -1)
            traces = np.square(
                flat @ flat.mT if len(chosen) < size * count else flat.mT @ flat
            ).sum((1, 2))
            crossed = traces
            if count > 1:
                tall = pulls if len(chosen) > size else pulls.swapaxes(1, 2)
                flat = tall.reshape(*tall.shape[:2], -1)
                gram = (flat.mT @ flat).reshape(len(tall), *tall.shape[2:] * 2)
                crossed = np.einsum("qasbt,qatbs->q", gram, gram)
            total[piece] = np.maximum(traces + crossed - own, 0)
        return total

    def _of(self, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which axes these units own, and the place among them of each one's owner."""
        places = np.full(len(self.counts), -1)
        places[units] = np.arange(len(units))
        kept = places[self.owners] >= 0
        return kept, places[self.owners[kept]]


def _spectra(roots: np.ndarray, owners: np.ndarray, units: int) -> Iterator[tuple[np.ndarray, ...]]:
    """Axes, eigenvalues and owners, for the units with each number of roots."""
    order, widths = np.argsort(owners, kind="stable"), np.bincount(owners, minlength=units)
    starts = np.cumsum(widths) - widths
    for width in np.unique(widths):
        own = np.flatnonzero(widths == width)
        stack = roots[order[starts[own, None] + np.arange(width)]]
        narrow = width < roots.shape[1]
        values, vectors = np.linalg.eigh(stack @ stack.mT if narrow else stack.mT @ stack)
        unit, kept = np.nonzero(values > 1e-13)
        axes, values = (
            (vectors.mT @ stack if narrow else vectors.mT)[unit, kept],
            values[unit, kept],
        )
        yield axes / np.sqrt(values[:, None]) if narrow else axes, values, own[unit]


def _adding(targets: np.ndarray, weights: np.ndarray, size: int) -> sparse.csc_array:
    """The matrix that adds row i of another, times `weights[i]`, into rows `targets[i]`."""
    starts = np.arange(len(targets) + 1) * int(np.prod(targets.shape[1:]))
    return sparse.csc_array((weights.ravel(), targets.ravel(), starts), (size, len(targets)))


def _spread(covariances: np.ndarray) -> np.ndarray:
    """The summed variances of the entries of z z', for a normal z with each of these."""
    return np.square(covariances).sum((-2, -1)) + np.trace(covariances, axis1=-2, axis2=-1) ** 2


def _pieces(count: int, each: int) -> Iterator[slice]:
    step = max(AT_ONCE // max(each, 1), 1)
    return (slice(start, start + step) for start in range(0, count, step))
