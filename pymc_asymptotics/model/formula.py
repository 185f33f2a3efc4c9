"""A Bambi model's terms: kept apart from the user's namespace, and built again with changes."""

import copy
import re
from collections.abc import Callable, Collection
from typing import Any

import pandas as pd


def _closed(term: Any, columns: Collection[str]) -> Any:
    """A formula's term that keeps only the names it uses. Bambi's hold all of the caller's."""
    term = copy.copy(term)
    if hasattr(term, "factor"):
        term.expr, term.factor = _closed(term.expr, columns), _closed(term.factor, columns)
    elif hasattr(term, "components"):
        term.components = [copy.copy(each) for each in term.components]
        for call in (each for each in term.components if getattr(each, "env", None)):
            known, words = call.env.namespace, set(re.findall(r"[^\W\d]\w*", call.name))
            used = {word: known[word] for word in words if word in known and word not in columns}
            call.env = type(call.env)([used])
    return term


def with_terms(model: Any, change: Callable[[Any], Any]) -> Any:
    """An unbuilt copy. `change` gets a copy of each term, and returns its replacement or None."""
    model = copy.copy(model)
    model.backend, model.scaler, model.built = None, None, False
    model._components = {name: copy.copy(part) for name, part in model.parameters.items()}
    model._response_component = response = copy.copy(model._response_component)
    response.term = copy.copy(response.term)
    for part in (*model.parameters.values(), response):
        part.spec = part.design = part.response = None
    for part in model.conditional_parameters.values():
        terms = {name: change(copy.copy(term)) for name, term in part.terms.items()}
        part.terms = {name: term for name, term in terms.items() if term is not None}
    return model


def detached(model: Any, frame: pd.DataFrame) -> Any:
    """What later changes to the model cannot reach, and what pickles."""

    def closed(term: Any) -> Any:
        term.term = _closed(term.term, frame.columns)
        return term

    model = with_terms(model, closed)
    model.data, closed(model.response_term)._response = frame, None
    return model


def common_terms(model: Any) -> dict[str, Any]:
    """Those with coefficients, other than intercepts, for all the family's parameters."""
    parts = model.conditional_parameters.values()
    return {term.name: term for part in parts for term in part.common_terms.values()}


def containing(model: Any, term: Any) -> list[Any]:
    """The interactions that a term is part of."""
    own = {each.name for each in term.term.components}
    return [
        other
        for other in common_terms(model).values()
        if other.prefix == term.prefix and own < {each.name for each in other.term.components}
    ]
