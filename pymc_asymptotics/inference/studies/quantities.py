"""The scalar quantities that a study follows: their estimates and their marginal posteriors."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import AsymptoticsError, ModelError, OptionError
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting import options
from pymc_asymptotics.fitting.delta import Estimate, delta
from pymc_asymptotics.fitting.integration import REPORTED
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.regularity.irregular import require_maximum
from pymc_asymptotics.fitting.regularity.propriety import require_proper
from pymc_asymptotics.fitting.regularity.rivals import several_modes
from pymc_asymptotics.fitting.search import Solution
from pymc_asymptotics.fitting.wrap import Wrapped
from pymc_asymptotics.graph.sparsity.pattern import dependencies
from pymc_asymptotics.inference.approximation.posterior import MIRRORS, Posterior
from pymc_asymptotics.numerics.posterior.marginals import (
    FINE,
    NODES,
    Segments,
    disagreement,
    line_segments,
    pooled,
)
from pymc_asymptotics.numerics.sampling.importance import WeightedDraws, resample
from pymc_asymptotics.numerics.sampling.proposal import Normal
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


def estimates(solution: Solution, names: Sequence[str]) -> Estimate:
    """Of the quantities followed; an error if there is no maximum."""
    problem, optimum, _ = solution
    require_maximum(problem, optimum)
    return delta(problem, optimum, problem.chosen(tuple(names)))


def true_posterior(solution: Solution, rng: np.random.Generator) -> Posterior:
    """A marginal needs a mode to stand on, and an integral over the latents that can be trusted."""
    if not solution.optimum.regular:
        require_proper(solution.problem, solution.optimum)
        require_maximum(solution.problem, solution.optimum)
    posterior = Posterior(solution, rng)
    require_maximum(posterior.problem, posterior.optimum)
    if not posterior.correction.doubt < REPORTED:
        raise ModelError(
            f"Laplace's method integrates {listing(solution.problem.density.latents)} out too "
            "roughly for the marginal posteriors to be computed. Use `pm.sample`."
        )
    posterior.emulate()
    return posterior


def modes_left_out(wrapped: Wrapped, which: str) -> list[Finding]:
    """Marginals are taken around one mode, as the theory is, so any rival has to be named."""
    remedy = (
        f"That is for {which}; the table describes only the mode that each fit found. {MIRRORS}"
    )
    with suppress(AsymptoticsError):  # reported with the fits that fail
        problem, _, checks = wrapped.modes("unconstrained", None, 0)[0]
        return several_modes(problem, checks.modes, remedy)
    return []


def marginal_segments(
    posterior: Posterior,
    outputs: Outputs,
    weighted: WeightedDraws,
    normal: Normal,
    seconds: float,
    tolerance: float,
) -> list[Segments | None]:
    """For each element; None if it is constant.

    Each gets the lines that `seconds` of work buys, and up to `MORE` times as many where they
    disagree enough to move a total-variation distance by `tolerance`. Costly lines stop at a few
    if any one of them would have done, as it does when there is much data.
    """
    objective, rng, centre = (
        posterior.objective,
        posterior.rng,
        replace(posterior.optimum, x=normal.mean),
    )
    slopes = delta(posterior.problem, centre, outputs, normal.root).jacobian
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
