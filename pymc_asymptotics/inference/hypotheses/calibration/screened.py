"""Refits of a model that loses parameters under the null, and so has maxima all over.

Alternatives a little way from the null are laid out once. A data set's likelihood at each of them
shows where its maxima lie, and ascents start only there.
"""

from dataclasses import dataclass, field
from functools import cached_property
from math import isqrt
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr
from scipy.special import ndtri

from pymc_asymptotics.fitting.refit import Data, Refit
from pymc_asymptotics.inference.hypotheses.probes import drawn, idle, lengths, off_edges
from pymc_asymptotics.numerics.optimize.bfgs import ascend_together
from pymc_asymptotics.numerics.optimize.starts import NONLINEAR, OSCILLATING

DISTANCE = 2.5  # of the alternatives from the null, in standard errors: that of a typical maximum
# Correlations of two alternatives' log-likelihoods, above which they are the same, one is
# spare, and they share a peak.
SAME, SPARE, ONE_PEAK = 0.997, 0.95, 0.75
PLENTY = 40  # alternatives; fewer are so cheap that none is spare, and close peaks are told apart
ROUNDS = 6  # of new alternatives, at most
PEAKS, FINISHED = 6, 3  # for each data set: the peaks that are climbed, and the ascents completed
PILOTS, ELEMENTS = 48, 400_000  # data sets that place the alternatives; numbers in one evaluation


class Alternatives(NamedTuple):
    points: np.ndarray
    lengths: np.ndarray  # about a standard error in each coordinate, at each point
    alike: np.ndarray  # which pairs lead to the same maximum


