"""How often each test rejects a true null at the 5% level, by default and by chi-square.

    python -m benchmarks.size [--data-sets 2000] [-k WORD] [--times]

Each data set goes through the same fits and calibration as a call to `pma.lr_test`, `pma.wald_test`
or `pma.score_test`, with the model's graphs shared. To save time, a simulation has N_BOOT data
sets, and a statistic whose chi-square p-value is above HOPELESS counts as not rejected.
`--times` instead times whole default calls, each on a new model, where p is near 0.05.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pymc as pm
from scipy.special import expit

import pymc_asymptotics as pma
from benchmarks.harness import print_header, print_row
from pymc_asymptotics.fitting.solve import solve
from pymc_asymptotics.inference.hypotheses.calibration.simulation import Calibration
from pymc_asymptotics.inference.hypotheses.statistics import StatisticOptions
from pymc_asymptotics.inference.hypotheses.testing import KnownNull, NullTest
from pymc_asymptotics.numerics.threads import numerical_work

LEVEL, HOPELESS, N_BOOT = 0.05, 0.2, 250
RECIPES = {
    "LR": StatisticOptions("lr"),
    "Wald": StatisticOptions("wald", "observed"),
    "score": StatisticOptions("score"),
}


@dataclass(frozen=True)
class Design:
    """`draw` makes responses for which `h0` is true, and `build` adds their model."""

    title: str
    h0: str
    draw: Callable[[np.random.Generator], np.ndarray]
    build: Callable[[np.ndarray], object]
    tests: tuple[str, ...] = ("LR",)

    def model(self, y: np.ndarray) -> pm.Model:
        with pm.Model() as model:
            self.build(y)
        return model


def covariates(rows: int, columns: int) -> np.ndarray:
    return np.column_stack(
        [np.ones(rows), np.random.default_rng(rows).normal(size=(rows, columns))]
    )


def linear(x: np.ndarray):
    return x @ pm.Normal("b", 0, 3, shape=x.shape[1])


def intercepts(group: np.ndarray):
    return pm.Normal("u", 0, pm.HalfNormal("tau"), shape=len(set(group)))[group]


def trial(sizes: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Each row's cluster, and a design in which every other cluster is treated."""
    group = np.repeat(np.arange(len(sizes)), sizes)
    return group, np.column_stack([np.ones(len(group)), group % 2])


def designs() -> list[Design]:
    x30, x20, x12, x9 = covariates(30, 3), covariates(20, 2), covariates(12, 3), covariates(9, 3)
    dose = np.repeat([0.25, 0.5, 1, 2, 6], 2)
    eight, arms8 = trial([4] * 8)
    ten, arms10 = trial([2] * 10)
    uneven, arms = trial([2, 3, 3, 5, 8, 12, 4, 15, 6])
    return [
        Design(
            "log-normal regression, 9 rows",
            "b[2:] = 0",
            lambda rng: rng.lognormal(x9 @ [1, 0.5, 0, 0], 0.4),
            lambda y: pm.LogNormal("y", linear(x9), pm.HalfNormal("sigma"), observed=y),
        ),
        Design(
            "logistic regression, 30 rows",
            "b[3] = 0",
            lambda rng: rng.binomial(1, expit(x30 @ [-0.3, 0.7, 0.4, 0])),
            lambda y: pm.Bernoulli("y", logit_p=linear(x30), observed=y),
            tuple(RECIPES),
        ),
        Design(
            "gamma regression, 12 rows",
            "b[2:] = 0",
            lambda rng: rng.gamma(3, np.exp(x12 @ [1, 0.5, 0, 0]) / 3),
            lambda y: pm.Gamma(
                "y", (k := pm.LogNormal("k")), k / pm.math.exp(linear(x12)), observed=y
            ),
            tuple(RECIPES),
        ),
        Design(
            "Michaelis-Menten curve, 10 rows",
            "half = 1",
            lambda rng: rng.normal(10 * dose / (1 + dose), 0.7),
            lambda y: pm.Normal(
                "y",
                pm.LogNormal("top", 2) * dose / (pm.LogNormal("half") + dose),
                pm.HalfNormal("sigma"),
                observed=y,
            ),
        ),
        Design(
            "Weibull survival, 20 rows, 30% censored",
            "b[2] = 0",
            lambda rng: np.minimum(np.exp(x20 @ [0, 0.4, 0]) * rng.weibull(1.5, 20), 1.2),
            lambda y: pm.Censored(
                "y",
                pm.Weibull.dist(pm.LogNormal("k"), pm.math.exp(linear(x20))),
                lower=None,
                upper=1.2,
                observed=y,
            ),
        ),
        Design(
            "normal mixed model, 9 clusters of 2 to 15",
            "b[1] = 0",
            lambda rng: rng.normal(rng.normal(0, 0.8, 9)[uneven]),
            lambda y: pm.Normal(
                "y", linear(arms) + intercepts(uneven), pm.HalfNormal("sigma"), observed=y
            ),
        ),
        Design(
            "Poisson mixed model, 8 clusters of 4",
            "b[1] = 0",
            lambda rng: rng.poisson(np.exp(1.5 + rng.normal(0, 0.5, 8)[eight])),
            lambda y: pm.Poisson("y", pm.math.exp(linear(arms8) + intercepts(eight)), observed=y),
        ),
        Design(
            "binomial mixed model, 10 clusters of 30 trials",
            "b[1] = 0",
            lambda rng: rng.binomial(15, expit(-0.5 + rng.normal(0, 0.7, 10)[ten])),
            lambda y: pm.Binomial("y", 15, logit_p=linear(arms10) + intercepts(ten), observed=y),
        ),
        Design(
            "variance component, 8 clusters of 4",
            "tau = 0",
            lambda rng: rng.normal(size=32),
            lambda y: pm.Normal(
                "y", linear(arms8) + intercepts(eight), pm.HalfNormal("sigma"), observed=y
            ),
        ),
    ]


