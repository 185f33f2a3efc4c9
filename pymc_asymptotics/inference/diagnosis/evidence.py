"""Pictures of findings, as plain data."""

from dataclasses import replace

import numpy as np

from pymc_asymptotics.display.plots.curves import Chart, Series
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.numerics.budget import afford

LABELS = {"likelihood": "log-likelihood"}


def with_chart(finding: Finding, chart: Chart) -> Finding:
    return replace(finding, evidence={**finding.evidence, "chart": chart})


def coordinate_labels(problem: Problem) -> np.ndarray:
    """`sigma` for `sigma_log__`; the variable's bare name where elements and coordinates differ."""
    labels: list[str] = []
    for name, block in problem.density.parameters.items():
        own, size = problem.element_names[problem.naturals.spans[name]], int(np.prod(block.shape))
        labels.extend(own if len(own) == size else [name] * size)
    return np.array(labels, object)


def point_count(problem: Problem) -> int:
    return afford(0.1, problem.objective.cost.value, 9, 81)


def along_path(
    finding: Finding, problem: Problem, points: np.ndarray, mark: np.ndarray | None = None
) -> Finding:
    """The objective along a path, against the finding's element that moves the most.

    A dotted line marks the point `mark`.
    """
    values, natural = problem.objective.values(points), problem.naturals.flat(points)
    own = np.zeros(natural.shape[1], bool)
    for name in set(finding.variables) & set(problem.naturals.spans):
        own[problem.naturals.spans[name]] = True
    finite = np.isfinite(values) & np.isfinite(natural).all(1)
    if not own.any() or finite.sum() < 2:
        return finding
    values, natural = values[finite], natural[finite]
    element = np.argmax(own * (1e-9 + np.ptp(natural, axis=0) / (np.abs(natural).mean(0) + 1e-300)))
    x, label = natural[:, element], LABELS.get(problem.target, "log-posterior")
    # A scale on its way to 0 or infinity needs a log axis; an edge at 0 needs to be seen.
    scale = "x" if finding.kind != "boundary" and 0 < 1e3 * x.min() < x.max() else ""
    name, series = problem.element_names[element], {label: Series(x, values)}
    marks = [] if mark is None else [problem.naturals.flat(mark)[element]]
    chart = Chart(f"{finding.kind}: {name}", name, label, series, scale, marks=marks)
    return with_chart(finding, chart)


def towards_boundary(finding: Finding, problem: Problem) -> Finding:
    """From where the objective has fallen by a few units, out along the finding's direction."""
    x, way = finding.evidence["point"], np.asarray(finding.evidence["direction"], float)
    if not way.any():
        return finding
    count, logarithmic = point_count(problem), np.abs(way[problem.space.logarithmic]).max(initial=0)
    if logarithmic:
        lengths = np.linspace(0, 45, min(3 * count, 91)) / logarithmic
    else:
        lengths = np.append(0, np.geomspace(1e-3, 200, 3 * count))
    falls = problem.objective.values(x) - problem.objective.values(x - np.outer(lengths, way))
    inner = lengths[min(np.append(falls > 5, True).argmax(), len(lengths) - 1)]
    outer = max(inner - 9 / logarithmic, 0) if logarithmic else 0
    points = x - np.outer(np.linspace(inner, outer, count), way)
    shown = problem.objective.values(points) > problem.objective.values(x) - 30
    points = points[shown] if shown.sum() > 5 else points
    return along_path(finding, problem, points, x if finding.kind == "boundary" else None)


def up_the_spike(finding: Finding, problem: Problem) -> Finding:
    """From the trough, if there is one between ordinary values and the spike, upwards."""
    x, way = finding.evidence["point"], finding.evidence["direction"]
    if not way.any():
        return finding
    depths = np.linspace(0, 23 / np.abs(way).max(), point_count(problem))
    points = np.where(way != 0, problem.space.neutral, x) + np.outer(depths, way)
    rising = np.diff(problem.objective.values(points)) > 0
    last = np.flatnonzero(rising).max(initial=0) + 1  # rounding may end the rise
    first = np.flatnonzero(~rising[:last]).max(initial=-1) + 1
    return along_path(finding, problem, points[first : last + 1] if last > first + 1 else points)


def between(
    finding: Finding, problem: Problem, a: np.ndarray, b: np.ndarray, mark: bool = False
) -> Finding:
    """Along the line through two points; `mark` draws a dotted line at the first."""
    points = a + np.outer(np.linspace(-0.3, 1.3, point_count(problem)), b - a)
    return along_path(finding, problem, points, a if mark else None)
