"""From draws of the unconstrained parameters to draws of everything a user has named."""

from collections.abc import Callable, Sequence

import numpy as np

from pymc_asymptotics.findings import Finding
from pymc_asymptotics.graph.program import Program
from pymc_asymptotics.graph.rebuild import without_labels
from pymc_asymptotics.inference import options
from pymc_asymptotics.inference.posterior import Posterior
from pymc_asymptotics.inference.problem import Problem
from pymc_asymptotics.model.labels import listing

MAX_DRAWN = 500_000_000
MAX_DETERMINISTIC = 20_000_000
OUTSIDE = 0.01  # share of a natural-scale normal beyond the support that is worth a warning

type Draws = tuple[dict[str, np.ndarray], list[Finding]]


def chosen_quantities(
    problem: Problem, var_names: Sequence[str] | None, draws: int
) -> tuple[list[str], list[str]]:
    """The names to store, and those left out for their size."""
    shapes, free = problem.quantities.shapes, problem.snapshot.free
    if var_names is not None:
        wanted = options.names("var_names", var_names, list(shapes))
        return [name for name in shapes if name in free or name in wanted], []
    large = [
        n for n, s in shapes.items() if n not in free and draws * np.prod(s) > MAX_DETERMINISTIC
    ]
    return [name for name in shapes if name not in large], large


def natural_draws(
    problem: Problem,
    posterior: Posterior,
    names: Sequence[str],
    rng: np.random.Generator,
    advance: Callable[[], None],
) -> Draws:
    outputs = problem.outputs({name: problem.density.quantities[name] for name in names})
    values = {
        name: np.require(x, requirements="W") for name, x in outputs(posterior.sample.draws).items()
    }
    return _without_undefined(values, [])


def textbook_draws(
    problem: Problem,
    posterior: Posterior,
    names: Sequence[str],
    rng: np.random.Generator,
    advance: Callable[[], None],
) -> Draws:
    """Normal on the natural scale, whether or not that respects the support."""
    snapshot, naturals, normal = problem.snapshot, problem.naturals, posterior.normal
    slopes = naturals.slopes((normal.mean,), normal.root.T)
    values = naturals.split(
        naturals.flat(normal.mean) + normal.whiten(posterior.sample.draws) @ slopes
    )
    outside = ~np.isfinite(problem.density.unconstrain(values)[0])
    findings = []
    if (share := outside.any(1).mean()) > OUTSIDE:
        guilty = problem.density.owners(outside.mean(0) > outside.mean(0).max() / 4)
        message = (
            f"The normal puts {share:.0%} of its mass outside the support of {listing(guilty)}."
        )
        remedy = "Use the default `scale='unconstrained'`, and the default correction."
        findings.append(Finding("non_normal", guilty, message, remedy, {"outside": share}))
    derived = [name for name in names if name not in values]
    examples = {snapshot.values[name]: snapshot.start[name] for name in values}
    graphs = without_labels([snapshot.deterministics[name] for name in derived])
    values |= zip(derived, Program(examples, graphs, snapshot.data)(*values.values()), strict=True)
    return _without_undefined(values, findings)


def _without_undefined(values: dict[str, np.ndarray], findings: list[Finding]) -> Draws:
    undefined = tuple(name for name, x in values.items() if np.isnan(x.sum()) and np.isnan(x).any())
    if undefined:
        message = f"{listing(undefined)} is undefined at some draws, and has been left out."
        remedy = "Compute it from the draws, or constrain what it depends on."
        findings = [*findings, Finding("undefined", undefined, message, remedy)]
    return {name: x for name, x in values.items() if name not in undefined}, findings
