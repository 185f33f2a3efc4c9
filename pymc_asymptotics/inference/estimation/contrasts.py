"""Tables of expressions in a fit's quantities, with single or simultaneous intervals."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from scipy.special import stdtr, stdtrit

from pymc_asymptotics.display.plots.intervals import plot_forest
from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import HypothesisError, OptionError, warn
from pymc_asymptotics.fitting import options
from pymc_asymptotics.fitting.latent_variance import latent_slopes
from pymc_asymptotics.graph.context import Context, vector
from pymc_asymptotics.graph.derivatives import flatten
from pymc_asymptotics.graph.rebuild import rebuild
from pymc_asymptotics.inference.estimation.estimands import Estimands, estimands_at, sliced
from pymc_asymptotics.inference.estimation.intervals import Intervals
from pymc_asymptotics.inference.language.terms import MAX_EQUATIONS, Scope, Term, expression
from pymc_asymptotics.model.labels import element_names
from pymc_asymptotics.model.new_frame import factor_levels, marginal_means
from pymc_asymptotics.numerics.largest_t import LargestT
from pymc_asymptotics.objectives.outputs import Outputs

AS_NORMAL = 1e5  # degrees of freedom


class Contrasts(pd.DataFrame):
    """A DataFrame of `estimate`, `se`, `df`, `lower`, `upper` and `p_value`, with a forest plot."""

    def plot(self, **kwargs: Any) -> Any:
        """Draw each row's interval, and return an ArviZ `PlotCollection`."""
        kind = "simultaneous" if self.attrs["adjust"] else "confidence"
        return plot_forest(f"{100 * self.attrs['ci_prob']:g}% {kind} intervals", self, **kwargs)


class Quantities(Scope):
    """Each variable is averaged before an expression is taken of it, so it gets a stand-in."""

    def __init__(self, estimands: Estimands) -> None:
        self.estimands, self.names, self.labels = estimands, estimands.names, estimands.rows.labels
        self.used: dict[str, tuple[Term, Variable]] = {}

    def term(self, name: str) -> Term:
        if name not in self.used:
            with self.estimands.checked(name) as graph:
                shape = self.estimands.evaluate(graph).shape
            self.used[name] = Term(pt.tensor(shape=shape, dtype="float64"), shape), graph
        return self.used[name][0]

    def outputs(self, graph: Variable) -> Outputs:
        pairs = self.used.values()
        if not any(self.estimands.reads_effects(own) for _, own in pairs):
            graphs = {term.graph: pt.cast(own, "float64") for term, own in pairs}
            return self.estimands.outputs({"contrast": rebuild([graph], graphs)[0]})
        x, pieces = sliced({term.graph: term.shape for term, _ in pairs})
        context = Context({x: np.ones(x.type.shape)}, {})
        then = Outputs(context, {"contrast": rebuild([graph], pieces)[0]}, x)
        return self.estimands.outputs({name: own for name, (_, own) in self.used.items()}, then)


def contrast(
    intervals: Intervals, estimands: Estimands, expressions: Any, adjust: Any, ci_prob: float
) -> Contrasts:
    texts = [expressions] if isinstance(expressions, str) else expressions
    try:
        named = list(texts.items() if isinstance(texts, Mapping) else ((x, x) for x in texts))
    except TypeError:
        named = []
    if not named or not all(isinstance(text, str) for _, text in named):
        raise HypothesisError(
            "A contrast is a text such as 'mu[high] - mu[low]', a list of them, or a dict of them "
            f"by label, not {expressions!r}."
        )
    scope, labels, graphs = Quantities(estimands), list[str](), []
    for label, text in named:
        _, node, term = expression(scope, text)
        _require_few(len(labels) + int(np.prod(term.shape)))
        whole = node.kind == "name" and node.index is None and node.text in scope.used
        axes = scope.labels.axes(node.text if whole else "", term.shape).values()
        labels += element_names(str(label).strip(), axes)
        graphs.append(term.graph)
    return _table(intervals, scope.outputs(flatten(graphs)), labels, adjust, ci_prob)


