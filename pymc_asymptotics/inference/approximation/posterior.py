"""The parameters' posterior: its modes, whether it integrates, and draws from it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pymc_asymptotics.display.progress import doing
from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import ModelError
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.corrected import corrected
from pymc_asymptotics.fitting.integration import is_covered
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.regularity.irregular import optimum_findings, require_maximum
from pymc_asymptotics.fitting.regularity.propriety import flat_priors, normal_at, require_proper
from pymc_asymptotics.fitting.regularity.relabelling import with_relabellings
from pymc_asymptotics.fitting.regularity.rivals import several_modes
from pymc_asymptotics.fitting.search import Solution, search
from pymc_asymptotics.inference.approximation.jointly import Joint
from pymc_asymptotics.model.density import Density
from pymc_asymptotics.model.transforms import Polar, polar_factors
from pymc_asymptotics.numerics.budget import afford
from pymc_asymptotics.numerics.objective import Objective
from pymc_asymptotics.numerics.optimize.classify import Optimum
from pymc_asymptotics.numerics.optimize.starts import CONCAVE
from pymc_asymptotics.numerics.posterior import emulator
from pymc_asymptotics.numerics.posterior.correction import Correction
from pymc_asymptotics.numerics.posterior.tails import tail_parts, tail_powers
from pymc_asymptotics.numerics.posterior.variational import WIDE, nearest_normal
from pymc_asymptotics.numerics.posterior.weighting import resampled
from pymc_asymptotics.numerics.sampling.importance import WeightedDraws, adapt
from pymc_asymptotics.numerics.sampling.proposal import Normal, Proposal, matched
from pymc_asymptotics.numerics.sampling.sample import TOLERANCE, Sample, plain
from pymc_asymptotics.objectives.marginal.marginal import LOOSE
from pymc_asymptotics.objectives.periodic import OneTurn

STRAINED = 0.2  # in sds: the error of Laplace's method beyond which its correction is doubtful
SURE = 0.12  # in sds: the error of a joint sample that leaves nothing else worth trying
FINE = 0.012  # in sds: an error in a mean that moves a total-variation distance by 0.005
MOST_TAILS = 30  # that get a part of the proposal; with more, weights fail and chains take over
INACCURATE = 0.25  # in sds: the error of a mean from which the answer comes with a warning
MIRRORS = (
    "See `pma.diagnose`, which tells mirror images from real alternatives; an ordered transform or "
    "a positive prior removes mirror images."
)


@dataclass(frozen=True)
class Approximation:
    """Draws, the uncorrected normal, and what to warn of.

    `covered` is the problem with all the modes of its latents, if they proved to have several.
    """

    normal: Normal
    sample: Sample
    findings: list[Finding]
    covered: Problem | None = None


class Posterior:
    """The parameters' true posterior at one discrete state, which `laplace` and studies share.

    `objective` is free of the error of Laplace's method, and `normals` stand at its modes.
    """

    def __init__(
        self, solution: Solution, rng: np.random.Generator, optional: bool = False
    ) -> None:
        self.correction, self.rng = corrected(solution, rng, optional), rng
        self.problem, self.optimum, checks = self.correction.solution
        self.modes = with_relabellings(self.problem, checks.modes)
        optima = [each for each in self.modes.by_mass(1e-3) if each.regular or each is self.optimum]
        self.normals = [normal_at(self.problem, each) for each in optima]
        self.objective: Objective = self.problem.objective.with_tolerance(LOOSE)
        if (angles := self.problem.density.circular).any():
            self.objective = OneTurn(self.objective, angles, self.optimum.x)

    def sample(
        self, draws: int, advance: Callable[[], None], tolerance: float, joint: Joint
    ) -> Sample:
        """From the parameters' own posterior, unless that is too rough or too slow to sample."""
        (_, inner_error, strain, level), problem = self.correction, self.problem
        if strain > STRAINED and (sample := joint.within(SURE if strain < np.inf else np.inf)):
            return sample
        doing("Correcting the normal approximation")
        scales, single = problem.space.logarithmic, len(self.normals) == 1
        smooth = single and self.optimum.regular and not problem.density.potentials.constraints
        doubtful = (problem.density.search_kinds(True) != CONCAVE) & ~scales
        parts: list[Normal] | None = []
        if smooth and (doubtful := np.flatnonzero(doubtful & ~problem.density.circular)).size:
            parts = tail_parts(self.objective, self.normals[0], doubtful)
        sample = Correction(
            self.objective,
            [*self.normals, *(parts or [])[:MOST_TAILS]],
            self.rng,
            draws,
            advance,
            smooth and parts == [],
            lambda: joint.within(INACCURATE),
            scales,
            tolerance,
        ).sample()
        if sample.latents is not None:
            return sample
        if strain > STRAINED and joint.tried:  # neither is sure, so their gap measures the doubt
            gaps = (joint.tried.draws.mean(0) - sample.draws.mean(0)) / sample.draws.std(0)
            inner_error = max(inner_error, np.abs(gaps).max())
        elif strain > STRAINED:
            inner_error = self.correction.doubt
        error = float(np.hypot(sample.error, inner_error))
        if joint.tried and joint.tried.error < error:
            return joint.tried
        return replace(sample, error=error, log_evidence=sample.log_evidence + level)

    def emulate(self) -> None:
        """Put an emulator in place of a costly objective, if it is good enough for densities."""
        size, each = self.objective.size, self.objective.cost.value
        if not (
            1 < size <= emulator.MAX_SIZE and each > emulator.worth(size) and self.optimum.regular
        ):
            return
        normal, scales = normal_at(self.problem, self.optimum), self.problem.space.logarithmic
        found = emulator.emulate(
            self.objective.values, normal, self.rng, FINE, 150 + 50 * size, scales
        )
        if found and found[1] < 4 * FINE:
            self.objective = emulator.Emulated(self.objective, found[0])

    def weighted(self, count: int) -> tuple[WeightedDraws, Normal]:
        """A few importance draws around the highest mode, and a normal with their moments."""
        normal, objective, rng = normal_at(self.problem, self.optimum), self.objective, self.rng
        if objective.size > WIDE and self.optimum.regular and objective.exact:
            normal = nearest_normal(objective, normal, rng)
        found = WeightedDraws.draw(
            objective.values, Proposal([normal], 6 + objective.size), rng, count
        )
        if found.efficiency < 0.4:
            scales = self.problem.space.logarithmic
            found = adapt(objective.values, [normal], rng, max(count, 1000), scales)
            if found.efficiency < 0.02:
                raise ModelError(
                    "The posterior is too far from normal for its marginals to be computed."
                )
            normal = matched(
                normal, found.points, np.exp(found.log_weights - found.log_weights.max())
            )
        return found, normal


