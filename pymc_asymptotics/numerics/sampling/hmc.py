"""Hamiltonian moves for a whole population of points at once."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

type Gradients = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass
class Chains:
    """Points in coordinates where the target is roughly standard normal.

    The integrator is exact for a standard normal, so only the departure from it limits the step,
    whatever the dimension.
    """

    gradients: Gradients
    z: np.ndarray
    step: float = 0.6
    most_steps: int = 24
    evaluations: int = 0
    acceptance: float = 1.0

    def __post_init__(self) -> None:
        self.values, self.slopes = self.gradients(self.z)

    def move(self, rng: np.random.Generator) -> np.ndarray:
        """One transition for every point, then a new step size. Returns who diverged."""
        count = int(min(np.ceil(1.5 / self.step), self.most_steps))
        angle = self.step * np.exp(rng.uniform(-0.7, 0.3, (*self.z.shape[:-1], 1)))
        cos, sin = np.cos(angle), np.sin(angle)
        z, slopes, momentum = self.z, self.slopes, rng.standard_normal(self.z.shape)
        before = self.values - np.square(momentum).sum(-1) / 2
        for _ in range(count):
            momentum = momentum + angle / 2 * (slopes + z)
            z, momentum = cos * z + sin * momentum, cos * momentum - sin * z
            values, slopes = self.gradients(z)
            slopes = np.nan_to_num(slopes, nan=0, posinf=0, neginf=0)
            momentum = momentum + angle / 2 * (slopes + z)
        change = np.nan_to_num(values - np.square(momentum).sum(-1) / 2 - before, nan=-np.inf)
        taken = np.log(rng.random(change.shape)) < change
        self.z = np.where(taken[..., None], z, self.z)
        self.slopes = np.where(taken[..., None], slopes, self.slopes)
        self.values = np.where(taken, values, self.values)
        self.acceptance = float(np.exp(np.minimum(change, 0)).mean())
        self.step = min(self.step * np.exp(1.5 * (self.acceptance - 0.8)), 1.5)
        self.evaluations += count
        return np.isfinite(values) & (change < -100)