def pairwise(
    intervals: Intervals,
    name: Any,
    data: Any,
    coords: Any,
    latent: str,
    adjust: Any,
    ci_prob: float,
) -> Contrasts:
    source, name = intervals.source, getattr(name, "name", name)
    snapshot = source.wrapped.snapshot
    factors = factor_levels(snapshot) if snapshot.formula is not None and data is None else {}
    if set(parts := str(name).split(":")) <= set(factors):
        rows, means = marginal_means(snapshot, parts)
        elements = element_names(name, [pd.Index(factors[part]) for part in parts])
        scope = Quantities(Estimands(source, rows, "typical"))
        term = Term(vector(len(elements)), (len(elements),))
        scope.used[name] = term, scope.estimands.placed(means)
    else:
        scope = Quantities(estimands_at(source, data, coords, latent))
        [name] = options.names("name", [name], [*scope.names, *factors])
        term = scope.term(name)
        elements = scope.labels.elements(name, term.shape)
    if len(elements) < 2:
        raise OptionError(f"{name!r} has one element, so it has no pairs. Use `fit.contrast`.")
    _require_few(len(elements) * (len(elements) - 1) // 2)
    (first, second), values = np.triu_indices(len(elements), 1), term.graph.ravel()
    labels = [f"{elements[i]} - {elements[j]}" for i, j in zip(first, second, strict=True)]
    return _table(intervals, scope.outputs(values[first] - values[second]), labels, adjust, ci_prob)


def _require_few(count: int) -> None:
    if count > MAX_EQUATIONS:
        raise HypothesisError(
            f"That is {count:,} contrasts or more; the limit is {MAX_EQUATIONS:,}. For a value at "
            "each row, use `fit.predict`."
        )


def _joint_root(intervals: Intervals, outputs: Outputs) -> np.ndarray:
    """R with R'R in proportion to the estimates' covariance."""
    found, pool = intervals.pivots.estimate(outputs), intervals.source.pool
    root = np.vstack([found.jacobian, pool.root(outputs)]) if pool else found.jacobian
    if len(outputs.wrt) > 1:
        for piece in latent_slopes(outputs, found.problem.marginal.mode(found.optimum.x)):
            root = np.linalg.qr(np.vstack([root, piece[piece.any(1)]]), "r")
    return root


def _table(
    intervals: Intervals, outputs: Outputs, labels: list[str], adjust: Any, ci_prob: float
) -> Contrasts:
    options.one_of("adjust", adjust, [None, "simultaneous"])
    ci_prob = options.probability("ci_prob", ci_prob)
    pivot = intervals.pivot(outputs, *intervals.source.estimated(outputs))
    if (lost := ~np.isfinite(pivot.scale)).any():
        warn(
            f"{listing(np.array(labels)[lost])} has no standard error: it is undefined, on a "
            "boundary or not identified. See the fit's findings."
        )
    tested, df, levels = pivot.scale > 0, np.minimum(pivot.df, 1e15), np.full(len(labels), ci_prob)
    law = None
    if adjust and tested.sum() > 1:
        law = LargestT(_joint_root(intervals, outputs)[:, tested])
        levels[tested] = 1 - 2 * stdtr(df[tested], -law.isf(1 - ci_prob, df[tested]))
    rows = intervals.wald(outputs, pivot, levels)
    lower, upper, p_value = intervals.profiled(outputs, rows, float(levels.max()))
    if law:  # from the t that has each row's own p-value
        p_value[tested] = law.sf(stdtrit(df[tested], p_value[tested] / 2), df[tested])
    columns = {
        "estimate": pivot.centre,
        "se": pivot.scale,
        "df": np.where(pivot.df > AS_NORMAL, np.inf, pivot.df),
        "lower": lower,
        "upper": upper,
    }
    table = Contrasts(columns | {"p_value": p_value}, labels)
    if intervals.source.target != "likelihood":
        table["p_value"] = np.nan
    table.attrs = {"adjust": adjust, "ci_prob": ci_prob}
    return table
