"""Many ascents that each end against a wall of zero density, as a threshold does on its data."""

import numpy as np

from pymc_asymptotics.numerics.optimize.bfgs import RowGradients, ascend_together

HALVINGS = 19


def ascend_to_support(
    gradients: RowGradients, z: np.ndarray, limited: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """End points, values, and which are maxima: those whose walls do not move with the rest."""
    z, rows = z.copy(), np.arange(len(z))
    sides = np.sign(gradients(z, rows)[1]) * limited
    ways = [sides * (np.arange(len(limited)) == j) for j in np.flatnonzero(limited)]
    for way in ways:
        z += _distance(gradients, z, way, 256.0)[:, None] * way
        if not _upright(gradients, z, limited).any():  # known before the costly last digits
            return z, gradients(z, rows)[0], np.zeros(len(z), bool)
        z += _distance(gradients, z, way, 256.0 / 2**HALVINGS)[:, None] * way

    def along_support(z: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, slopes = gradients(z, rows)
        return values, np.where(limited, 0, slopes)

    z, values, found = ascend_together(along_support, z, 120, 2.0, 1e-8)
    found &= (np.sign(gradients(z, rows)[1]) == sides)[:, limited].all(1)
    for way in ways:
        found &= np.isinf(gradients(z + 1e-5 * way, rows)[0])
    return z, values, found & _upright(gradients, z, limited)


def _upright(gradients: RowGradients, z: np.ndarray, limited: np.ndarray) -> np.ndarray:
    """A slanted wall gives way when another coordinate moves, and then there is higher ground."""
    upright, others = np.ones(len(z), bool), np.eye(len(limited))[~limited]
    for step in np.vstack([others, -others]):
        upright &= np.isfinite(gradients(z + 1e-2 * step, np.arange(len(z)))[0])
        if not upright.any():
            break
    return upright


def _distance(gradients: RowGradients, z: np.ndarray, way: np.ndarray, reach: float) -> np.ndarray:
    """To just short of the wall, by bisection."""
    low, high, rows = np.zeros(len(z)), np.full(len(z), reach), np.arange(len(z))
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        inside = np.isfinite(gradients(z + middle[:, None] * way, rows)[0])
        low, high = np.where(inside, middle, low), np.where(inside, high, middle)
    return low
