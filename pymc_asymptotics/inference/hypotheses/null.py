"""A hypothesis in one model on one data set: its restricted fit, and what it removes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pymc_asymptotics.errors import HypothesisError, ModelError, NoMaximumError
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.inference.hypotheses.expression import MAX_EQUATIONS, equations_of
from pymc_asymptotics.inference.hypotheses.feasible import at_working_depth, restrict
from pymc_asymptotics.inference.irregular import require_maximum
from pymc_asymptotics.inference.problem import Problem
from pymc_asymptotics.inference.starts import scattered
from pymc_asymptotics.model.labels import listing
from pymc_asymptotics.numerics.peak import Peak, Space, maximise
from pymc_asymptotics.objectives.restricted import Equations, Restriction

FEW_GROUPS = 20


@dataclass(frozen=True)
class RestrictedFit:
    """`peak` is in the restriction's free coordinates, and `x` is the same point in all of them."""

    restriction: Restriction
    peak: Peak
    x: np.ndarray

    def everywhere(self, flags: np.ndarray) -> np.ndarray:
        full = np.zeros(len(self.x), flags.dtype)
        full[self.restriction.free] = flags
        return full


def equations_from(problem: Problem, graph: Any) -> Equations:
    if problem.state:
        raise ModelError(
            f"Tests and profiles need continuous parameters, and {listing([*problem.state])} is "
            "discrete. Fix it with `pm.do`, or compare its states with `pma.laplace`."
        )
    density = problem.density
    context = problem.context().fixing({density.u: density.latent_start})
    [size] = context.trace([graph]).outputs[0].shape or (0,)
    if size > MAX_EQUATIONS:
        raise HypothesisError(
            f"The hypothesis is {size:,} equations; the limit is {MAX_EQUATIONS:,}."
        )
    return Equations(context, graph, density.theta, problem.prior_width)


def inland(peak: Peak, space: Space) -> np.ndarray:
    """A start near the peak from which an ascent is not stuck on an edge or a plateau."""
    if peak.outcome != "maximum":
        return space.neutral
    return np.where(peak.edge, space.neutral + 1.5 * peak.edge, peak.x)


def fit_restricted(
    problem: Problem, restriction: Restriction, persist: bool = True
) -> RestrictedFit | None:
    """None if the data are impossible wherever the restriction holds."""
    usable = at_working_depth(restriction, problem.space, problem.objective)
    if usable is None:
        return None
    objective, free = usable.on(problem.objective.tracking()), usable.free
    space, start = problem.space.only(free), usable.origin[free]
    others = (
        [space.neutral, *scattered(start, problem.prior_width[free], space.logarithmic, objective)]
        if free.any() and not np.isfinite(objective.values(start))
        else []
    )
    start = next((z for z in (start, *others) if np.isfinite(objective.values(z))), None)
    if start is None:
        return None

    def retries() -> Any:
        yield space.neutral
        yield from scattered(start, problem.prior_width[free], space.logarithmic, objective)

    peak = maximise(objective, start, space, retries() if persist else None)
    x = objective.lift(peak.x)
    return RestrictedFit(usable.moved_to(x), peak, x)


def lasting_flat(objective: Any, peak: Peak, space: Space) -> np.ndarray:
    """The flat directions that are not merely the effect of another coordinate being on its edge."""
    if not peak.edge.any() or not peak.flat.size:
        return peak.flat
    steps = 0.1 * peak.flat.T / np.abs(peak.flat.T * peak.scale).max(1, keepdims=True)
    inside = inland(peak, space)
    change = np.abs(objective.values(inside + np.array([steps, -steps])) - objective.values(inside))
    return peak.flat[:, change.max(0) < 1e-7]


