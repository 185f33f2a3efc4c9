"""Refits of a model that loses parameters under the null, and so has maxima all over.

Alternatives a little way from the null are laid out once. A data set's likelihood at each of them
shows where its maxima lie, and ascents start only there.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr
from scipy.special import ndtri

from pymc_asymptotics.fitting.refit import Data, Refit
from pymc_asymptotics.inference.hypotheses.probes import drawn, idle, lengths, off_edges
from pymc_asymptotics.numerics.budget import afford
from pymc_asymptotics.numerics.optimize.bfgs import ascend_together
from pymc_asymptotics.numerics.optimize.starts import NONLINEAR, OSCILLATING

DISTANCE = 2.0  # of the alternatives from the null, in standard errors: that of a typical maximum
# Correlations of two alternatives' log-likelihoods, above which one is spare and they share a peak.
SPARE, ONE_PEAK = 0.97, 0.75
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
    """

    null: np.ndarray = field(kw_only=True)
    boundary: np.ndarray = field(kw_only=True)
    tangent: np.ndarray = field(kw_only=True)
    estimate: np.ndarray = field(kw_only=True)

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

    def _spread(self, loose: np.ndarray) -> np.ndarray:
        """Evenly in the loose coordinates: across the prior, and some around the estimate."""
        problem, kinds = self.problem, self.problem.density.search_kinds(False)[loose]
        fewest = {OSCILLATING: 1000, NONLINEAR: 200}.get(kinds.max(initial=0), 16)
        count = afford(0.5, 250 * problem.objective.cost.value, fewest, 3 * fewest)
        primes = [
            n for n in range(2, 20 * len(loose)) if all(n % k for k in range(2, int(n**0.5) + 1))
        ]
        levels = (
            np.outer(np.arange(1, count + 1), np.sqrt(primes[: loose.sum()])) % 1
        )  # Richtmyer's
        noise = np.zeros((count, len(loose)))
        noise[:, loose] = ndtri(levels)
        points, some = self.space.neutral + 1.3 * problem.prior_width * noise, count // 3
        reach = np.geomspace(2, 40, some)[:, None] * lengths(problem, self.estimate)
        points[:some] = self.estimate + np.minimum(reach, 2 * problem.prior_width) * noise[:some]
        return np.where(loose, points, self.null)

    @cached_property
    def alternatives(self) -> Alternatives | None:
        problem, x, tangent = self.problem, self.null, self.tangent
        if (pilots := drawn(problem, x, PILOTS)) is None:
            return None
        few, loose = {name: y[:12] for name, y in pilots.items()}, np.ones(len(x), bool)
        if tangent.size:
            scaled = tangent.T / lengths(problem, off_edges(problem, x, self.boundary))
            loose[qr(scaled, mode="r", pivoting=True)[1][: len(scaled)]] = False
        far, vanishing = self._spread(loose), idle(problem, x, loose & (self.boundary == 0))
        share, shift = np.ones((len(far), 1)), np.zeros(far.shape)

        def placed() -> np.ndarray:
            points = np.where(vanishing, far, x + share * (far - x))
            return np.where(self.boundary, far - self.boundary * np.log(share), points) + shift

        at_null = np.nan_to_num(self._values(few, x[None], slopes=True))
        for power in (0.8, 0.6, 0.6, 0.6, 0):
            # Towards the null or away, while the nuisance parameters make up for what they can.
            found = self._values(few, placed(), slopes=True)
            change = found - at_null
            step = np.nan_to_num(change[..., 1:].mean(0) @ tangent, posinf=0, neginf=0)
            step /= np.maximum(np.linalg.norm(step, axis=1, keepdims=True) / 4, 1)
            distance = np.nan_to_num(change[..., :1].std(0), nan=100)
            factor = np.clip((DISTANCE / distance) ** power, 0.01, 3)
            share, shift = share * factor, (shift + step @ tangent.T) * factor
        points, slopes = placed(), np.nan_to_num(found[..., 1:])
        ratios = self._values(pilots, points) - self._values(pilots, x[None])
        usable = (ratios.std(0) > 0.1 * DISTANCE) & (ratios.mean(0) > -10 * DISTANCE**2)
        if usable.sum() < 2:
            return None
        # No ascent moves a threshold between observations, so each place needs its own start.
        stepped = (slopes[:, usable] == 0).all((0, 1)).any()
        correlation, kept = np.corrcoef(ratios[:, usable].T), list[int]()
        for k in np.argsort(np.abs(ratios.std(0)[usable] - DISTANCE)):
            if not (correlation[k, kept] > (0.997 if stepped else SPARE)).any():
                kept.append(k)
        length = np.minimum(1 / slopes.std(0), problem.prior_width)[usable]
        alike = correlation[np.ix_(kept, kept)] > (0.997 if stepped else ONE_PEAK)
        return Alternatives(points[usable][kept], length[kept], alike)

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
