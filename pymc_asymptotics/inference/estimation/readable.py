"""What a printed fit shows: coefficients, then scales and correlations, then what follows."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import xarray as xr

from pymc_asymptotics.fitting.coefficients import scales_of
from pymc_asymptotics.inference.estimation.intervals import Intervals
from pymc_asymptotics.model import families
from pymc_asymptotics.numerics.threads import numerical_work

MOST_DERIVED = 25  # elements of a Deterministic that is shown
FEWEST_ROWS = 5  # of the data, from which a Deterministic of that length is taken for a column


def _informative(table: pd.DataFrame, values: np.ndarray) -> pd.DataFrame:
    """Without a symmetric matrix's upper triangle, or elements that are constants."""
    kept = table["se"].to_numpy() != 0
    if (
        values.ndim == 2
        and np.array_equal(values.shape, values.T.shape)
        and np.allclose(values, values.T)
    ):
        unit = int(np.allclose(np.diag(values), 1))
        kept &= np.tri(len(values), k=-unit, dtype=bool).ravel()
    return table[kept]


@numerical_work()
def _unpacked(intervals: Intervals, name: str) -> pd.DataFrame:
    """The standard deviations and correlations in a packed Cholesky factor."""
    problem = intervals.source.solution.problem
    size = int(np.sqrt(2 * problem.snapshot.size(name)))
    factor = pt.zeros((size, size))[np.tril_indices(size)].set(
        problem.density.quantities[name].ravel()
    )
    sd, (rows, columns) = pt.sqrt(pt.sum(factor**2, 1)), np.tril_indices(size, -1)
    correlations = (factor @ factor.T)[rows, columns] / (sd[rows] * sd[columns])
    outputs = problem.outputs({"unpacked": pt.concatenate([sd, correlations])})
    estimate, se = intervals.source.estimated(outputs)
    lower, upper, _ = intervals.wald(outputs, intervals.pivot(outputs, estimate, se), 0.95)
    labels = [f"{name}: sd[{k}]" for k in range(size)]
    labels += [f"{name}: corr[{i}, {j}]" for i, j in zip(rows, columns, strict=True)]
    return pd.DataFrame({"estimate": estimate, "se": se, "lower": lower, "upper": upper}, labels)


def readable(
    intervals: Intervals, summary: Callable[[Sequence[str]], pd.DataFrame], estimate: xr.Dataset
) -> tuple[tuple[tuple[str, pd.DataFrame], ...], list[str]]:
    """Captioned tables, and the names that they leave out."""
    problem, wrapped = intervals.source.solution.problem, intervals.source.wrapped
    snapshot, sources = problem.snapshot, problem.density.structure.sources
    scales, values = scales_of(problem), estimate.variables
    packed = {
        n
        for n in wrapped.parameters
        if getattr(snapshot.transforms[n], "name", "") == families.CHOLESKY_PACKED
    }
    scales |= packed
    columns = {
        snapshot.shapes[name][:1]
        for name in snapshot.observed
        if snapshot.size(name) >= FEWEST_ROWS
    }
    groups: dict[str, list[str]] = {
        "Coefficients": [],
        "Scales and correlations": [],
        "Derived": [],
    }
    first, second, third = groups.values()
    for name in wrapped.parameters:
        (second if name in scales else first).extend([name] * (name not in packed))
    for name, graph in snapshot.deterministics.items():
        read, own = sources([graph]), values[name]
        if (
            own.size <= MOST_DERIVED
            and own.shape[:1] not in columns
            and (own.size == 1 or read.isdisjoint(wrapped.latent))
        ):
            (second if read and read <= scales else third).append(name)
            packed -= read if read <= packed else set()
    shown = [*first, *second, *third]
    whole, ends = summary(shown), np.cumsum([values[name].size for name in shown])
    parts = {
        name: whole[end - values[name].size : end] for name, end in zip(shown, ends, strict=True)
    }
    for name in (*second, *third):
        parts[name] = _informative(parts[name], values[name].values)
    parts |= {name: _unpacked(intervals, name) for name in sorted(packed)}
    second += sorted(packed)
    tables = {
        title: pd.concat([parts[n] for n in names]) for title, names in groups.items() if names
    }
    for title, table in tables.items():
        if "p_value" in table and (
            title == "Scales and correlations" or table["p_value"].isna().all()
        ):
            tables[title] = table.drop(columns="p_value")
    hidden = [str(name) for name in estimate if name not in shown]
    return tuple((title, table) for title, table in tables.items() if len(table)), hidden
