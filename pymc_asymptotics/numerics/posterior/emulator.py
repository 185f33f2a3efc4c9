"""A cheap stand-in for an expensive log-density in a few dimensions."""

import itertools
import math
from functools import reduce

import numpy as np

from pymc_asymptotics.numerics.objective import Batched
from pymc_asymptotics.numerics.sampling.importance import adapt, resample
from pymc_asymptotics.numerics.sampling.proposal import Normal

MAX_SIZE = 14


class Emulator:
    """A polyharmonic spline through the log-density, in whitened coordinates.

    Long drops are compressed first, or a few points far down a steep tail would set its shape.
    """

    def __init__(self, normal: Normal, x: np.ndarray, values: np.ndarray) -> None:
        self.normal, self.z = normal, normal.whiten(x)
        size = x.shape[1]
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
        monomials = reduce(np.multiply, (padded[:, k] for k in self.powers.T))
        return squares * squares * np.sqrt(squares), monomials

    def __call__(self, x: np.ndarray) -> np.ndarray:
        z = self.normal.whiten(x)
        return np.concatenate([self._at(piece) for piece in np.array_split(z, len(z) // 100 + 1)])

    def _at(self, z: np.ndarray) -> np.ndarray:
        """Outside its points' hull a spline runs wild, so there the fall goes on along the ray."""
        beyond = np.maximum((z @ self.z.T / self.extent).max(1), 1)
        kernel, monomials = self._features(z / beyond[:, None])
        fitted = kernel @ self.coefficients[0] + monomials @ self.coefficients[1]
        drops = self.knee * np.sinh(np.clip(fitted, -1 / self.knee, 10))
        return self.top - drops - (beyond**1.5 - 1) * np.maximum(drops, 2)


def emulate(
    target: Batched, normal: Normal, rng: np.random.Generator, tolerance: float, most: int
) -> tuple[Emulator, float] | None:
    """An emulator and its error on new points, after reaching `tolerance` or `most` evaluations.

    New points are drawn from the emulator itself, so any mass that it invents gets examined. A
    cliff in the bulk of the target cannot be emulated.
    """
    size = len(normal.mean)
    z = rng.standard_normal((max(4 * size + 4, math.comb(size + 2, 2)), size))
    x = normal.place(1.25 * np.vstack([z, -z, np.zeros(size)]))
    values = target(x)
    if not np.isfinite(values).all():
        return None
    emulator, error, spent = Emulator(normal, x, values), np.inf, len(x)
    while error >= tolerance and spent < most:
        weighted = adapt(emulator, [normal], rng, 1000)
        heights = weighted.log_weights + weighted.proposal.values(weighted.points)
        chosen = resample(rng, weighted.log_weights - 0.3 * heights, max(24, len(x) // 3))
        chosen = np.union1d(chosen, np.argsort(-weighted.log_weights)[:4])
        new, spent = target(weighted.points[chosen]), spent + len(chosen)
        known = np.isfinite(new)
        if not known.any() or not known[heights[chosen] > emulator.top - size - 4].all():
            return None
        chosen, new = chosen[known], new[known]
        weights = np.exp(0.3 * (np.maximum(new, heights[chosen]) - max(emulator.top, new.max())))
        error = float(np.sqrt(np.average((new - heights[chosen]) ** 2, weights=weights)))
        x, values = np.vstack([x, weighted.points[chosen]]), np.concatenate([values, new])
        if weighted.efficiency > 0.2:
            normal = weighted.proposal.parts[0]
        emulator = Emulator(normal, x, values)
    return emulator, error
