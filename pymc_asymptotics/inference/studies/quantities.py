"""The scalar quantities that a study follows: their estimates and their marginal posteriors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import AsymptoticsError, ModelError, OptionError
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting import options
from pymc_asymptotics.fitting.estimability import estimability, limit_of, variables_of
from pymc_asymptotics.fitting.integration import REPORTED, Corrected, corrected_target, is_exact
from pymc_asymptotics.fitting.modes import MATERIAL, all_modes, differing_elements, mode_shares
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.regularity.irregular import require_maximum
from pymc_asymptotics.fitting.regularity.propriety import normal_at, require_proper
from pymc_asymptotics.graph.sparsity.pattern import dependencies
from pymc_asymptotics.numerics.optimize.classify import Optimum
from pymc_asymptotics.numerics.posterior.marginals import (
    FINE,
    NODES,
    Segments,
    disagreement,
    line_segments,
    pooled,
)
from pymc_asymptotics.numerics.posterior.variational import WIDE, nearest_normal
from pymc_asymptotics.numerics.sampling.importance import WeightedDraws, adapt, resample
from pymc_asymptotics.numerics.sampling.proposal import Normal, Proposal, matched
from pymc_asymptotics.objectives.outputs import Outputs

MOST_ELEMENTS = 20  # of a variable that is followed without being asked for
MOST_ASKED = 300
MORE, MOST_LINES = 10, 4000
FEW_LINES, ENOUGH_LINES = 4, 16


def followed(problem: Problem, var_names: Sequence[str] | None) -> list[str]:
    """By default the parameters and Deterministics that are small and free of the latents."""
    density, shapes = problem.density, problem.quantities.shapes
    mixed = set(density.omitted)
    if density.latents:
        patterns = dependencies(problem.quantities.program.schedule, [1])
        mixed |= {name for name, each in zip(shapes, patterns, strict=True) if len(each.columns())}
    known = [name for name in shapes if name not in mixed]
    if var_names is None:
        rows = set(map(problem.snapshot.size, problem.snapshot.observed)) - {1}
        sizes = {name: int(np.prod(shapes[name])) for name in known}
        names = [
            n
            for n, size in sizes.items()
            if 0 < size <= MOST_ELEMENTS and (n in problem.snapshot.free or size not in rows)
        ]
    else:
        names = options.names("var_names", var_names, known)
    if not 0 < sum(np.prod(shapes[name]) for name in names) <= MOST_ASKED:
        raise OptionError(
            f"Choose between 1 and {MOST_ASKED} elements to follow, with `var_names=`."
        )
    return names


def labels_of(problem: Problem, names: Sequence[str]) -> list[str]:
    shapes, labels = problem.quantities.shapes, problem.snapshot.labels
    return [label for name in names for label in labels.elements(name, shapes[name])]


@dataclass(frozen=True)
class Estimates:
    """`slopes` are each element's derivatives along the columns of the peak's root."""

    value: np.ndarray
    se: np.ndarray
    on_boundary: np.ndarray
    slopes: np.ndarray


def _real_slopes(outputs: Outputs, x: np.ndarray, root: np.ndarray) -> np.ndarray:
    """Zero for an element that only rounding moves, as on a correlation matrix's diagonal."""
    value = outputs.flat(x)
    slopes = outputs.slopes((x,), root.T) if root.size else np.zeros((0, len(value)))
    return np.where(np.linalg.norm(slopes, axis=0) < 1e-14 * np.abs(value), 0.0, slopes)


def estimates(problem: Problem, optimum: Optimum, outputs: Outputs) -> Estimates:
    require_maximum(problem, optimum)

    def slopes(directions: np.ndarray) -> np.ndarray:
        return outputs.slopes((optimum.x,), directions)

    found, value = (
        estimability(problem, optimum, outputs.flat, slopes),
        limit_of(outputs.flat, optimum),
    )
    along = _real_slopes(outputs, optimum.x, optimum.root)
    se = np.linalg.norm(along, axis=0)
    return Estimates(value, np.where(found.any | (se == 0), np.nan, se), found.on_boundary, along)


def _checked_optimum(problem: Problem) -> Optimum:
    if not (optimum := problem.optimum()).regular:
        require_proper(problem, optimum)
        require_maximum(problem, optimum)
    return optimum


