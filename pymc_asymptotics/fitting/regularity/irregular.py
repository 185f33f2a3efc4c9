"""The findings that a maximisation reveals by itself: boundaries, ridges, kinks and divergence."""

from dataclasses import replace

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_asymptotics.display.words import format_number, listing
from pymc_asymptotics.errors import NoMaximumError
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.delta import delta, limit_at, variables_of
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.regularity.combinations import identified
from pymc_asymptotics.fitting.regularity.incidental import incidental_parameters
from pymc_asymptotics.fitting.regularity.propriety import flat_priors
from pymc_asymptotics.graph.constraints import parameter_checks
from pymc_asymptotics.model import families
from pymc_asymptotics.model.faults import too_few_rows
from pymc_asymptotics.numerics.optimize.classify import Optimum, lasting_flat

NAMES = {"likelihood": "likelihood"} | dict.fromkeys(
    ("posterior", "unconstrained"), "posterior density"
)


def optimum_findings(problem: Problem, optimum: Optimum) -> list[Finding]:
    """Everything irregular about an optimum."""
    if optimum.regular:
        return []
    if optimum.failed:
        return [_no_maximum(problem, optimum)]
    if optimum.outcome == "diverges":
        loose = delta(problem, optimum).not_identified
        ridges = [ridge(problem, optimum, loose)] if loose.any() else []
        return [_no_maximum(problem, optimum), *_boundaries_passed(problem, optimum), *ridges]
    found, findings = delta(problem, optimum), []
    if optimum.boundary.any():
        findings.append(_on_boundary(problem, optimum, found.on_boundary))
    lasting = replace(optimum, flat=lasting_flat(problem.objective, optimum, problem.space))
    if (loose := delta(problem, lasting).not_identified).any():
        findings.append(ridge(problem, lasting, loose))
    if findings and (idle := found.not_identified & ~loose).any():
        extra = f" On that edge the data say nothing of {listing(problem.element_names[idle])}."
        findings[0] = replace(findings[0], message=findings[0].message + extra)
    if found.on_kink.any():
        findings.append(_kink(problem, optimum, found.on_kink))
    return findings


def require_maximum(problem: Problem, optimum: Optimum) -> list[Finding]:
    """The optimum's findings; an error if they mean that there is no maximum."""
    findings = optimum_findings(problem, optimum)
    if fatal := [f for f in findings if f.kind in ("separation", "unbounded", "no_convergence")]:
        causes, incidental = list(map(str, fatal)), incidental_parameters(problem)
        if incidental:
            causes = [f"The {NAMES[problem.target]} has no maximum.", *map(str, incidental)]
        message = " ".join([*causes, too_few_rows(problem.density)])
        raise NoMaximumError(message.strip(), findings + incidental)
    return findings


def _on_boundary(problem: Problem, optimum: Optimum, on_boundary: np.ndarray) -> Finding:
    limit, names = delta(problem, optimum).value, problem.element_names
    infinite = np.isinf(limit)
    if infinite.any() and not _is_shape_limit(problem, optimum, infinite):
        return _separation(problem, optimum, infinite, limit)
    boundaries = dict(zip(names[on_boundary], limit[on_boundary].tolist(), strict=True))
    where = [f"{name} = {format_number(x)}" for name, x in boundaries.items()]
    variables = variables_of(problem, on_boundary)
    unnamed = [name for name in problem.density.owners(optimum.boundary) if name not in variables]
    for name in unnamed:
        square = len(problem.naturals.shapes[name]) > 1
        where.append(f"{name} is singular" if square else f"two elements of {name} are equal")
    return _boundary(
        problem, optimum, (*variables, *unnamed), listing(where), boundaries, optimum.boundary
    )


def _boundaries_passed(problem: Problem, optimum: Optimum) -> list[Finding]:
    """The finite edges that other parameters reached while some ran to infinity."""
    if not optimum.boundary.any():
        return []
    flat = problem.naturals.flat
    limit, inside = (
        limit_at(flat, optimum.x, optimum.boundary),
        flat(np.where(optimum.boundary, problem.space.neutral, optimum.x)),
    )
    return [_on_boundary(problem, optimum, limit != inside)] if np.isfinite(limit).all() else []


