"""The parameters' posterior: its modes, whether it integrates, and draws from it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import ModelError
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.estimability import variables_of
from pymc_asymptotics.fitting.integration import Corrected, corrected_target
from pymc_asymptotics.fitting.modes import (
    MATERIAL,
    all_modes,
    differing_elements,
    mode_shares,
    sampled_density,
)
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.regularity.irregular import optimum_findings, require_maximum
from pymc_asymptotics.fitting.regularity.propriety import flat_priors, normal_at, require_proper
from pymc_asymptotics.inference.approximation.jointly import can_sample_jointly, sample_jointly
from pymc_asymptotics.model.density import Density
from pymc_asymptotics.model.transforms import Polar, polar_factors
from pymc_asymptotics.numerics.optimize.classify import Optimum
from pymc_asymptotics.numerics.posterior.correction import correct
from pymc_asymptotics.numerics.posterior.tails import tail_powers
from pymc_asymptotics.numerics.sampling.proposal import Normal
from pymc_asymptotics.numerics.sampling.sample import Sample, plain

STRAINED = 0.2  # in sds: the error of Laplace's method beyond which its correction is doubtful


@dataclass(frozen=True)
class Posterior:
    normal: Normal
    sample: Sample
    findings: list[Finding]


def approximate(
    problem: Problem,
    initvals: Mapping[str, Any] | None,
    rng: np.random.Generator,
    draws: int,
    advance: Callable[[], None],
) -> Posterior:
    optimum = problem.optimum(initvals)
    require_proper(problem, optimum)
    if (
        not optimum.regular
        and (polar := _in_polar_coordinates(problem))
        and polar.optimum(initvals).regular
    ):
        posterior = approximate(polar, initvals, rng, draws, advance)
        theta = problem.density.unconstrain(polar.naturals(posterior.sample.draws))[0]
        sample = replace(posterior.sample, draws=theta)
        return Posterior(normal_at(problem, optimum), sample, posterior.findings)
    findings = _without_mode(problem, optimum)
    normal = normal_at(problem, optimum)
    corrected = corrected_target(problem, optimum, normal, rng)
    marginal, (problem, optimum, *_) = problem.objective, corrected
    findings = findings or _without_mode(problem, optimum)  # the correction may have removed it
    optima = all_modes(problem, optimum)
    modes = [normal_at(problem, each) for each in optima]
    sample = _drawn(marginal, corrected, modes, rng, draws, advance)
    if len(optima) > 1 and mode_shares(optima)[1] > MATERIAL:
        findings.append(_several_modes(problem, optima))
    if sample.error >= 0.25:
        findings.append(_inaccurate(problem, sample))
    elif sample.pareto_k > 0.5 or problem.density.size * problem.objective.cost.value < 2e-4:
        findings += _heavy_tails(problem, modes[0])
    return Posterior(normal if optima[0] is optimum else modes[0], sample, findings)


def _drawn(
    marginal: Any,
    corrected: Corrected,
    modes: list[Normal],
    rng: np.random.Generator,
    draws: int,
    advance: Callable[[], None],
) -> Sample:
    """From the parameters' own posterior, unless that is too rough or too slow to sample."""
    problem, optimum, inner_error, strain, level = corrected
    density = problem.density
    tried: list[Sample] = []
    inexact = density.latents and not marginal.conditional.gaussian
    possible = inexact and len(modes) == 1 and not density.circular.any()

    def jointly(tolerance: float = 0.075) -> Sample | None:
        if possible and not tried and can_sample_jointly(marginal):
            tried.append(sample_jointly(marginal, modes[0], rng, draws, advance))
        return tried[0] if tried and tried[0].error < tolerance else None

    if strain > STRAINED and (sample := jointly(0.12)):
        return sample
    objective = sampled_density(problem, optimum)
    sample = correct(objective, modes, rng, draws, advance, optimum.regular, jointly)
    if sample.latents is not None:
        return sample
    if strain > STRAINED and tried:  # neither is sure, so their difference measures the doubt
        gaps = (tried[0].draws.mean(0) - sample.draws.mean(0)) / sample.draws.std(0)
        inner_error = max(inner_error, np.abs(gaps).max())
    elif strain > STRAINED:
        inner_error = corrected.doubt
    error = float(np.hypot(sample.error, inner_error))
    return replace(sample, error=error, log_evidence=sample.log_evidence + level)