def true_posterior(problem: Problem, rng: np.random.Generator) -> Corrected:
    """Without the error of integrating the latents out by Laplace's method."""
    optimum = _checked_optimum(problem)
    if is_exact(problem):
        return Corrected(problem, optimum)
    corrected = corrected_target(problem, optimum, normal_at(problem, optimum), rng)
    _checked_optimum(corrected.problem)
    if not corrected.doubt < REPORTED:
        raise ModelError(
            f"Laplace's method integrates {listing(problem.density.latents)} out too roughly for "
            "the marginal posteriors to be computed. Use `pm.sample`."
        )
    return corrected


def modes_left_out(problem: Problem, which: str) -> list[Finding]:
    """Marginals are taken around one mode, as the theory is, so any rival has to be named."""
    if problem.state:
        return []
    try:
        optimum = problem.optimum()
    except AsymptoticsError:  # reported with the fits that fail
        return []
    optima = all_modes(problem, optimum)
    if len(optima) < 2:
        return []
    pairs = zip(optima, mode_shares(optima), strict=True)
    if not (rivals := [each for each, share in pairs if each is not optimum and share > MATERIAL]):
        return []
    differing = np.any([differing_elements(problem, optimum, other) for other in rivals], 0)
    names = variables_of(problem, differing)
    message = (
        f"The posterior of {which} has several modes, which differ in {listing(names)}. The table "
        "describes only the mode that each fit found."
    )
    remedy = "See `pma.diagnose`; an ordered transform or a positive prior removes mirror images."
    return [Finding("multimodal", names, message, remedy)]


def weighted_draws(
    problem: Problem, rng: np.random.Generator, count: int
) -> tuple[WeightedDraws, Normal]:
    """Importance draws of the posterior, and a normal with their moments."""
    optimum, target = problem.optimum(), problem.objective.rough().values
    normal = normal_at(problem, optimum)
    if len(optimum.x) > WIDE and optimum.regular and problem.objective.exact:
        normal = nearest_normal(problem.objective, normal, rng)
    weighted = WeightedDraws.draw(target, Proposal([normal], 6 + len(optimum.x)), rng, count)
    if weighted.efficiency < 0.4:
        weighted = adapt(target, [normal], rng, max(count, 1000))
        if weighted.efficiency < 0.02:
            raise ModelError(
                "The posterior is too far from normal for its marginals to be computed."
            )
        normal = matched(
            normal, weighted.points, np.exp(weighted.log_weights - weighted.log_weights.max())
        )
    return weighted, normal


def marginal_segments(
    problem: Problem,
    outputs: Outputs,
    weighted: WeightedDraws,
    normal: Normal,
    rng: np.random.Generator,
    seconds: float,
    tolerance: float,
) -> list[Segments | None]:
    """For each element; None if it is constant.

    Each gets the lines that `seconds` of work buys, and up to `MORE` times as many where they
    disagree enough to move a total-variation distance by `tolerance`. Costly lines stop at a few
    if any one of them would have done, as it does when there is much data.
    """
    slopes, objective = _real_slopes(outputs, normal.mean, normal.root), problem.objective.rough()
    affordable = seconds / (NODES * objective.cost.value + FINE * outputs.program.seconds + 4e-5)
    count = 1 if objective.size == 1 else int(np.clip(affordable, ENOUGH_LINES, MOST_LINES))

    def along(element: int, unit: np.ndarray, lines: int) -> Segments:
        z = normal.whiten(weighted.points[resample(rng, weighted.log_weights, lines)])
        feet = normal.place(z - np.outer(z @ unit, unit))
        return line_segments(
            objective.values, lambda x: outputs.flat(x)[..., element], feet, normal.root @ unit
        )

    def segments(element: int, slope: np.ndarray) -> Segments | None:
        if not (length := np.linalg.norm(slope)) > 0:
            return None
        unit, costly = slope / length, affordable < FEW_LINES < count
        found = along(element, unit, FEW_LINES if costly else count)
        if costly:
            if disagreement(found) < tolerance:
                return found
            found = pooled(found, along(element, unit, count - FEW_LINES))
        wanted = int(min((disagreement(found) / tolerance) ** 2, MORE * count, MOST_LINES))
        if wanted <= 1.5 * count:
            return found
        return pooled(found, along(element, unit, wanted - count))

    return [segments(*pair) for pair in enumerate(slopes.T)]
