"""The textbook approximation, which is normal on the natural scale."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.graph.evaluate.program import Program
from pymc_asymptotics.graph.rebuild import without_labels
from pymc_asymptotics.inference.approximation.draws import Draws, natural_draws
from pymc_asymptotics.inference.approximation.posterior import Approximation
from pymc_asymptotics.numerics.sampling.proposal import Normal

OUTSIDE = 0.01  # share of a natural-scale normal beyond the support that is worth a warning


def textbook_draws(
    problem: Problem,
    normal: Normal,
    theta: np.ndarray,
    names: Sequence[str],
    rng: np.random.Generator,
) -> Draws:
    """Normal on the natural scale, whether or not that respects the support."""
    snapshot, naturals, findings = problem.snapshot, problem.naturals, []
    slopes = naturals.slopes((normal.mean,), normal.root.T)
    values = naturals.split(naturals.flat(normal.mean) + normal.whiten(theta) @ slopes)
    images = problem.density.unconstrain(values)[0]
    outside = ~np.isfinite(images)
    if (share := outside.any(1).mean()) > OUTSIDE:
        guilty = problem.density.owners(outside.mean(0) > outside.mean(0).max() / 4)
        message = (
            f"The normal puts {share:.0%} of its mass outside the support of {listing(guilty)}."
        )
        remedy = "Use the default `scale='unconstrained'`, and the default correction."
        findings.append(Finding("non_normal", guilty, message, remedy, {"outside": share}))
    others = [name for name in snapshot.free if name not in values]
    if others:
        values |= natural_draws(
            problem, np.where(outside, normal.mean, images), others, rng, False, lambda: None
        )
    derived = [name for name in names if name not in values]
    examples = {snapshot.values[name]: snapshot.start[name] for name in values}
    graphs = without_labels([snapshot.deterministics[name] for name in derived])
    values |= zip(derived, Program(examples, graphs, snapshot.data)(*values.values()), strict=True)
    return values, findings


def on_natural_scale(problem: Problem, posterior: Approximation) -> Approximation:
    """With the evidence in natural volume, as the density has no Jacobian."""
    normal, naturals = posterior.normal, problem.naturals
    slopes = naturals.slopes((normal.mean,), normal.root.T)
    # A constrained vector's density is over its leading elements.
    columns: list[int] = []
    for name, span in naturals.spans.items():
        shape = naturals.shapes[name]
        own = np.arange(span.start, span.stop).reshape(shape)
        free = problem.density.parameters[name].shape
        if len(free) == len(shape):
            columns.extend(own[tuple(map(slice, free))].ravel())
        else:  # a matrix, given by one triangle
            lower = np.tril_indices(
                shape[-1], -1 if free[-1] < shape[-1] * (shape[-1] + 1) // 2 else 0
            )
            columns.extend(own[..., *lower].ravel())
    stretch = np.linalg.slogdet(slopes[:, columns])[1] - normal.log_determinant
    sample = replace(posterior.sample, log_evidence=normal.log_mass + stretch)
    return replace(posterior, sample=sample)
