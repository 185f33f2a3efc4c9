"""What Laplace's method leaves out, measured by sampling the latents' exact conditional.

With u = mode + unwhiten(z), the density is exp(r(z) - z.z / 2) times Laplace's value. So the error
of the log-marginal is log E exp(r), and its gradient is the conditional mean of r's gradient at
fixed z, which is small and steady even in thousands of dimensions. The error itself is, to first
order, the conditional mean of z.grad(r) / 2 - r, as raising the density to a power shows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from pymc_asymptotics.numerics.differences import along
from pymc_asymptotics.numerics.linalg.cholesky import Factor
from pymc_asymptotics.numerics.objective import Derived, defined
from pymc_asymptotics.numerics.posterior.surface import fit_surface
from pymc_asymptotics.numerics.sampling.hmc import Chains
from pymc_asymptotics.numerics.sampling.proposal import Normal
from pymc_asymptotics.objectives.marginal.conditional import Conditional, Mode
from pymc_asymptotics.objectives.marginal.marginal import CLOSE, Marginal

DIFFERENCE = 1e-2  # of a basis vector, which is about one standard error long


def log_ratio(conditional: Conditional, mode: Mode, z: np.ndarray) -> np.ndarray:
    [value] = conditional.value(*mode.data, mode.theta, mode.u + mode.factor.unwhiten(z))
    return value - mode.value + np.square(z).sum(-1) / 2


def _mean_log_ratio(
    conditional: Conditional, near: Mode, z: np.ndarray, x: np.ndarray
) -> np.ndarray:
    return log_ratio(conditional, conditional.solve(near.data, x, [near.u], CLOSE), z).mean(1)


def settled_chains(
    conditional: Conditional,
    fixed: Sequence[np.ndarray],
    centre: np.ndarray,
    factor: Factor,
    z: np.ndarray,
    rng: np.random.Generator,
    moves: int,
    step: float = 0.6,
    warm: bool = False,
    temperature: float = 1.0,
    only: np.ndarray | float = 1.0,
) -> Chains:
    """Chains on `centre + unwhiten(z)`, after `moves` transitions that mostly succeeded.

    `warm` says that `z` comes from chains that have settled on a similar density. The density is
    raised to the power 1 / temperature, and z is scaled to match. Where `only` is 0, it is normal.
    """
    run = conditional.gradient.given(*fixed)

    def gradients(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        value, slope = run(centre + factor.unwhiten(z * (only * np.sqrt(temperature))))
        value, slope = defined(value / temperature), factor.whiten(slope) / np.sqrt(temperature)
        if np.all(only):
            return value, slope
        return value - np.square(z) @ (1 - only) / 2, np.where(only, slope, -z)

    # A chain that started on a steep slope would stick there, so such elements are drawn back.
    sampler, progress = Chains(gradients, z if warm else 0.9 * z, step), 0.0
    for _ in range(6):
        steep = ~(np.abs(sampler.gradient) < 1.5 * np.abs(sampler.z) + (30 if warm else 1.5))
        if not (steep := steep | np.isinf(sampler.values)[..., None]).any():
            break
        sampler = Chains(gradients, np.where(steep, 0.6, 1) * sampler.z, step)
    for _ in range(6 * moves):
        sampler.move(rng)
        if (progress := progress + sampler.acceptance) >= 0.75 * moves:
            break
    return sampler


def _virial(sampler: Chains) -> np.ndarray:
    return np.vecdot(sampler.z, sampler.gradient) / 2 - sampler.values


def error_level(
    marginal: Marginal, x: np.ndarray, rng: np.random.Generator, chains: int, moves: int, nodes: int
) -> float:
    """The log-marginal's error at one point, to all orders.

    Laplace's method is exact at a temperature of zero, and the first-order error at each, over
    that temperature, is the derivative of the true one.
    """
    mode, total, only = marginal.mode(x), 0.0, marginal.integrator.approximate
    points, weights = np.polynomial.legendre.leggauss(nodes)
    for temperature, weight in zip((points + 1) / 2, weights / 2, strict=True):
        z, fixed = rng.standard_normal((chains, *mode.u.shape)), (*mode.data, mode.theta)
        sampler = settled_chains(
            marginal.conditional,
            fixed,
            mode.u,
            mode.factor,
            z,
            rng,
            moves,
            0.6,
            False,
            temperature,
            only,
        )
        for _ in range(moves):
            sampler.move(rng)
            level = _virial(sampler).mean() + mode.value[0] / temperature
            total += weight / moves * level / temperature
    return float(total)


@dataclass(frozen=True)
class LaplaceError:
    """The log-marginal's error at some points, and its `slopes` there along each basis vector.

    `noise` is the Monte Carlo error of their average, `slope`.
    """

    points: np.ndarray
    values: np.ndarray
    slopes: np.ndarray
    noise: np.ndarray

    @property
    def slope(self) -> np.ndarray:
        return self.slopes.sum(0) / max(len(self.slopes), 1)


def sampled_error(
    marginal: Marginal,
    points: np.ndarray,
    basis: np.ndarray,
    rng: np.random.Generator,
    samples: int,
    moves: int = 3,
) -> LaplaceError:
    """From about `samples` draws of the latents in all; each chain warms up for `moves`.

    Points at which the latents have no mode are left out.
    """
    conditional, step, only = marginal.conditional, 0.6, marginal.integrator.approximate
    chains, slopes, values = max(samples // (moves * len(points)), 1), [], []
    with np.errstate(all="ignore"):
        for mode in marginal.modes(points):
            z = rng.standard_normal((chains, *mode.u.shape))
            fixed = (*mode.data, mode.theta)
            sampler = settled_chains(
                conditional, fixed, mode.u, mode.factor, z, rng, moves, step, only=only
            )
            kept, virials = [], []
            for index in range(moves):
                if index:
                    sampler.move(rng)
                kept.append(sampler.z)
                virials.append(_virial(sampler))
            ratio = partial(_mean_log_ratio, conditional, mode, only * np.stack(kept, 1))
            here, step = log_ratio(conditional, mode, ratio.args[-1]).mean(1), sampler.step
            changes = [along(ratio, mode.theta, way, DIFFERENCE, here) for way in basis.T]
            slopes.append(np.reshape(changes, (basis.shape[1], chains, len(mode.u))).T)
            values.append(np.mean(virials, (0, 1)) + mode.value)
    value, each = np.concatenate(values), np.concatenate(slopes)
    usable = np.isfinite(value + each.sum((1, 2)))
    each, count = each[usable], usable.sum() * chains
    noise = each.std((0, 1)) / np.sqrt(count - 1) if count > 1 else np.full(basis.shape[1], np.inf)
    return LaplaceError(points[usable], value[usable], each.mean(1), noise)


class Tilted(Derived):
    """An objective plus a smooth fit to Laplace's error, measured along `normal`'s root."""

    def __init__(self, parent: Marginal, normal: Normal, error: LaplaceError) -> None:
        self.parent, self.normal, self.size = parent, normal, parent.size
        self.surface = fit_surface(normal.whiten(error.points), error.values, error.slopes)

    def tilt(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, slopes = self.surface(self.normal.whiten(x))
        return values, slopes @ self.normal.inverse

    def values(self, x: np.ndarray) -> np.ndarray:
        return defined(self.parent.values(x) + self.tilt(x)[0])

    def gradients(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (values, gradients), (extra, slopes) = self.parent.gradients(x), self.tilt(x)
        return defined(values + extra), gradients + slopes

    def hessian(self, x: np.ndarray, near: np.ndarray | None = None) -> np.ndarray:
        extra = self.normal.inverse.T @ along(
            lambda x: self.tilt(x)[1], x, self.normal.root.T, 1e-4
        )
        return self.parent.hessian(x, near) + (extra + extra.T) / 2
