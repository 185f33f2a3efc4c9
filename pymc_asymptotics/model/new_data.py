"""The rows to predict at: a model's own, or new values for its `pm.Data`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import OptionError
from pymc_asymptotics.graph.compat import op_name, redrawn
from pymc_asymptotics.graph.evaluate.program import evaluate
from pymc_asymptotics.graph.rebuild import without_labels
from pymc_asymptotics.model.families import CATEGORICAL
from pymc_asymptotics.model.labels import Labels
from pymc_asymptotics.model.snapshot import Snapshot, family_of, typed_like

USE_DATA = (
    'Build the model with `x = pm.Data("x", values)` in place of each covariate\'s array, and '
    'then call `fit.predict({"x": new_values})`.'
)


@dataclass(frozen=True)
class Rows:
    """Graphs over the model's own random variables, and what to evaluate them with.

    `given` replaces observed variables where others read them, and `data` the shared variables.
    `resized` has each changed variable's old and new number of rows, and `kept` is how many rows
    of a response are wanted, if not all.
    """

    deterministics: Mapping[str, Variable]
    responses: Mapping[str, Variable]
    shapes: Mapping[str, tuple[int, ...]]  # of the responses
    labels: Labels
    covariates: Mapping[str, np.ndarray]
    given: Mapping[Variable, Variable] = field(default_factory=dict)
    data: Mapping[Variable, Any] = field(default_factory=dict)
    resized: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    kept: int | None = None

    def left_behind(self, snapshot: Snapshot, graphs: Sequence[Variable]) -> str | None:
        """Words for any array that the graphs read beside new data, and that has the old rows."""
        roots = [v for v in ancestors(graphs) if v.owner is None]
        for name, (old, new) in self.resized.items():
            if not any(v.name == name for v in roots):
                continue
            for root in roots:
                array = self.data.get(root, snapshot.data.get(root, getattr(root, "data", None)))
                sizes = f"{name!r} has {new:,} rows, but"
                if root.name in snapshot.free and old in snapshot.shapes[root.name]:
                    return f"{sizes} {root.name!r} has a value for each of the {old:,} fitted ones."
                if root.name not in self.resized and old in np.shape(array):
                    if root in snapshot.data:
                        return f"{sizes} {root.name!r} still has {old:,}. Give it new values too."
                    return f"{sizes} the model also has a constant array of {old:,}. {USE_DATA}"
        return None


def _unmasked(argument: Variable) -> Variable:
    """An argument before PyMC broadcast it and picked out the rows that are observed."""
    if not argument.owner or op_name(argument.owner) != "AdvancedSubtensor":
        return argument
    whole, *indices = argument.owner.inputs
    if not any(getattr(index.type, "dtype", "") == "bool" for index in indices):
        return argument
    return whole.owner.inputs[0] if whole.owner and op_name(whole.owner) == "Alloc" else whole


def _responses(snapshot: Snapshot) -> tuple[dict[str, Variable], dict[str, np.ndarray]]:
    """Each whole observed variable and its values, though PyMC has split missing ones off."""
    responses, values = {}, {}
    for name, rv in snapshot.observed.items():
        stem, y = name.removesuffix("_observed"), snapshot.observations[name]
        if f"{stem}_unobserved" in snapshot.free and stem in snapshot.deterministics:
            start = {snapshot.values[n]: x for n, x in snapshot.start.items()}
            [y] = evaluate([snapshot.deterministics[stem]], snapshot.data | start)
            if (whole := snapshot.unmasked(name)) is rv:
                size = y.shape[: y.ndim - rv.owner.op.ndim_supp]
                whole = redrawn(rv.owner.op, [*map(_unmasked, rv.owner.inputs[2:])], size)
            name, rv = stem, whole
        responses[name], values[name] = rv, y
    return responses, values


def _array(name: str, value: Any, old: np.ndarray, columns: Any, missing: bool) -> np.ndarray:
    if isinstance(value, pd.DataFrame) and set(value.columns) == set(columns or ()):
        value = value[list(columns)]
    try:
        new = np.ma.filled(np.ma.asarray(value, float), np.nan)
    except TypeError, ValueError:
        raise OptionError(
            f"{name!r} must be numbers, as in the model. Give a factor's codes, not its labels."
        ) from None
    if not (missing or np.isfinite(new).all() or np.isinf(old).any()) or not new.size:
        raise OptionError(f"{name!r} has missing or infinite values, or none. Drop or fill them.")
    if new.ndim and new.ndim != old.ndim:
        raise OptionError(f"{name!r} has shape {new.shape}, but the model's has {old.shape}.")
    if old.dtype.kind != "f" and not missing and (new != new.round()).any():
        raise OptionError(f"{name!r} holds integers in the model, and cannot take fractions.")
    return new if old.dtype.kind == "f" else np.nan_to_num(new).astype(old.dtype)


def _arrays(
    snapshot: Snapshot, data: Any, old: Mapping[str, np.ndarray], unread: set[str]
) -> dict[str, np.ndarray]:
    """The new values, with a single number repeated for all the rows."""
    if not isinstance(data, Mapping | pd.DataFrame):
        raise OptionError(f"`data` must be a dict of arrays by name, not {type(data).__name__}.")
    new = {}
    for key, value in data.items():
        if (name := str(getattr(key, "name", key))) not in old:
            choices = [repr(each) for each in old if each not in unread]
            raise OptionError(
                f"The model has no `pm.Data` called {name!r}. "
                + (f"It has {listing(choices, 12)}." if choices else USE_DATA)
            )
        last = snapshot.model.named_vars_to_dims.get(name, (None,))[-1:]
        columns = snapshot.model.coords.get(last[0]) if last else None
        new[name] = _array(name, value, old[name], columns, name in unread)
    shapes = {old[name].shape[:1]: x.shape[:1] for name, x in new.items() if x.ndim}
    for name, x in new.items():
        if not x.ndim and (own := old[name].shape):
            new[name] = np.full(shapes.get(own[:1], own[:1]) + own[1:], x)
    return new


def _resized(
    old: Mapping[str, np.ndarray], new: Mapping[str, np.ndarray]
) -> dict[str, tuple[int, int]]:
    """Along the first axis that has changed."""
    found: dict[str, tuple[int, int]] = {}
    for name, x in new.items():
        pairs = [pair for pair in zip(old[name].shape, x.shape, strict=True) if pair[0] != pair[1]]
        found |= {name: pairs[0]} if pairs else {}
    return found


def _covariates(labels: Labels, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Vectors, and the columns of matrices."""
    found = {name: x for name, x in arrays.items() if x.ndim == 1}
    for name, x in arrays.items():
        if x.ndim == 2 and x.shape[1] <= 100:
            [*_, columns] = labels.axes(name, x.shape).values()
            found |= {f"{name}[{label}]": x[:, k] for k, label in enumerate(columns)}
    return found


