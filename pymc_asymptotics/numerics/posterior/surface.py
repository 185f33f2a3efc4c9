"""A smooth function fitted to noisy measurements of its gradient."""

from dataclasses import dataclass

import numpy as np

REACH = 4.5  # in standard deviations; further out nothing was measured, and the function is level
MOST_BUMPS = 60
FOLDS = 4


def _features(
    z: np.ndarray, centres: np.ndarray, reach: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The levelled points, their derivatives, and the height of each bump at them."""
    damping = (1 + (z / reach) ** 8) ** -0.125
    s = z * damping
    squares = np.square(s).sum(-1)[..., None] + np.square(centres).sum(-1) - 2 * s @ centres.T
    return s, damping**9, np.exp(-squares / (2 * _width(centres) ** 2))


def _width(centres: np.ndarray) -> float:
    return float(np.sqrt(2 + centres.shape[1]))


@dataclass(frozen=True)
class Surface:
    """A plane plus Gaussian bumps, in coordinates where the points were about standard normal."""

    level: float
    slope: np.ndarray
    centres: np.ndarray
    heights: np.ndarray
    reach: float

    def __call__(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Values and gradients."""
        s, stretch, bumps = _features(z, self.centres, self.reach)
        bumps = bumps * self.heights
        pull = (bumps @ self.centres - bumps.sum(-1, keepdims=True) * s) / _width(self.centres) ** 2
        return self.level + s @ self.slope + bumps.sum(-1), (self.slope + pull) * stretch


def fit_surface(z: np.ndarray, values: np.ndarray, slopes: np.ndarray) -> Surface:
    """The `slopes` give the shape, as bumpy as cross-validation allows; `values` give the level."""
    count, size = z.shape
    centres = z[: MOST_BUMPS if count >= 4 * FOLDS else 0]
    # A steep plane must go on past the mode that it moved away from, or that one comes back.
    reach = max(REACH, 1.5 * np.abs(slopes.mean(0)).max(initial=0))
    s, stretch, bumps = _features(z, centres, reach)
    pulls = bumps[:, None] * (centres.T - s[..., None]) / _width(centres) ** 2
    plane = np.broadcast_to(np.eye(size), (count, size, size))
    design = np.concatenate([plane, pulls], -1) * stretch[..., None]
    bumpy = np.arange(design.shape[-1]) >= size

    def solved(rows: np.ndarray, penalty: float) -> np.ndarray:
        own = np.concatenate(design[rows])
        ridge = np.diag(np.where(bumpy, penalty, 1e-9))
        return np.linalg.solve(own.T @ own + ridge, own.T @ slopes[rows].ravel())

    def miss(penalty: float) -> float:
        folds = np.arange(count) % FOLDS == np.arange(FOLDS)[:, None]
        return sum(np.square(design[f] @ solved(~f, penalty) - slopes[f]).sum() for f in folds)

    penalty = min(10.0 ** np.arange(-3, 4), key=miss) if len(centres) else 1.0
    slope, heights = np.split(solved(np.arange(count), penalty), [size])
    level = float(np.mean(values - s @ slope - bumps @ heights))
    return Surface(level, slope, centres, heights, reach)
