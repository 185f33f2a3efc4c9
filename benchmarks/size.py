"""How often each test rejects a true null at the 5% level.

    python -m benchmarks.size [--data-sets 2000] [--mixture-data-sets 400]

Each data set goes through the same fits, checks and default calibration as a call to `pma.lr_test`,
`pma.wald_test` or `pma.score_test`. Only the model's graphs are shared between data sets.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pymc as pm
from scipy.special import expit

import pymc_asymptotics as pma
from benchmarks.harness import print_header, print_row
from pymc_asymptotics.fitting.search import search
from pymc_asymptotics.inference.hypotheses.calibration.p_value import Calibration
from pymc_asymptotics.inference.hypotheses.statistics import StatisticOptions
from pymc_asymptotics.inference.hypotheses.testing import NullTest
from pymc_asymptotics.numerics.threads import numerical_work

LEVEL = 0.05
N_BOOT = 99  # LEVEL * (N_BOOT + 1) is whole, so a bootstrap test loses power but not size
RECIPES = {
    "LR": StatisticOptions("lr"),
    "Wald": StatisticOptions("wald", "observed"),
    "score": StatisticOptions("score"),
}


@dataclass(frozen=True)
class Design:
    """`draw` makes responses for which `h0` is true."""

    title: str
    model: pm.Model
    h0: str
    draw: Callable[[np.random.Generator], np.ndarray]
    tests: tuple[str, ...] = ("LR",)


def logistic(rng: np.random.Generator) -> Design:
    x = np.column_stack([np.ones(400), rng.normal(size=(400, 3))])

    def draw(rng: np.random.Generator) -> np.ndarray:
        return rng.binomial(1, expit(x @ [-0.3, 0.7, 0, 0]))

    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=x @ pm.Normal("beta", 0, 3, shape=4), observed=draw(rng))
    return Design("logistic regression, 400 rows", model, "beta[2:] = 0", draw, tuple(RECIPES))


def variance_component(rng: np.random.Generator) -> Design:
    group = np.repeat(np.arange(100), 5)

    def draw(rng: np.random.Generator) -> np.ndarray:
        return rng.normal(1, 1, len(group))

    with pm.Model() as model:
        effect = pm.Normal("effect", 0, pm.HalfNormal("tau"), shape=100)
        mean = pm.Normal("mu", 0, 3) + effect[group]
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=draw(rng))
    return Design("random intercepts, 100 groups of 5", model, "tau = 0", draw)


def mixture(rng: np.random.Generator) -> Design:
    def draw(rng: np.random.Generator) -> np.ndarray:
        return rng.normal(size=100)

    with pm.Model() as model:
        weights, means = pm.Dirichlet("w", np.ones(2)), pm.Normal("mu", [-1, 1], 2)
        pm.NormalMixture("y", weights, means, pm.HalfNormal("sigma"), observed=draw(rng))
    return Design("two-normal mixture, 100 rows", model, "w[1] = 0", draw)


class Replica(NullTest):
    """The same question about other responses."""

    def __init__(self, question: NullTest, y: np.ndarray) -> None:
        problem = question.read.problem.observing({"y": y})
        self.with_estimate = question.read.on(problem, search(problem).optimum), []
        self.without_estimate = question.read.on(problem, None), []


@numerical_work()
def p_values(design: Design, count: int, rng: np.random.Generator) -> np.ndarray:
    """A row for each data set and a column for each test; NaN where the test was refused."""
    question = NullTest(pma.wrap(design.model), design.h0)
    calibration = Calibration("auto", N_BOOT, 1, None, rng, False)
    found = np.full((count, len(design.tests)), np.nan)
    for row in range(count):
        replica = Replica(question, design.draw(rng))
        for column, test in enumerate(design.tests):
            try:
                found[row, column] = replica.test(RECIPES[test], calibration).p_value
            except pma.AsymptoticsError:
                continue
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description="Rejection rates under the null.")
    parser.add_argument("--data-sets", type=int, default=2000)
    parser.add_argument("--mixture-data-sets", type=int, default=400)
    options = parser.parse_args()
    counts = options.data_sets, options.data_sets, options.mixture_data_sets
    print_header("Model", "Null", "Test", "Data sets", "Refused", "Rejected", "Monte Carlo error")
    for seed, build in enumerate((logistic, variance_component, mixture)):
        rng = np.random.default_rng(seed)
        design, count = build(rng), counts[seed]
        for test, p in zip(design.tests, p_values(design, count, rng).T, strict=True):
            answered = p[~np.isnan(p)]
            rate = np.mean(answered <= LEVEL)
            error = np.sqrt(rate * (1 - rate) / len(answered))
            cells = f"{count:,}", str(count - len(answered)), f"{rate:.2%}", f"{error:.2%}"
            print_row(design.title, f"`{design.h0}`", test, *cells)


if __name__ == "__main__":
    main()
