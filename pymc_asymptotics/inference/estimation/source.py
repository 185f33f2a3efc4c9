"""What a `Fit` was made from, which it needs again for its intervals."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from pymc_asymptotics.fitting.coefficients import Coefficients
from pymc_asymptotics.fitting.covariance.choice import Covariance, covariance_of
from pymc_asymptotics.fitting.covariance.pooling import Pool
from pymc_asymptotics.fitting.delta import delta
from pymc_asymptotics.fitting.integration import refined
from pymc_asymptotics.fitting.regularity.irregular import require_maximum
from pymc_asymptotics.fitting.reml import reml_optimum, reml_solution
from pymc_asymptotics.fitting.search import Solution
from pymc_asymptotics.fitting.small_sample.normal import NormalModel
from pymc_asymptotics.fitting.wrap import Wrapped
from pymc_asymptotics.model.density import Target
from pymc_asymptotics.objectives.outputs import Outputs


@dataclass(frozen=True, eq=False)
class Source:
    """It pickles as the model and the options, and is fitted again when that is needed."""

    wrapped: Wrapped
    target: Target
    initvals: Mapping[str, Any] | None
    starts: int | None
    covariance_type: str = "observed"
    clusters: Any = None
    reml: bool | tuple[str, ...] = False
    progressbar: bool = True

    def __reduce__(self) -> tuple[Any, ...]:
        return Source, tuple(getattr(self, each.name) for each in fields(self))

    @cached_property
    def maximum(self) -> Solution:
        return self.wrapped.solution(self.target, self.initvals, self.starts)

    @cached_property
    def normal(self) -> NormalModel:
        problem, optimum, _ = self.maximum
        if not self.reml:
            return NormalModel.of(problem, optimum)
        coefficients = Coefficients.of(problem, None if self.reml is True else self.reml)
        restricted = refined(reml_solution(coefficients, optimum))
        require_maximum(restricted.problem, restricted.optimum)
        return NormalModel(coefficients, optimum, restricted)

    @cached_property
    def solution(self) -> Solution:
        """What is reported: the maximum, or the REML estimate in its coordinates."""
        problem, optimum, checks = self.maximum
        if not self.reml or optimum.outcome != "maximum":
            return self.maximum
        restricted = self.normal.restricted
        assert restricted is not None
        estimate = reml_optimum(self.normal.coefficients, optimum, restricted)
        modes = replace(checks.modes, optima=(estimate,))
        found = Solution.of(problem, modes, restricted.checks.integration)
        found.checks.inherit(checks, "multimodal", "unbounded")
        return found

    @cached_property
    def covariance(self) -> Covariance:
        problem, optimum, _ = self.solution
        return covariance_of(problem, optimum, self.covariance_type, self.clusters)

    @cached_property
    def pool(self) -> Pool | None:
        """The other states of any discrete parameters."""
        problem = self.solution.problem
        return Pool.of(self.wrapped.problem(problem.target), self.wrapped.states, problem)

    def estimated(self, outputs: Outputs) -> tuple[np.ndarray, np.ndarray]:
        """Any quantities' estimates and standard errors, as the fit reports its own."""
        problem, optimum, _ = self.solution
        found = delta(problem, optimum, outputs, self.covariance.root)
        others = np.linalg.norm(self.pool.root(outputs), axis=0) if self.pool else 0
        return found.value.copy(), np.hypot(found.se, others)
