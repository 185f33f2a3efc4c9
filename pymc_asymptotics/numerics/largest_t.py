"""The largest absolute value of correlated t statistics, for simultaneous inference.

Given its direction, a standardised vector's length has an F distribution, so only the direction is
simulated (Genz and Bretz, 2002). Some directions are drawn near the statistics' own, which keeps
far tails accurate.
"""

import numpy as np
from scipy.special import betaln, chdtrc, fdtrc, stdtr, stdtrit

DIRECTIONS = 8000, 60_000  # the fewest and the most
WORK = 2e7  # directions times statistics
BINS = 200


class LargestT:
    """For estimates whose covariance is `root.T @ root`."""

    def __init__(self, root: np.ndarray) -> None:
        self.count = root.shape[1]
        _, sizes, axes = np.linalg.svd(root / np.linalg.norm(root, axis=0), full_matrices=False)
        units = (sizes[:, None] * axes)[sizes > 1e-7].T
        self.rank, self.reaches, self.weights = units.shape[1], np.ones(1), np.ones(1)
        if self.rank > 1:
            rng, count = np.random.default_rng(0), int(np.clip(WORK / self.count, *DIRECTIONS))
            pieces = [self._drawn(units, rng, 1000) for _ in range(count // 1000)]
            reaches, weights = np.hstack(pieces)
            bins = (reaches * (BINS - 1e-6)).astype(int)
            mass, total = (np.bincount(bins, x) for x in (weights, weights * reaches))
            self.reaches, self.weights = (
                total[mass > 0] / mass[mass > 0],
                mass[mass > 0] / mass.sum(),
            )

    def _drawn(self, units: np.ndarray, rng: np.random.Generator, count: int) -> np.ndarray:
        """Each direction's largest cosine with a statistic, and its importance weight."""
        ways, aimed = rng.standard_normal((count, self.rank)), count // 4
        targets, cosines = units[rng.integers(self.count, size=aimed)], rng.random((aimed, 1))
        across = ways[:aimed] - np.vecdot(ways[:aimed], targets)[:, None] * targets
        across /= np.linalg.norm(across, axis=1, keepdims=True)
        ways[:aimed] = cosines * targets + np.sqrt(1 - cosines**2) * across
        squares = np.square(ways @ units.T / np.linalg.norm(ways, axis=1, keepdims=True))
        # A uniform cosine's density, over that of a random direction's.
        logs = (3 - self.rank) / 2 * np.log1p(-np.minimum(squares, 1 - 1e-12))
        ratios = np.exp(np.minimum(logs + betaln(0.5, (self.rank - 1) / 2), 600)).mean(1) / 2
        share = aimed / count
        return np.array([np.sqrt(np.minimum(squares.max(1), 1)), 1 / (1 - share + share * ratios)])

    def sf(self, t: np.ndarray, df: np.ndarray) -> np.ndarray:
        """The chance that any of them exceeds each `t`, kept between one's own and Bonferroni's."""
        squares, own = np.square(t[:, None] / self.reaches), np.minimum(df, 1e15)
        tails = np.where(
            own[:, None] > 1e6,
            chdtrc(self.rank, squares),
            fdtrc(self.rank, np.minimum(own, 1e6)[:, None], squares / self.rank),
        )
        single = 2 * stdtr(own, -np.abs(t))
        return np.clip(tails @ self.weights, single, np.minimum(self.count * single, 1))

    def isf(self, chance: float, df: np.ndarray) -> np.ndarray:
        """Solved at a few degrees of freedom, as a multiple of Bonferroni's value."""
        inverse = 1 / np.minimum(df, 1e15)
        knots = np.unique(np.quantile(inverse, np.linspace(0, 1, 9)))
        low, high = (stdtrit(1 / knots, 1 - chance / 2 / count) for count in (1, self.count))
        most = high
        for _ in range(30):
            beyond = self.sf(middle := (low + high) / 2, 1 / knots) < chance
            low, high = np.where(beyond, low, middle), np.where(beyond, middle, high)
        return np.interp(inverse, knots, high / most) * stdtrit(
            1 / inverse, 1 - chance / 2 / self.count
        )
