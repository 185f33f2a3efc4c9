"""Tests, profiles and the bootstrap on a wrapped, fitted logistic model: 200 rows, 8 coefficients.

python -m benchmarks.hypotheses
"""

from collections.abc import Callable
from time import perf_counter

import numpy as np
import pymc as pm
import statsmodels.api as sm
from scipy.special import expit

import pymc_asymptotics as pma
from benchmarks.harness import describe_machine, print_header, print_row, speedup
from pymc_asymptotics.fitting.wrap import Wrapped

REPLICATES = 999
RUNS = 3


def data() -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(200), rng.normal(size=(200, 7))])
    return x, rng.binomial(1, expit(x @ [0.2, 0.5, -0.5, 0.3, 0, 0, 0.1, 0]))


def fitted(x: np.ndarray, y: np.ndarray) -> Wrapped:
    with pm.Model():
        pm.Bernoulli("y", logit_p=x @ pm.Normal("beta", 0, 3, shape=8), observed=y)
        wrapped = pma.wrap()
    pma.find_mle(wrapped)
    return wrapped


def refits_in_statsmodels(x: np.ndarray, y: np.ndarray) -> float:
    """The same bootstrap, with every refit started at the restricted estimate."""
    rng, kept = np.random.default_rng(0), x[:, :-1]
    null = sm.Logit(y, kept).fit(disp=False)
    observed, start = sm.Logit(y, x).fit(disp=False).llf - null.llf, np.append(null.params, 0)
    beyond = 0
    for new in rng.binomial(1, null.predict(), (REPLICATES, len(y))):
        smaller = sm.Logit(new, kept).fit(null.params, disp=False)
        beyond += sm.Logit(new, x).fit(start, disp=False).llf - smaller.llf >= observed
    return (1 + beyond) / (1 + REPLICATES)


def main() -> None:
    x, y = data()

    def best(call: Callable[[Wrapped], float]) -> tuple[float, float]:
        """The least time on a newly fitted model, so that no run reuses another's graphs."""
        seconds = []
        for _ in range(RUNS):
            wrapped, start = fitted(x, y), perf_counter()
            answer = call(wrapped)
            seconds.append(perf_counter() - start)
        return min(seconds), answer

    def bootstrap(wrapped: Wrapped) -> float:
        options = {"n_boot": REPLICATES, "random_seed": 0, "progressbar": False}
        return pma.lr_test("beta[7] = 0", wrapped, calibration="bootstrap", **options).p_value

    print(describe_machine("pymc", "numpy", "statsmodels"))
    print_header("Call", "Time", "Answer")
    seconds, p = best(lambda wrapped: pma.hypothesis("beta[7] = 0", wrapped).tests["lr"].p_value)
    print_row("`hypothesis`", f"{seconds:.3f} s", f"p = {p:.3f}")
    seconds, upper = best(lambda wrapped: pma.profile("beta[7]", wrapped).interval.upper)
    print_row("`profile`", f"{seconds:.3f} s", f"upper limit {upper:.3f}")
    (ours, p), (theirs, their_p) = best(bootstrap), best(lambda _: refits_in_statsmodels(x, y))
    print_row(
        f"bootstrap of {REPLICATES}, against statsmodels",
        speedup(ours, theirs),
        f"p = {p:.3f} / {their_p:.3f}",
    )


if __name__ == "__main__":
    main()
