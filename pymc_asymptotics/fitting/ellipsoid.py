"""Limits of a curved function: its extremes over the parameters' confidence ellipsoid.

For a ratio these are Fieller's (1954) limits, and unlike the delta method's they do not depend on
how the function is written.
"""

from dataclasses import dataclass

import numpy as np

from pymc_asymptotics.objectives.outputs import Outputs

STEPS = 12
SETTLED = 0.02  # standard errors


@dataclass(frozen=True)
class Ellipsoid:
    """For parameters `x + root @ z` with standard normal z, and each element of `outputs`."""

    outputs: Outputs
    x: np.ndarray
    root: np.ndarray

    def _values(self, z: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self.outputs.flat(self.x + z @ self.root.T)[..., np.arange(len(rows)), rows]

    def _gradients(self, z: np.ndarray, rows: np.ndarray) -> np.ndarray:
        slopes = self.outputs.slopes(((self.x + z @ self.root.T)[:, None],), self.root.T)
        return slopes[np.arange(len(rows)), :, rows]

    def along(self, jacobian: np.ndarray, radii: np.ndarray) -> np.ndarray:
        """`(side, element)`: a first guess, straight along each gradient."""
        z = (jacobian * radii / (np.linalg.norm(jacobian, axis=0) + 1e-300)).T
        return self._values(np.array([-z, z]), np.arange(len(z)))

    def limits(self, rows: np.ndarray, radii: np.ndarray) -> np.ndarray:
        """`(side, row)`: infinite past a pole, and NaN where no extreme is reached."""
        rows, radii = np.tile(rows, 2), np.outer([-1, 1], radii).ravel()
        z, pole = np.zeros((len(rows), self.root.shape[1])), np.zeros(len(rows), bool)
        for step in range(STEPS):
            slopes = self._gradients(z, rows)
            new = slopes * (radii / np.linalg.norm(slopes, axis=1))[:, None]
            path = self._values(np.linspace(0, 1, 9)[:, None, None] * new, rows) * np.sign(radii)
            changes = np.diff(path, axis=0)
            # Across a pole the values leap back, by more than all that they had gained.
            pole |= (changes.min(0) < -np.maximum(changes, 0).sum(0) / 2) & (path[-1] < path[0])
            moved, z = np.linalg.norm(new - z, axis=1), new
            if step and (pole | ~(moved > SETTLED)).all():
                break
        found = np.where(moved <= SETTLED, self._values(z, rows), np.nan)
        return np.where(pole, np.inf * radii, found).reshape(2, -1)

    def distances_to_zero(self, rows: np.ndarray) -> np.ndarray:
        """In standard errors, by Hasofer and Lind's (1974) iteration; NaN if it does not settle."""
        z = np.zeros((len(rows), self.root.shape[1]))
        for _ in range(STEPS):
            slopes = self._gradients(z, rows)
            lengths = (np.vecdot(z, slopes) - self._values(z, rows)) / np.vecdot(slopes, slopes)
            moved, z = (
                np.linalg.norm(lengths[:, None] * slopes - z, axis=1),
                lengths[:, None] * slopes,
            )
            if not (moved > SETTLED / 10).any():
                break
        return np.where(moved <= SETTLED, np.linalg.norm(z, axis=1), np.nan)
