"""The rows to predict at, for a Bambi model: its graph is built again on a new data frame."""

import copy
import itertools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import ModelError, OptionError
from pymc_asymptotics.graph.rebuild import rebuild
from pymc_asymptotics.model.families import CATEGORICAL
from pymc_asymptotics.model.formula import common_terms, with_terms
from pymc_asymptotics.model.labels import Labels
from pymc_asymptotics.model.new_data import Rows
from pymc_asymptotics.model.snapshot import Snapshot, family_of

ROW = "__obs__"
LARGEST_GRID = 200_000


def _columns(snapshot: Snapshot, groups: bool) -> list[str]:
    """Those that the terms read, with or without the factors of group effects."""
    names: set[str] = set()
    for part in snapshot.formula.conditional_parameters.values():
        for term in (each.term for each in part.terms.values()):
            names |= (term if groups else getattr(term, "expr", term)).var_names
    return [name for name in snapshot.frame.columns if name in names]


def _group_index(term: Any, frame: pd.DataFrame) -> np.ndarray:
    """Without Bambi's matrix of a column for each group."""
    codes, parts = [], term.term.factor.components
    for part in parts:
        if part.name not in frame:
            codes.append(_evaluated(part, frame).argmax(1))
            continue
        codes.append(pd.Index(part.levels).get_indexer(frame[part.name].to_numpy()))
        if len(new := frame[part.name][codes[-1] < 0].unique()):
            raise OptionError(
                f"{part.name!r} has no fitted effect for {listing(new)}. For new groups, pass "
                "`latent='typical'` or `'averaged'`."
            )
    return np.ravel_multi_index(codes, [len(part.levels) for part in parts])


def _evaluated(term: Any, frame: pd.DataFrame) -> np.ndarray:
    try:
        values = np.asarray(term.eval_new_data(frame), float)
    except (TypeError, ValueError) as error:
        raise OptionError(f"The term {term.name!r} cannot take the new data: {error}") from error
    if not np.isfinite(values).all():
        raise OptionError(f"The term {term.name!r} is undefined for some of the new rows.")
    return values


def _smooth(snapshot: Snapshot, term: Any, x: np.ndarray) -> Variable:
    """An HSGP on its fitted basis. A new build would centre the basis on the new rows."""
    weights = snapshot.model[f"{term.alias or term.name}_weights"]
    unit, x = term.maximum_distance if term.scale_predictors else 1, x.reshape(len(x), -1)
    if term.by_levels is None:
        return term.hsgp.prior_linearized((x - term.mean) / unit)[0] @ weights
    by = x[:, -1].astype(int)
    x = (x[:, :-1] - term.mean[by]) / unit
    return sum(
        (term.hsgp[level].prior_linearized(x)[0] * (by == k)[:, None]) @ weights[:, k]
        for k, level in enumerate(term.by_levels)
    )


def _blank_response(response: Any, frame: pd.DataFrame) -> None:
    """Valid values in place of the observed ones, without censoring, weights or own limits."""
    response.term = term = copy.copy(response.term)
    [part], old = term.components, term.data
    limited = response.is_truncated or response.is_constrained
    if (
        response.is_censored
        or response.is_weighted
        or (limited and np.ptp(old[:, 1:], axis=0).max() > 0)
    ):
        response.is_censored = response.is_weighted = False
        response.is_truncated = response.is_constrained = False
        old = old[:, 0]
    term.data = np.resize(old, (len(frame), *old.shape[1:]))
    if part.kind == "proportion":
        try:
            trials = part.eval_new_data(frame)
        except KeyError:
            trials = np.ones(len(frame), int)
        term.data = np.column_stack([0 * trials, trials])
    elif "Multinomial" in type(response.family).__name__:
        term.data = 0 * term.data + (np.arange(old.shape[1]) == 0)
        if part.var_names <= set(frame.columns):
            term.data[:, 0] = _evaluated(part, frame).sum(1)


def _built(
    snapshot: Snapshot, frame: pd.DataFrame, groups: bool
) -> tuple[Any, dict[str, Variable]]:
    from bambi.terms import OffsetTerm
    from formulae.utils import row_khatri_rao_sparse

    smooths = {}

    def moved(term: Any) -> Any:
        if hasattr(term, "group_index"):
            term.term = copy.copy(term.term)
            x = _evaluated(term.term.expr, frame).reshape(len(frame), *term.predictor.shape[1:])
            term.term.expr = copy.copy(term.term.expr)
            term.term.expr.data = x
            term.group_index = _group_index(term, frame) if groups else np.zeros(len(x), int)
            columns = x.reshape(len(x), -1)
            term.data = row_khatri_rao_sparse(columns, term.group_index, len(term.groups))
        elif hasattr(term, "hsgp"):
            offset = object.__new__(OffsetTerm)
            offset.data = _smooth(snapshot, term, _evaluated(term.term, frame))
            smooths[term.alias or term.name] = offset.data
            return offset
        else:
            term.data = _evaluated(term.term, frame).reshape(len(frame), *term.data.shape[1:])
        return term

    model = with_terms(snapshot.formula, moved)
    model.center_predictors, model.potentials = False, None
    _blank_response(model.response_term, frame)
    model.build()
    return model, smooths


