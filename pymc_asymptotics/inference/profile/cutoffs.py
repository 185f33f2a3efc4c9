"""The deviances at which the default likelihood-ratio test begins to reject."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.special import chdtri

from pymc_asymptotics.errors import HypothesisError
from pymc_asymptotics.fitting.small_sample.control import refit_seconds
from pymc_asymptotics.fitting.small_sample.normal import NormalModel
from pymc_asymptotics.fitting.small_sample.smallness import Smallness
from pymc_asymptotics.inference.hypotheses.calibration.p_value import Verdict
from pymc_asymptotics.inference.hypotheses.calibration.simulation import (
    FEWEST,
    SECONDS,
    Calibration,
)
from pymc_asymptotics.inference.hypotheses.null import Null
from pymc_asymptotics.inference.hypotheses.statistics import Statistic
from pymc_asymptotics.inference.hypotheses.testing import LR, KnownNull
from pymc_asymptotics.inference.profile.curve import HigherMaximumError, ProfileCurve

EFFORT = 0.1  # of a test's, at each limit: an error of 10% in a p-value moves a limit by only 2%
SETTLED = 3e-4  # the relative change in a cutoff at which a formula's iteration stops


def default_cutoffs(
    traced: ProfileCurve, limits: list[float], cutoff: float, words: str, how: Calibration
) -> tuple[list[float], list[Verdict]]:
    """For the lower and the upper limit, starting from those that chi-square's `cutoff` gives."""
    problem, optimum = traced.problem, traced.optimum
    if optimum.regular and np.isfinite(traced.se) and traced.se > 0:
        way = traced.target.jacobian(optimum.x) @ optimum.root / traced.se
        small = Smallness(problem, optimum.x, optimum.root, way).matters(cutoff, 1, True)
        if not (small or NormalModel.of(problem, optimum).linear):
            return [cutoff] * 2, [Verdict(np.nan, "", ("few_groups",))]
    cutoffs, verdicts = [cutoff] * 2, list[Verdict]()
    costly = 4 * FEWEST * refit_seconds(problem) > EFFORT * SECONDS
    for index in np.argsort([abs(traced.scale.value(t)) for t in limits]):
        verdict, t = None, limits[index]
        with suppress(HypothesisError, HigherMaximumError):  # the interval is checked again later
            for _ in range(6):
                if not np.isfinite(t) or not 0 < (deviance := traced.deviance(t)) < np.inf:
                    break
                null = Null(problem, words, traced.target.minus(traced.scale.value(t)), optimum)
                null.persist, null.irregularity, null.df = False, None, 1
                verdict = KnownNull(null, []).verdict(
                    LR, replace(how, n_jobs=1, effort=EFFORT), Statistic(deviance)
                )
                before = cutoffs[index]
                cutoffs[index] = cutoff * float(
                    verdict.factor or deviance / chdtri(1, verdict.p_value)
                )
                if (
                    traced.at_end
                    or verdict.replicates is not None
                    or abs(cutoffs[index] / before - 1) < SETTLED
                ):
                    break
                t = traced.centre + (t - traced.centre) * np.sqrt(cutoffs[index] / deviance)
        verdicts += [verdict] if verdict else []
        # A Bartlett factor changes little across an interval, so a costly one serves both ends. It
        # is from the end nearer to 0, where the test and the interval should agree.
        if costly and verdict and verdict.factor:
            return [cutoffs[index]] * 2, verdicts
    return cutoffs, verdicts
