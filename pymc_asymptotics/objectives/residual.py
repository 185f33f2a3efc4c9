"""What Laplace's method leaves out, measured by sampling the latents' exact conditional.

With u = mode + spread(z), the density is exp(r(z) - z.z / 2) times Laplace's value. So the error
of the log-marginal is log E exp(r), and its gradient is the conditional mean of r's gradient at
fixed z, which is small and steady even in thousands of dimensions.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pymc_asymptotics.numerics.elimination import Factor
from pymc_asymptotics.numerics.hamiltonian import Walkers
from pymc_asymptotics.numerics.objective import Cost
from pymc_asymptotics.numerics.proposal import Normal
from pymc_asymptotics.objectives.conditional import Conditional, Mode
from pymc_asymptotics.objectives.marginal import Marginal


def residual(conditional: Conditional, mode: Mode, z: np.ndarray) -> np.ndarray:
    [value] = conditional.value(*mode.data, mode.theta, mode.u + mode.factor.spread(z))
    return value - mode.value + np.square(z).sum(-1) / 2


def settled_walkers(
    conditional: Conditional,
    fixed: Sequence[np.ndarray],
    centre: np.ndarray,
    factor: Factor,
    z: np.ndarray,
    rng: np.random.Generator,
    moves: int,
    step: float = 0.6,
) -> Walkers:
    """Chains on `centre + spread(z)`, after `moves` transitions that mostly succeeded."""
    run = conditional.slope.given(*fixed)

    def gradients(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        value, slope = run(centre + factor.spread(z))
        return np.where(np.isfinite(value), value, -np.inf), factor.whiten(slope)

    # Starting narrow keeps chains out of stiff tails, where they would stick.
    walkers, progress = Walkers(gradients, 0.8 * z, step), 0.0
    for _ in range(6 * moves):
        walkers.move(rng)
        if (progress := progress + walkers.acceptance) >= 0.75 * moves:
            break
    return walkers


@dataclass(frozen=True)
class Remainder:
    """The log-marginal's error, and its slope with that slope's Monte Carlo error, per basis vector."""

    value: float
    slope: np.ndarray
    noise: np.ndarray


def sampled_remainder(
    marginal: Marginal,
    points: np.ndarray,
    basis: np.ndarray,
    rng: np.random.Generator,
    samples: int,
) -> Remainder:
    """Averaged over `points`, with about `samples` draws of the latents in all."""
    conditional, step, rounds = marginal.conditional, 1e-2, 3
    chains, slopes, values = max(samples // (rounds * len(points)), 1), [], []
    with np.errstate(all="ignore"):
        for mode in marginal.modes(points):
            z = rng.standard_normal((chains, *mode.u.shape))
            centre, fixed = mode.u, (*mode.data, mode.theta)
            walkers = settled_walkers(conditional, fixed, centre, mode.factor, z, rng, 3)
            kept = [walkers.z]
            for _ in range(rounds - 1):
                walkers.move(rng)
                kept.append(walkers.z)
            here = residual(conditional, mode, posterior := np.concatenate(kept))
            moved = [marginal.mode(mode.theta + step * vector) for vector in basis.T]
            slopes.append(
                [(residual(conditional, m, posterior) - here).ravel() / step for m in moved]
            )
            # The median keeps a normal draw that fell far down an exponential tail from dominating.
            values.append((here.mean(0) + np.median(residual(conditional, mode, z), 0)) / 2)
    each = np.concatenate(slopes, -1).reshape(basis.shape[1], -1)
    each = each[:, np.isfinite(each).all(0)]
    noise = each.std(1) * np.sqrt(1.5 / each.shape[1])
    return Remainder(float(np.nanmean(np.concatenate(values))), each.mean(1), noise)


class Tilted:
    """An objective plus a remainder: linear across `normal`'s bulk, and level far outside it."""

    def __init__(self, parent: Marginal, normal: Normal, remainder: Remainder) -> None:
        self.parent, self.normal, self.remainder = parent, normal, remainder
        self.size, self.exact = parent.size, parent.exact

    @property
    def cost(self) -> Cost:
        return self.parent.cost

    def tracking(self) -> "Tilted":
        return Tilted(self.parent.tracking(), self.normal, self.remainder)

    def anchored(self, x: np.ndarray) -> "Tilted":
        return Tilted(self.parent.anchored(x), self.normal, self.remainder)

    def rough(self) -> "Tilted":
        return Tilted(self.parent.rough(), self.normal, self.remainder)

    def _tilt(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        z, slope = self.normal.whiten(x), self.remainder.slope
        gradient = (slope * (np.abs(z) < 5)) @ self.normal.inverse
        return self.remainder.value + np.clip(z, -5, 5) @ slope, gradient

    def values(self, x: np.ndarray) -> np.ndarray:
        return self.parent.values(x) + self._tilt(x)[0]

    def gradients(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (values, gradients), (extra, slopes) = self.parent.gradients(x), self._tilt(x)
        return values + extra, gradients + slopes

    def hessian(self, x: np.ndarray, near: np.ndarray | None = None) -> np.ndarray:
        return self.parent.hessian(x, near)
