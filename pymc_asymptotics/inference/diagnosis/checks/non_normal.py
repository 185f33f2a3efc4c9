"""The normal approximation's tail probabilities are about right, on PyMC's unconstrained scale."""

import numpy as np
from scipy.special import ndtri

from pymc_asymptotics.display.plots.curves import Chart, Series
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.inference.diagnosis.evidence import (
    with_chart,
)
from pymc_asymptotics.inference.diagnosis.examination import (
    Examination,
)
from pymc_asymptotics.inference.posterior import approximate
from pymc_asymptotics.inference.problem import Problem
from pymc_asymptotics.model.labels import listing

ORDER = 120
TAIL = 0.025
TOO_MUCH = 2.5  # true over nominal tail mass; regular models reach about 1.6


def check(exam: Examination) -> list[Finding]:
    exam.unless_failed("improper", "aliasing", "multimodal", "nonidentified", "growing_dimension")
    problem, mode = exam.posterior, exam.modes[0]
    count = 1000 if problem.objective.cost.value > 2e-4 else 6000
    draws = approximate(problem, None, exam.rng, count, lambda: None).sample.draws
    z = (draws - mode.x) / np.linalg.norm(mode.root, axis=1)
    # With many parameters a marginal's mode is not the joint one, which is no fault of shape.
    trimmed = np.clip(z, *np.quantile(z, [0.01, 0.99], axis=0))
    own_mode = 3 * np.median(z, 0) - 2 * trimmed.mean(0)
    z -= np.where(np.abs(own_mode) > 0.3, own_mode, 0)
    ratios = np.maximum((z > -ndtri(TAIL)).mean(0), (z < ndtri(TAIL)).mean(0)) / TAIL
    bad = ratios > TOO_MUCH
    for name in exam.blamed("prior_excludes", "nonsmooth") & set(problem.density.parameters):
        bad[problem.density.parameters[name].span] = False
    if not bad.any():
        return []
    labels, worst = np.array(problem.density.coordinate_names()), int(np.argmax(ratios * bad))
    names = problem.density.owners(bad)
    fine = [name for name in problem.density.parameters if name not in names]
    finding = Finding(
        "non_normal",
        names,
        f"The posterior of {listing(list(labels[bad]))} is skewed or heavy-tailed: a tail that the "
        f"normal approximation gives {TAIL:.1%} holds {TAIL * ratios[worst]:.1%}."
        + f" The marginals of {listing(fine)} are fine." * bool(fine)
        + _better_scale(problem, draws, worst),
        "Use `pma.laplace` with its default correction, and `pma.profile` in place of Wald "
        "intervals. More data, or a prior with lighter tails, brings the normal closer.",
        {"tail_ratio": dict(zip(labels, ratios.tolist(), strict=True))},
    )
    levels = np.linspace(0.005, 0.995, 60)
    series = {
        "posterior": Series(ndtri(levels), np.quantile(z[:, worst], levels), "dots"),
        "normal": Series([-2.6, 2.6], [-2.6, 2.6], "guide"),
    }
    return [
        with_chart(
            finding,
            Chart(f"non_normal: {labels[worst]}", "normal quantile", "posterior quantile", series),
        )
    ]


def _better_scale(problem: Problem, draws: np.ndarray, coordinate: int) -> str:
    """Which of the natural, log and logit scales has the straightest quantile plot."""
    [name] = problem.density.owners(np.arange(draws.shape[1]) == coordinate)
    natural = problem.naturals(draws)[name].reshape(len(draws), -1)
    element = np.nanargmax(np.abs([np.corrcoef(x, draws[:, coordinate])[0, 1] for x in natural.T]))
    levels = np.linspace(0.01, 0.99, 50)
    x = np.quantile(natural[:, element], levels)
    scales = {"natural": x, "log": np.log(x), "logit": np.log(x / (1 - x))}
    fit = {
        k: np.corrcoef(y, ndtri(levels))[0, 1] for k, y in scales.items() if np.isfinite(y).all()
    }
    if len(fit) == 1:
        return ""
    label = problem.element_names[problem.naturals.spans[name]][element]
    return f" Of the {listing(list(fit))} scales, {label} is closest to normal on the {max(fit, key=fit.__getitem__)} one."
