"""Which of the normal theories applies to a maximum of the likelihood."""

from functools import cached_property

from pymc_asymptotics.errors import ModelError
from pymc_asymptotics.fitting.coefficients import Coefficients
from pymc_asymptotics.fitting.integration import is_exact
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.reml import reml_solution
from pymc_asymptotics.fitting.search import Solution
from pymc_asymptotics.fitting.small_sample.linear import LinearModel
from pymc_asymptotics.fitting.small_sample.mixed import kenward_roger, satterthwaite
from pymc_asymptotics.fitting.small_sample.normal_theory import NormalTheory
from pymc_asymptotics.graph.sparsity.curvature import TooDenseError
from pymc_asymptotics.model import families
from pymc_asymptotics.numerics.optimize.classify import Optimum
from pymc_asymptotics.numerics.optimize.starts import CONCAVE

ADJUSTING = 0.05  # estimated seconds a gradient, up to which the default is Kenward and Roger's


def may_be_normal(problem: Problem) -> bool:
    """From the graph alone: whether it is worth looking for a normal linear or mixed model."""
    coefficients, snapshot = Coefficients.of(problem), problem.snapshot
    if not coefficients.names or problem.density.discrete or not is_exact(problem):
        return False
    if not _has_normal_responses(problem):  # its own density may still be one
        return not any(map(snapshot.is_discrete, snapshot.observed)) and not {
            *map(snapshot.family, snapshot.observed)
        } & {*families.LOG_CONCAVE, *families.HEAVY_TAILED, *families.CENSORED, *families.MIXTURES}
    return bool((problem.density.search_kinds(False)[coefficients.coordinates] == CONCAVE).all())


def _has_normal_responses(problem: Problem) -> bool:
    snapshot = problem.snapshot
    named = {*map(snapshot.whole_family, snapshot.observed)} <= families.NORMAL
    return named and not problem.density.potentials.likelihood


class NormalModel:
    """Each theory is None where it does not apply. `restricted` is the REML fit, if it is known."""

    def __init__(
        self, coefficients: Coefficients, optimum: Optimum, restricted: Solution | None = None
    ) -> None:
        self.coefficients, self.optimum, self._restricted = coefficients, optimum, restricted
        self._possible = optimum.outcome == "maximum" and may_be_normal(coefficients.problem)

    @classmethod
    def of(cls, problem: Problem, optimum: Optimum) -> NormalModel:
        """The one that a fit's tests, profiles and table share."""
        key = "normal model", optimum.x.tobytes()
        return problem.memo(key, lambda: cls(Coefficients.of(problem), optimum))

    @cached_property
    def linear(self) -> LinearModel | None:
        return LinearModel.of(self.coefficients, self.optimum) if self._possible else None

    @cached_property
    def restricted(self) -> Solution | None:
        if self._restricted is not None:
            return self._restricted
        if not self._possible or self.optimum.boundary[self.coefficients.coordinates].any():
            return None
        try:
            found = reml_solution(self.coefficients, self.optimum)
        except ModelError:
            return None
        return found if is_exact(found.problem) and found.optimum.outcome == "maximum" else None

    @cached_property
    def satterthwaite(self) -> NormalTheory | None:
        return self.restricted and satterthwaite(self.coefficients, self.restricted)

    @cached_property
    def kenward_roger(self) -> NormalTheory | None:
        if not (self.restricted and self.satterthwaite and is_exact(self.restricted.problem)):
            return None
        try:
            usable = _has_normal_responses(self.restricted.problem)
            return kenward_roger(self.satterthwaite, self.restricted) if usable else None
        except TooDenseError:
            return None

    @property
    def default(self) -> NormalTheory | None:
        cheap = self.coefficients.problem.objective.cost.gradient < ADJUSTING
        return (self.kenward_roger if cheap else None) or self.satterthwaite
