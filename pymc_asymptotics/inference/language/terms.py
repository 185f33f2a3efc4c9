"""From a parsed expression to a graph of a model's quantities."""

import difflib
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_asymptotics.errors import HypothesisError
from pymc_asymptotics.inference.language.syntax import Node, Parser, mistake
from pymc_asymptotics.model.labels import Labels

MAX_EQUATIONS = 5000
FUNCTIONS: dict[str, Any] = {
    "exp": pt.exp,
    "log": pt.log,
    "log10": pt.log10,
    "sqrt": pt.sqrt,
    "abs": pt.abs,
    "logit": lambda p: pt.log(p) - pt.log1p(-p),
    "invlogit": pt.sigmoid,
    "expit": pt.sigmoid,
    "sin": pt.sin,
    "cos": pt.cos,
    "tanh": pt.tanh,
    "sum": pt.sum,
    "mean": pt.mean,
}


def _product(*factors: Variable) -> Variable:
    """By halves, since the gradient of one product of n factors has n * n of them."""
    half = len(factors) // 2
    return _product(*factors[:half]) * _product(*factors[half:]) if half else factors[0]


OPERATORS: dict[str, Any] = {
    "+": pt.add,
    "*": _product,
    "**": pt.pow,
    "negate": pt.neg,
    "invert": pt.reciprocal,
}
POSITION = re.compile(r"[-+]?[0-9]{1,9}")
SLICE = re.compile(r"(-?[0-9]{1,9})?\s*:\s*(-?[0-9]{1,9})?")


@dataclass(frozen=True)
class Term:
    graph: Variable
    shape: tuple[int, ...]


def _close(word: str, choices: Iterable[str]) -> str:
    choices = [choice for choice in list(choices)[:500] if len(choice) < 200]
    lowered = {choice.lower(): choice for choice in choices}
    near = [
        lowered[each] for each in difflib.get_close_matches(word[:200].lower(), lowered, 3, 0.5)
    ]
    near += [choice for choice in choices if word and word in choice and choice not in near][:3]
    if near:
        return f"Did you mean {' or '.join(map(repr, near))}?"
    return f"The choices are {', '.join(map(repr, choices[:12]))}{', ...' * (len(choices) > 12)}."


class Scope(ABC):
    """What the names in a text stand for."""

    names: Sequence[str]
    labels: Labels
    observed: Container[str] = ()

    @abstractmethod
    def term(self, name: str) -> Term: ...

    def refusal(self, name: str, positions: np.ndarray) -> str | None:
        """Why these elements cannot be used, if they cannot."""
        return None


