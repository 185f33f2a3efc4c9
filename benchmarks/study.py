"""A coverage study of a small logistic regression, against a loop of `pm.set_data` and NUTS.

    python -m benchmarks.study [--replications 1000] [--sample 10] [--rows 100]

Every replicate has new covariates. `study` runs in full, in one process. The loop runs on a sample
of replicates, with its chains on every core, and its time is scaled up; its first replicate, which
fills the compiler's cache, is left out. `study` also finds the MLE and its intervals each time.
"""

import argparse
from collections.abc import Callable

import arviz as az
import numpy as np
import pymc as pm
from scipy.special import expit

import pymc_asymptotics as pma
from benchmarks.harness import describe_machine, print_header, print_row, speedup, time_job

TRUTH = np.array([0.3, 0.8, -0.5])
BAR = 20


def simulate(rng: np.random.Generator, n: int) -> tuple[np.ndarray, np.ndarray]:
    x = np.column_stack([np.ones(n), rng.normal(size=(n, len(TRUTH) - 1))])
    return x, rng.binomial(1, expit(x @ TRUTH))


def build(data: tuple[np.ndarray, np.ndarray]) -> pm.Model:
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 3, shape=len(TRUTH))
        pm.Bernoulli("y", logit_p=pm.Data("x", data[0]) @ beta, observed=pm.Data("seen", data[1]))
    return model


def with_study(rows: str, replications: str) -> Callable[[], float]:
    def coverage() -> float:
        result = pma.study(
            build,
            simulate,
            sizes=[int(rows)],
            replications=int(replications),
            truth={"beta": TRUTH},
            random_seed=0,
            progressbar=False,
        )
        return float(result.table["credible_coverage"].mean())

    return coverage


def with_nuts(rows: str, replications: str) -> Callable[[], float]:
    rng = np.random.default_rng(0)
    model = build(simulate(rng, int(rows)))

    def covers() -> np.ndarray:
        x, y = simulate(rng, int(rows))
        pm.set_data({"x": x, "seen": y}, model=model)
        idata = pm.sample(model=model, random_seed=rng, progressbar=False, quiet=True)
        lower, upper = az.hdi(idata, prob=0.95)["beta"].transpose("ci_bound", ...).values
        return (lower <= TRUTH) & (upper >= TRUTH)

    covers()
    return lambda: float(np.mean([covers() for _ in range(int(replications))]))


def main() -> None:
    parser = argparse.ArgumentParser(description="Time a coverage study against a loop of NUTS.")
    parser.add_argument("--replications", type=int, default=1000)
    parser.add_argument("--sample", type=int, default=10, help="replicates on which NUTS is timed")
    parser.add_argument("--rows", default="100")
    given = parser.parse_args()
    ours = time_job("benchmarks.study:with_study", given.rows, str(given.replications), warm_runs=1)
    loop = time_job("benchmarks.study:with_nuts", given.rows, str(given.sample), warm_runs=1)
    theirs = min(loop.cold, loop.warm) * given.replications / given.sample
    print(describe_machine("pymc", "nutpie", "numpy"))
    print_header("Study", "Speed-up", f"At least {BAR}x", "Coverage of 95% regions")
    print_row(
        f"{given.replications:,} replicates of {given.rows} rows",
        speedup(ours.cold, theirs),
        "yes" if theirs >= BAR * ours.cold else "no",
        f"{ours.answer:.3f} / {loop.answer:.3f} (NUTS, on {given.sample} replicates)",
    )


if __name__ == "__main__":
    main()
