"""What information criteria count: identified parameters, and observations."""

import numpy as np

from pymc_asymptotics.fitting.covariance.units import data_terms
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.search import Solution
from pymc_asymptotics.model import families
from pymc_asymptotics.model.weights import are_counts, observed_weights
from pymc_asymptotics.numerics.optimize.classify import lasting_flat


def identified(fit: Solution) -> int:
    """The dimensions along which the likelihood is not flat. One on an edge counts, as in R."""
    problem, optimum, _ = fit
    return len(optimum.x) - lasting_flat(problem.objective, optimum, problem.space).shape[1]


def observations(problem: Problem) -> float:
    """Rows, or the values of one series; a whole-number weight counts that many times."""
    snapshot, count = problem.snapshot, 0.0
    if not snapshot.observed:  # a potential shows its rows only if it has not summed them
        sizes = (
            [np.prod(s) for s in data_terms(problem).shapes.values()]
            if problem.density.data_names
            else []
        )
        return float(sum(sizes)) if sum(sizes) > 1 else np.nan
    weights = observed_weights(snapshot) if problem.target == "likelihood" else {}
    for name in snapshot.observed:
        shape, event = (
            snapshot.shapes[name],
            getattr(snapshot.unmasked(name).owner.op, "ndim_supp", 0),
        )
        rows = shape[: len(shape) - event] if snapshot.family(name) != families.PARTIAL else shape
        if name in weights and are_counts(weights[name]):
            count += np.broadcast_to(weights[name], rows).sum()
        else:
            count += np.prod(rows if np.prod(rows) > 1 else shape)
    return float(count)