class Builder:
    """Builds the terms of one text."""

    def __init__(self, scope: Scope, text: str) -> None:
        self.scope, self.parser = scope, Parser(text)
        self.names = {unicodedata.normalize("NFC", name): name for name in scope.names}

    def fail(self, node: Node, message: str) -> HypothesisError:
        return mistake(self.parser.text, node.at, message)

    def build(self, node: Node) -> Term:
        if node.kind == "number":
            if not np.isfinite(value := float(node.text)):
                raise self.fail(node, "This number is too large.")
            return Term(pt.constant(value, dtype="float64"), ())
        if node.kind == "name":
            return self._variable(node)
        if node.kind == "call" and node.text not in FUNCTIONS:
            raise self.fail(
                node, f"There is no function {node.text!r}. {_close(node.text, FUNCTIONS)}"
            )
        terms = [self.build(child) for child in node.children]
        function = FUNCTIONS[node.text] if node.kind == "call" else OPERATORS[node.kind]
        shape = () if node.text in ("sum", "mean") else self.common_shape(node, terms)
        return Term(function(*(term.graph for term in terms)), shape)

    def common_shape(self, node: Node, terms: list[Term]) -> tuple[int, ...]:
        try:
            shape = np.broadcast_shapes(*{term.shape for term in terms})
        except ValueError:
            shapes = " and ".join(map(str, dict.fromkeys(term.shape for term in terms)))
            raise self.fail(node, f"Shapes {shapes} do not match.") from None
        if np.prod(shape) > 1000 * MAX_EQUATIONS:
            raise self.fail(node, f"Shape {shape} is too large.")
        return shape

    def _variable(self, node: Node) -> Term:
        scope, name = self.scope, self.names.get(node.text)
        if name is None and node.text in ("inf", "pi") and node.index is None:
            return Term(pt.constant(np.inf if node.text == "inf" else np.pi, dtype="float64"), ())
        if name is None:
            what = "observed data" if node.text in scope.observed else "not in the model"
            raise self.fail(node, f"{node.text!r} is {what}. {_close(node.text, self.names)}")
        graph, shape = (whole := scope.term(name)).graph, whole.shape
        positions = np.arange(int(np.prod(shape))).reshape(shape)
        if node.index is not None:
            axes = scope.labels.axes(name, shape)
            if len(node.index) > len(axes):
                takes = f"{len(axes)} label{'s' * (len(axes) != 1)}"
                hint = " Quote a label that has a comma." * bool(axes)
                raise self.fail(node, f"{name!r} has shape {shape}, so it takes {takes}.{hint}")
            pairs = zip(node.index, axes.items(), strict=False)
            positions = positions[
                tuple(self._position(node, name, label, *axis) for label, axis in pairs)
            ]
        if not np.size(positions):
            raise self.fail(node, f"This picks no element of {name!r}.")
        if reason := scope.refusal(name, positions):
            raise self.fail(node, reason)
        picked = (
            pt.cast(graph, "float64").ravel()[positions] if shape else pt.cast(graph, "float64")
        )
        return Term(picked, np.shape(positions))

    def _position(
        self, node: Node, name: str, label: str, dim: str, index: pd.Index
    ) -> int | slice:
        quoted = len(label) > 1 and label[0] == label[-1] == "`"
        label = label[1:-1] if quoted else label
        matches = _matches(label, index)
        if len(matches) == 1:
            return int(matches[0])
        if len(matches):
            raise self.fail(node, f"{label!r} labels {len(matches)} elements of {name!r}.")
        by_label_only = index.dtype.kind in "iu" and not dim.startswith(f"{name}_dim_")
        if not quoted and (ends := SLICE.fullmatch(label)):
            if by_label_only and any(ends.groups()) and not index.equals(pd.RangeIndex(len(index))):
                raise self.fail(
                    node, f"The coordinates of {dim!r} are integers, so a slice is ambiguous."
                )
            return slice(*(end and int(end) for end in ends.groups()))
        if not quoted and not by_label_only and POSITION.fullmatch(label):
            if -len(index) <= int(label) < len(index):
                return int(label)
            raise self.fail(
                node, f"{name!r} has {len(index)} elements along {dim!r}, counted from 0."
            )
        choices = index[:500].astype(str)
        raise self.fail(node, f"{label!r} is not a label of {name!r}. {_close(label, choices)}")


def _matches(label: str, index: pd.Index) -> np.ndarray:
    if index.dtype.kind in "iuf":
        number = pd.to_numeric(label[:40], errors="coerce") if label.isascii() else np.nan
        exact = index.dtype.kind != "f" or not POSITION.fullmatch(label) or number in index
        return np.flatnonzero((index == number) & exact)
    texts = pd.Index(index.astype(str)).str.normalize("NFC")
    found = np.flatnonzero(texts == label)
    if not len(found):
        found = np.flatnonzero(texts.str.strip() == label.strip())
    if (
        not len(found)
        and isinstance(index, pd.DatetimeIndex)
        and re.match(r"\d{4}-\d\d-\d\d", label)
    ):
        found = np.flatnonzero(
            index.tz_localize(None) == pd.to_datetime(label[:40], errors="coerce")
        )
    return found


def expression(scope: Scope, text: str) -> tuple[Builder, Node, Term]:
    """An expression, or a variable's bare name however odd."""
    builder = Builder(scope, text)
    whole = builder.parser.text in builder.names
    node = Node("name", 0, builder.parser.text) if whole else builder.parser.expression()
    return builder, node, builder.build(node)
