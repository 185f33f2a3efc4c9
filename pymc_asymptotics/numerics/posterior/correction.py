"""From a normal approximation to draws of the posterior, by the cheapest means that is enough."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pymc_asymptotics.numerics.budget import afford
from pymc_asymptotics.numerics.objective import Objective
from pymc_asymptotics.numerics.posterior import emulator
from pymc_asymptotics.numerics.posterior.skewness import shifted
from pymc_asymptotics.numerics.posterior.variational import WIDE, nearest_normal
from pymc_asymptotics.numerics.posterior.weighting import weigh
from pymc_asymptotics.numerics.sampling.importance import smooth_tail
from pymc_asymptotics.numerics.sampling.population import chain_seconds
from pymc_asymptotics.numerics.sampling.proposal import Normal
from pymc_asymptotics.numerics.sampling.sample import TOLERANCE, Sample, plain
from pymc_asymptotics.numerics.sampling.smc import temper

CHEAP = 0.08  # estimated seconds of importance sampling that are not worth avoiding


@dataclass
class Correction:
    """Each attempt gives a sample or None, and may leave better `modes` for the next.

    `smooth` says that there is one mode, a regular one. `otherwise` is another way to a sample,
    tried where weights have failed. `scales` marks the coordinates on a log or logit scale.
    """

    objective: Objective
    modes: Sequence[Normal]
    rng: np.random.Generator
    draws: int
    advance: Callable[[], None]
    smooth: bool
    otherwise: Callable[[], Sample | None]
    scales: np.ndarray
    tolerance: float = TOLERANCE

    def __post_init__(self) -> None:
        # More draws are also more accurate, though their cost should not grow faster than they do.
        thousands, each = max(self.draws / 1000, 1), self.objective.cost.value
        self.size, self.tolerance = self.objective.size, self.tolerance / thousands**0.25
        least = max(1.6 / self.tolerance**2, 0.4 * self.draws)
        self.wanted = afford(CHEAP * thousands, each, least, max(2500 * thousands, least))
        # What importance sampling would take for each thousand draws.
        self.seconds = 5000 * each

    @np.errstate(all="ignore")
    def sample(self) -> Sample:
        local = self._exact, self._skewness, self._variational, self._emulated
        for attempt in local if self.smooth else ():
            if sample := attempt():
                return sample
        return self._weighted()

    def _values(self, x: np.ndarray) -> np.ndarray:
        self.advance()
        return self.objective.values(x)

    def _exact(self) -> Sample | None:
        [normal], z = self.modes, self.rng.standard_normal((2, self.size)) * [[1], [2]]
        for scale in (1, 3) if self.size else ():
            points = scale * np.vstack([z, -z, 0 * z[:1]])
            values = self.objective.values(normal.place(points))
            if not np.ptp(values + np.square(points).sum(1) / 2) < 1e-6:
                return None
            z = self.rng.standard_normal((16, self.size))
        return plain(normal, self.rng, self.draws, 0.0)

    def _skewness(self) -> Sample | None:
        # In very few dimensions an emulator costs little more, and is exact to all orders.
        if not (self.seconds > CHEAP or self.size > 40) or self.size <= 3:
            return None
        return shifted(self.objective, self.modes[0], self.rng, self.draws, self.tolerance)

    def _variational(self) -> Sample | None:
        if self.size <= WIDE or not self.objective.exact:
            return None
        self.modes = [normal := nearest_normal(self.objective, self.modes[0], self.rng)]
        return shifted(self.objective, normal, self.rng, self.draws, self.tolerance, recentred=True)

    def _emulated(self) -> Sample | None:
        size, rng, scales = self.size, self.rng, self.scales
        if size > emulator.MAX_SIZE or self.objective.cost.value <= emulator.worth(size):
            return None
        limit, most = 1.5 * self.tolerance, (100 + 40 * size) * (TOLERANCE / self.tolerance) ** 2
        most = int(min(most, emulator.MAX_POINTS))
        if not (found := emulator.emulate(self._values, self.modes[0], rng, limit, most, scales)):
            return None
        spline, error = found
        # The points that measured the error have since joined the emulator, and about halved it.
        if error > 2 * limit:
            return None
        wanted = max(self.wanted, 2 * self.draws)
        if sample := weigh(spline, [spline.normal], rng, self.draws, wanted, 5e-5, scales)[0]:
            error, method = np.hypot(sample.error, error / 2), "importance sampling of an emulator"
            return replace(sample, method=method, error=error, pareto_k=np.nan)
        return None

    def _weighted(self) -> Sample:
        """Importance sampling and, where its weights fail, Hamiltonian chains from there."""
        rng, draws, objective = self.rng, self.draws, self.objective
        rival = chain_seconds(objective) if len(self.modes) == 1 else np.inf
        sample, tried = weigh(
            self._values,
            self.modes,
            rng,
            draws,
            self.wanted,
            objective.cost.value,
            self.scales,
            rival,
        )
        if sample:
            return sample
        start = tried.refitted() if tried.efficiency else tried.proposal
        sample = self.otherwise() or temper(
            objective, start, rng, draws, self.advance, self.tolerance
        )
        return replace(
            sample, pareto_k=smooth_tail(tried.log_weights)[1] if tried.efficiency else np.inf
        )