class Null:
    """`full` is the unrestricted fit, or None where it is not needed."""

    def __init__(
        self, problem: Problem, words: str, equations: Equations, full: Peak | None
    ) -> None:
        self.problem, self.words, self.equations, self._full = problem, words, equations, full
        self.persist = True

    @classmethod
    def read(cls, problem: Problem, h0: Any) -> "Null":
        words, graph = equations_of(problem, h0)
        return cls(problem, words, equations_from(problem, graph), None)

    def on(self, problem: Problem, full: Peak | None) -> "Null":
        return Null(problem, self.words, self.equations, full)

    @cached_property
    def restriction(self) -> Restriction:
        problem, full = self.problem, self._full
        start = problem.start() if full is None else inland(full, problem.space)
        root = full.root if full is not None and full.regular else None
        restriction = restrict(self.equations, start, problem.space, problem.objective, root)
        if not restriction.rank:
            raise HypothesisError(
                f"{self.words} holds for all parameter values, so it tests nothing."
            )
        return restriction

    @cached_property
    def fit(self) -> RestrictedFit | None:
        problem, fit = self.problem, fit_restricted(self.problem, self.restriction, self.persist)
        if fit is not None and fit.peak.outcome == "stalled" and fit.restriction.pivots.size:
            # The equations may no longer be solvable for the same coordinates.
            again = restrict(self.equations, fit.x, problem.space, problem.objective)
            fit = fit_restricted(problem, again, self.persist)
        if fit is not None and fit.peak.outcome in ("stalled", "unbounded"):
            raise NoMaximumError(
                f"The likelihood has no maximum that could be reached where {self.words}. Pass "
                "`initvals=` to `pma.wrap`, and see what `pma.diagnose` says."
            )
        return fit

    @cached_property
    def full(self) -> Peak:
        """The unrestricted fit, improved if the restricted one has found higher ground."""
        problem, full, fit = self.problem, self._full, self.fit
        assert full is not None
        if fit is not None and (
            fit.peak.value > full.value + 1e-6 or full.outcome in ("stalled", "unbounded")
        ):
            start = np.where(
                fit.restriction.edge, problem.space.neutral + 3 * fit.restriction.edge, fit.x
            )
            again = maximise(problem.objective.tracking(), start, problem.space)
            usable = again.outcome in ("maximum", "escapes")
            full = (
                again
                if usable and (again.value > full.value or full.outcome != "maximum")
                else full
            )
        if full.outcome in ("stalled", "unbounded"):
            require_maximum(problem, full)
        return full

    @cached_property
    def _flat_restricted(self) -> np.ndarray:
        """In all coordinates."""
        if (fit := self.fit) is None:
            return np.zeros((self.problem.density.size, 0))
        objective = fit.restriction.on(self.problem.objective)
        space = self.problem.space.only(fit.restriction.free)
        return fit.restriction.tangent(fit.x) @ lasting_flat(objective, fit.peak, space)

    @cached_property
    def _flat_full(self) -> int:
        problem = self.problem
        if self._full is not None and self.full.outcome == "maximum":
            return lasting_flat(problem.objective, self.full, problem.space).shape[1]
        # Without a fit, straight ridges show in the Hessian at an ordinary point.
        x = (
            problem.start()
            if self.fit is None or self.fit.peak.outcome != "maximum"
            else self.fit.x
        )
        x = np.where(
            np.abs(x - problem.space.neutral) * problem.space.logarithmic > 5,
            problem.space.neutral,
            x,
        )
        hessian = problem.objective.hessian(
            x + 1e-3 * problem.prior_width * np.cos(np.arange(len(x)))
        )
        scale = np.sqrt(np.abs(hessian).max(1)) + 1e-300
        scale = np.maximum(np.sqrt(np.abs(np.diag(hessian))), 1e-9 * scale)
        eigenvalues = np.abs(np.linalg.eigvalsh(np.nan_to_num(hessian / np.outer(scale, scale))))
        return int(np.sum(eigenvalues < (1e-13 if problem.objective.exact else 1e-8)))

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

    @cached_property
    def vanishing(self) -> tuple[str, ...]:
        """The parameters that lose their meaning under the null, other than a correlation."""
        flat, density = self._flat_restricted, self.problem.density
        if not flat.shape[1] or flat.shape[1] <= self._flat_full:
            return ()
        moving = np.abs(flat / self.problem.prior_width[:, None])
        names = density.owners((moving > 1e-4 * moving.max(0)).any(1))
        return (
            () if self.restriction.edge.any() and all(map(self._is_correlation, names)) else names
        )

    def _is_correlation(self, name: str) -> bool:
        problem, density = self.problem, self.problem.density
        if not density.latents or "AutoRegressive" in map(problem.snapshot.family, density.latents):
            return False
        ends = problem.naturals(density.start + np.outer([-50, 50], np.ones(density.size)))[name]
        return "LKJ" in problem.snapshot.family(name) or bool(np.allclose(np.abs(ends), 1))

    @cached_property
    def irregularity(self) -> Finding | None:
        """Why no chi-square mixture describes the statistic, if none does."""
        problem, density = self.problem, self.problem.density
        remedy = "Calibrate with `calibration='bootstrap'`, which is the default here."
        if names := self.vanishing:
            message = f"Under the null, {listing(names)} no longer affects the likelihood, so chi-square theory fails."
            return Finding("nonidentified", names, message, remedy)
        if self._full is not None and (names := density.owners(cliffs(problem, self.full))):
            message = (
                f"The support of the data depends on {listing(names)}, so chi-square theory fails."
            )
            return Finding("nonsmooth", names, message, remedy)
        return None

    def findings(self) -> list[Finding]:
        """The caveats that any test of this hypothesis carries."""
        problem, density, found = self.problem, self.problem.density, []
        if names := density.owners(self.restriction.edge):
            found.append(one_sided(names))
        nuisance = (
            np.zeros(density.size, bool)
            if self.fit is None
            else self.fit.everywhere(self.fit.peak.edge) != 0
        )
        if self._full is not None:
            active = (self.full.edge != 0) & (self.restriction.edge == 0)
            involved = np.abs(self.equations.jacobian(self.restriction.origin)).sum(0) > 0
            nuisance |= active & ~involved
            if names := density.owners(active & involved):
                message = f"The estimate of {listing(names)} is at a limit of its range, so the comparison is one-sided."
                found.append(Finding("boundary", names, message, LIFT))
        if (names := density.owners(nuisance)) and not self.vanishing:
            message = (
                f"{listing(names)}, which is not under test, is on the edge of its range, so the "
                "reference distribution is only approximate."
            )
            found.append(
                Finding("boundary", names, message, "Check with `calibration='bootstrap'`.")
            )
        return found + few_groups(problem)


