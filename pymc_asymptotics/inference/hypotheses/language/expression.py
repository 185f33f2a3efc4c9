"""From a parsed hypothesis to a graph of the model's parameters."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import HypothesisError, ModelError
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.graph.derivatives import flatten
from pymc_asymptotics.graph.sparsity.pattern import dependencies
from pymc_asymptotics.inference.hypotheses.angles import unwound
from pymc_asymptotics.inference.hypotheses.language.syntax import Node, Parser, mistake
from pymc_asymptotics.objectives.constrained.equations import Equations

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


class Builder:
    """Builds the terms of one text."""

    def __init__(self, problem: Problem, text: str) -> None:
        self.problem, self.parser = problem, Parser(text)
        self.names = {
            unicodedata.normalize("NFC", name): name for name in problem.density.quantities
        }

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
        problem, name = self.problem, self.names.get(node.text)
        if name is None and node.text in ("inf", "pi") and node.index is None:
            return Term(pt.constant(np.inf if node.text == "inf" else np.pi, dtype="float64"), ())
        if name is None:
            what = "observed data" if node.text in problem.snapshot.observed else "not in the model"
            raise self.fail(node, f"{node.text!r} is {what}. {_close(node.text, self.names)}")
        graph, shape = problem.density.quantities[name], problem.quantities.shapes[name]
        positions = np.arange(int(np.prod(shape))).reshape(shape)
        if node.index is not None:
            axes = problem.snapshot.labels.axes(name, shape)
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
        if name in problem.density.omitted or self._reads_latents(graph, positions):
            raise self.fail(
                node,
                f"{name!r} is, or depends on, a latent variable, which is integrated out. Test "
                "its scale instead, or make it a parameter with `pma.wrap(model, latent=[...])`.",
            )
        picked = (
            pt.cast(graph, "float64").ravel()[positions] if shape else pt.cast(graph, "float64")
        )
        return Term(picked, np.shape(positions))

    def _reads_latents(self, graph: Variable, positions: np.ndarray) -> bool:
        if not self.problem.density.latents:
            return False
        schedule = self.problem.context().trace([graph.ravel()[np.ravel(positions)]])
        return bool(len(dependencies(schedule, [1])[0].columns()))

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


def _difference(builder: Builder, node: Node, left: Term, right: Term) -> Variable:
    """An infinite value is the edge at which the reciprocal is zero."""
    builder.common_shape(node, [left, right])
    for finite, other in ((left, right), (right, left)):
        if np.all(np.isposinf(getattr(other.graph, "data", 0))):
            return 1 / finite.graph
    return left.graph - right.graph


def equations_of(problem: Problem, h0: Any) -> tuple[str, Variable]:
    """A hypothesis in words, and lhs - rhs of all its equations as one vector."""
    if isinstance(h0, str):
        builder = Builder(problem, h0)
        pairs = builder.parser.equations()
        parts = [_difference(builder, b, builder.build(a), builder.build(b)) for a, b in pairs]
        return " ".join(h0.split()), flatten(parts)
    if not isinstance(h0, Mapping) or not h0:
        raise HypothesisError(
            "A hypothesis is a text such as 'beta[age] = 0' or a dict such as {'beta': 0}, "
            f"not {type(h0).__name__ if h0 != {} else 'an empty dict'}."
        )
    words, parts = [], []
    for key, value in h0.items():
        if not isinstance(text := getattr(key, "name", key), str):
            raise HypothesisError(f"A key must be a name or a model variable, not {key!r}.")
        builder, node, left = _side(problem, text)
        if isinstance(value, str):
            right = _side(problem, value)[2]
        else:
            right = _number(problem, text, value, left)
            value = np.array2string(
                right.graph.data, threshold=8, separator=", ", formatter={"float": "{:g}".format}
            )
        words.append(f"{text} = {value}")
        parts.append(_difference(builder, node, left, right))
    return ", ".join(words), flatten(parts)


def _number(problem: Problem, name: str, value: Any, left: Term) -> Term:
    if isinstance(value, pd.Series) and name in problem.density.quantities and len(left.shape) == 1:
        value = value.reindex(*problem.snapshot.labels.axes(name, left.shape).values())
    try:
        value = np.asarray(value, float)
    except OverflowError, TypeError, ValueError:
        value = np.array(np.nan)
    if np.isnan(value).any() or not value.size:
        raise HypothesisError(f"The value for {name!r} must be a number, or one for each element.")
    return Term(pt.constant(value), value.shape)


def _side(problem: Problem, text: str) -> tuple[Builder, Node, Term]:
    """An expression, or a variable's bare name however odd."""
    builder = Builder(problem, text)
    whole = builder.parser.text in builder.names
    node = Node("name", 0, builder.parser.text) if whole else builder.parser.expression()
    return builder, node, builder.build(node)


def scalar_of(problem: Problem, target: Any) -> tuple[str, Variable]:
    """One number, as a vector of length one."""
    text = getattr(target, "name", target)
    if not isinstance(text, str):
        raise HypothesisError(f"The target must be a text such as 'beta[age]', not {target!r}.")
    builder, node, term = _side(problem, text)
    if np.prod(term.shape) != 1:
        raise builder.fail(
            node, f"A profile is of one number, and this has shape {term.shape}. Index it."
        )
    return text.strip(), flatten([term.graph])


def require_continuous(problem: Problem) -> None:
    if problem.state:
        raise ModelError(
            f"Tests and profiles need continuous parameters, and {listing(problem.state)} is "
            "discrete. Fix it with `pm.do`, or compare its states with `pma.laplace`."
        )


def equations_from(problem: Problem, graph: Any) -> Equations:
    require_continuous(problem)
    density = problem.density
    graph = unwound(graph) if density.circular.any() else graph
    context = problem.context().fixing({density.u: density.latent_start})
    [size] = context.trace([graph]).outputs[0].shape or (0,)
    if size > MAX_EQUATIONS:
        raise HypothesisError(
            f"The hypothesis is {size:,} equations; the limit is {MAX_EQUATIONS:,}."
        )
    return Equations(context, graph, density.theta, _typical_steps(problem))


def _typical_steps(problem: Problem) -> np.ndarray:
    """A prior sd, unless that is so vague that a step of it would saturate the likelihood."""
    curvature = np.abs(np.diag(problem.objective.hessian(problem.start())))
    capped = np.fmin(problem.prior_width, 20 / np.sqrt(curvature + 1e-300))
    return np.where(problem.space.logarithmic | (capped == 0), problem.prior_width, capped)