def _boundary(
    problem: Problem,
    optimum: Optimum,
    variables: tuple[str, ...],
    where: str,
    boundaries: dict[str, float],
    direction: np.ndarray,
) -> Finding:
    return Finding(
        "boundary",
        variables,
        f"The {NAMES[problem.target]} is highest on the edge of the parameter space, where "
        f"{where}. There is no standard error there: over repeated samples the estimate "
        "is a point mass on the edge plus a half-normal, and the posterior is a truncated normal.",
        "Use `pma.profile` for an interval and `pma.lr_test` for a test. If the edge is a "
        "plausible value, fix the variable there; if only the prior sets it, lift it with "
        "`pma.wrap(model, bounds=...)`. For an estimate off the edge, use `pma.find_map` with a "
        "prior that vanishes there, such as `pm.Gamma(alpha=2)` or `pm.Beta(2, 2)`.",
        {"edge": boundaries, "point": optimum.x, "direction": direction},
    )


def _kink(problem: Problem, optimum: Optimum, on_kink: np.ndarray) -> Finding:
    """A constraint, a support that moves with the parameter, or a mere corner."""
    variables, names = variables_of(problem, on_kink), listing(problem.element_names[on_kink])
    steps = 1e-4 * np.diag(problem.prior_width)[optimum.kink]
    steps = np.vstack([steps, -steps])
    impossible = np.isinf(problem.objective.values(optimum.x + steps))
    for name, allowed in _constraints(problem).items() if impossible.any() else ():
        if (blocked := ~problem.outputs({name: allowed}).flat(optimum.x + steps).all(1)).any():
            where = f"{name} stops {names}"
            return _boundary(problem, optimum, variables, where, {}, 1e4 * steps[blocked.argmax()])
    if impossible.any():
        message = (
            f"The {NAMES[problem.target]} is highest at a cliff in {names}, beyond which it is "
            "zero, as when a parameter sets the range of the data. Errors are then one-sided, "
            "not normal, and curvature says nothing about their size."
        )
        smooth = "a likelihood whose range is fixed, such as one that allows measurement error"
    else:
        message = (
            f"The {NAMES[problem.target]} has a kink or a step at its maximum in {names}, so "
            "curvature gives no standard error there."
        )
        smooth = (
            "a smooth density: `pm.StudentT` in place of `pm.Laplace`, or `pm.math.sigmoid` in "
            "place of a switch"
        )
    remedy = f"Use `pma.laplace`, which corrects for this, or {smooth}."
    evidence = {"coordinates": optimum.kink, "point": optimum.x}
    return Finding("nonsmooth", variables, message, remedy, evidence)


def _constraints(problem: Problem) -> dict[str, Variable]:
    """Whether each constraint on the parameters holds, by its description."""
    density = problem.density
    found = {
        f"the constraint {n}": density.term(n) > -np.inf for n in density.potentials.constraints
    }
    for name in () if density.latents else density.snapshot.observed:
        if checks := parameter_checks(density.term(name)):
            found[f"the range of the parameters of {name}"] = pt.stack(checks)
    return found


def _is_shape_limit(problem: Problem, optimum: Optimum, infinite: np.ndarray) -> bool:
    """Student's nu can be infinite; a cutpoint, or a slope that makes data certain, cannot."""
    density = problem.density
    transforms = [density.transforms[name] for name in variables_of(problem, infinite)]
    if any(getattr(transform, "name", "") == families.ORDERED for transform in transforms):
        return False
    counts = {
        n: density.term(n) for n in density.snapshot.observed if density.snapshot.is_discrete(n)
    }
    if not counts or density.latents:
        return True
    held = np.zeros(len(optimum.x), bool)
    for name in variables_of(problem, infinite):
        held[density.parameters[name].span] = True
    inside = np.where(held & (optimum.boundary != 0), problem.space.neutral, optimum.x)
    there, before = problem.outputs(counts).flat(np.array([optimum.x, inside]))
    return not np.any((there > -1e-7) & (before < 1e3 * there - 1e-12))


