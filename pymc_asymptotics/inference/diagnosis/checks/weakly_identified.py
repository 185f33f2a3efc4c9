"""In every direction, the data supply most of the information."""

import numpy as np

from pymc_asymptotics.display.plots.curves import Chart, Series
from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import NotApplicableError
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.inference.diagnosis.evidence import coordinate_labels, point_count, with_chart
from pymc_asymptotics.inference.diagnosis.examination import Examination

ORDER = 110
EXPLAINING = (
    "nonidentified",
    "growing_dimension",
    "boundary",
    "separation",
    "prior_excludes",
    "unbounded",
    "nonsmooth",
)


def check(exam: Examination) -> list[Finding]:
    if not exam.wrapped.has_likelihood:
        raise NotApplicableError("the model has no data")
    exam.unless_failed("improper")
    problem, mode = exam.posterior.problem, exam.mode
    shares, vectors = np.linalg.eigh(-mode.root.T @ problem.prior.hessian(mode.x) @ mode.root)
    sd, explained = np.linalg.norm(mode.root, axis=1), exam.blamed(*EXPLAINING)
    weak = np.zeros(len(sd), bool)
    worst = None
    for share, way in zip(shares, (mode.root @ vectors).T, strict=True):
        # The part of each coordinate's posterior variance that lies along this direction.
        parts = (way / sd) ** 2
        loaded = parts > 0.4 * parts.max()
        if share > 0.5 and explained.isdisjoint(problem.density.owners(loaded)):
            weak, worst = weak | loaded, (min(share, 1.0), way)
    if worst is None:
        return []
    names, (share, way) = problem.density.owners(weak), worst
    labels = list(dict.fromkeys(coordinate_labels(problem)[weak]))
    finding = Finding(
        "weakly_identified",
        names,
        f"For {'a combination of ' * (len(labels) > 1)}{listing(labels)}, the prior supplies "
        f"{share:.0%} of the information, so the posterior there reflects the prior and not "
        "large-sample theory.",
        "Widen the prior, collect data that bear on it, or drop or merge the variables. If the "
        "prior is meant to decide, check how the conclusions move with it.",
        {"prior_share": share},
    )
    steps = np.linspace(-3, 3, point_count(problem))
    points = mode.x + np.outer(steps, way)
    prior, whole = (
        each.values(points) - each.values(mode.x) for each in (problem.prior, problem.objective)
    )
    series = {"prior": Series(steps, prior), "likelihood": Series(steps, whole - prior)}
    chart = Chart(
        f"weakly_identified: {listing(names, 3)}",
        "posterior sds from the mode",
        "log-density",
        series,
    )
    return [with_chart(finding, chart)]
