"""The error of integrating the latents out by Laplace's method: measuring it and removing it."""

from dataclasses import replace

import numpy as np

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import ModelError
from pymc_asymptotics.findings import Check, Finding
from pymc_asymptotics.fitting.delta import variables_of
from pymc_asymptotics.fitting.log_concavity import (
    AFFORDABLE,
    coupled_and_rugged,
    covering,
    needs_covering,
    radial_rule,
)
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.search import Solution, polished, search
from pymc_asymptotics.model.latent_shape import has_bounded_latents
from pymc_asymptotics.numerics.budget import afford
from pymc_asymptotics.numerics.optimize.classify import Optimum
from pymc_asymptotics.numerics.sampling.proposal import Normal
from pymc_asymptotics.objectives.marginal.laplace_error import sampled_error
from pymc_asymptotics.objectives.marginal.marginal import Marginal
from pymc_asymptotics.objectives.marginal.non_gaussianity import moves_needed
from pymc_asymptotics.objectives.marginal.quadrature import Precision, Quadrature, covered_sizes
from pymc_asymptotics.objectives.marginal.radial import RadialQuadrature

REPORTED = 0.25  # standard errors
FOR_FITS, FOR_CHECKS = Precision(2e-4), Precision(0.1)


def is_exact(problem: Problem) -> bool:
    """Whether there is no integral, or only a Gaussian one."""
    return not problem.density.latents or problem.marginal.conditional.gaussian


def method_of(problem: Problem) -> str:
    """How the latents were integrated out, in words."""
    if problem.density.summed and problem.density.latents:
        return "enumeration and an integral at each state"
    if not problem.density.latents:
        return "leaving missing responses out" if problem.density.omitted else "enumeration"
    return "an exact Gaussian integral" if is_exact(problem) else problem.marginal.integrator.name


def by_quadrature(
    problem: Problem, near: Optimum | None = None, precision: Precision = FOR_FITS
) -> Marginal | None:
    """The objective with quadrature for the small blocks; None if none is, or none is allowed."""
    marginal = problem.marginal
    if problem.integration == "laplace" or not covered_sizes(marginal.conditional).any():
        return None
    if near is not None and near.regular:
        return marginal.with_integrator(_settled(problem, near.x, near.root, precision)[0])
    if is_covered(problem) or has_bounded_latents(problem.density):
        return covering(problem.density, marginal)
    return marginal.with_integrator(Quadrature(marginal.conditional))


def _settled(
    problem: Problem, x: np.ndarray, root: np.ndarray, precision: Precision
) -> tuple[Quadrature, np.ndarray]:
    """Gauss-Hermite's rule and its slopes, unless the blocks have other modes or long tails."""
    marginal = problem.marginal
    if not is_covered(problem):
        rule, slopes = Quadrature(marginal.conditional).settled(marginal, x, root, precision)
        if not (rule.exhausted and rule.largest == 1):
            return rule, slopes
    return radial_rule(problem.density, marginal).settled(marginal, x, root, precision)


def is_covered(problem: Problem) -> bool:
    return isinstance(problem.marginal.integrator, RadialQuadrature)


def with_all_modes(solution: Solution) -> Solution:
    """Searched for again, if it was found by Laplace's method where that is not log-concave."""
    problem, optimum, _ = solution
    if problem.integration == "laplace" or is_covered(problem):
        return solution
    if not needs_covering(problem.density, problem.marginal, optimum.x):
        return solution
    objective = covering(problem.density, problem.marginal)
    found = [polished(solution, objective)]
    if objective.integrator.seconds < AFFORDABLE or not found[0].optimum.regular:
        found.append(search(replace(problem, objective=objective)))
    return max(found, key=lambda each: (not each.optimum.failed, round(each.optimum.value, 4)))


def fitted_by_quadrature(solution: Solution, precision: Precision) -> Solution | None:
    """The fit moves towards larger scales, where the integral may need more nodes."""
    problem, near, _ = solution
    if (objective := by_quadrature(problem, near, precision)) is None:
        return None
    if is_covered(problem) and not _is_finer(objective, problem.marginal):
        return solution
    first = polished(solution, objective)
    if (
        not first.optimum.regular
        or np.linalg.norm(Normal(first.optimum.x, first.optimum.root).whiten(near.x)) < 1
    ):
        return first
    finer = by_quadrature(first.problem, first.optimum, precision) or objective
    return polished(first, finer) if _is_finer(finer, objective) else first


def _is_finer(new: Marginal, old: Marginal) -> bool:
    rules = new.integrator, old.integrator
    first, second = ((isinstance(x, RadialQuadrature), getattr(x, "order", 0)) for x in rules)
    return first > second


def integration_shifts(problem: Problem, x: np.ndarray, root: np.ndarray) -> np.ndarray:
    """How far exact integrals would move each natural element, in standard errors.

    The first row is from the blocks that quadrature can cover, and the second from the others.
    """
    marginal, rng, shifts = problem.marginal, np.random.default_rng(0), np.zeros((2, root.shape[1]))
    if root.size and covered_sizes(marginal.conditional).any():
        rule, exact = _settled(problem, x, root, FOR_CHECKS)
        shifts[0], marginal = (
            exact - marginal.gradients(x)[1] @ root,
            marginal.with_integrator(rule),
        )
    if root.size and marginal.integrator.approximate.any():
        samples = afford(0.05, 8 * marginal.conditional.seconds, 18, 600)
        shifts[1] = sampled_error(marginal, x[None], root, rng, samples).slope
        if np.abs(shifts[1]).max() > REPORTED / 3 and (extra := moves_needed(marginal, x, rng)):
            samples = max(samples, 4 * extra)
            shifts[1] = sampled_error(marginal, x[None], root, rng, samples, 3 + extra).slope
    slopes = problem.naturals.slopes((x,), root.T)
    return np.nan_to_num(shifts @ slopes / (np.linalg.norm(slopes, axis=0) + 1e-300))


