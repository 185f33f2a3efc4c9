"""The coverage of 95% prediction intervals, and the time of large predictions and comparisons.

    python -m benchmarks.predictions [--sets 100]

Each data set is fitted once, and its intervals are judged against 200 new observations.
"""

import argparse
import warnings
from time import perf_counter

import numpy as np
import pymc as pm

import pymc_asymptotics as pma
from benchmarks.harness import describe_machine, print_header, print_row

# Rows, groups, whether the response is a count, and whether the new rows are of new groups.
DESIGNS = {
    "Normal, 12 rows": (12, 0, False, False),
    "Poisson, 30 rows": (30, 0, True, False),
    "Normal mixed, 10 groups of 5, known groups": (50, 10, False, False),
    "Normal mixed, 10 groups of 5, new groups": (50, 10, False, True),
    "Poisson mixed, 25 groups of 5, known groups": (125, 25, True, False),
    "Poisson mixed, 25 groups of 5, new groups": (125, 25, True, True),
}


def simulate(rng, rows, effects, counts):
    data = {"x": rng.normal(size=rows)}
    if len(effects):
        data["group"] = np.arange(rows) % len(effects)
    mean = 2 + 0.4 * data["x"] + (effects[data["group"]] if len(effects) else 0)
    return data, rng.poisson(np.exp(mean)) if counts else rng.normal(mean, 0.6)


def fitted(data, y, groups, counts):
    with pm.Model():
        mean = pm.Normal("a") + pm.Normal("b") * pm.Data("x", data["x"])
        if groups:
            u = pm.Normal("u", 0, pm.HalfNormal("tau"), shape=groups)
            mean += u[pm.Data("group", data["group"])]
        if counts:
            pm.Poisson("y", pm.math.exp(mean), observed=y)
        else:
            pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
        return pma.find_mle()


def coverage(rng, rows, groups, counts, new):
    effects = rng.normal(0, 0.5, groups)
    fit = fitted(*simulate(rng, rows, effects, counts), groups, counts)
    data, y = simulate(rng, 200, rng.normal(0, 0.5, 200) if new else effects, counts)
    data |= {"group": 0} if new else {}
    found = fit.predict(data, latent="typical" if new else "fitted", interval="prediction")
    return np.mean((found.lower["y"].values <= y) & (y <= found.upper["y"].values))


def seconds(call, *arguments, **options):
    start = perf_counter()
    call(*arguments, **options)
    return f"{perf_counter() - start:.2f} s"


def times(rng):
    print_header("Call", "Normal", "Poisson")
    effects = rng.normal(0, 0.5, 2000)
    fits = [fitted(*simulate(rng, 20_000, effects, k), 2000, k) for k in (False, True)]
    data = simulate(rng, 100_000, effects, False)[0]
    for latent in "fitted", "typical", "averaged":
        cells = (seconds(fit.predict, data, latent=latent) for fit in fits)
        print_row(f'100,000 rows from 2,000 groups, `latent="{latent}"`', *cells)
    cells = []
    for counts in False, True:
        with pm.Model():
            mu, y = pm.Normal("mu", shape=50), rng.poisson(9, (6, 50))
            if counts:
                pm.Poisson("y", pm.math.exp(mu), observed=y)
            else:
                pm.Normal("y", mu, pm.HalfNormal("sigma"), observed=y)
            cells.append(seconds(pma.find_mle().pairwise, "mu"))
    print_row("All pairs of 50 levels", *cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sets", type=int, default=100)
    sets, rng = parser.parse_args().sets, np.random.default_rng(0)
    warnings.simplefilter("ignore", pma.AsymptoticsWarning)
    print(describe_machine("pymc"))
    times(rng)
    print_header("Design", "Coverage", "Its standard error")
    for name, design in DESIGNS.items() if sets else ():
        shares = [coverage(rng, *design) for _ in range(sets)]
        print_row(name, f"{np.mean(shares):.1%}", f"{np.std(shares) / np.sqrt(sets):.1%}")


if __name__ == "__main__":
    main()
