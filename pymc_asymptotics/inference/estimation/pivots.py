"""For any quantities of a fit: the centre, scale and degrees of freedom of a t interval."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pymc_asymptotics.errors import ModelError
from pymc_asymptotics.fitting.covariance.choice import Covariance
from pymc_asymptotics.fitting.covariance.units import sampling_weights
from pymc_asymptotics.fitting.delta import Estimate, delta
from pymc_asymptotics.fitting.latent_variance import pieces
from pymc_asymptotics.fitting.reml import reml_optimum
from pymc_asymptotics.fitting.small_sample.normal_theory import NormalTheory
from pymc_asymptotics.fitting.small_sample.smallness import MOST_DIRECTIONS, Smallness
from pymc_asymptotics.inference.estimation.source import Source
from pymc_asymptotics.numerics.optimize.classify import Optimum
from pymc_asymptotics.objectives.outputs import Outputs

MOST_DEGREES = 5000  # quantities that each get a sandwich's degrees of freedom of their own
MOST_SCREENED = 64  # quantities that are judged one by one; of more, a few speak for all


class Pivot(NamedTuple):
    centre: np.ndarray
    scale: np.ndarray
    df: np.ndarray


def screened(source: Source, slopes: np.ndarray) -> Smallness:
    """Along the columns of `slopes`, or a few of them if they are many."""
    problem, optimum, _ = source.maximum
    ways = slopes.T[np.isfinite(slopes.sum(0)) & slopes.any(0)]
    ways = ways[:: 1 if len(ways) <= MOST_SCREENED else len(ways) // MOST_DIRECTIONS]
    ways = ways / np.linalg.norm(ways, axis=1, keepdims=True)
    return Smallness(problem, optimum.x, optimum.root, ways)


@dataclass(frozen=True, eq=False)
class Pivots:
    source: Source

    @cached_property
    def is_model_based(self) -> bool:
        """Whether the likelihood's own small-sample theory applies."""
        source, (problem, optimum, _) = self.source, self.source.maximum
        smooth = optimum.outcome == "maximum" and optimum.root.size and not optimum.kink.any()
        plain = smooth and source.target == "likelihood" and not problem.state
        return bool(plain) and not source.covariance.robust and not sampling_weights(problem)

    @cached_property
    def smallness(self) -> Smallness:
        """Of the parameters."""
        return screened(self.source, delta(*self.source.maximum[:2]).jacobian)

    @cached_property
    def is_small(self) -> bool:
        return bool(self.smallness.each_matters(np.zeros(len(self.smallness.ways)), True).any())

    @cached_property
    def mixed(self) -> tuple[NormalTheory, Optimum] | None:
        """Kenward and Roger's or Satterthwaite's theory if it is used, and the estimate in it."""
        model = self.source.normal
        if not self.is_model_based or model.linear or not (self.source.reml or self.is_small):
            return None
        if (theory := model.default) is None or model.restricted is None:
            return None
        try:
            return theory, reml_optimum(
                model.coefficients, model.optimum, model.restricted, theory.adjusted
            )
        except ModelError:
            return None

    def are_straight(self, outputs: Outputs) -> np.ndarray | bool:
        """Which elements are linear in a normal model's coefficients, if a prior bounds those."""
        (problem, optimum, _), model = self.source.maximum, self.source.normal
        if not (
            self.is_model_based and model.coefficients.bounded and (model.linear or self.mixed)
        ):
            return False
        coefficients, x = model.coefficients, optimum.x
        ways = np.diag(np.minimum(1 / optimum.scale, 1))[coefficients.coordinates]
        step = np.cos(np.arange(len(ways))) @ ways
        shares = np.linalg.solve(
            coefficients.slopes(x, ways).T, coefficients.at(x + step) - coefficients.at(x)
        )
        u = [problem.density.latent_start] * (len(outputs.wrt) > 1)
        straight = outputs.slopes((x, *u), shares @ ways, *(0 * each for each in u))
        change = outputs.flat(x + step, *u) - outputs.flat(x, *u)
        return np.isclose(change, straight, 1e-5, 0) & (change != 0)

    @cached_property
    def inflation(self) -> float:
        """The factor by which maximum likelihood has made a normal variance too small."""
        if self.source.target != "likelihood" or self.source.reml or self.mixed:
            return 1.0
        if linear := self.source.normal.linear:
            return linear.rows / linear.residual_df
        small = self.is_model_based and self.is_small
        return 1 / (1 - self.smallness.dispersion[0].max(initial=0)) if small else 1.0

    def estimate(self, outputs: Outputs) -> Estimate:
        """With the covariance that the pivots are in proportion to."""
        problem, optimum, _ = self.source.solution
        if self.mixed:
            return delta(problem, self.mixed[1], outputs)
        return delta(problem, optimum, outputs, self.source.covariance.root)

    @np.errstate(all="ignore")
    def of(self, outputs: Outputs) -> Pivot | None:
        """None where the estimate, its standard error and the normal serve."""
        source, (problem, optimum, _) = self.source, self.source.maximum
        if source.covariance.robust:
            found = self.estimate(outputs)
            slopes = found.slopes(source.solution.optimum.root.T)
            return Pivot(found.value, found.se, _degrees(source.covariance, slopes))
        if not self.is_model_based:
            return None
        if linear := source.normal.linear:
            found, df = delta(problem, optimum, outputs), linear.residual_df
            return Pivot(found.value, found.se * np.sqrt(linear.rows / df), df + 0 * found.se)
        if self.mixed:
            theory, found = self.mixed[0], self.estimate(outputs)
            factor = np.linalg.cholesky(theory.adjusted)
            contrasts = np.linalg.solve(factor.T, found.jacobian[: len(factor)]).T
            variance, spread = theory.spread(contrasts)
            return Pivot(found.value, found.se, 2 / (spread * (variance / found.se**2) ** 2))
        if not self.is_small:
            return None
        found = delta(problem, optimum, outputs)
        bias, spread = screened(source, found.jacobian).dispersion
        if len(bias) != len(found.se):
            bias, spread = (np.median(x) if len(x) else np.zeros(()) for x in (bias, spread))
        return Pivot(
            found.value, found.se / np.sqrt(1 - bias), 2 * (1 - bias) / spread + 0 * found.se
        )


def _degrees(covariance: Covariance, slopes: np.ndarray) -> np.ndarray:
    """Of very many quantities, each takes those of the nearest in direction among a sample."""
    if slopes.shape[1] <= MOST_DEGREES:
        return covariance.degrees(slopes)
    units = slopes / (np.linalg.norm(slopes, axis=0) + 1e-300)
    sample = units[:, np.random.default_rng(0).choice(units.shape[1], MOST_DEGREES // 10)]
    nearest = [np.abs(units[:, at].T @ sample).argmax(1) for at in pieces(units.shape[1], 500)]
    return covariance.degrees(sample)[np.concatenate(nearest)]