def _in_polar_coordinates(problem: Problem) -> Problem | None:
    old = problem.density
    factors = polar_factors(old.snapshot, old.parameters)
    if all(isinstance(old.transforms[name], Polar) for name in factors):
        return None
    density = Density(
        old.snapshot,
        old.transforms | factors,
        [*old.latents],
        old.omitted,
        old.potentials,
        old.backend,
    )
    return Problem(density, problem.target, problem.initvals).given(*problem.state.values())


def _without_mode(problem: Problem, optimum: Optimum) -> list[Finding]:
    if optimum.isolated and not optimum.boundary.any():
        return []
    if flat_priors(problem).any() or optimum.outcome == "unbounded":
        require_maximum(problem, optimum)
    causes = optimum_findings(problem, optimum)
    names = tuple(dict.fromkeys(name for cause in causes for name in cause.variables))
    message = (
        f"The posterior has no isolated mode in {listing(names)}, so the draws come from Monte "
        "Carlo alone and may miss part of it."
    )
    remedy = "Check them with `pma.compare`, and see `pma.diagnose` for the cause."
    return [Finding("non_normal", names, message, remedy)]


def _several_modes(problem: Problem, optima: list[Optimum]) -> Finding:
    differing = np.any([differing_elements(problem, optima[0], other) for other in optima[1:]], 0)
    shares = listing([f"{share:.0%}" for share in mode_shares(optima)])
    return Finding(
        "multimodal",
        variables_of(problem, differing),
        f"The posterior has {len(optima)} modes, holding about {shares} of its mass, which differ "
        f"in {listing(problem.element_names[differing])}. The draws cover those, but there "
        "may be more, and means across modes say little.",
        "See `pma.diagnose`, which tells mirror images from real alternatives; an ordered "
        "transform or a positive prior removes mirror images.",
    )


def _inaccurate(problem: Problem, sample: Sample) -> Finding:
    return Finding(
        "non_normal",
        tuple(problem.density.parameters),
        f"The posterior is too far from normal for the correction ({sample.method}) to settle: "
        f"means may be off by {sample.error:.2g} posterior sd or more.",
        "Use `pm.sample`, or reparameterise; `pma.diagnose` names the variables.",
    )


def _heavy_tails(problem: Problem, normal: Normal) -> list[Finding]:
    # On a log scale a slow fall along a line is a funnel's neck, whose mass is small.
    everything = np.flatnonzero(~problem.space.logarithmic & ~problem.density.circular)[:200]
    if not len(everything):
        return []
    powers = tail_powers(problem.objective, normal, everything, problem.space.logarithmic).min(0)
    names = problem.density.owners(
        np.isin(np.arange(problem.density.size), everything[powers < 3.1])
    )
    message = (
        f"The posterior of {listing(names)} has tails so heavy that its variance is infinite, and "
        "the draws will cover them too thinly."
    )
    remedy = "Report quantiles from `pm.sample`, or use a prior with lighter tails."
    return [Finding("non_normal", names, message, remedy)] if names else []


def uncorrected(
    problem: Problem, initvals: Mapping[str, Any] | None, rng: np.random.Generator, draws: int
) -> Posterior:
    optimum = problem.optimum(initvals)
    if not optimum.regular:
        require_proper(problem, optimum)
        findings = require_maximum(problem, optimum)
        if not optimum.kink.any() or optimum.flat.size or optimum.boundary.any():
            raise ModelError(
                "There is no normal approximation on this scale. "
                f"{' '.join(finding.message for finding in findings)} Use `correction='auto'`."
            )
    normal = normal_at(problem, optimum)
    return Posterior(normal, plain(normal, rng, draws), require_maximum(problem, optimum))
