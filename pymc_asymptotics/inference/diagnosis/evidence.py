"""Pictures of findings, as plain data."""

from dataclasses import replace

import numpy as np

from pymc_asymptotics.display.plots.curves import Chart, Series
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.inference.problem import Problem

LABELS = {"likelihood": "log-likelihood"}


def with_chart(finding: Finding, chart: Chart) -> Finding:
    return replace(finding, evidence={**finding.evidence, "chart": chart})


def point_count(problem: Problem) -> int:
    return int(np.clip(0.1 / problem.objective.cost.value, 9, 81))


def along_path(
    finding: Finding, problem: Problem, points: np.ndarray, log: bool = False
) -> Finding:
    """The objective along a path, against the finding's element that moves the most."""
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
    scale = "x" if log and x.min() > 0 and x.max() > 100 * x.min() else ""
    title = f"{finding.kind}: {problem.element_names[element]}"
    return with_chart(
        finding,
        Chart(title, problem.element_names[element], label, {label: Series(x, values)}, scale),
    )


def towards_edge(finding: Finding, problem: Problem, log: bool = False) -> Finding:
    """From where the objective has fallen by a few units, out along the finding's direction."""
    x, way = finding.evidence["point"], np.asarray(finding.evidence["direction"], float)
    if not way.any():
        return finding
    logarithmic = np.abs(way[problem.space.logarithmic]).max(initial=0)
    lengths = (
        np.linspace(0, 45, 91) / logarithmic
        if logarithmic
        else np.append(0, np.geomspace(0.02, 200, 60))
    )
    lengths = lengths[:: max(len(lengths) // (3 * point_count(problem)), 1)]
    falls = problem.objective.values(x) - problem.objective.values(x - np.outer(lengths, way))
    beyond = np.flatnonzero(falls > (25 if log else 5))
    inner = lengths[beyond[0]] if len(beyond) else lengths[-1]
    outer = max(inner - 9 / logarithmic, 0) if logarithmic and not log else 0
    steps = np.linspace(inner, outer, point_count(problem))
    return along_path(finding, problem, x - np.outer(steps, way), log)


def between(finding: Finding, problem: Problem, a: np.ndarray, b: np.ndarray) -> Finding:
    return along_path(
        finding, problem, a + np.outer(np.linspace(-0.3, 1.3, point_count(problem)), b - a)
    )
