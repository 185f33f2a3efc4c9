"""The default calibration: the cheapest method that is right for the sample in hand."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pymc_asymptotics.errors import AsymptoticsError
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.coefficients import Coefficients
from pymc_asymptotics.fitting.covariance.units import sampling_weights
from pymc_asymptotics.fitting.small_sample.control import refit_seconds
from pymc_asymptotics.fitting.small_sample.normal import NormalModel, may_be_normal
from pymc_asymptotics.fitting.small_sample.smallness import Smallness, sampled
from pymc_asymptotics.inference.hypotheses.calibration import normal
from pymc_asymptotics.inference.hypotheses.calibration.frame import Frame
from pymc_asymptotics.inference.hypotheses.calibration.p_value import (
    Verdict,
    instead,
    simulated,
    with_fitted_tail,
)
from pymc_asymptotics.inference.hypotheses.calibration.replicates import is_batched
from pymc_asymptotics.inference.hypotheses.calibration.scores import rescaled
from pymc_asymptotics.inference.hypotheses.calibration.simulation import (
    FEWEST,
    Batches,
    Calibration,
    usable,
)
from pymc_asymptotics.inference.hypotheses.null import Null
from pymc_asymptotics.inference.hypotheses.statistics import StatisticOptions
from pymc_asymptotics.numerics.fitted_tails import Bartlett
from pymc_asymptotics.numerics.null_distributions import NEGLIGIBLE, ChiBarSquare

FEWEST_ON_EDGE = 500  # simulations that improve on a formula
CONFIRMS = 0.4  # in log p: the most by which a simulation's own error may excuse a gap
ONE_BY_ONE = 0.01  # estimated seconds for a statistic that has no batched form


@dataclass(frozen=True)
class Automatic:
    """`estimate` gives the model at its unrestricted fit, which a score test needs only here.

    `batch` simulates the statistic; `observed` is the real data's on the footing of those, and
    `obstacle` why the model cannot simulate.
    """

    null: Null
    choice: StatisticOptions
    statistic: float
    how: Calibration
    estimate: Callable[[], NormalModel]
    batch: Batches
    observed: Callable[[], float]
    obstacle: Callable[[], str | None]

    def verdict(self, law: Callable[[], ChiBarSquare]) -> Verdict:
        null = self.null
        if null.irregularity:
            return instead(self._tail(ChiBarSquare(null.df), 999), null.irregularity)
        if self.choice.robust or sampling_weights(null.problem):
            return Verdict.of(self.statistic, law())
        if not null.restriction.boundary.any():
            return self._exact() or self._regular(law())
        return self._on_edge(law())

    def _on_edge(self, law: ChiBarSquare) -> Verdict:
        theory = Verdict.of(self.statistic, law)
        if self.statistic < NEGLIGIBLE:
            return replace(theory, settles=("few_groups",))
        if self.obstacle() or not self.how.affords(self._each, FEWEST_ON_EDGE):
            return theory
        found, own = self._tail(law, FEWEST_ON_EDGE), Coefficients.of(self.null.problem).coordinates
        # A bound on a coefficient only makes a regular test one-sided, so the theory may be exact.
        gap = abs(np.log((found.p_value + 1e-300) / (theory.p_value + 1e-300)))
        if not self.null.restriction.boundary[~own].any() and gap < min(2 * found.error, CONFIRMS):
            words = f"{law}, checked against {found.words}"
            return replace(found, p_value=theory.p_value, words=words)
        return found

    @cached_property
    def _each(self) -> float:
        each = 2 * refit_seconds(self.null.problem)
        if self.null.irregularity:  # a search from many starts
            return 20 * each
        if self.null.restriction.boundary.any():  # an ascent to an edge is slow
            each *= 2
        return (
            each if self.choice.test == "lr" or is_batched(self.choice) else 4 * each + ONE_BY_ONE
        )

    def _values(self, table: np.ndarray) -> np.ndarray:
        if table.ndim == 1:
            return table
        return rescaled(table[:, 0], table[:, 3:]) if table.shape[1] > 3 else table[:, 0]

    def _tail(self, law: ChiBarSquare, least: int) -> Verdict:
        problem, each = self.null.problem, self._each
        return with_fitted_tail(
            self.observed(), self.how, self.batch, problem, law, each, least, self._values
        )

    @cached_property
    def _model(self) -> NormalModel | None:
        try:
            return self.estimate()
        except AsymptoticsError:
            return None

    def _exact(self) -> Verdict | None:
        problem = self.null.problem
        if (~Coefficients.of(problem).coordinates).sum() != 1 or not may_be_normal(problem):
            return None
        if not (model := self._model) or not model.linear:
            return None
        if normal.linear_contrasts(self.null, model, self.choice.test == "wald") is None:
            return None
        return Verdict.of(*normal.exact_test(self.null, model.linear), "few_groups")

    def _regular(self, law: ChiBarSquare) -> Verdict:
        frame, test = Frame.of(self.null), self.choice.test
        if not frame.smallness.matters(self.statistic, self.null.df, test == "lr"):
            return Verdict.of(self.statistic, law, "few_groups")
        model = self._model if may_be_normal(self.null.problem) else None
        if model and (found := normal.default_test(frame, model, test == "wald")):
            return Verdict.of(*found, "few_groups")
        if not (reason := self.obstacle()) and self.how.affords(self._each, FEWEST):
            return self._bartlett(law)
        return self._by_formula(law, reason or "a simulation would take long")

    def _bartlett(self, law: ChiBarSquare) -> Verdict:
        def fitted(table: np.ndarray) -> Bartlett:
            rows = usable(table)
            return Bartlett(self._values(rows), rows[:, 1], rows[:, 2], self.null.df)

        problem, observed = self.null.problem, self.observed()
        table = self.how.until_precise(
            self.batch, problem, self._each, lambda t: fitted(t)(observed)
        )
        tail = fitted(table)
        words = "a parametric bootstrap of {}"
        words += f", with a fitted tail (Bartlett factor {tail.factor:.3g})"
        verdict = simulated(tail(observed)[0], words, table, tail.values)
        return replace(verdict, factor=tail.factor)

    def _by_formula(self, law: ChiBarSquare, reason: str) -> Verdict:
        """As if for a normal linear model with the same uncertainty and bias in the variance."""
        df, x, model, left = self.null.df, self.statistic, self._model, True
        words = str(law)
        if model and model.optimum.outcome == "maximum" and model.optimum.root.size:
            problem, optimum = model.coefficients.problem, model.optimum
            rows = np.nan_to_num(self.null.restriction.equations.jacobian(optimum.x)) @ optimum.root
            rows /= np.linalg.norm(rows, axis=1, keepdims=True) + 1e-300
            ways = sampled(np.linalg.svd(rows, full_matrices=False)[2][:df])
            smallness = Smallness(problem, optimum.x, optimum.root, ways)
            bias, spread = (each.mean() for each in smallness.dispersion)
            c = {"lr": 0, "wald": 1, "score": -1}[self.choice.test] * spread / 2
            x = np.log1p(max(c * x, -0.999)) / c if abs(c) > 1e-9 else x
            x *= (shrinkage := max(1 - bias + (df - 2) * spread / 4, 0.1))
            if abs(shrinkage - 1) > 0.005:
                words += f", after a correction of {1 / shrinkage:.3g} for the estimated scales"
            left = smallness.matters(x, df, self.choice.test == "lr", beyond_scales=True)
        message = f"The sample may be small for chi-square, and nothing was simulated: {reason}."
        remedy = "Pass `simulate=`." if self.obstacle() else "Pass `n_boot=500` to simulate it."
        finding = Finding(
            "non_normal", (), message, remedy, severity="calibration" if left else "note"
        )
        return Verdict(law.sf(x), words, ("few_groups",), (finding,))
