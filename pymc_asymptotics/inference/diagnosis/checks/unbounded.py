"""Neither the likelihood nor the posterior density goes to infinity."""

import numpy as np

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.regularity.irregular import optimum_findings
from pymc_asymptotics.inference.diagnosis.evidence import along_path, point_count, up_the_spike
from pymc_asymptotics.inference.diagnosis.examination import Examination

ORDER = 30
MOST_PARAMETERS = 60  # for trying every scale against every location
DEPTHS = np.array([10.0, 15.0, 20.0])


def check(exam: Examination) -> list[Finding]:
    wrapped = exam.wrapped
    if wrapped.has_likelihood and exam.mle.optimum.outcome == "unbounded":
        return [_drawn(finding, exam.mle.problem) for finding in exam.of_likelihood("unbounded")]
    if wrapped.has_likelihood and (spike := _spike(exam)):
        return [spike]
    # Only a prior's pole is left, and that needs a likelihood that does not vanish at the edge.
    if wrapped.has_likelihood and exam.mle.optimum.regular and exam.posterior.optimum().regular:
        return []
    problem, optimum, _ = wrapped.maximum("posterior")
    found = [f for f in optimum_findings(problem, optimum) if f.kind == "unbounded"]
    return [_drawn(finding, problem) for finding in found]


def _drawn(finding: Finding, problem: Problem) -> Finding:
    return up_the_spike(finding, problem, finding.evidence["point"], finding.evidence["direction"])


def _spike(exam: Examination) -> Finding | None:
    """Put each element on an extreme observation, and shrink each scale in turn."""
    problem, optimum, _ = exam.mle
    snapshot, scales = exam.snapshot, np.flatnonzero(problem.space.logarithmic)
    data = [
        y for name, y in snapshot.observations.items() if y.size and not snapshot.is_discrete(name)
    ]
    data += [
        y for _, y in problem.density.replaceable().values() if not snapshot.observed and y.size > 1
    ]
    if not data or not len(scales) or len(optimum.x) > MOST_PARAMETERS or problem.density.latents:
        return None
    x = np.where(optimum.boundary, problem.space.neutral, optimum.x)
    natural = problem.naturals.flat(x)
    extremes = [end for y in data[:3] for end in (y.min(), y.max())]
    placed = np.where(np.eye(len(natural), dtype=bool), np.reshape(extremes, (-1, 1, 1)), natural)
    starts, _ = problem.density.unconstrain(problem.naturals.split(np.vstack(list(placed))))
    usable = np.flatnonzero(np.isfinite(starts).all(1))
    ways = np.vstack([-np.eye(len(x))[scales], np.eye(len(x))[scales]])
    # Shrinking a scale that every observation shares is hopeless, and shows at once.
    ways = ways[
        problem.objective.values(x + 15 * ways) > optimum.value - 50 * sum(map(np.size, data)) - 100
    ]
    if (
        not len(ways)
        or not len(usable)
        or len(ways) * len(usable) * problem.objective.cost.value > 1
    ):
        return None
    points = starts[usable, None, None] + DEPTHS[:, None] * ways[:, None]
    rises = np.nan_to_num(np.diff(problem.objective.values(points)), nan=-1, posinf=-1)
    spikes = np.argwhere((rises > 2).all(-1) & (np.ptp(rises, axis=-1) < 0.5))
    if not len(spikes):
        return None
    start, way = spikes[0]
    names = problem.density.owners(ways[spikes[:, 1]].any(0))
    location = usable[start] % len(natural)
    scale = problem.element_names[
        np.argmax(np.abs(np.log(np.abs(problem.naturals.flat(x + ways[way]) / natural))))
    ]
    finding = Finding(
        "unbounded",
        names,
        f"The likelihood grows without limit if {problem.element_names[location]} sits on the "
        f"observation {extremes[usable[start] // len(natural)]:.4g} while {scale} shrinks that "
        "component to a spike. An interior maximum is still usable, but it is only a local one.",
        f"Share one scale among the components, or bound {listing(names)} away from the edge, as "
        "with `pm.Truncated(name, pm.HalfNormal.dist(), lower=0.1)`. A `pm.LogNormal` prior is "
        "enough for the posterior.",
    )
    depths = np.linspace(0, 20, point_count(problem))
    return along_path(finding, problem, starts[usable[start]] + np.outer(depths, ways[way]))
