"""A cheap stand-in for an expensive log-density in a few dimensions."""

import itertools
import math

import numpy as np

from pymc_asymptotics.numerics.importance import LogDensity, adapt, resample
from pymc_asymptotics.numerics.proposal import Normal

MAX_SIZE = 14


class Emulator:
    """A polyharmonic spline through the log-density, in whitened coordinates."""

    def __init__(self, normal: Normal, x: np.ndarray, values: np.ndarray) -> None:
        self.normal, self.z = normal, normal.whiten(x)
        size = x.shape[1]
        degree = max(d for d in (2, 3, 4) if d == 2 or 2 * math.comb(size + d, d) <= len(x))
        self.powers = np.array([*itertools.combinations_with_replacement(range(size + 1), degree)])
        self.reach = np.linalg.norm(self.z, axis=1).max()
        kernel, monomials = self._features(self.z)
        kernel -= 1e-9 * np.eye(len(x))
        system = np.block([[kernel, monomials], [monomials.T, np.zeros((len(self.powers),) * 2)]])
        right = np.concatenate([values, np.zeros(len(self.powers))])
        self.coefficients = np.split(np.linalg.solve(system, right), [len(x)])

    def _features(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        squares = np.square(z).sum(1)[:, None] + np.square(self.z).sum(1) - 2 * z @ self.z.T
        squares = np.maximum(squares / self.reach**2, 0)
        padded = np.column_stack([np.ones(len(z)), z / self.reach])
        return squares * squares * np.sqrt(squares), math.prod(padded[:, k] for k in self.powers.T)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Beyond its outermost point the spline is replaced by an exponential tail."""
        z = self.normal.whiten(x)
        beyond = np.maximum(np.linalg.norm(z, axis=1) - self.reach, 0)
        z = z * (self.reach / (self.reach + beyond))[:, None]
        pieces = (self._features(piece) for piece in np.array_split(z, len(z) // 500 + 1))
        near, smooth = self.coefficients
        return np.concatenate([a @ near + b @ smooth for a, b in pieces]) - beyond


def emulate(
    target: LogDensity, normal: Normal, rng: np.random.Generator, tolerance: float, most: int
) -> tuple[Emulator, float] | None:
    """An emulator and its error on new points, if `most` evaluations bring that to `tolerance`.

    New points are drawn from the emulator itself, so any mass that it invents gets examined.
    """
    size = len(normal.mean)
    z = rng.standard_normal((max(4 * size + 4, math.comb(size + 2, 2)), size))
    x = normal.place(1.25 * np.vstack([z, -z, np.zeros(size)]))
    values = target(x)
    if not np.isfinite(values).all():
        return None
    floor = values.max() - 2 * size - 25
    emulator = Emulator(normal, x, np.maximum(values, floor))
    while len(x) < most:
        pool = adapt(emulator, [normal], rng, 1000)
        heights = pool.log_weights + pool.proposal.values(pool.points)
        chosen = np.unique(resample(rng, pool.log_weights - 0.3 * heights, max(24, len(x) // 3)))
        new = target(pool.points[chosen])
        if not np.isfinite(new).all():
            return None
        weights = np.exp(0.3 * (np.maximum(new, heights[chosen]) - values.max()))
        residuals = new - heights[chosen]
        error = float(np.sqrt(np.average(residuals**2, weights=weights)))
        x, values = np.vstack([x, pool.points[chosen]]), np.concatenate([values, new])
        emulator = Emulator(normal, x, np.maximum(values, floor))
        if error < tolerance:
            return emulator, error
    return None
