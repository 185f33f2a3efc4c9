"""Latents whose density reads a few long sums of them: a sum-to-zero penalty, or a centring."""

from functools import cached_property
from typing import cast

import numpy as np
from pytensor.graph.basic import Variable

from pymc_asymptotics.graph.context import Context
from pymc_asymptotics.graph.sparsity.curvature import Curvature
from pymc_asymptotics.graph.sparsity.long_sums import LongSums, long_sums
from pymc_asymptotics.model.density import Terms, total
from pymc_asymptotics.numerics.linalg.bordered import BorderedCholesky, BorderedFactor
from pymc_asymptotics.objectives.marginal.conditional import Conditional, Data, Mode, Trace


def conditional_with_sums(
    context: Context, terms: Terms, theta: Variable, u: Variable
) -> Conditional:
    """The general one where there are no such sums."""
    if sums := long_sums(context, total(terms.values()), u, curved=True):
        return Bordered(context, terms, theta, u, sums)
    return Conditional(context, terms, theta, u)


class Bordered(Conditional):
    """`curvature` and `gram` count the sums as further latents, and the factor ties them back."""

    def __init__(
        self, context: Context, terms: Terms, theta: Variable, u: Variable, sums: LongSums
    ) -> None:
        self.sums = sums
        super().__init__(context, terms, theta, u)
        self._diagonal = self._diagonal[self.gram.rows[self._diagonal] < self.size]

    @cached_property
    def _typical(self) -> np.ndarray:
        """The sums' weights near the start, where a loading may be 0."""
        *data, theta, u = self.context.examples.values()
        shaken = theta + 0.01 * np.random.default_rng(0).normal(size=len(theta))
        return np.nan_to_num(self.sums.at(*data, shaken, u), nan=0, posinf=0, neginf=0)

    def planned(self, rows: np.ndarray, columns: np.ndarray) -> BorderedCholesky:
        return BorderedCholesky(rows, columns, self._typical)

    def _assembled(self, probing: Data, u: np.ndarray, entries: np.ndarray) -> np.ndarray:
        return np.hstack([entries, self.sums.at(*probing, u[:, None]).reshape(len(u), -1)])

    def _analyse(self) -> Curvature:
        step = self.sums.step
        curvature = Curvature(self.context.taking(step), self.sums.freed(self.logp), step, True)
        still = {step: np.broadcast_to(0.0, step.type.shape)}
        curvature.context = curvature.context.fixing(still)
        curvature.jacobian.context = curvature.jacobian.context.fixing(still)
        return curvature

    def _weights(self, mode: Mode, only: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        return super()._weights(mode, only if only is None else np.r_[only, self._among(only)])

    def _among(self, only: np.ndarray) -> np.ndarray:
        return (self._typical != 0) @ only

    @cached_property
    def _through_sums(self) -> Trace:
        return Trace(self.sums.context, self.sums.product, self.theta, self.sums.probes)

    def marginal_gradient(self, mode: Mode, only: np.ndarray | None = None) -> np.ndarray:
        kept = 1 if only is None else self._among(only)[:, None]
        pull = cast("BorderedFactor", mode.factor).pull_sums
        own = self._through_sums(mode, lambda: kept * pull())
        return super().marginal_gradient(mode, only) + own
