"""A hypothesis in one model on one data set: what it removes, and what is irregular about it."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import HypothesisError, NoMaximumError
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.regularity.identification import absorbed, flat_count
from pymc_asymptotics.fitting.regularity.irregular import require_maximum
from pymc_asymptotics.fitting.restricted import RestrictedFit, fit_restricted, merit
from pymc_asymptotics.fitting.search import restarted
from pymc_asymptotics.inference.hypotheses.caveats import (
    LIFT,
    SIMULATE,
    is_spurious,
    moving_support,
    nuisance_on_boundary,
    one_sided,
    passing_over_spurious,
    singular_information,
    support_boundaries,
)
from pymc_asymptotics.inference.hypotheses.equations import equations_from, equations_of
from pymc_asymptotics.inference.hypotheses.probes import SPARE, Probes, drawn
from pymc_asymptotics.inference.hypotheses.unit_root import lagged_unit_root, unit_root
from pymc_asymptotics.model import families
from pymc_asymptotics.numerics.linalg.dense import solve
from pymc_asymptotics.numerics.optimize.classify import Optimum, interior, lasting_flat
from pymc_asymptotics.objectives.constrained.equations import Equations
from pymc_asymptotics.objectives.constrained.feasible import other_branches, restrict
from pymc_asymptotics.objectives.constrained.restricted import Restriction

NO_SLOPE = 1e-3  # over a typical step; a regular null has less in under one data set in 1,000


class NoRestrictedMaximumError(NoMaximumError, HypothesisError):
    """It is the hypothesis that leaves the likelihood without a maximum."""


class Null:
    """`full` is the unrestricted fit, or None where it is not needed.

    Replications turn `persist` off, which skips retries and the checks that one data set settles.
    """

    def __init__(
        self, problem: Problem, words: str, equations: Equations, full: Optimum | None
    ) -> None:
        self.problem, self.words, self.equations, self._full = problem, words, equations, full
        self.persist = True

    @classmethod
    def read(cls, problem: Problem, h0: Any) -> Null:
        words, graph = equations_of(problem, h0)
        return cls(problem, words, equations_from(problem, graph), None)

    def on(self, problem: Problem, full: Optimum | None) -> Null:
        return Null(problem, self.words, self.equations, full)

    @cached_property
    def restriction(self) -> Restriction:
        problem, full = self.problem, self._full
        start = problem.start() if full is None else interior(full, problem.space)
        root = full.root if full is not None and full.regular else None
        restriction = restrict(self.equations, start, problem.space, problem.objective, root)
        if not restriction.rank:
            raise HypothesisError(
                f"{self.words} holds for all parameter values, so it tests nothing."
            )
        return restriction

    @cached_property
    def fit(self) -> RestrictedFit | None:
        problem, restrictions = self.problem, [self.restriction]
        if self.persist:
            restrictions += other_branches(self.restriction, problem.space)
        fits = [fit_restricted(problem, each, self.persist) for each in restrictions]
        fit = max(filter(None, fits), key=merit, default=None)
        guided = self._full is not None or problem.initvals is not None
        if fit is None and guided and self.restriction.boundary.any():
            # From the estimate, a weight of 0 may leave only a component too narrow for the data.
            fit = self.on(replace(problem, initvals=None), None).fit
        if fit is not None and fit.restriction.boundary.any() and not self._holds(fit):
            raise NoRestrictedMaximumError(
                f"The likelihood's maximum where {self.words} is at a corner of the parameter "
                "space. Test the scale that goes to zero there instead."
            )
        if fit is not None and fit.optimum.failed:
            raise NoRestrictedMaximumError(
                f"The likelihood has no maximum that could be reached where {self.words}. Pass "
                "`initvals=` to `pma.wrap`, and see what `pma.diagnose` says."
            )
        return fit

    def _holds(self, fit: RestrictedFit) -> bool:
        """One edge can serve two values: a correlation is 1 or -1 as a Cholesky diagonal is 0."""
        inside = np.where(fit.restriction.boundary, self.problem.space.neutral, fit.x)
        there, before = np.abs(self.equations.values(np.array([fit.x, inside])))
        return not np.any((there > before) & (before > 1e-6))

    @cached_property
    def full(self) -> Optimum:
        """The unrestricted fit, improved if the restricted one has beaten it."""
        problem, full, fit = self.problem, self._full, self.fit
        assert full is not None
        if fit is not None and (fit.optimum.value > full.value + 1e-6 or full.failed):
            return restarted(problem, full, fit.x)
        if full.failed:
            require_maximum(problem, full)
        return full

    @cached_property
    def _flat_restricted(self) -> np.ndarray:
        """In all coordinates."""
        if (fit := self.fit) is None:
            return np.zeros((self.problem.density.size, 0))
        objective = fit.restriction.on(self.problem.objective)
        space = self.problem.space.only(fit.restriction.free)
        flat = fit.restriction.tangent(fit.x) @ lasting_flat(objective, fit.optimum, space)
        known = absorbed(self.problem, fit.restriction)
        return np.hstack([flat[:, ~flat[known].any(0)], np.eye(len(known))[:, known]])

    @cached_property
    def _flat_full(self) -> int:
        problem = self.problem
        if self._full is not None and not self.full.failed:
            return lasting_flat(problem.objective, self.full, problem.space).shape[1]
        points = [problem.start()]
        if self.fit is not None and self.fit.optimum.outcome == "maximum":
            points.insert(0, self.fit.x)
        return flat_count(problem, points, self.equations.width)

    @cached_property
    def df(self) -> int:
        if self.fit is None:
            return self.restriction.rank
        df = self.restriction.rank - self._flat_full + self._flat_restricted.shape[1]
        if df <= 0:
            raise HypothesisError(
                f"{self.words} removes no identified dimension: other parameters can make up for "
                "it exactly, so the data cannot test it. See `pma.diagnose` for what is identified."
            )
        return df

    @property
    def loses_parameters(self) -> bool:
        """Are there flat directions under the null that the whole model does not have?"""
        count = self._flat_restricted.shape[1]
        return count > 0 and count > self._flat_full

    @cached_property
    def vanishing(self) -> tuple[str, ...]:
        """The parameters that lose their meaning under the null, other than a correlation."""
        flat, density = self._flat_restricted, self.problem.density
        if not self.loses_parameters:
            return ()
        moving = np.abs(flat / self.problem.prior_width[:, None])
        names = density.owners((moving > 1e-4 * moving.max(0)).any(1))
        return (
            ()
            if self.restriction.boundary.any() and all(map(self._is_correlation, names))
            else names
        )

    def _is_correlation(self, name: str) -> bool:
        problem, density = self.problem, self.problem.density
        if not density.latents or families.AUTOREGRESSIVE in map(
            problem.snapshot.family, density.latents
        ):
            return False
        ends = problem.naturals(density.start + np.outer([-50, 50], np.ones(density.size)))[name]
        return problem.snapshot.family(name) in families.LKJ or bool(np.allclose(np.abs(ends), 1))

    @cached_property
    def singular(self) -> tuple[str, ...]:
        """What is tested but has no score, as a signed scale at 0 (Rotnitzky et al., 2000)."""
        problem, fit = self.problem, self.fit
        if fit is None or fit.optimum.outcome != "maximum" or not len(fit.restriction.pivots):
            return ()
        pivots, width = fit.restriction.pivots, self.equations.width
        jacobian = fit.restriction.equations.jacobian(fit.x)[:, pivots] * width[pivots]
        ways = solve(jacobian, np.eye(len(pivots)))  # each breaks one equation
        slopes = (problem.objective.gradients(fit.x)[1] * width)[pivots] @ ways
        level = np.abs(slopes) < NO_SLOPE * np.linalg.norm(ways, axis=0)
        if not level.any() or fit.optimum.kink.any():
            return ()
        moving = ~fit.restriction.pinned & (fit.everywhere(fit.optimum.boundary) == 0)
        probes = Probes.of(problem, drawn(problem, fit.x, len(width) + SPARE))
        if probes and not probes.directions(fit.x, fit.x, moving)[1].size:
            return ()  # only these data have none
        return problem.density.owners(np.isin(range(len(width)), pivots[ways[:, level].any(1)]))

    @cached_property
    def irregularity(self) -> Finding | None:
        """Why no chi-square mixture describes the statistic, if none does."""
        problem, density = self.problem, self.problem.density
        if names := self.vanishing:
            message = (
                f"Under the null the likelihood no longer depends on all of {listing(names)}, so "
                "chi-square theory fails."
            )
            found = Finding("nonidentified", names, message, SIMULATE, severity="calibration")
            spurious = self.fit and self._full and is_spurious(problem, self.full, self.fit.x)
            return passing_over_spurious(found) if spurious else found
        if self._full is not None and (
            names := density.owners(support_boundaries(problem, self.full))
        ):
            return moving_support(names)
        if self.singular:
            return singular_information(self.singular)
        if self.fit is None:
            return None
        return unit_root(problem, self.fit.x, density.owners(~self.restriction.free))

    def findings(self) -> list[Finding]:
        """The caveats that any test of this hypothesis carries."""
        density, found = self.problem.density, []
        if names := density.owners(self.restriction.boundary):
            found.append(one_sided(names))
        nuisance = (
            np.zeros(density.size, bool)
            if self.fit is None
            else self.fit.everywhere(self.fit.optimum.boundary) != 0
        )
        if self._full is not None:
            active = (self.full.boundary != 0) & (self.restriction.boundary == 0)
            involved = np.abs(self.equations.jacobian(self.restriction.origin)).sum(0) > 0
            nuisance |= active & ~involved
            if names := density.owners(active & involved):
                message = (
                    f"The estimate of {listing(names)} is at a limit of its range, so the "
                    "comparison is one-sided."
                )
                found.append(Finding("boundary", names, message, LIFT))
        if (names := density.owners(nuisance)) and not self.vanishing:
            found.append(nuisance_on_boundary(names))
        if fit := self.fit:
            found += lagged_unit_root(self.problem, fit.x, fit.restriction.tangent(fit.x))
        return found
