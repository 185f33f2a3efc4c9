"""Coordinates in which a posterior with scales is nearer to normal.

A log scale is skewed, and the spread of the other parameters follows it. Both are taken out by a
triangular map that is fitted to weighted points (compare Parno and Marzouk, 2018).
"""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.linalg import solve_triangular

BEND = 1.5  # the sds over which a skewed coordinate passes from one slope to the other
TILTS = np.linspace(-0.8, 0.8, 17)  # the two slopes are 1 - tilt and 1 + tilt
FLOOR = 0.3  # the share of the others' variance that stays as a scale vanishes
REACH = 4.0  # the sds of a scale beyond which the others' spread stops following it


@dataclass(frozen=True)
class Warp:
    """`centre` and `root` are of the skewed points, ordered with the `scales` first."""

    scales: np.ndarray
    middle: np.ndarray
    width: np.ndarray
    tilt: np.ndarray
    centre: np.ndarray | float = 0.0
    root: np.ndarray = field(default_factory=lambda: np.zeros(0))
    slopes: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def skewing(cls, scales: np.ndarray, x: np.ndarray, weights: np.ndarray) -> Warp:
        """Each scale's tilt by maximum likelihood, shrunk as far as noise requires."""
        middle = weights @ x[:, scales]
        width = np.sqrt(weights @ np.square(x[:, scales] - middle)) + 1e-300
        z = (x[:, scales] - middle) / width
        bent, fits = np.hypot(z, BEND), []
        for tilt in TILTS:
            y = z + tilt * bent
            variance = weights @ np.square(y - weights @ y) + 1e-300
            fits.append(weights @ np.log1p(tilt * z / bent) - np.log(variance) / 2)
        return cls(scales, middle, width, _shrunk(TILTS[np.argmax(fits, 0)], 2 * weights @ weights))

    def spreading(
        self, mean: np.ndarray, root: np.ndarray, x: np.ndarray, weights: np.ndarray
    ) -> Warp:
        """With the others' log sds regressed on the scales. `mean` and `root` are after skewing."""
        order = np.argsort(~self.scales, kind="stable")
        lower = np.linalg.qr(root[order].T, "r").T
        slopes = np.zeros((self.scales.sum(), (~self.scales).sum()))
        warp = replace(self, centre=mean[order], root=lower, slopes=slopes)
        drivers, rest = warp._split(self.forward(x)[0])
        design = np.column_stack([np.ones(len(x)), _bounded(drivers)])
        solve = np.linalg.pinv(design.T * weights @ design) @ (design.T * weights)
        fitted = np.zeros((design.shape[1], rest.shape[1]))
        for _ in range(6):  # Fisher scoring
            squares = np.minimum(np.square(rest) * np.exp(-2 * design @ fitted), 50)
            fitted += np.clip(0.4 * solve @ (squares - 1), -0.3, 0.3)
        return replace(warp, slopes=_shrunk(fitted[1:], 1.5 * weights @ weights) / (1 - FLOOR))

    def _split(self, y: np.ndarray) -> list[np.ndarray]:
        offsets = np.hstack([y[:, self.scales], y[:, ~self.scales]]) - self.centre
        z = solve_triangular(self.root, offsets.T, lower=True, check_finite=False).T
        return np.split(z, [len(self.tilt)], 1)

    def _rescaled(self, y: np.ndarray, sign: int) -> tuple[np.ndarray, np.ndarray | float]:
        if not self.slopes.any():
            return y, 0.0
        (drivers, rest), count = self._split(y), len(self.tilt)
        variances = FLOOR + (1 - FLOOR) * np.exp(2 * _bounded(drivers) @ self.slopes)
        logs, y = sign * np.log(variances) / 2, y.copy()
        y[:, ~self.scales] += (rest * np.expm1(logs)) @ self.root[count:, count:].T
        return y, logs.sum(1)

    def forward(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows of `x` in the new coordinates, and the log of the Jacobian."""
        z, y = (x[:, self.scales] - self.middle) / self.width, x.copy()
        bent = np.hypot(z, BEND)
        y[:, self.scales] += self.width * self.tilt * (bent - BEND)
        y, logs = self._rescaled(y, -1)
        return y, logs + np.log1p(self.tilt * z / bent).sum(1)

    def backward(self, y: np.ndarray) -> np.ndarray:
        x, shrink = self._rescaled(y, 1)[0].copy(), 1 - self.tilt**2
        t = (x[:, self.scales] - self.middle) / self.width + self.tilt * BEND
        z = (t - self.tilt * np.sqrt(t**2 + BEND**2 * shrink)) / shrink
        x[:, self.scales] = self.middle + self.width * z
        return x


def _bounded(z: np.ndarray) -> np.ndarray:
    return REACH * np.tanh(z / REACH)


def _shrunk(estimates: np.ndarray, variance: float) -> np.ndarray:
    return estimates * np.maximum(1 - variance / (np.square(estimates) + 1e-300), 0)