def approximate(
    solution: Solution,
    rng: np.random.Generator,
    draws: int,
    advance: Callable[[], None],
    tolerance: float = TOLERANCE,
) -> Approximation:
    """Corrected draws, from the modes that a search has found."""
    problem, optimum, _ = solution
    require_proper(problem, optimum)
    if not optimum.regular and (polar := _in_polar_coordinates(problem)) and polar.optimum.regular:
        found = approximate(polar, rng, draws, advance, tolerance)
        theta = problem.density.unconstrain(polar.problem.naturals(found.sample.draws))[0]
        sample = replace(found.sample, draws=theta)
        return Approximation(normal_at(problem, optimum), sample, found.findings)
    findings, joint = (
        _without_mode(problem, optimum),
        Joint(solution, rng, draws, advance, tolerance),
    )
    normal = normal_at(problem, solution.modes.by_mass(0)[0])
    if (
        not findings
        and joint.is_preferred()
        and (whole := joint.within(max(SURE, 2.4 * tolerance)))
    ):
        return Approximation(normal, whole, [])
    doing("Checking Laplace's integral")
    posterior = Posterior(solution, rng, joint.is_possible)
    # The correction may have removed the mode.
    findings = findings or _without_mode(posterior.problem, posterior.optimum)
    joint.solution = posterior.correction.solution
    sample = posterior.sample(draws, advance, tolerance, joint)
    remedy = (
        "The draws and the evidence cover those, but there may be more, and means say little. "
        f"{MIRRORS}"
    )
    findings += several_modes(problem, posterior.modes, remedy)
    if sample.error >= INACCURATE:
        findings.append(_inaccurate(problem, sample))
    elif sample.pareto_k > 0.5 or problem.density.size * problem.objective.cost.value < 2e-4:
        findings += _heavy_tails(posterior.problem, posterior.normals[0])
    covered = bool(problem.density.latents) and is_covered(posterior.problem)
    return Approximation(normal, sample, findings, posterior.problem if covered else None)


def _in_polar_coordinates(problem: Problem) -> Solution | None:
    old = problem.density
    factors = polar_factors(old.snapshot, old.parameters)
    if all(isinstance(old.transforms[name], Polar) for name in factors):
        return None
    density = Density(
        old.snapshot,
        old.structure,
        old.transforms | factors,
        [*old.latents],
        old.omitted,
        old.potentials,
        old.backend,
    )
    polar = Problem.of(
        density, problem.target, initvals=problem.initvals, integration=problem.integration
    )
    return search(polar.given(*problem.state.values()))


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
    # A fixed normal prior bounds the tail.
    density, free = problem.density, ~problem.space.logarithmic & ~problem.density.circular
    for name, block in density.parameters.items():
        free[block.span] &= problem.snapshot.family(name) != "Normal" or bool(
            density.structure.parents[name]
        )
    everything = np.flatnonzero(free)[:200]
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


def uncorrected(solution: Solution, rng: np.random.Generator, draws: int) -> Approximation:
    """Draws of the normal itself."""
    problem, optimum, _ = solution
    if not optimum.regular:
        require_proper(problem, optimum)
        findings = require_maximum(problem, optimum)
        if not optimum.kink.any() or optimum.flat.size or optimum.boundary.any():
            raise ModelError(
                "There is no normal approximation on this scale. "
                f"{' '.join(finding.message for finding in findings)} Use `correction='auto'`."
            )
    normal = normal_at(problem, optimum)
    return Approximation(normal, plain(normal, rng, draws), require_maximum(problem, optimum))


def roughly(solution: Solution, normal: Normal, rng: np.random.Generator, draws: int) -> Sample:
    """For a discrete state of little mass: a few weights, whose noise cancels over the states."""
    objective = solution.problem.objective.with_tolerance(LOOSE)
    proposal = Proposal([normal], 3 + objective.size / 2)
    count = afford(1e-3, objective.cost.value, 8, 200)
    found = WeightedDraws.draw(objective.values, proposal, rng, count)
    if not found.efficiency > 0.1:
        return plain(normal, rng, draws)
    return resampled(found.points, found.log_weights, np.nan, found.log_evidence, rng, draws)
