"""Time `laplace` against pymc-extras and `find_mle` against statsmodels.

    uv run --isolated --no-dev --group bench python -m benchmarks.plain [model ...]

Each timing is a first call in a fresh process, with imports and model building left out.
"""

import argparse
import math

from benchmarks.harness import describe_machine, print_header, print_row, speedup, time_job
from benchmarks.models import MODELS, REGRESSIONS

SAMPLING = {"draws": 1000, "random_seed": 1, "progressbar": False}


def _drawing(approximate, name, **options):
    model = MODELS[name]()

    def call():
        approximate(model=model, **SAMPLING, **options)["posterior"].load()

    return call


def corrected_laplace(name):
    import pymc_asymptotics as pma

    return _drawing(pma.laplace, name)


def normal_laplace(name):
    import pymc_asymptotics as pma

    return _drawing(pma.laplace, name, correction=None)


def extras_laplace(name):
    import pymc_extras

    return _drawing(pymc_extras.fit_laplace, name)


def find_mle(name):
    import pymc_asymptotics as pma

    model = MODELS[name]()

    def call():
        fit = pma.find_mle(model)
        fit.se.load()
        return float(fit.logp)

    return call


def statsmodels_mle(name):
    import statsmodels.api as sm

    family, make_data = REGRESSIONS[name]
    x, y = make_data()

    def call():
        fit = getattr(sm, family)(y, x).fit(disp=False)
        _ = fit.bse  # computed on first use
        return float(fit.llf)

    return call


def _time(prepare, name):
    return time_job(f"benchmarks.plain:{prepare.__name__}", name)


def race_laplace(names):
    print_header(
        "Against `fit_laplace`",
        "`laplace()`, empty cache",
        "`laplace()`, warm",
        "`correction=None`, empty cache",
        "`correction=None`, warm",
    )
    for name in names:
        theirs = _time(extras_laplace, name)
        cells = []
        for ours in (_time(corrected_laplace, name), _time(normal_laplace, name)):
            cells += [speedup(ours.cold, theirs.cold), speedup(ours.warm, theirs.warm)]
        print_row(name, *cells)


def race_mle(names):
    print_header("Against statsmodels", "`find_mle()`, empty cache", "`find_mle()`, warm")
    for name in names:
        ours, theirs = _time(find_mle, name), _time(statsmodels_mle, name)
        if not math.isclose(ours.answer, theirs.answer, abs_tol=1e-3):
            raise RuntimeError(f"{name}: the maxima differ, {ours.answer} and {theirs.answer}")
        # statsmodels compiles nothing, so its best time stands for both.
        print_row(name, speedup(ours.cold, theirs.warm), speedup(ours.warm, theirs.warm))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", choices=list(MODELS), help="default: all")
    names = parser.parse_args().models or list(MODELS)
    print(describe_machine("pymc", "pytensor", "pymc-extras", "statsmodels"))
    print("Each cell is the speed-up (our time / theirs).")
    race_laplace(names)
    if regressions := [name for name in names if name in REGRESSIONS]:
        race_mle(regressions)


if __name__ == "__main__":
    main()
