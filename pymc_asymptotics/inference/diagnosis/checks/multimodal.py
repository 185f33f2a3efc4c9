"""One mode, or one set of copies, holds nearly all of the posterior's mass."""

import numpy as np

from pymc_asymptotics.display.words import digits_to_tell_apart, format_number, listing
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.estimability import variables_of
from pymc_asymptotics.fitting.modes import differing_elements, mode_shares
from pymc_asymptotics.fitting.regularity.symmetry import same_likelihood
from pymc_asymptotics.inference.diagnosis.evidence import between
from pymc_asymptotics.inference.diagnosis.examination import Examination
from pymc_asymptotics.numerics.optimize.classify import Optimum, maximise

ORDER = 100
MATERIAL = 0.05


def check(exam: Examination) -> list[Finding]:
    exam.unless_failed("improper")
    problem, modes = exam.posterior, exam.modes
    families: list[tuple[Optimum, float]] = []
    for mode, share in zip(modes, mode_shares(modes), strict=True):
        home = next(
            (i for i, (first, _) in enumerate(families) if _are_copies(exam, first, mode)), None
        )
        if home is None:
            families.append((mode, share))
        else:
            families[home] = families[home][0], families[home][1] + share
    families = sorted((each for each in families if each[1] > MATERIAL), key=lambda each: -each[1])
    if len(families) < 2:
        return []
    first, *others = (mode for mode, _ in families)
    differing = np.any([differing_elements(problem, first, other) for other in others], 0)
    element = differing.argmax()
    label = problem.element_names[element]
    values = [problem.naturals.flat(mode.x)[element] for mode, _ in families]
    digits = digits_to_tell_apart(values)
    places = [
        f"{share:.0%} near {label} = {format_number(x, digits)}"
        for (_, share), x in zip(families, values, strict=True)
    ]
    finding = Finding(
        "multimodal",
        variables_of(problem, differing),
        f"The posterior has {len(families)} modes that are not copies of each other, and that "
        f"differ in {listing(problem.element_names[differing])}: {listing(places)}. One "
        "normal describes only one of them.",
        "Report the modes apart; `pma.laplace` covers those that it finds. If they come from a "
        "conflict of heavy tails, use a `pm.Normal` prior or likelihood; if from clusters in the "
        "data, `pm.Mixture`.",
        {"shares": [share for _, share in families]},
    )
    return [between(finding, problem, first.x, others[0].x)]


def _are_copies(exam: Examination, a: Optimum, b: Optimum) -> bool:
    """Freed of the prior, they climb to separate points of the same likelihood."""
    if not exam.wrapped.has_likelihood:
        return False
    problem = exam.mle.problem
    starts = [exam.in_likelihood_coordinates(mode.x) for mode in (a, b)]
    if same_likelihood(problem, *starts):
        return True
    first, second = (maximise(problem.objective.tracking(), x, problem.space) for x in starts)
    apart = -(first.x - second.x) @ first.hessian @ (first.x - second.x) > 0.01
    return bool(apart) and same_likelihood(problem, first.x, second.x)