@dataclass(frozen=True)
class Screened(Refit):
    """`null` is on the edges `boundary`, and moves along `tangent` by about a standard error.

    `estimate` is the real data's maximum, which says in what range to look if the prior does not.
    Where that maximum is `spurious`, it is a point beside the null instead.
    """

    null: np.ndarray = field(kw_only=True)
    boundary: np.ndarray = field(kw_only=True)
    tangent: np.ndarray = field(kw_only=True)
    estimate: np.ndarray = field(kw_only=True)
    spurious: bool = False

    def _values(self, data: Data, points: np.ndarray, slopes: bool = False) -> np.ndarray:
        """By data set and point; with `slopes`, the value and then the gradient."""
        objective = self.problem.swappable(tuple(data)).with_data(
            *(y[:, None] for y in data.values())
        )
        pieces = min(sum(y.size for y in data.values()) * len(points) // ELEMENTS + 1, len(points))
        parts = np.array_split(points, pieces)
        return np.hstack(
            [np.dstack(objective.gradients(x)) if slopes else objective.values(x) for x in parts]
        )

    @cached_property
    def _loose(self) -> np.ndarray:
        """All but one coordinate for each of the null's own dimensions."""
        problem, loose = self.problem, np.ones(len(self.null), bool)
        if self.tangent.size:
            scaled = self.tangent.T / lengths(problem, off_edges(problem, self.null, self.boundary))
            loose[qr(scaled, mode="r", pivoting=True)[1][: len(scaled)]] = False
        return loose

    def _spread(self, indices: np.ndarray, useful: np.ndarray) -> np.ndarray:
        """Evenly in the loose coordinates, by Richtmyer's sequence.

        At first across the prior and around the estimate; later, as the `useful` points lie.
        """
        problem, loose, size = self.problem, self._loose, len(self.null)
        primes = [n for n in range(2, 20 * size) if all(n % k for k in range(2, isqrt(n) + 1))]
        levels = np.full((len(indices), size), 0.5)
        levels[:, loose] = np.outer(indices + 1, np.sqrt(primes[: loose.sum()])) % 1
        if len(useful):
            return np.column_stack([np.quantile(useful[:, j], levels[:, j]) for j in range(size)])
        noise, width, some = ndtri(levels), problem.prior_width, len(indices) // 3
        points = self.space.neutral + 1.3 * width * noise
        reach = np.geomspace(2, 40, some)[:, None] * lengths(problem, self.estimate)
        points[:some] = self.estimate + np.minimum(reach, 2 * width) * noise[:some]
        return np.where(loose, points, self.null)

    def _placed(self, far: np.ndarray, pilots: Data) -> tuple[np.ndarray, np.ndarray]:
        """On the way from the null to each of `far`, at `DISTANCE`; and the scores' sds there."""
        x, tangent = self.null, self.tangent
        vanishing = idle(self.problem, x, self._loose & (self.boundary == 0))
        share, shift = np.ones((len(far), 1)), np.zeros(far.shape)

        def points() -> np.ndarray:
            inner = np.where(vanishing, far, x + share * (far - x))
            return np.where(self.boundary, far - self.boundary * np.log(share), inner) + shift

        few = {name: y[: PILOTS // 4] for name, y in pilots.items()}
        at_null = np.nan_to_num(self._values(few, x[None], slopes=True))
        for power in (0.8, 0.6, 0.6, 0.6, 0):
            # The nuisance parameters make up for what they can, so that they decide no ranking.
            found = self._values(few, points(), slopes=True)
            change = found - at_null
            step = np.nan_to_num(change[..., 1:].mean(0) @ tangent, posinf=0, neginf=0)
            step /= np.maximum(np.linalg.norm(step, axis=1, keepdims=True) / 4, 1)
            distance = np.nan_to_num(change[..., :1].std(0), nan=100)
            factor = np.clip((DISTANCE / distance) ** power, 0.01, 3)
            share, shift = share * factor, (shift + step @ tangent.T) * factor
        return points(), np.nan_to_num(found[..., 1:]).std(0)

    @cached_property
    def alternatives(self) -> Alternatives | None:
        """In rounds, until few of the new ones differ from those that there are."""
        problem, x = self.problem, self.null
        if (pilots := drawn(problem, x, PILOTS)) is None:
            return None
        kind = problem.density.search_kinds(False)[self._loose].max(initial=0)
        count = {OSCILLATING: 600, NONLINEAR: 200}.get(kind, 16)
        at_null, kept, stepped = self._values(pilots, x[None]), list[np.ndarray](), False
        profiles, useful = np.zeros((ROUNDS * count, PILOTS)), np.zeros((0, len(x)))
        for indices in np.arange(ROUNDS * count).reshape(ROUNDS, count):
            far = self._spread(indices, useful if len(useful) > 10 else useful[:0])
            (points, sds), before = self._placed(far, pilots), len(kept)
            ratios = (self._values(pilots, points) - at_null).T
            mean, sd = ratios.mean(1), ratios.std(1)
            usable = np.flatnonzero((sd > 0.1 * DISTANCE) & (mean > -10 * DISTANCE**2))
            # No ascent moves a threshold between observations, so each place needs its own start.
            stepped |= len(usable) > 0 and bool((sds[usable] == 0).all(0).any())
            for k in usable[np.argsort(np.abs(sd[usable] - DISTANCE))]:
                profiles[len(kept)] = new = (ratios[k] - mean[k]) / sd[k] / np.sqrt(PILOTS)
                plenty = len(kept) > PLENTY and not stepped
                if not (profiles[: len(kept)] @ new > (SPARE if plenty else SAME)).any():
                    kept.append(np.array([far[k], points[k], sds[k]]))
            useful = np.array([each[0] for each in kept])
            if len(kept) > 0 and len(kept) - before < max(0.15 * len(kept), 3):
                break
        if not kept:
            return None
        (_, points, sds), profiles = np.stack(kept, 1), profiles[: len(kept)]
        peak = SPARE if kind >= NONLINEAR and len(kept) < 2 * PLENTY else ONE_PEAK
        alike = profiles @ profiles.T > (SAME if stepped else peak)
        return Alternatives(points, np.minimum(1 / sds, problem.prior_width), alike)

    def maxima(self, data: Data) -> np.ndarray:
        if self.alternatives is None:
            return super().maxima(data)
        points, length, alike = self.alternatives
        heights, count = self._values(data, points), len(next(iter(data.values())))
        picks = np.zeros((count, PEAKS), int)
        for k in range(PEAKS):
            picks[:, k] = np.where(np.isfinite(heights.max(1)), heights.argmax(1), -1)
            heights[alike[picks[:, k]]] = -np.inf
        if self.problem.density.search_kinds(False).max() == NONLINEAR:
            # A mixture can also meet the null far from where the alternatives were laid out.
            picks = np.hstack([picks, np.tile(len(points) + np.arange(5), (count, 1))])
            length = np.vstack([length, np.tile(np.median(length, 0), (5, 1))])
            points = np.vstack([points, self.starts[:4], self.estimate])
        x, length, values = points[picks], length[picks], np.where(picks < 0, -np.inf, 0)
        whole, live = self.problem.swappable(tuple(data)), picks >= 0
        for iterations in (8, 100):
            rows, origin, unit = np.nonzero(live)[0], x[live], length[live]

            def gradients(z: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
                objective = whole.with_data(*(y[rows[at]] for y in data.values()))  # noqa: B023
                value, slope = objective.gradients(origin[at] + z * unit[at])  # noqa: B023
                return value, slope * unit[at]  # noqa: B023

            z, reached, converged = ascend_together(gradients, 0 * origin, iterations, 2.0, 1e-5)
            x[live], values[live] = origin + z * unit, reached
            if iterations == 8:
                live &= np.argsort(np.argsort(-values, axis=1), axis=1) < FINISHED
                values[~live] = -np.inf
        # One that is still climbing far out on a log scale is on a spike, not on a kink.
        slopes = gradients(z, np.arange(len(z)))[1] / unit
        runaway = self.space.logarithmic & (np.abs(x[live] - self.estimate) > 5)
        spike = ~converged & (runaway & ~(np.abs(slopes) < 0.3)).any(1)
        values[live] = np.where(spike, -np.inf, reached)
        best = values.max(1)
        if (failed := np.isinf(best)).any():
            best[failed] = super().maxima({name: y[failed] for name, y in data.items()})
        return best
