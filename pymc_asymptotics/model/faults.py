"""Which part of a model is to blame when its log-density cannot be evaluated or maximised."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_asymptotics.errors import AsymptoticsError, ModelError, NoMaximumError
from pymc_asymptotics.graph.program import evaluate
from pymc_asymptotics.graph.rebuild import without_labels
from pymc_asymptotics.model.snapshot import Snapshot

SHAPE_ERRORS = (IndexError, ValueError, AssertionError)


@contextmanager
def blaming_shapes(snapshot: Snapshot) -> Iterator[None]:
    """Turn an error that the model's own graphs raise into a `ModelError` that says where.

    They are only looked at after a failure, so a sound model pays nothing.
    """
    try:
        yield
    except SHAPE_ERRORS as error:
        if not isinstance(error, AsymptoticsError):
            _evaluate_each(snapshot)
        raise


def _evaluate_each(snapshot: Snapshot) -> None:
    point = snapshot.data | {snapshot.values[name]: x for name, x in snapshot.start.items()}
    graphs = snapshot.deterministics | snapshot.log_densities | snapshot.potentials
    for name, graph in graphs.items():
        try:
            evaluate(without_labels([graph]), point)
        except SHAPE_ERRORS as error:
            raise ModelError(
                f"{name!r} cannot be evaluated: {str(error).rstrip('.')}. Check that its indices "
                "are in range, and that its data and predictors have matching shapes, also after "
                "any `pm.set_data`."
            ) from error


@contextmanager
def blaming_size(snapshot: Snapshot, parameters: int) -> Iterator[None]:
    """Add the commonest reason for there being no maximum, where it applies."""
    try:
        yield
    except NoMaximumError as error:
        rows = sum(map(snapshot.size, snapshot.observed))
        if snapshot.potentials or not 0 < rows < parameters:
            raise
        counts = f"The model has {parameters:,} parameters and only {rows:,} observed value"
        raise NoMaximumError(f"{error} {counts}{'s' * (rows > 1)}.", error.findings) from None


def non_finite_input(snapshot: Snapshot, term: Variable) -> str | None:
    """In words, an array other than observations that a term reads, and that holds NaN or inf."""
    observed = {snapshot.values[name] for name in snapshot.observed}
    for test in (np.isnan, np.isinf):
        for variable in ancestors([term]):
            if variable.owner or variable in observed:
                continue
            x = np.asarray(snapshot.data.get(variable, getattr(variable, "data", None)))
            # A lone constant is as likely to be a bound, or part of the density's formula.
            if x.dtype.kind == "f" and x.size > 1 and test(x).any():
                first = np.argwhere(test(x))[0]
                source = repr(variable.name) if variable.name else f"an array of shape {x.shape}"
                return f"{source}, which has {x[*first]} at {first.tolist()}"
    return None
