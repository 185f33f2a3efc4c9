"""Weights on the rows of a likelihood: counts of equal records, or sampling weights."""

import copy

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.random.op import RandomVariable

from pymc_asymptotics.graph.compat import log_density_of
from pymc_asymptotics.graph.evaluate.program import evaluate
from pymc_asymptotics.graph.sums import maker, unpadded
from pymc_asymptotics.model.snapshot import Snapshot
from pymc_asymptotics.model.stable import keep_digits

MOST_RECORDS = 10**6  # beyond which one simulated data set is too large to refit


def weight_in(snapshot: Snapshot, term: Variable) -> Variable | None:
    """The data by which a PyMC log-density is multiplied, as in Bambi's `weighted`."""
    factors = term.owner.inputs if maker(term) == "Mul" else []
    variables = set(snapshot.values.values())
    for weight, density in (factors, factors[::-1]) if len(factors) == 2 else ():
        if is_log_probability(density) and variables.isdisjoint(ancestors([weight])):
            return weight if (evaluate([weight], snapshot.data)[0] >= 0).all() else None
    return None


def is_log_probability(term: Variable) -> bool:
    """Whether it comes straight from `pm.logp`, `pm.logcdf` or `pm.logccdf`."""
    name = maker(term := unpadded(term))
    if name == "CheckParameterValue" or str(term.name).endswith(("logprob", "logcdf", "logccdf")):
        return True
    choices = term.owner.inputs[name == "Switch" :] if name in ("Log1mexp", "Switch") else []
    return bool(choices) and all(map(is_log_probability, choices))


def are_counts(weights: np.ndarray) -> bool:
    return bool(np.all(weights == np.round(weights)))


def observed_weights(snapshot: Snapshot) -> dict[str, np.ndarray]:
    """By observed variable. Zeros and ones only choose rows, and do not count as weights."""
    graphs = {n: weight_in(snapshot, snapshot.log_densities[n]) for n in snapshot.observed}
    found = {n: evaluate([g], snapshot.data)[0] for n, g in graphs.items() if g is not None}
    return {name: w for name, w in found.items() if not np.isin(w, (0, 1)).all()}


def as_records(snapshot: Snapshot) -> Snapshot:
    """With each row repeated as often as its weight says; the same snapshot if that cannot be."""
    weights = observed_weights(snapshot)
    plain = {name: _unweighted(snapshot.observed[name]) for name in weights}
    usable = (
        plain[name] is not None
        and are_counts(w)
        and w.sum() <= MOST_RECORDS
        and w.shape == snapshot.shapes[name][:1] == snapshot.shapes[name]
        for name, w in weights.items()
    )
    if not weights or len(snapshot.observed) > 1 or snapshot.potentials or not all(usable):
        return snapshot
    [(name, counts)] = weights.items()
    node, rows = plain[name].owner, np.repeat(np.arange(len(counts)), counts.astype(int))
    arguments = [p if p.type.broadcastable[0] else p[rows] for p in node.op.dist_params(node)]
    rv = node.op(*arguments, size=rows.shape, rng=node.inputs[0], name=name)
    value, y = rv.type(name), snapshot.observations[name][rows]
    density = log_density_of(rv.owner.op, value, *snapshot.in_values(rv.owner.inputs))
    parameters = [snapshot.values[n] for n in snapshot.free if not snapshot.is_discrete(n)]
    records = copy.copy(snapshot)
    records.observed, records.rvs = {name: rv}, snapshot.rvs | {name: rv}
    records.observations, records.shapes = {name: y}, snapshot.shapes | {name: y.shape}
    records.values = snapshot.values | {name: value}
    records.data = {v: x for v, x in snapshot.data.items() if v is not snapshot.values[name]}
    records.data[value] = y
    records.log_densities = snapshot.log_densities | keep_digits({name: density}, parameters)
    return records


def _unweighted(rv: Variable) -> Variable:
    """The distribution that a `CustomDist` draws from, or None if that is not a plain one."""
    op = rv.owner.op
    if not hasattr(op, "inner_outputs"):
        return None
    given = dict(zip(op.inner_inputs, rv.owner.inputs, strict=True))
    for node in toposort(op.inner_outputs):  # a frozen graph, whose nodes cannot be cloned
        made = node.op.make_node(*(given.get(v, v) for v in node.inputs))
        given |= zip(node.outputs, made.outputs, strict=True)
    inner = given[op.inner_outputs[rv.index]]
    return inner if isinstance(inner.owner.op, RandomVariable) else None
