"""A density that repeats in some angles, confined to one turn of each."""

import numpy as np

from pymc_asymptotics.numerics.objective import Derived, Objective


class OneTurn(Derived):
    """Zero more than half a turn from `centre`, so that its mass and its modes count once."""

    def __init__(self, parent: Objective, angles: np.ndarray, centre: np.ndarray) -> None:
        self.parent, self.angles, self.centre = parent, angles, centre
        self.size, self.exact = parent.size, parent.exact

    def _inside(self, x: np.ndarray) -> np.ndarray:
        return (np.abs(x - self.centre)[..., self.angles] <= np.pi).all(-1)

    def values(self, x: np.ndarray) -> np.ndarray:
        return np.where(self._inside(x), self.parent.values(x), -np.inf)

    def gradients(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, gradients = self.parent.gradients(x)
        return np.where(self._inside(x), values, -np.inf), gradients