def _separation(
    problem: Problem, optimum: Optimum, moving: np.ndarray, limits: np.ndarray
) -> Finding:
    pairs = zip(problem.element_names[moving], limits[moving], strict=True)
    ways = [f"{name} goes to {limit:+.4g}" for name, limit in pairs]
    return Finding(
        "separation",
        variables_of(problem, moving),
        f"The {NAMES[problem.target]} has no maximum: it keeps rising as {listing(ways)}. The "
        "usual cause is a predictor that separates the outcomes, or a group with only zeros.",
        "Use `pma.laplace` or `pma.find_map` with proper priors, such as `pm.Normal(0, 2.5)`, "
        "which then decide how large the effect is. `pma.lr_test` and `pma.profile` still work. "
        "For a finite maximum, drop that predictor or merge that group with another.",
        {
            "point": optimum.x,
            "direction": optimum.direction if optimum.direction.any() else optimum.boundary,
        },
    )


def _no_maximum(problem: Problem, optimum: Optimum) -> Finding:
    naturals, what = problem.naturals, NAMES[problem.target]
    if optimum.outcome == "stalled":
        return Finding(
            "no_convergence",
            tuple(problem.density.parameters),
            f"No maximum of the {what} was reached from any start that was tried.",
            "Pass `initvals=` closer to the answer, and see what `pma.diagnose` says.",
            {"point": optimum.x, "value": optimum.value},
        )
    share = np.abs(optimum.direction) / np.where(
        problem.space.logarithmic, 1, np.abs(optimum.x) + problem.prior_width * 1e-3
    )
    way = np.where(share > 1e-3 * share.max(), optimum.direction, 0)
    before, after = naturals.flat(optimum.x + np.outer([0, 1], way))
    moving = before != after
    if optimum.outcome == "diverges":
        limit = naturals.flat(optimum.x + 800 * way / np.abs(way).max())
        bounded = np.isin(limit, naturals.flat(optimum.x + 900 * way / np.abs(way).max()))
        return _separation(
            problem, optimum, moving, np.where(bounded, limit, np.inf * (after - before))
        )
    ways = [
        f"{name} goes to {format_number(x)}"
        for name, x in zip(
            problem.element_names[moving],
            naturals.flat(optimum.x + 700 * way)[moving].round(12),
            strict=True,
        )
    ]
    cause = "the model can fit some observations exactly"
    if problem.target != "likelihood":
        ordinary = np.where(way, problem.space.neutral, optimum.x)
        near, nearer = problem.prior.values(ordinary + np.outer([9, 10], np.sign(way)))
        if nearer > near + 0.01:
            flat = flat_priors(problem)[way != 0].any()
            cause = "the posterior is improper" if flat else "the prior's density has a pole there"
    return Finding(
        "unbounded",
        variables_of(problem, moving),
        f"The {what} grows without limit as {listing(ways) or 'a scale goes to 0'}: {cause}.",
        "Share one scale among groups or components, or use `pma.laplace` with a prior that "
        "vanishes at that edge, such as `pm.LogNormal` or `pm.Beta(2, 2)`.",
        {"point": optimum.x, "direction": way},
    )


def ridge(problem: Problem, optimum: Optimum, loose: np.ndarray) -> Finding:
    names = list(problem.element_names[loose])
    ways = problem.naturals.slopes((optimum.x,), optimum.flat.T)[:, loose]
    at = problem.naturals.flat(optimum.x)[loose]
    count = optimum.flat.shape[1]
    directions = "one direction" if count == 1 else f"{count} directions"
    return Finding(
        "nonidentified",
        variables_of(problem, loose),
        f"The {NAMES[problem.target]} is flat along {directions} in "
        f"{listing(names)}: {identified(names, ways, at)}.",
        f"Remove or fix {names[0]}, or add data that depend on it."
        if len(names) == 1
        else f"Remove or fix {'one' if count == 1 else count} of them, or constrain them, as "
        "`pm.ZeroSumNormal` does for effects beside an intercept. A `pm.Deterministic` of what "
        "is identified keeps its standard error.",
        {
            "flat": dict(zip(names, ways.T, strict=True)),
            "point": optimum.x,
            "direction": optimum.flat[:, 0],
        },
    )
