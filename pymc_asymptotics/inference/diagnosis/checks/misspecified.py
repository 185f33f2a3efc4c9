"""The scores' variance agrees with the curvature, so model-based standard errors hold."""

import numpy as np

from pymc_asymptotics.display.plots.curves import Chart, Series
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.inference.diagnosis.evidence import (
    with_chart,
)
from pymc_asymptotics.inference.diagnosis.examination import (
    Examination,
    NotApplicableError,
)
from pymc_asymptotics.inference.sandwich import unit_scores
from pymc_asymptotics.model.labels import listing

ORDER = 130
FEWEST_UNITS = 50
TOO_FAR = 2.0  # ratio of variances, either way; regular models reach about 1.5
SIGNIFICANT = 3.5


def check(exam: Examination) -> list[Finding]:
    exam.unless_failed("growing_dimension", "prior_excludes", "multimodal")
    problem, peak, _ = exam.mle
    if not peak.regular or not len(peak.x):
        raise NotApplicableError("it needs a regular maximum of the likelihood")
    sd = np.linalg.norm(peak.root, axis=1)
    basis = peak.covariance / sd  # each unit's pull on each estimate, in standard errors
    pulls = unit_scores(problem, peak.x, basis)
    if pulls.shape[1] < max(FEWEST_UNITS, 5 * len(sd)):
        raise NotApplicableError("it needs many independent terms in the likelihood")
    ratios = np.square(pulls).sum(1)
    far = np.abs(np.log(ratios)) > np.log(TOO_FAR)
    if not far.any():
        return []
    if not problem.simulator.obstacle:  # the noise under the model, which outliers cannot inflate
        sets = zip(*problem.simulator(peak.x, exam.rng, 3), strict=True)
        copies = (
            problem.observing(dict(zip(exam.snapshot.observed, y, strict=True))) for y in sets
        )
        pulls = np.hstack([unit_scores(copy, peak.x, basis) for copy in copies])
    copies_count = 1 if problem.simulator.obstacle else 3
    noise = np.sqrt(copies_count * (pulls**4).sum(1)) / np.square(pulls).sum(1)
    far &= (np.abs(np.log(ratios)) > SIGNIFICANT * noise) & ((ratios > 1) | (noise < 0.4))
    if not far.any():
        return []
    labels, factors = np.array(problem.density.coordinate_names()), np.sqrt(ratios)
    worst = np.argsort(-np.abs(np.log(ratios)) * far)[: far.sum()]
    finding = Finding(
        "misspecified",
        (*problem.density.owners(far), *problem.density.data_names),
        f"{listing(problem.density.data_names)} does not vary as the model says it should. The "
        "real standard errors are "
        f"{listing([f'{factors[j]:.2g} times the model-based one for {labels[j]}' for j in worst], 4)}.",
        "Use `covariance='sandwich'` in `pma.find_mle` and the Wald and score tests, or a freer "
        "likelihood: `pm.NegativeBinomial` for counts, `pm.StudentT` for outliers, or a `sigma` "
        "that varies.",
        {"se_ratio": dict(zip(labels, factors.tolist(), strict=True))},
    )
    shown = np.sort(np.argsort(-np.abs(np.log(ratios)))[:12])
    series = {
        "sandwich / model": Series(labels[shown], factors[shown], "bars"),
        "agreement": Series([-0.5, len(shown) - 0.5], [1, 1], "guide"),
    }
    return [with_chart(finding, Chart("misspecified", "", "ratio of standard errors", series))]
