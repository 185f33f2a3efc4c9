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
    length: float = 1.5  # of a trajectory; a quarter turn gives a normal an independent draw
    aim: float = 0.8  # for the acceptance
    gain: float = 1.5  # with which the step follows it
    slopes: Callable[[np.ndarray], np.ndarray] | None = None  # if those alone cost less

    def __post_init__(self) -> None:
        self.values, self.gradient = self.gradients(self.z)

    def move(self, rng: np.random.Generator) -> np.ndarray:
        """One transition for every point, then a new step size. Returns who diverged."""
        count = int(min(np.ceil(self.length / self.step), self.most_steps))
        angle = self.step * np.exp(rng.uniform(-0.7, 0.3, (*self.z.shape[:-1], 1)))
        cos, sin = np.cos(angle), np.sin(angle)
        z, gradient, momentum = self.z, self.gradient, rng.standard_normal(self.z.shape)
        before = self.values - np.square(momentum).sum(-1) / 2
        for left in range(count)[::-1]:
            momentum = momentum + angle / 2 * (gradient + z)
            z, momentum = cos * z + sin * momentum, cos * momentum - sin * z
            if left and self.slopes:
                gradient = self.slopes(z)
            else:
                values, gradient = self.gradients(z)
            gradient = np.where(np.isfinite(gradient), gradient, 0)
            momentum = momentum + angle / 2 * (gradient + z)
        change = np.nan_to_num(values - np.square(momentum).sum(-1) / 2 - before, nan=-np.inf)
        taken = np.log(rng.random(change.shape)) < change
        self.z = np.where(taken[..., None], z, self.z)
        self.gradient = np.where(taken[..., None], gradient, self.gradient)
        self.values = np.where(taken, values, self.values)
        self.acceptance = float(np.exp(np.minimum(change, 0)).mean())
        self.step = min(self.step * np.exp(self.gain * (self.acceptance - self.aim)), 1.5)
        self.evaluations += count
        return np.isfinite(values) & (change < -100)
