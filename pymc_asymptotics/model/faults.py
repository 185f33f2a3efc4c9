"""Which part of a model is to blame when its log-density cannot be evaluated or maximised."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import AsymptoticsError, ModelError
from pymc_asymptotics.graph.evaluate.program import evaluate
from pymc_asymptotics.graph.rebuild import without_labels
from pymc_asymptotics.model.density import Density, Target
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
    graphs = snapshot.deterministics | snapshot.log_densities | snapshot.deferred_densities
    graphs |= snapshot.potentials
    for name, graph in graphs.items():
        try:
            evaluate(without_labels([graph]), point)
        except SHAPE_ERRORS as error:
            raise ModelError(
                f"{name!r} cannot be evaluated: {str(error).rstrip('.')}. Check that its indices "
                "are in range, and that its data and predictors have matching shapes, also after "
                "any `pm.set_data`."
            ) from error


def too_few_rows(density: Density) -> str:
    """The commonest reason for there being no maximum, as a sentence, where it applies."""
    snapshot = density.snapshot
    rows = sum(map(snapshot.size, snapshot.observed))
    if snapshot.potentials or not 0 < rows < density.size:
        return ""
    values = f"{rows:,} observed value{'s' * (rows > 1)}"
    return f"The model has {density.size:,} parameters and only {values}."


def _non_finite_input(snapshot: Snapshot, term: Variable) -> str | None:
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


def blame_terms(density: Density, target: Target, x: np.ndarray) -> None:
    terms = {
        name: term for (part, name), term in density.terms(target).items() if part == "density"
    }
    values = density.context().program(list(terms.values()))(
        x, *[density.latent_start] * bool(density.latents)
    )
    faults = {name: ~np.isfinite(term) for name, term in zip(terms, values, strict=True)}
    faults = {name: bad for name, bad in faults.items() if bad.any()}
    if not faults and density.latents:
        return
    if not faults:
        raise ModelError(
            "The log-density has no finite derivative at the start or anywhere tried around it. "
            "Pass `initvals=` at which it has one."
        )
    snapshot, places = density.snapshot, []
    for name, bad in faults.items():
        places.append(repr(name))
        y = snapshot.observations.get(name)
        if y is not None and y.shape == bad.shape and y.ndim:
            first = np.argwhere(bad)[0]
            places[-1] += (
                f" (at {bad.sum()} of {y.size} values, first {y[*first]:g} at {first.tolist()})"
            )
    name = next(iter(faults))
    if source := _non_finite_input(snapshot, terms[name]):
        advice = f"{name!r} reads {source}. Drop or fill in such values"
    elif name in snapshot.observed:
        advice = "Check that the data are finite and lie in the distribution's support"
    elif name in snapshot.free:
        advice = f"Check that the arguments of the prior on {name!r} are valid"
    else:
        advice = f"Check that some values of the parameters make {name!r} finite"
    raise ModelError(
        f"The log-density of {listing(places)} is not finite at the start, or anywhere tried "
        f"around it. {advice}, or pass `initvals=`."
    )
