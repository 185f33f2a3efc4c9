"""Parameters that grow in number with the data, while what is known of each does not."""

import numpy as np

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.covariance.units import data_terms, weights_of
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.graph.sparsity.pattern import dependencies
from pymc_asymptotics.model.weights import are_counts

MANY = 20  # elements
FEW_GROUPS = 20
FEW = 10  # observations for each


def incidental_parameters(problem: Problem) -> list[Finding]:
    density, snapshot = problem.density, problem.snapshot
    long = {n: b for n, b in density.parameters.items() if np.prod(b.shape) >= MANY}
    if not long:
        return []
    terms = data_terms(problem)
    sizes = [
        snapshot.size(n) if n in snapshot.observed else int(np.prod(s))
        for n, s in terms.shapes.items()
    ]
    for name, weights in weights_of(problem).items():
        if are_counts(weights):
            sizes[density.data_names.index(name)] *= weights.mean()
    rows = np.zeros(density.size)
    patterns = None
    if sum(sizes) < 10 * FEW * max(np.prod(block.shape) for block in long.values()):
        patterns = dependencies(terms.program.schedule, [0])
    for pattern, size in zip(patterns or (), sizes, strict=False):
        rows[pattern.full] += size
        if pattern.thin is not None:
            rows += (
                np.bincount(pattern.thin.indices, minlength=density.size)
                * size
                / max(pattern.thin.shape[0], 1)
            )
    findings = []
    for name, block in long.items() if patterns else ():
        count = int(np.prod(block.shape))
        each = min(float(np.median(rows[block.span])), sum(sizes) / count * 2)
        # A count of many trials or events informs its parameter however few the rows.
        if each > max(FEW, min(count / 4, 5 * FEW)) or _large_counts(problem):
            continue
        if np.median(rows[block.span]) > each:  # the elements share their rows
            each, outlook = sum(sizes) / count, "With so few for each, their estimates are unsteady"
        else:
            outlook = (
                "More rows would bring more elements, not more information on each, so their "
                "estimates never settle"
            )
        findings.append(
            Finding(
                "growing_dimension",
                (name,),
                f"{name} has {count:,} elements, each informed by about {each:.3g} observation"
                f"{'s' * (each != 1)}. {outlook} and they can bias the other parameters.",
                f"Give {name} a prior with a learned mean and scale so that it is a random effect, "
                f"or integrate it out as it is with `pma.wrap(model, latent=[{name!r}])`.",
                {"elements": count, "observations_each": each, "rows": rows[block.span]},
            )
        )
    return findings


def _large_counts(problem: Problem) -> bool:
    snapshot = problem.snapshot
    if not all(map(snapshot.is_discrete, snapshot.observed)):
        return False
    counts = [y.ravel() for y in snapshot.observations.values()]
    return bool(counts and np.median(np.concatenate(counts)) > 5 * FEW)


def few_groups(problem: Problem) -> list[Finding]:
    """Random effects whose number, and not the rows', sets the sample size."""
    snapshot = problem.snapshot
    effects = [name for name in problem.density.latents if not name.endswith("_unobserved")]
    counts = {name: max(snapshot.shapes[name], default=len(effects)) for name in effects}
    if not (few := tuple(name for name, count in counts.items() if count < FEW_GROUPS)):
        return []
    sizes = listing([f"{counts[name]} in {name}" for name in few])
    message = (
        f"There are few groups ({sizes}), so large-sample theory is rough for their scale and for "
        "anything that varies only between groups."
    )
    return [
        Finding(
            "few_groups",
            few,
            message,
            "Check with `calibration='bootstrap'`.",
            severity="calibration",
        )
    ]
