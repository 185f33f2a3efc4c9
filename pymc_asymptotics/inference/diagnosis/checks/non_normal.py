"""The normal approximation's tail probabilities are about right, on PyMC's unconstrained scale."""

import numpy as np
from scipy.special import ndtri

from pymc_asymptotics.display.plots.curves import Chart, Series
from pymc_asymptotics.display.words import listing
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.coefficients import scales_of
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.inference.approximation.posterior import approximate
from pymc_asymptotics.inference.diagnosis.evidence import coordinate_labels, with_chart
from pymc_asymptotics.inference.diagnosis.examination import Examination
from pymc_asymptotics.model.concavity import multipliers

ORDER = 120
TAIL = 0.025
TOLERANCE = 0.08  # sds; the tails are judged only to a factor
SAMPLING_SECONDS = 0.03
# True over nominal tail mass: what regular models reach, what is a fault, and what is one beside an
# uncertain scale, which gives the others the tails of a t with few degrees of freedom.
USUAL, TOO_MUCH, LIKE_T = 1.6, 2.5, 4.5


def check(exam: Examination) -> list[Finding]:
    exam.unless_failed("improper", "aliasing", "multimodal", "nonidentified", "growing_dimension")
    problem = exam.posterior.problem
    affordable = SAMPLING_SECONDS / (problem.objective.cost.value + 1e-9)
    count = int(np.clip(affordable, 1000, 4000))
    draws, z, ratios = _tails(exam, count)
    limits = _limits(problem, ratios)
    # A close call gets more draws, so that the seed does not decide it.
    close = np.abs(ratios - limits) < 3 * np.sqrt(ratios / (TAIL * count))
    if close.any() and (affordable := 5 * affordable) > 2 * count:
        draws, z, ratios = _tails(exam, int(min(affordable, 24_000)))
    for name in exam.blamed("prior_excludes", "nonsmooth") & set(problem.density.parameters):
        ratios[problem.density.parameters[name].span] = 1
    bad = ratios > limits
    if mild := problem.density.owners((ratios > TOO_MUCH) & ~bad):
        exam.notes.append(
            f"The posterior of {listing(mild)} is skewed or heavy-tailed, as is usual when a scale "
            "rests on few groups or rows. `laplace`, tests, profiles and `summary()` allow for "
            "that; an estimate plus or minus two standard errors does not."
        )
    if not bad.any():
        return []
    labels, worst = coordinate_labels(problem), int(np.argmax(ratios * bad))
    names = problem.density.owners(bad)
    doubtful = problem.density.owners(ratios > TOO_MUCH)
    fine = [name for name in problem.density.parameters if name not in doubtful]
    finding = Finding(
        "non_normal",
        names,
        f"The posterior of {listing(dict.fromkeys(labels[bad]))} is skewed or heavy-tailed "
        f"on PyMC's unconstrained scale: a tail that the normal approximation gives {TAIL:.1%} "
        f"holds {TAIL * ratios[worst]:.1%}."
        + f" The approximation is fine for {listing(fine)}." * bool(fine)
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


def _limits(problem: Problem, ratios: np.ndarray) -> np.ndarray:
    """For each coordinate, the ratio of tail masses from which it is a fault and not a note."""
    density, scales = problem.density, scales_of(problem)
    of_latents = multipliers(density.structure, [*density.latents]).union(
        *(density.structure.parents[name] for name in density.latents)
    )
    skewed = not scales.isdisjoint(density.owners(ratios > USUAL))
    limits = np.full(len(ratios), LIKE_T if skewed else TOO_MUCH)
    for name in scales & of_latents:
        limits[density.parameters[name].span] = np.inf
    return limits


def _tails(exam: Examination, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draws, the same in the normal's sds, and each marginal's true over nominal tail mass."""
    problem, mode = exam.posterior.problem, exam.mode
    draws = approximate(exam.posterior, exam.rng, count, lambda: None, TOLERANCE).sample.draws
    z = (problem.space.beside(mode.x, draws) - mode.x) / np.linalg.norm(mode.root, axis=1)
    if len(mode.x) > 1:
        # A marginal's mode need not be the joint one, which is no fault of shape.
        trimmed = np.clip(z, *np.quantile(z, [0.01, 0.99], axis=0))
        own_mode = 3 * np.median(z, 0) - 2 * trimmed.mean(0)
        z -= own_mode * np.clip((np.abs(own_mode) - 0.15) / 0.3, 0, 1)
    return draws, z, np.maximum((z > -ndtri(TAIL)).mean(0), (z < ndtri(TAIL)).mean(0)) / TAIL


def _better_scale(problem: Problem, draws: np.ndarray, coordinate: int) -> str:
    """Which of the natural, log and logit scales has the straightest quantile plot."""
    [name] = problem.density.owners(np.arange(draws.shape[1]) == coordinate)
    natural = problem.naturals(draws)[name].reshape(len(draws), -1)
    element = np.nanargmax(np.abs([np.corrcoef(x, draws[:, coordinate])[0, 1] for x in natural.T]))
    levels = np.linspace(0.01, 0.99, 50)
    x = np.quantile(natural[:, element], levels)
    scales = {"natural": x}
    if problem.space.logarithmic[coordinate]:  # a free coefficient may be positive by chance
        scales["log"] = np.log(x)
        far = problem.naturals(np.outer([-30, 30], np.ones(draws.shape[1])))[name]
        if far.min() >= 0 and far.max() <= 1:
            scales["logit"] = np.log(x / (1 - x))
    fit = {
        k: np.corrcoef(y, ndtri(levels))[0, 1] for k, y in scales.items() if np.isfinite(y).all()
    }
    if len(fit) < 2:
        return ""
    label = problem.element_names[problem.naturals.spans[name]][element]
    best = max(fit, key=fit.__getitem__)
    return f" Of the {listing(fit)} scales, {label} is closest to normal on the {best} one."