LIFT = "If only a prior sets that limit, lift it with `pma.wrap(model, bounds=...)`."


def one_sided(names: tuple[str, ...]) -> Finding:
    message = f"The null puts {listing(names)} on the edge of its range, so the test is one-sided."
    return Finding("boundary", names, message, LIFT, {"expected": True})


def cliffs(problem: Problem, peak: Peak) -> np.ndarray:
    """The coordinates in which the data become impossible just beyond the peak."""
    found = np.zeros(len(peak.x), bool)
    if peak.kink.any() and not problem.density.potentials.constraints:
        steps = 1e-4 * np.diag(problem.prior_width)[peak.kink]
        found[peak.kink] = np.isinf(
            problem.objective.values(peak.x + np.array([steps, -steps]))
        ).any(0)
    return found


def few_groups(problem: Problem) -> list[Finding]:
    snapshot = problem.snapshot
    effects = [name for name in problem.density.latents if not name.endswith("_unobserved")]
    counts = {name: max(snapshot.shapes[name], default=len(effects)) for name in effects}
    if not (few := tuple(name for name, count in counts.items() if count < FEW_GROUPS)):
        return []
    message = (
        f"{listing(few)} has only {min(counts.values())} groups, so large-sample theory is rough "
        "for its scale and for anything that varies only between groups."
    )
    return [Finding("few_groups", few, message, "Check with `calibration='bootstrap'`.")]
