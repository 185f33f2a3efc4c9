"""A cheap stand-in for an expensive log-density in a few dimensions."""

import itertools
import math
from dataclasses import replace
from functools import reduce

import numpy as np
from scipy.special import softmax

from pymc_asymptotics.numerics.budget import Cost
from pymc_asymptotics.numerics.objective import Batched, Derived, Objective, defined
from pymc_asymptotics.numerics.sampling.importance import WeightedDraws, moments, resample
from pymc_asymptotics.numerics.sampling.proposal import Normal, Proposal

MAX_SIZE, MAX_POINTS = 20, 1500
TEMPERED = 0.3  # the power of the density that new points leave out, so as to reach its tails
HOPELESS = 0.5  # an error in sds that the second half of the points will not remove
ROUGH = 0.4  # an error in log-density at which a few points no longer show what it does


class Emulator:
    """A polyharmonic spline through the log-density, in the whitened coordinates of `frame`.

    Long drops are compressed first, or a few points far down a steep tail would set its shape.
    """

    def __init__(self, frame: Proposal, x: np.ndarray, values: np.ndarray) -> None:
        self.frame, self.normal, size = frame, frame.parts[0], x.shape[1]
        y, jacobian = frame.warped(x)
        self.z, values = self.normal.whiten(y), values - jacobian
        degree = 3 if 2 * math.comb(size + 3, 3) <= len(x) else 2
        self.powers = np.array([*itertools.combinations_with_replacement(range(size + 1), degree)])
        self.reach = np.linalg.norm(self.z, axis=1).max()
        self.extent = 1.1 * (self.z @ self.z.T).max(0) + 1e-12
        self.top, self.knee = values.max(), 3 * (size + 4)
        kernel, monomials = self._features(self.z)
        kernel -= 1e-12 * np.eye(len(x))
        system = np.block([[kernel, monomials], [monomials.T, np.zeros((len(self.powers),) * 2)]])
        drops = np.minimum(np.arcsinh((self.top - values) / self.knee), 4)
        right = np.concatenate([drops, np.zeros(len(self.powers))])
        self.coefficients = np.split(np.linalg.solve(system, right), [len(x)])

    def _features(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        squares = np.square(z).sum(1)[:, None] + np.square(self.z).sum(1) - 2 * z @ self.z.T
        squares = np.maximum(squares / self.reach**2, 0)
        padded = np.column_stack([np.ones(len(z)), z / self.reach])
        monomials = reduce(np.multiply, (padded.T[k] for k in self.powers.T)).T
        return squares * squares * np.sqrt(squares), monomials

    def __call__(self, x: np.ndarray) -> np.ndarray:
        y, jacobian = self.frame.warped(x)
        pieces = np.array_split(self.normal.whiten(y), len(y) // 100 + 1)
        return np.concatenate([self._at(piece) for piece in pieces]) + jacobian

    def _at(self, z: np.ndarray) -> np.ndarray:
        """Outside its points' hull a spline runs wild, so there the fall goes on along the ray."""
        beyond = np.maximum((z @ self.z.T / self.extent).max(1), 1)
        kernel, monomials = self._features(z / beyond[:, None])
        fitted = kernel @ self.coefficients[0] + monomials @ self.coefficients[1]
        drops = self.knee * np.sinh(np.clip(fitted, -1 / self.knee, 10))
        return self.top - drops - (beyond**1.5 - 1) * np.maximum(drops, 2)


class Emulated(Derived):
    """An objective whose values are an emulator's."""

    def __init__(self, parent: Objective, emulator: Emulator) -> None:
        self.parent, self.emulator, self.size = parent, emulator, parent.size

    @property
    def cost(self) -> Cost:
        return replace(self.parent.cost, value=4e-8 * len(self.emulator.z))

    def values(self, x: np.ndarray) -> np.ndarray:
        return defined(self.emulator(x.reshape(-1, self.size))).reshape(x.shape[:-1])

    def gradients(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.parent.gradients(x)


def worth(size: int) -> float:
    """The estimated seconds for a value, from which an emulator saves time."""
    return 4e-5 * (1 + size / 4)


def emulate(
    target: Batched,
    normal: Normal,
    rng: np.random.Generator,
    tolerance: float,
    most: int,
    scales: np.ndarray | None = None,
) -> tuple[Emulator, float] | None:
    """An emulator and its error in sds, after reaching `tolerance` or `most` evaluations.

    New points are drawn from the emulator itself, so any mass that it invents gets examined, and
    the error is how far their exact weights move a mean or a log sd. The points then join it. A
    cliff in the bulk of the target cannot be emulated.
    """
    size = len(normal.mean)
    z = rng.standard_normal((max(4 * size + 4, math.comb(size + 2, 2) * 2 // 3), size))
    x = normal.place(1.25 * np.vstack([z, -z, np.zeros(size)]))
    values = target(x)
    if not np.isfinite(values).all():
        return None
    proposal = Proposal([normal], 5 + size / 2)
    emulator, error, spent = Emulator(proposal, x, values), np.inf, len(x)
    while error >= tolerance and spent < most:
        if HOPELESS < error < np.inf and spent > most / 2:
            break
        weighted = WeightedDraws.draw(emulator, proposal, rng, 1000)
        for _ in range(2):
            if 0 < weighted.efficiency < 0.25:
                weighted = WeightedDraws.draw(emulator, weighted.refitted(scales), rng, 1000)
        heights = weighted.heights
        chosen = resample(rng, weighted.log_weights - TEMPERED * heights, max(30, len(x) // 2))
        chosen = np.union1d(chosen, np.argsort(-weighted.log_weights)[:4])
        new, spent = target(weighted.points[chosen]), spent + len(chosen)
        known = np.isfinite(new)
        if not known.any() or not known[heights[chosen] > values.max() - size - 4].all():
            return None
        chosen, new, proposal = chosen[known], new[known], weighted.refitted(scales)
        error = _moved(weighted, chosen, heights[chosen], new)
        x, values = np.vstack([x, weighted.points[chosen]]), np.concatenate([values, new])
        emulator = Emulator(proposal if weighted.efficiency > 0.1 else emulator.frame, x, values)
    return emulator, error


def _moved(
    pool: WeightedDraws, chosen: np.ndarray, emulated: np.ndarray, exact: np.ndarray
) -> float:
    """The most that a mean or a log sd moves, or may for all that so few points show."""
    mean, sd = moments(pool.points, pool.log_weights)
    z, gaps = (pool.points[chosen] - mean) / sd, exact - emulated
    before, after = softmax(TEMPERED * emulated), softmax(TEMPERED * emulated + gaps)
    shares = softmax(TEMPERED * np.maximum(exact, emulated))
    spread = np.sqrt(shares @ np.square(gaps - shares @ gaps))
    moves = np.abs((after - before) @ np.hstack([z, z**2 / 2])).max()
    return float(max(moves, spread * np.sqrt(shares @ shares), spread - ROUGH))
