"""Nulls under which a series does not return to its mean (Dickey and Fuller, 1979).

Its information then stays random however long it is, and nearly so near such a null (Phillips,
1987).
"""

import numpy as np
from pytensor.scan.op import Scan

from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.inference.hypotheses.caveats import SIMULATE
from pymc_asymptotics.inference.hypotheses.probes import drawn
from pymc_asymptotics.model import families

FEWEST_RETURNS = 10  # length * (1 - root), below which the Dickey-Fuller law still shows
PERSISTENT = 0.7  # a lesser root is no unit root, however short the series
MOST_COEFFICIENTS = 50  # of a regression that is searched for the lagged response


def _is_near_one(root: float, length: int) -> bool:
    return root > max(1 - FEWEST_RETURNS / length, PERSISTENT)


def _slope(after: np.ndarray, before: np.ndarray) -> float:
    before = before - before.mean(-1, keepdims=True)
    return float((after * before).sum() / np.square(before).sum())


def unit_root(problem: Problem, x: np.ndarray, tested: tuple[str, ...]) -> Finding | None:
    """Of a series that the model itself generates, and whose dynamics are `tested`."""
    snapshot, density = problem.snapshot, problem.density
    for name in [*snapshot.observed, *density.latents]:
        op = (rv := snapshot.unmasked(name)).owner.op
        nodes = getattr(getattr(op, "fgraph", None), "apply_nodes", ())
        if not any(isinstance(node.op, Scan) for node in nodes):
            continue
        sources, root = density.structure.parents[name], 0.0
        if hasattr(op, "ar_order"):
            [rho] = snapshot.in_values(rv.owner.inputs[:1])
            sources = density.structure.sources([rho])
            rho = problem.outputs({name: density.express([rho])[0]})(x)[name]
            lags = rho.reshape(-1, rho.shape[-1])[:, int(op.constant_term) :]
            root = max(np.abs(np.roots([1, *-each])).max(initial=0) for each in lags)
        elif name in snapshot.observed and rv.type.ndim and (data := drawn(problem, x, 40)):
            root = abs(_slope(data[name][..., 1:], data[name][..., :-1]))
        names = tuple(each for each in tested if each in sources)
        if names and root and _is_near_one(root, snapshot.shapes[name][-1]):
            message = (
                f"Under the null {name!r} has a unit root, or nearly, so chi-square theory fails."
            )
            return Finding("non_normal", names, message, SIMULATE, severity="calibration")
    return None


def lagged_unit_root(problem: Problem, x: np.ndarray, tangent: np.ndarray) -> list[Finding]:
    """Of a series, or its differences, regressed on its past. `tangent` is what the null frees.

    A bootstrap would keep that past as a covariate, so it is no remedy.
    """
    snapshot, density, found = problem.snapshot, problem.density, []
    if density.latents or len(x) > MOST_COEFFICIENTS:
        return []
    for name, y in snapshot.observations.items():
        if snapshot.family(name) not in families.LOCATION_SCALE or y.ndim != 1:
            continue
        location = problem.outputs({name: density.express(density.structure.arguments[name])[-2]})
        if location.shapes[name] != y.shape or len(y) < 2 * len(x) + 5:
            continue
        rows, mean = (
            min(len(y) - 1, 20 * len(x)),
            location.flat(x)[1:],
        )  # enough to show an identity
        design = np.column_stack(
            [
                (location.flat(x + step)[1 : rows + 1] - mean[:rows]) / step.sum()
                for step in np.diag(1e-3 * problem.prior_width)
            ]
        )
        if not np.isfinite(design).all():
            continue
        for level, carried in ((y[:-1], 0), (np.cumsum(y[:-1]), 1)):
            if (
                _spans(design, level[:rows])
                and not _spans(design @ tangent, level[:rows])
                and _is_near_one(abs(carried + _slope(mean, level)), len(y))
            ):
                message = (
                    f"{name!r} is regressed on its own past, and under the null it has a unit "
                    "root, or nearly, so this p-value may be far too small."
                )
                remedy = "Write the series with `pm.AR`, whose tests allow for that."
                found.append(Finding("non_normal", (name,), message, remedy))
    return found


def _spans(design: np.ndarray, column: np.ndarray) -> bool:
    design, column = design - design.mean(0), column - column.mean()
    design = design / np.maximum(np.linalg.norm(design, axis=0), 1e-300)
    left = column - design @ np.linalg.lstsq(design, column)[0]
    return bool(np.linalg.norm(left) < 1e-4 * np.linalg.norm(column))