def new_frame(snapshot: Snapshot, frame: Any, groups: bool) -> Rows:
    """Without `groups`, the rows need not say which group they are in."""
    return _rows(snapshot, snapshot.frame if frame is None else frame, groups)[0]


def _rows(snapshot: Snapshot, frame: Any, groups: bool) -> tuple[Rows, Variable]:
    """With the linear predictor."""
    try:
        frame = pd.DataFrame(frame)
    except ValueError as error:
        raise OptionError(f"`data` must be a DataFrame for a Bambi model: {error}") from None
    needed, count = _columns(snapshot, groups), len(frame)
    if absent := [name for name in needed if name not in frame]:
        raise OptionError(f"`data` has no column {listing(map(repr, absent))}.")
    if (gaps := [name for name in needed if frame[name].isna().any()]) or not count:
        raise OptionError(
            f"`data` has no value of {listing(map(repr, gaps or needed))} in some row."
        )
    # Bambi squeezes a single row away.
    rows = frame.iloc[[0, 0]] if count == 1 else frame
    model, smooths = _built(snapshot, rows.reset_index(drop=True), groups)
    built = model.backend.model
    # The fit's intercept is already for predictors that are not centred.
    copies = {rv: snapshot.free[rv.name] for rv in built.free_RVs}
    copies |= {built[name]: snapshot.values[name] for name in snapshot.centring}
    copies |= {rv: rv for rv in snapshot.free.values()}
    [response], predictor = (
        built.observed_RVs,
        model.backend.components[model.family.likelihood.parent],
    )
    names = [each.name for each in built.deterministics]
    graphs = [response, pt.as_tensor(predictor.output), *built.deterministics]
    observed, eta, *graphs = rebuild(graphs, copies)
    dims = snapshot.model.named_vars_to_dims | built.named_vars_to_dims
    deterministics = {name: snapshot.model[name] for name in snapshot.deterministics}
    for name, graph in (dict(zip(names, graphs, strict=True)) | smooths).items():
        deterministics[name] = graph[:1] if count == 1 and ROW in dims.get(name, ()) else graph
    if family_of(observed) == CATEGORICAL:  # an ordinal model's own `p` is cumulative
        part = model.parameters[model.family.likelihood.parent]
        deterministics[part.alias or part.name] = observed.owner.inputs[-1][:count]
    index = frame.index if frame.index.is_unique and frame.index.nlevels == 1 else range(count)
    labels = Labels(dims, snapshot.model.coords | built.coords | {ROW: index})
    shapes = {response.name: np.shape(built.rvs_to_values[response].data)}
    covariates = {name: frame[name].to_numpy() for name in needed}
    found = Rows(deterministics, {response.name: observed}, shapes, labels, covariates)
    return replace(found, kept=1 if count == 1 else None), eta


def factor_levels(snapshot: Snapshot) -> dict[str, list[Any]]:
    """The columns that the common terms read as factors."""
    parts = [p for term in common_terms(snapshot.formula).values() for p in term.term.components]
    names = {name for part in parts if part.kind == "categoric" for name in part.var_names}
    frame = snapshot.frame
    return {n: list(frame[n].drop_duplicates().sort_values()) for n in frame.columns if n in names}


def marginal_means(snapshot: Snapshot, factors: list[str]) -> tuple[Rows, Variable]:
    """The linear predictor in each cell of the factors, over an even grid of the other factors.

    Numbers are at their means, as in the least-squares means of Searle, Speed and Milliken (1980).
    """
    levels: Mapping[str, list[Any]] = factor_levels(snapshot)
    levels = {**{name: levels[name] for name in factors}, **levels}
    if math.prod(map(len, levels.values())) > LARGEST_GRID:
        raise ModelError(
            f"The factors have more than {LARGEST_GRID:,} combinations to average over. Use "
            "`fit.contrast` with the rows that you want to compare."
        )
    grid = pd.DataFrame(itertools.product(*levels.values()), columns=list(levels))
    for name in _columns(snapshot, False):
        if name not in grid:
            column = snapshot.frame[name]
            grid[name] = column.mean() if pd.api.types.is_numeric_dtype(column) else column.iloc[0]
    rows, eta = _rows(snapshot, grid, False)
    if eta.type.ndim != 1:
        raise ModelError(f"The model has several linear predictors to compare {factors} in.")
    return rows, eta.reshape((math.prod(len(levels[name]) for name in factors), -1)).mean(1)


def group_effects(snapshot: Snapshot) -> set[str]:
    """The variables that have a value for each group. A smooth's weights are shared by all."""
    dims = snapshot.model.named_vars_to_dims
    return {n for n in snapshot.free if any(d.endswith("__factor_dim") for d in dims.get(n, ()))}
