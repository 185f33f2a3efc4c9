"""The range of a profile's target, and a scale on which steps stay inside it."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.objectives.constrained.equations import Equations


@dataclass(frozen=True)
class Scale:
    """A map of the real line onto the target's range, on which steps cannot leave it."""

    low: float
    high: float

    @property
    def bounded(self) -> bool:
        return bool(np.isfinite([self.low, self.high]).any())

    def value(self, t: float) -> float:
        if np.isfinite([self.low, self.high]).all():
            return self.high if t == np.inf else float(self.low + (self.high - self.low) * expit(t))
        if np.isfinite(self.low):
            return float(self.low + np.exp(t))
        return float(self.high - np.exp(-t)) if self.bounded else float(t)

    def position(self, value: float) -> float:
        if np.isfinite([self.low, self.high]).all():
            return float(logit((value - self.low) / (self.high - self.low)))
        if np.isfinite(self.low):
            return float(np.log(value - self.low))
        return float(-np.log(self.high - value)) if self.bounded else value


def range_of(target: Equations, problem: Problem, x: np.ndarray) -> Scale:
    """From its values with the coordinates far out: a limit counts if it is reached repeatedly."""
    rng, logarithmic = np.random.default_rng(0), problem.space.logarithmic
    signs = rng.choice([-1, 0, 1], (60, len(x)))
    reaches = [np.where(logarithmic, d, target.width * 10 ** (d / 40)) for d in (120, 320)]
    # Coordinates that stay behind are shaken, or the least of a square would look like a limit.
    shaken = x + 0.01 * target.width * rng.standard_normal((2, *signs.shape))
    near, far = target.values(shaken + signs * np.array(reaches)[:, None])[..., 0]
    ends = []
    for side in (-1, 1):
        a, b = (np.nanmax(side * each, initial=-np.inf) for each in (near, far))
        settled = abs(a - b) < 1e-9 * (b - side * target.values(x)[0]) < np.inf
        limit = 0.0 if abs(b) < 1e-30 else float(f"{side * b:.14g}")
        ends.append(limit if settled else side * np.inf)
    return Scale(*ends)
