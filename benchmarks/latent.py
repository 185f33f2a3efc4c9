"""Time random-effects fits against glmmTMB and nutpie's NUTS, and on a million rows.

    RSCRIPT=Rscript uv run --isolated --no-dev --group bench python -m benchmarks.latent [part ...]

Each timing is a first call in a fresh process, with imports and model building left out. RSCRIPT
names an R that has glmmTMB.
"""

import argparse
import math
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import describe_machine, print_header, print_row, speedup, time_job
from benchmarks.latent_models import MODELS, clinic_visits

DRAWING = {"random_seed": 1, "progressbar": False}
GLMMTMB = """
suppressMessages(library(glmmTMB))
given <- commandArgs(TRUE)
table <- read.csv(given[1])
seconds <- system.time(fit <- glmmTMB(as.formula(given[2]), table, family = given[3]))
cat(seconds[["elapsed"]], format(as.numeric(logLik(fit)), digits = 12))
"""


def find_mle(name):
    import pymc_asymptotics as pma

    model = MODELS[name]().model
    return lambda: pma.find_mle(model).logp


def laplace(name):
    import pymc_asymptotics as pma

    model = MODELS[name]().model

    def call():
        pma.laplace(model, **DRAWING)

    return call


def nuts(name):
    import nutpie

    model = MODELS[name]().model

    def call():
        nutpie.sample(nutpie.compile_pymc_model(model), chains=4, seed=1, progress_bar=False)

    return call


def large(function, patients):
    """A job whose answer is the process's peak memory, in gigabytes."""
    import pymc_asymptotics as pma

    model = clinic_visits(int(patients)).model

    def call():
        getattr(pma, function)(model, **DRAWING if function == "laplace" else {})
        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9

    return call


def glmmtmb(name):
    """Seconds inside R, and the maximised log-likelihood."""
    mixed = MODELS[name]()
    with tempfile.TemporaryDirectory() as folder:
        script, data = Path(folder, "fit.R"), Path(folder, "data.csv")
        script.write_text(GLMMTMB)
        mixed.table.to_csv(data, index=False)
        command = [os.environ["RSCRIPT"], script, data, mixed.formula, mixed.family]
        run = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True)
    return tuple(map(float, run.stdout.split()))


def _time(prepare, *arguments, warm_runs=1):
    return time_job(f"benchmarks.latent:{prepare.__name__}", *arguments, warm_runs=warm_runs)


def race_mle():
    if "RSCRIPT" not in os.environ:
        print("\nRSCRIPT is not set, so glmmTMB is left out.")
        return
    print_header("Against glmmTMB", "`find_mle()`, empty cache", "`find_mle()`, warm")
    for name in MODELS:
        ours, (seconds, maximum) = _time(find_mle, name), min(glmmtmb(name), glmmtmb(name))
        if not math.isclose(ours.answer, maximum, abs_tol=1e-3):
            raise RuntimeError(f"{name}: the maxima differ, {ours.answer} and {maximum}")
        print_row(name, speedup(ours.cold, seconds), speedup(ours.warm, seconds))


def race_laplace():
    print_header("Against nutpie, four chains", "`laplace()`, empty cache", "`laplace()`, warm")
    for name in MODELS:
        ours, theirs = _time(laplace, name), _time(nuts, name)
        print_row(name, speedup(ours.cold, theirs.cold), speedup(ours.warm, theirs.warm))


def scale_up():
    print_header("Groups", "Rows", "`find_mle()`", "`laplace()`")
    for patients in (10_000, 100_000):
        timings = (_time(large, function, str(patients)) for function in ("find_mle", "laplace"))
        cells = [f"{timing.warm:.1f} s, {timing.answer:.2f} GB" for timing in timings]
        print_row(f"{patients:,}", f"{10 * patients:,}", *cells)


PARTS = {"mle": race_mle, "laplace": race_laplace, "scale": scale_up}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", choices=list(PARTS), help="default: all")
    parts = parser.parse_args().parts or list(PARTS)
    print(describe_machine("pymc", "pytensor", "nutpie"))
    print("Each race's cell is the speed-up (our time / theirs).")
    for part in parts:
        PARTS[part]()


if __name__ == "__main__":
    main()