def judged(problem: Problem, x: np.ndarray, root: np.ndarray) -> tuple[bool, Check]:
    """Whether to use quadrature where it can be used, and the error that is then left."""
    covered, rest = integration_shifts(problem, x, root)
    matters = np.abs([covered + rest, 3 * covered]).max(1, initial=0).min() >= REPORTED
    wanted = problem.integration == "quadrature" or (problem.integration == "auto" and matters)
    if wanted and not covered_sizes(problem.marginal.conditional).any():
        raise ModelError(
            f"Quadrature cannot integrate out {listing(map(repr, problem.density.latents))}: they "
            "do not fall into independent blocks of up to three. Use `integration='auto'`."
        )
    shift = rest if wanted else covered + rest
    if np.abs(shift).max(initial=0) >= REPORTED:
        return wanted, Check("failed", (rough_integral(problem, shift),))
    if coupled_and_rugged(problem.density, problem.marginal, x):
        return wanted, _doubted(
            problem, "it is not log-concave, and Laplace's method sees one mode and no tail"
        )
    return wanted, Check("passed")


def refined(solution: Solution) -> Solution:
    """By quadrature where Laplace's error matters and can be removed, and with the error left."""
    if is_exact(solution.problem):
        return solution
    problem, optimum, _ = solution = with_all_modes(solution)
    wanted, check = judged(problem, optimum.x, optimum.root)
    # With no estimate, the integral itself is the answer, or may be why there is none.
    if wanted or is_covered(problem) or not len(optimum.x) or optimum.outcome != "maximum":
        solution = fitted_by_quadrature(solution, FOR_FITS) or solution
    if not check.findings and _unsettled(solution):
        check = _doubted(problem, "quadrature does not settle as its nodes are multiplied")
    return solution._replace(checks=solution.checks.with_integration(check))


def _unsettled(solution: Solution) -> bool:
    problem, optimum, _ = solution
    if not isinstance(rule := problem.marginal.integrator, RadialQuadrature) or not rule.exhausted:
        return False
    return rule.settled(problem.marginal, optimum.x, optimum.root, FOR_CHECKS)[0].exhausted


def comparable(fits: list[Solution]) -> list[Solution]:
    """Fits of two models, with no error of integration that matters to their likelihood ratio.

    An error that is level moves no estimate, but it cancels only within one model.
    """
    rough = [
        not is_exact(f.problem) and f.problem.marginal.integrator.approximate.all() for f in fits
    ]
    if any(fit.problem.density.summed or fit.optimum.failed for fit in fits):
        return fits
    gain = fits[1].optimum.value - fits[0].optimum.value
    pairs = list(zip(fits, rough, strict=True))

    def matters(errors: list[float]) -> bool:  # the ratio's root is in standard errors
        roots = np.sqrt(2 * np.maximum([gain, gain + errors[1] - errors[0]], 0))
        return bool(np.ptp(roots) >= REPORTED)

    # Only for normal effects is Laplace's value a convention that is worth keeping to.
    unlike = any(
        has_bounded_latents(fit.problem.density) if own else not is_exact(fit.problem)
        for fit, own in pairs
    )
    if unlike or matters([_covered_level(fit) if own else 0.0 for fit, own in pairs]):
        fits = [(own and fitted_by_quadrature(fit, FOR_FITS)) or fit for fit, own in pairs]
        gain = fits[1].optimum.value - fits[0].optimum.value
    if matters(errors := [_coupled_level(fit) for fit in fits]):
        reason = (
            f"Laplace's method misses about {2 * (errors[1] - errors[0]):+.1f} of the statistic"
        )
        check = _doubted(fits[int(abs(errors[1]) > abs(errors[0]))].problem, reason)
        fits = [fits[0], fits[1]._replace(checks=fits[1].checks.with_integration(check))]
    return fits


def _covered_level(fit: Solution) -> float:
    """Laplace's error in the log-likelihood, from the blocks that quadrature can cover."""
    problem, optimum, _ = fit
    exact = by_quadrature(problem, optimum, FOR_CHECKS)
    return 0.0 if exact is None else float(exact.values(optimum.x) - optimum.value)


def _coupled_level(fit: Solution) -> float:
    """The same from the other blocks, by sampling."""
    problem, optimum, _ = fit
    if is_exact(problem) or covered_sizes(problem.marginal.conditional).all():
        return 0.0
    marginal, rng = by_quadrature(problem) or problem.marginal, np.random.default_rng(0)
    samples = afford(0.1, 8 * marginal.conditional.seconds, 60, 1200)
    levels = sampled_error(marginal, optimum.x[None], optimum.root[:, :0], rng, samples).values
    return float(levels.sum())


def _doubted(problem: Problem, reason: str) -> Check:
    latents = tuple(problem.density.latents)
    message = f"The integral of the density over {listing(latents)} is in doubt: {reason}."
    return Check("failed", (Finding("integration_error", latents, message, "Use `pm.sample`."),))


def rough_integral(problem: Problem, shift: np.ndarray) -> Finding:
    moved = np.abs(shift) >= REPORTED
    pairs = dict(zip(problem.element_names[moved], shift[moved].tolist(), strict=True))
    return Finding(
        "integration_error",
        (*variables_of(problem, moved), *problem.density.latents),
        f"Laplace's method integrates {listing(problem.density.latents)} out only roughly. An "
        "exact integral would move "
        f"{listing([f'{name} by about {x:+.1f} se' for name, x in pairs.items()])}.",
        "Use `pma.laplace`, which corrects for this, or `pm.sample`.",
        {"shift_in_se": pairs},
    )
