"""`profile`: the values of one quantity that a likelihood-ratio test does not reject."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import chdtri

from pymc_asymptotics.display.progress import patiently
from pymc_asymptotics.display.words import format_number
from pymc_asymptotics.errors import HypothesisError, NoMaximumError, warn_of
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting import options
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.regularity.irregular import optimum_findings, require_maximum
from pymc_asymptotics.fitting.search import restarted
from pymc_asymptotics.fitting.wrap import wrap
from pymc_asymptotics.inference.hypotheses.calibration.bootstrap import Simulate
from pymc_asymptotics.inference.hypotheses.calibration.p_value import Verdict, simulated
from pymc_asymptotics.inference.hypotheses.calibration.simulation import Calibration
from pymc_asymptotics.inference.hypotheses.caveats import (
    LIFT,
    model_caveats,
    moving_support,
    nuisance_on_boundary,
    support_boundaries,
)
from pymc_asymptotics.inference.hypotheses.equations import equations_from, scalar_of
from pymc_asymptotics.inference.hypotheses.testing import LR, NullTest
from pymc_asymptotics.inference.profile.curve import HigherMaximumError, ProfileCurve
from pymc_asymptotics.inference.profile.cutoffs import default_cutoffs
from pymc_asymptotics.inference.profile.result import Interval, Profile
from pymc_asymptotics.numerics.optimize.classify import Optimum, interior
from pymc_asymptotics.numerics.threads import numerical_work
from pymc_asymptotics.objectives.constrained.equations import Equations


@numerical_work()
@patiently("Profiling")
def profile(
    target: Any,
    model: Any = None,
    *,
    ci_prob: float = 0.95,
    calibration: str = "auto",
    n_boot: int | None = None,
    n_jobs: int = 1,
    simulate: Simulate | None = None,
    random_seed: options.RandomSeed = None,
    progressbar: bool = True,
) -> Profile:
    """Find the profile-likelihood interval of one quantity.

    Parameters
    ----------
    target : str
        One number: a parameter, an element, a Deterministic or an expression, as in a hypothesis.
    model : pymc.Model, optional
        Also a frozen, Bambi or wrapped model. Defaults to the enclosing ``with`` block.
    ci_prob : float
    calibration, n_boot, n_jobs, simulate, random_seed, progressbar
        As in `lr_test`. The default calibrates each limit by that test. A bootstrap is run once:
        at the estimate, or at the interval's finite limit if the estimate is an end of the range.

    Returns
    -------
    Profile

    Examples
    --------
    >>> with pm.Model() as model:
    ...     mu = pm.Normal("mu", 0, 10)
    ...     y = pm.Normal("y", mu, 1, observed=[0.5, 1.5, 0.8, 1.2])
    >>> lower, upper = pma.profile("exp(mu)", model).interval
    >>> print(f"{lower:.2f} to {upper:.2f}")
    1.02 to 7.24
    """
    ci_prob = options.probability("ci_prob", ci_prob)
    how = Calibration(calibration, n_boot, n_jobs, simulate, random_seed, progressbar)
    wrapped = wrap(model)
    words, graph = scalar_of(wrapped.likelihood(), target)
    equation = equations_from(wrapped.likelihood(), graph)
    problem, optimum, checks = wrapped.mle()
    if optimum.failed:
        require_maximum(problem, optimum)
    shaken = equation.shaken(interior(optimum, problem.space), 0.01)
    if not np.any(equation.jacobian(shaken)) or not np.isfinite(equation.values(optimum.x)[0]):
        raise HypothesisError(
            f"{words} does not vary with the parameters, or is undefined at the estimate."
        )
    cutoffs, findings = [float(chdtri(1, 1 - ci_prob))] * 2, model_caveats(checks)
    traced, limits = _traced(problem, optimum, equation, cutoffs, checks.modes.optima)
    impossible, verdicts = support_boundaries(problem, traced.optimum), list[Verdict]()
    if how.is_bootstrap or (how.kind == "auto" and impossible.any()):
        tested = NullTest(wrapped, {words: _calibration_point(traced, limits, impossible)})
        values = how.replicates(partial(tested.simulate, LR, simulate), problem)
        bartlett, verdicts = how.kind == "bartlett", [simulated(np.nan, "{}", values, values)]
        cutoff = cutoffs[0] * np.nanmean(values) if bartlett else np.nanquantile(values, ci_prob)
        cutoffs = [float(cutoff)] * 2
    elif how.kind == "auto":
        cutoffs, verdicts = default_cutoffs(traced, limits, cutoffs[0], words, how)
    traced, limits = _traced(problem, traced.optimum, equation, cutoffs, traced.others, traced)
    if names := problem.density.owners(impossible):
        finding = moving_support(names)
        if how.kind in ("auto", "bootstrap"):
            remedy = "The cutoff is simulated instead."
            finding = replace(finding, remedy=remedy, severity="note")
        findings.append(finding)
    interval = Interval(*map(traced.scale.value, limits))
    findings += _limit_findings(words, traced, interval, equation.jacobian(shaken)[0] != 0)
    for verdict in verdicts:
        findings = list(dict.fromkeys(verdict.left(tuple(findings))))
    curve, cutoff = traced.curve(limits), float(np.mean(cutoffs))
    odd = [each for each in traced.exceptions(limits, max(cutoffs)) if each[1]]
    odd += [each for each in traced.exceptions(limits, min(cutoffs)) if not each[1]]
    for value, inside in odd[:1]:
        state = "inside this one, is rejected" if inside else "outside this one, is not rejected"
        message = (
            f"The values of {words} that the data allow are not one interval: "
            f"{format_number(value)}, {state}."
        )
        remedy = "See `.plot()`, and test other values with `pma.lr_test`."
        findings.append(Finding("non_normal", (), message, remedy))
    warn_of(findings)
    return Profile(
        words, interval, traced.estimate, traced.se, curve, cutoff, ci_prob, tuple(findings)
    )


def _traced(
    problem: Problem,
    optimum: Optimum,
    target: Equations,
    cutoffs: list[float],
    others: Sequence[Optimum],
    traced: ProfileCurve | None = None,
) -> tuple[ProfileCurve, list[float]]:
    """The limits, starting again whenever a restricted fit beats the maximum.

    Those of a first tracing only place the calibration, and so are not checked by a search.
    """
    searched = traced is not None
    for _ in range(5):
        try:
            traced = traced or ProfileCurve(problem, optimum, target, others)
            return traced, list(map(traced.limit, (-1, 1), cutoffs, [searched] * 2, strict=True))
        except HigherMaximumError as higher:
            traced = None
            optimum, others = restarted(problem, optimum, higher.x), [*others, optimum]
    raise NoMaximumError("The profile keeps finding higher maxima. See what `pma.diagnose` says.")


def _calibration_point(traced: ProfileCurve, limits: list[float], impossible: np.ndarray) -> float:
    """A value of the target at which the data are possible and the null is not on an edge."""
    problem, optimum, target = traced.problem, traced.optimum, traced.target
    if traced.at_end and (finite := [t for t in limits if np.isfinite(t)]):
        return traced.scale.value(finite[0])
    possible = np.isfinite(problem.objective.values(optimum.x + 1e-4 * np.diag(target.width)))
    return float(
        target.values(optimum.x + np.where(possible, 1e-6, -1e-6) * impossible * target.width)[0]
    )


def _limit_findings(
    words: str, traced: ProfileCurve, interval: Interval, involved: np.ndarray
) -> list[Finding]:
    problem, optimum = traced.problem, traced.optimum
    names, found = problem.density.owners(involved), []
    if nuisance := problem.density.owners((optimum.boundary != 0) & ~involved):
        found.append(nuisance_on_boundary(nuisance))
    for finding in optimum_findings(problem, optimum):
        if np.isfinite(traced.se) or set(names).isdisjoint(finding.variables):
            continue
        if finding.kind == "separation":
            found.append(replace(finding, remedy="A finite limit stays valid."))
        elif finding.kind == "nonidentified":
            found.append(finding)
    for limit, end in zip(interval, (traced.scale.low, traced.scale.high), strict=True):
        if limit == end and np.isfinite(end):
            message = f"The interval reaches {words} = {end:g}, an edge, so it is one-sided."
            found.append(Finding("boundary", names, message, LIFT, severity="note"))
    return found
