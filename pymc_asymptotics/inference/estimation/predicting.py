"""Estimates and confidence limits for Deterministics and for the means of observed variables."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from pymc_asymptotics.errors import AsymptoticsError, ModelError, OptionError
from pymc_asymptotics.fitting import options
from pymc_asymptotics.graph.compat import MONOTONE, SELECTING, op_name
from pymc_asymptotics.graph.context import Context, vector
from pymc_asymptotics.graph.rebuild import rebuild
from pymc_asymptotics.inference.estimation.estimands import Estimands
from pymc_asymptotics.inference.estimation.intervals import Intervals
from pymc_asymptotics.inference.estimation.new_observations import predictive_limits
from pymc_asymptotics.inference.estimation.prediction import Prediction
from pymc_asymptotics.objectives.outputs import Outputs


def _before_link(estimands: Estimands, graph: Variable) -> Variable:
    """The variable of which each element is a monotone function, as a mean is of its predictor."""
    while (node := graph.owner) and len(varying := [*filter(estimands.varies, node.inputs)]) == 1:
        name = op_name(node)
        first = name in {*SELECTING, "TrueDiv"} and varying[0] is node.inputs[0]
        if not (first or name in MONOTONE) or not varying[0].type.dtype.startswith("float"):
            break
        [graph] = varying
    return graph


class Predictor:
    """Each result is the rows estimate, se, lower and upper, and then the variable's own axes."""

    def __init__(self, intervals: Intervals, estimands: Estimands, ci_prob: float) -> None:
        self.intervals, self.estimands, self.ci_prob = intervals, estimands, ci_prob
        self._known: dict[Variable, np.ndarray] = {}

    def _wald(self, name: str, graph: Variable) -> np.ndarray:
        if graph not in self._known:
            outputs, like = self.estimands.outputs({name: graph}), None
            if self.estimands.reads_effects(graph):  # an average has the range of one value
                typical = self.estimands.having("typical")
                like = typical.outputs({name: typical.graph(name)})
            estimate, se = self.intervals.source.estimated(outputs)
            pivot = self.intervals.pivot(outputs, estimate, se)
            rows = np.vstack(
                [estimate, se, self.intervals.wald(outputs, pivot, self.ci_prob, like)[:2]]
            )
            self._known[graph] = rows.reshape(4, *outputs.shapes[name])
        return self._known[graph]

    def confidence(self, name: str) -> np.ndarray:
        """Limits are found before the link, as R's are, so they keep their digits at its ends."""
        with (estimands := self.estimands).checked(name) as graph:
            if estimands.reads_effects(graph) or (inner := _before_link(estimands, graph)) is graph:
                return self._wald(name, graph)
            rows = self._wald(name, inner)
            x = vector(rows[0].size)
            [outer] = rebuild([graph], {inner: x.reshape(rows.shape[1:]).astype(inner.type.dtype)})
            link = Outputs(
                Context({x: rows[0].ravel()}, estimands.snapshot.data | estimands.start),
                {name: outer},
                x,
            )
            estimate, se, *limits = rows.reshape(4, -1)
            found = link.flat(estimate), np.abs(link.slopes((estimate,), se))
            return np.array([*found, *np.sort(link.flat(np.array(limits)), 0)]).reshape(
                4, *link.shapes[name]
            )


def predict(
    intervals: Intervals,
    estimands: Estimands,
    var_names: Sequence[str] | None,
    interval: str,
    ci_prob: float,
    random_seed: Any,
) -> Prediction:
    options.one_of("interval", interval, ["confidence", "prediction"])
    rows, rng = estimands.rows, options.generator(random_seed)
    predictor = Predictor(intervals, estimands, options.probability("ci_prob", ci_prob))
    every = [*rows.responses, *rows.deterministics]
    names = every if var_names is None else options.names("var_names", var_names, estimands.names)
    found, notes, observed, errors = {}, [], [], list[AsymptoticsError]()
    for name in names:
        try:
            found[name] = predictor.confidence(name)
        except (ModelError, OptionError) as error:
            # Unasked for, a residual or the like need not stop the rest; bad data for a mean must.
            if var_names is not None or (name in rows.responses and isinstance(error, OptionError)):
                raise
            errors.append(error)
            notes.append(f"Left out: {error}")
            continue
        if interval == "prediction" and name in rows.responses:
            limits = predictive_limits(intervals, estimands, name, predictor.ci_prob, rng)
            found[name] = np.array([found[name][0], *limits])
            observed.append(name)
    if not found:
        raise errors[0] if errors else ModelError("The model has no quantity to predict.")
    estimate, se, lower, upper = (
        rows.labels.dataset({name: x[k] for name, x in found.items()}) for k in range(4)
    )
    latent = estimands.latent if estimands.effects else ""
    return Prediction(
        estimate,
        se,
        lower,
        upper,
        latent,
        tuple(observed),
        predictor.ci_prob,
        tuple(notes),
        dict(rows.covariates),
    )
