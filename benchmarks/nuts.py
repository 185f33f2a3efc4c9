"""Time the default `laplace` against nutpie's four chains of 1,000 draws, on small models.

    python -m benchmarks.nuts [model ...]

Each timing is a first call in a fresh process. nutpie's compiler cache is shared by all the models,
as in one sitting. The gap is the largest difference of means, in nutpie's standard deviations.
"""

import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from statistics import geometric_mean
from time import perf_counter

import numpy as np
import pymc as pm

from benchmarks import wide_models
from benchmarks.harness import describe_machine, print_header, print_row, speedup

MODELS = ["ordinal", "zero_inflated", "spline", "hsgp", "state_space", "nonlinear_mixed"]
ROWS = 400


def build(name):
    with pm.Model() as model:
        getattr(wide_models, name)(np.random.default_rng(0), ROWS)
    return model


def free_draws(model, idata):
    parts = [idata["posterior"][rv.name].values for rv in model.free_RVs]
    return np.hstack([x.reshape(x.shape[0] * x.shape[1], -1) for x in parts])


def laplace(name):
    import pymc_asymptotics as pma

    model, start = build(name), perf_counter()
    idata = pma.laplace(model, random_seed=1, progressbar=False)
    return perf_counter() - start, free_draws(model, idata)


def nuts(name):
    import nutpie

    model, start = build(name), perf_counter()
    compiled, ready = nutpie.compile_pymc_model(model), perf_counter()
    idata = nutpie.sample(compiled, chains=4, seed=1, progress_bar=False)
    return perf_counter() - start, perf_counter() - ready, free_draws(model, idata)


def main():
    print(describe_machine("pymc", "nutpie"))
    print_header("Model", "Speed-up", "Over sampling alone", "Gap")
    ratios = []
    with (
        tempfile.TemporaryDirectory() as cache,
        ProcessPoolExecutor(1, max_tasks_per_child=1) as pool,
    ):
        os.environ.update(PYTENSOR_FLAGS=f"base_compiledir={cache}", NUMBA_CACHE_DIR=cache)
        for name in sys.argv[1:] or MODELS:
            ours, draws = pool.submit(laplace, name).result()
            whole, sampling, reference = pool.submit(nuts, name).result()
            gap = np.abs((draws.mean(0) - reference.mean(0)) / reference.std(0)).max()
            print_row(f"`{name}`", speedup(ours, whole), f"{sampling / ours:.1f}x", f"{gap:.2f}")
            ratios.append(whole / ours)
    print(f"\nGeometric mean: {geometric_mean(ratios):.0f}x")


if __name__ == "__main__":
    main()
