"""Whether a posterior integrates, and the first normal for one that does."""

from dataclasses import replace

import numpy as np

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import ModelError
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.model.families import IMPROPER
from pymc_asymptotics.numerics.budget import afford
from pymc_asymptotics.numerics.differences import widths
from pymc_asymptotics.numerics.linalg.dense import has_cholesky, inverse_root
from pymc_asymptotics.numerics.optimize.classify import Optimum
from pymc_asymptotics.numerics.posterior.marginal_tails import follow_tail
from pymc_asymptotics.numerics.posterior.tails import tail_powers
from pymc_asymptotics.numerics.sampling.proposal import Normal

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


def impropriety(problem: Problem, optimum: Optimum) -> Finding | None:
    """Look for infinite mass, which only a flat prior can supply."""
    flat = flat_priors(problem)
    if not flat.any() or optimum.failed:
        return None
    ways = [way for way in (optimum.direction, optimum.boundary, *optimum.flat.T) if way.any()]
    for way in ways:
        moving = np.abs(way * optimum.scale) > 1e-3 * np.abs(way * optimum.scale).max()
        far = problem.objective.values(
            optimum.x
            + np.outer([50, -50], way / np.abs(way).max() * (1 + np.abs(optimum.x).max()) * 0.2)
        )
        if (moving & flat).any() and (
            far.max() > optimum.value - 5
            or (not (moving & ~flat).any() and not problem.density.potentials.constraints)
        ):
            return improper(problem, moving & flat, optimum.x, way)
    if ways:
        return None
    normal = normal_at(problem, optimum)
    # The others are so well determined that their tails cannot plausibly level off.
    doubtful = np.flatnonzero(flat)[np.argsort(-normal.sd[flat])][
        : afford(0.01, problem.objective.cost.value, 2, 200)
    ]
    powers = tail_powers(problem.objective, normal, doubtful, problem.space.logarithmic)
    if powers.min() > 1.02:
        return None
    side, worst = np.unravel_index(powers.argmin(), powers.shape)
    coordinates = np.isin(np.arange(len(flat)), doubtful[powers.min(0) <= 1.02])
    way = (1 - 2 * side) * normal.sd * (np.arange(len(flat)) == doubtful[worst])
    return improper(problem, coordinates, optimum.x, way)


def marginal_impropriety(problem: Problem, optimum: Optimum, seconds: float) -> Finding | None:
    """Scales come first, and then the least certain: as many as `seconds` buys, or one."""
    logarithmic, cost = problem.space.logarithmic, problem.objective.cost
    x = optimum.x if optimum.regular else problem.start()
    sd = np.linalg.norm(optimum.root, axis=1) if optimum.regular else problem.prior_width
    order = np.lexsort((-sd, ~logarithmic))
    for j in order[flat_priors(problem)[order]][
        : afford(seconds, 50 * (cost.hessian + cost.call), 1, 50)
    ]:
        own = np.arange(len(x)) == j
        for step in (sd * own, -sd * own):
            tail = follow_tail(problem.objective.warm_started(), x, step, logarithmic)
            if tail is not None and tail.infinite:
                finding = improper(problem, own, x, step)
                walk = {"coordinate": j, "walk": (tail.points[:, j], tail.heights)}
                return replace(finding, evidence={**finding.evidence, **walk})
    return None


def require_proper(problem: Problem, optimum: Optimum) -> None:
    scales = np.linalg.norm(optimum.root, axis=1)[problem.space.logarithmic]
    loose = not optimum.regular or scales.max(initial=0) > LOOSE
    finding = impropriety(problem, optimum)
    if finding is None and loose and flat_priors(problem).any():
        finding = marginal_impropriety(problem, optimum, 0.5)
    if finding:
        raise ModelError(str(finding))


def normal_at(problem: Problem, optimum: Optimum) -> Normal:
    """From the curvature; where there is none to trust, from how far the density takes to fall."""
    if optimum.regular:
        return Normal.at_mode(optimum.x, optimum.root, optimum.value)
    x = (
        optimum.x
        if optimum.outcome == "maximum" and not optimum.boundary.any()
        else problem.start()
    )
    with np.errstate(all="ignore"):
        width = widths(problem.objective.values, x, 0.5, problem.prior_width)
    curvature = np.diag(width**-2.0)
    if x is optimum.x:
        bent = curvature * np.where(optimum.kink, 1, 0.02) - optimum.hessian
        curvature = bent if has_cholesky(bent) else curvature  # on a spike the Hessian is noise
    return Normal.at_mode(x, inverse_root(curvature), float(problem.objective.values(x)))
