"""Whether a posterior integrates, and the first normal for one that does."""

from dataclasses import replace

import numpy as np

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import ModelError
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.numerics.differences import widths
from pymc_asymptotics.numerics.linalg import has_cholesky, inverse_root
from pymc_asymptotics.numerics.marginal_tails import follow_tail
from pymc_asymptotics.numerics.peak import Peak
from pymc_asymptotics.numerics.proposal import Normal
from pymc_asymptotics.numerics.tails import tail_powers

IMPROPER = {"Flat", "HalfFlat"}
LOOSE = 0.2  # the sd of a log scale above which its tail may have infinite mass


def flat_priors(problem: Problem) -> np.ndarray:
    """The coordinates whose prior has infinite mass."""
    flags = np.zeros(problem.density.size, bool)
    for name, block in problem.density.parameters.items():
        flags[block.span] = problem.snapshot.family(name) in IMPROPER
    return flags


def improper(problem: Problem, coordinates: np.ndarray, x: np.ndarray, way: np.ndarray) -> Finding:
    names = problem.density.owners(coordinates)
    return Finding(
        "improper",
        names,
        f"The posterior does not integrate: the flat prior on {listing(names)} has infinite mass "
        "in a direction where the likelihood does not fall to zero.",
        f"Give {listing(names)} a proper prior, such as `pm.Normal` or, for a scale, "
        "`pm.HalfNormal`.",
        {"point": x, "direction": way},
    )


def impropriety(problem: Problem, peak: Peak) -> Finding | None:
    """Look for infinite mass, which only a flat prior can supply."""
    flat = flat_priors(problem)
    if not flat.any() or peak.outcome in ("stalled", "unbounded"):
        return None
    ways = [way for way in (peak.direction, peak.edge, *peak.flat.T) if way.any()]
    for way in ways:
        moving = np.abs(way * peak.scale) > 1e-3 * np.abs(way * peak.scale).max()
        far = problem.objective.values(
            peak.x + np.outer([50, -50], way / np.abs(way).max() * (1 + np.abs(peak.x).max()) * 0.2)
        )
        if (moving & flat).any() and (
            far.max() > peak.value - 5
            or (not (moving & ~flat).any() and not problem.density.potentials.constraints)
        ):
            return improper(problem, moving & flat, peak.x, way)
    if ways:
        return None
    normal = normal_at(problem, peak)
    # The others are so well determined that their tails cannot plausibly level off.
    doubtful = np.flatnonzero(flat)[np.argsort(-normal.sd[flat])][
        : int(np.clip(0.01 / (problem.objective.cost.value + 1e-9), 2, 200))
    ]
    powers = tail_powers(problem.objective, normal, doubtful, problem.space.logarithmic)
    if powers.min() > 1.02:
        return None
    side, worst = np.unravel_index(powers.argmin(), powers.shape)
    coordinates = np.isin(np.arange(len(flat)), doubtful[powers.min(0) <= 1.02])
    way = (1 - 2 * side) * normal.sd * (np.arange(len(flat)) == doubtful[worst])
    return improper(problem, coordinates, peak.x, way)


def marginal_impropriety(problem: Problem, peak: Peak, seconds: float) -> Finding | None:
    """Scales come first, and then the least certain, for as many as `seconds` of work buys."""
    logarithmic, cost = problem.space.logarithmic, problem.objective.cost
    x = peak.x if peak.regular else problem.start()
    sd = np.linalg.norm(peak.root, axis=1) if peak.regular else problem.prior_width
    order = np.lexsort((-sd, ~logarithmic))
    for j in order[flat_priors(problem)[order]][: int(seconds / (50 * (cost.hessian + cost.call)))]:
        own = np.arange(len(x)) == j
        for step in (sd * own, -sd * own):
            tail = follow_tail(problem.objective.tracking(), x, step, logarithmic)
            if tail is not None and tail.infinite:
                finding = improper(problem, own, x, step)
                walk = {"coordinate": j, "walk": (tail.points[:, j], tail.heights)}
                return replace(finding, evidence={**finding.evidence, **walk})
    return None


def require_proper(problem: Problem, peak: Peak) -> None:
    scales = np.linalg.norm(peak.root, axis=1)[problem.space.logarithmic]
    loose = not peak.regular or scales.max(initial=0) > LOOSE
    finding = impropriety(problem, peak)
    if finding is None and loose and flat_priors(problem).any():
        finding = marginal_impropriety(problem, peak, 0.5)
    if finding:
        raise ModelError(str(finding))


def normal_at(problem: Problem, peak: Peak) -> Normal:
    """From the curvature; where there is none to trust, from how far the density takes to fall."""
    if peak.regular:
        return Normal.at_mode(peak.x, peak.root, peak.value)
    x = peak.x if peak.outcome == "maximum" and not peak.edge.any() else problem.start()
    with np.errstate(all="ignore"):
        width = widths(problem.objective.values, x, 0.5, problem.prior_width)
    curvature = np.diag(width**-2.0)
    if x is peak.x:
        bent = curvature * np.where(peak.kink, 1, 0.02) - peak.hessian
        curvature = bent if has_cholesky(bent) else curvature  # on a spike the Hessian is noise
    return Normal.at_mode(x, inverse_root(curvature), float(problem.objective.values(x)))
