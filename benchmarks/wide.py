"""Every public function, display and plot, on models of many kinds, small and large.

    python -m benchmarks.wide [--rows 300] [model ...]

A cell is the seconds for a bare model, then for a wrapped one that has been through the same call.
These are calls in one process. `compare` is given its reference, so NUTS is not in its time.
"""

import argparse
import warnings
from collections.abc import Callable
from time import perf_counter
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm

import pymc_asymptotics as pma
from benchmarks.harness import describe_machine, print_header, print_row
from benchmarks.wide_models import LARGE_ROWS

QUIET: dict[str, Any] = {"random_seed": 1, "progressbar": False}
REPLICATIONS = 5
PATIENCE = 10  # seconds beyond which a call is not repeated on a wrapped model


def timed(call: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    """The result is None if the call was refused."""
    start = perf_counter()
    try:
        result = call(*arguments)
    except pma.AsymptoticsError:
        result = None
    return perf_counter() - start, result


def calls(target: str, null: float, reference: Any) -> dict[str, Callable[[Any], Any]]:
    h0 = {target: null}
    return {
        "find_map": pma.find_map,
        "find_mle": pma.find_mle,
        "sandwich": lambda model: pma.find_mle(model, covariance="sandwich"),
        "laplace": lambda model: pma.laplace(model, **QUIET),
        "compare": lambda model: pma.compare(pma.laplace(model, **QUIET), reference),
        "lr_test": lambda model: pma.lr_test(h0, model, **QUIET),
        "wald_test": lambda model: pma.wald_test(h0, model, **QUIET),
        "score_test": lambda model: pma.score_test(h0, model, **QUIET),
        "hypothesis": lambda model: pma.hypothesis(h0, model, **QUIET),
        "profile": lambda model: pma.profile(target, model, **QUIET),
        "diagnose": lambda model: pma.diagnose(model, **QUIET),
        "normality_path": lambda model: pma.normality_path(
            model, var_names=followed(model), **QUIET
        ),
    }


def followed(model: Any) -> list[str]:
    wrapped = pma.wrap(model)
    return [min(wrapped.parameters, key=wrapped.snapshot.size)]


def show(result: Any) -> None:
    repr(result), result._repr_html_()


def draw(result: Any) -> None:
    result.plot().get_viz("figure").canvas.draw()
    plt.close("all")


def time_model(kind: Callable[[np.random.Generator, int], None], rows: int) -> list[str]:
    def build(data: tuple[int, int]) -> pm.Model:
        with pm.Model() as model:
            kind(np.random.default_rng(data[0]), data[1])
        return model

    model = build((0, rows))
    wrapped = pma.wrap(model)
    fit = pma.find_mle(wrapped)
    target, (estimate, se, *_) = next(fit.summary("b").iterrows())
    cells, results = [], []
    for call in calls(target, estimate - se, pma.laplace(wrapped, **QUIET)).values():
        bare, result = timed(call, model)
        if result is None:
            cells.append("refused")
            continue
        cells.append(f"{bare:.2f}")
        if bare < PATIENCE:
            call(wrapped)
            cells[-1] += f" / {timed(call, wrapped)[0]:.2f}"
        results.append(result)
    truth = {name: fit.estimate[name].values for name in followed(wrapped)}
    options = {"sizes": [rows], "replications": REPLICATIONS, "truth": truth, **QUIET}
    seconds, study = timed(lambda: pma.study(build, lambda r, n: (r.integers(2**30), n), **options))
    results.append(study)
    shown = max(timed(show, result)[0] for result in results if result is not None)
    drawn = max(timed(draw, result)[0] for result in results if hasattr(result, "plot"))
    return [*cells, f"{seconds:.2f}", f"{shown:.2f}", f"{drawn:.2f}"]


def main() -> None:
    kinds = {kind.__name__: kind for kind in LARGE_ROWS}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", choices=list(kinds))
    parser.add_argument("--rows", type=int, help="by default, each model's large size")
    options = parser.parse_args()
    plt.switch_backend("agg")
    warnings.simplefilter("ignore", pma.AsymptoticsWarning)
    print(describe_machine("pymc"))
    last = f"study of {REPLICATIONS}", "slowest display", "slowest plot"
    print_header("Model", "Rows", *calls("", 0, None), *last)
    for name in options.models or kinds:
        rows = options.rows or LARGE_ROWS[kinds[name]]
        print_row(name, f"{rows:,}", *time_model(kinds[name], rows))


if __name__ == "__main__":
    main()