def new_rows(snapshot: Snapshot, data: Any, coords: Mapping[str, Any] | None) -> Rows:
    """With no `data`, the fitted rows."""
    model, (responses, whole) = snapshot.model, _responses(snapshot)
    shared = {v.name: v for v in model.data_vars if v in snapshot.data}
    old = {name: np.asarray(snapshot.data[v]) for name, v in shared.items()}
    arguments = [v for rv in responses.values() for v in rv.owner.inputs]
    read = {v.name for v in ancestors(arguments, list(snapshot.observed.values()))}
    observing = {
        v.name for n in snapshot.observed for v in ancestors([snapshot.value_variables[n]])
    }
    unread = (observing | set(responses)) - read
    new = _arrays(snapshot, {} if data is None else data, old | whole, unread)
    resized = _resized(old | whole, new)

    lengths = {dim: len(labels) for dim, labels in (coords or {}).items()}
    if unknown := [dim for dim in lengths if dim not in model.dim_lengths]:
        raise OptionError(f"`coords` names {unknown}; the dims are {list(model.dim_lengths)}.")
    owners = dict.fromkeys(lengths, "coords")
    for name, x in new.items():
        for dim, length in zip(model.named_vars_to_dims.get(name, ()), x.shape, strict=False):
            if dim is not None and lengths.setdefault(dim, length) != length:
                raise OptionError(
                    f"Along {dim!r}, {name!r} has {length:,} values and {owners[dim]!r} has "
                    f"{lengths[dim]:,}."
                )
            owners.setdefault(dim, name)
    still = {
        d: x for d, x in model.coords.items() if x is not None and lengths.get(d, len(x)) == len(x)
    }
    labels = Labels(model.named_vars_to_dims, still | dict(coords or {}))

    values = {shared[name]: x for name, x in new.items() if name in shared}
    values |= {model.dim_lengths[dim]: np.array(n) for dim, n in lengths.items()}
    given = {
        rv: typed_like(without_labels([snapshot.value_variables[name]])[0], rv)
        for name, rv in snapshot.observed.items()
        if not values.keys().isdisjoint(ancestors([snapshot.value_variables[name]]))
    }
    for name in new.keys() - shared.keys():
        given[model[name]] = typed_like(pt.constant(new[name], name), model[name])
    shapes = {}
    for name, rv in responses.items():
        own = {v.name for v in ancestors([*rv.owner.inputs, *given.values()])} | {name}
        changes = dict(pair for key, pair in resized.items() if key in own)
        dims = model.named_vars_to_dims.get(name) or [None] * whole[name].ndim
        shapes[name] = tuple(
            lengths[dim] if dim in lengths else changes.pop(size, size)
            for dim, size in zip(dims, whole[name].shape, strict=True)
        )
    deterministics = {n: model[n] for n in snapshot.deterministics if n not in responses}
    for name, rv in responses.items():  # the mean of a category's code may say little
        if family_of(rv) == CATEGORICAL and not rv.owner.inputs[-1].name:
            deterministics.setdefault(f"{name}_probs", rv.owner.inputs[-1])
    shown = {n: x for n, x in (old | new).items() if n not in unread}
    return Rows(
        deterministics,
        responses,
        shapes,
        labels,
        _covariates(labels, shown),
        given,
        values,
        resized,
    )