@numerical_work()
def replica(read, y: np.ndarray) -> KnownNull:
    problem, optimum, _ = solve(read.problem.observing({"y": y}), starts=1)
    return KnownNull(read.on(problem, optimum), [])


@numerical_work()
def p_values(design: Design, count: int, rng: np.random.Generator) -> np.ndarray:
    """`(data set, test, default or chi-square)`; NaN where the test was refused."""
    read = NullTest(pma.wrap(design.model(design.draw(rng))), design.h0).read
    found = np.full((count, len(design.tests), 2), np.nan)
    for row in range(count):
        null = replica(read, design.draw(rng))
        default, plain = (
            Calibration(k, N_BOOT, 1, None, row, False) for k in ("auto", "asymptotic")
        )
        for column, test in enumerate(design.tests):
            try:
                found[row, column] = p = null.test(RECIPES[test], plain).p_value
                if p < HOPELESS:
                    found[row, column, 0] = null.test(RECIPES[test], default).p_value
            except pma.AsymptoticsError:
                found[row, column] = np.nan
    return found


def seconds(design: Design, rng: np.random.Generator) -> tuple[float, str]:
    """The median of three calls, and the method of the last."""
    times = []
    read = NullTest(pma.wrap(design.model(design.draw(rng))), design.h0).read
    while len(times) < 3:
        y, plain = design.draw(rng), Calibration("asymptotic", None, 1, None, 0, False)
        if 0.003 < replica(read, y).test(RECIPES["LR"], plain).p_value < 0.1:
            model, start = design.model(y), time.perf_counter()
            test = pma.lr_test(design.h0, model, progressbar=False)
            times.append(time.perf_counter() - start)
    return float(np.median(times)), test.null_distribution


def main() -> None:
    parser = argparse.ArgumentParser(description="Rejection rates under the null.")
    parser.add_argument("--data-sets", type=int, default=2000)
    parser.add_argument("-k", default="", help="only designs whose title contains this")
    parser.add_argument("--times", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore", pma.AsymptoticsWarning)
    columns = (
        ("Seconds", "Method") if options.times else ("Test", "Refused", "Default", "Chi-square")
    )
    print_header("Model", "Null", *columns)
    for seed, design in enumerate(designs()):
        rng, first = np.random.default_rng(seed), (design.title, f"`{design.h0}`")
        if options.k not in design.title:
            continue
        if options.times:
            taken, method = seconds(design, rng)
            print_row(*first, f"{taken:.2f}", method)
            continue
        for test, p in zip(
            design.tests, p_values(design, options.data_sets, rng).swapaxes(0, 1), strict=True
        ):
            answered = p[~np.isnan(p[:, 0])]
            rates = (f"{rate:.1%}" for rate in np.mean(answered <= LEVEL, 0))
            print_row(*first, test, str(len(p) - len(answered)), *rates)


if __name__ == "__main__":
    main()
