"""From a hypothesis to equations in the model's parameters."""

from collections.abc import Mapping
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
from pymc_asymptotics.inference.language.syntax import Node
from pymc_asymptotics.inference.language.terms import (
    MAX_EQUATIONS,
    Builder,
    Scope,
    Term,
    expression,
)
from pymc_asymptotics.objectives.constrained.equations import Equations


@dataclass(frozen=True)
class Linear:
    """A hypothesis that `matrix` times the named parameters, laid end to end, is zero."""

    words: str
    names: tuple[str, ...]
    matrix: np.ndarray


class Parameters(Scope):
    """A hypothesis can be about the parameters and the Deterministics of them."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.names = problem, list(problem.density.quantities)
        self.labels, self.observed = problem.snapshot.labels, problem.snapshot.observed

    def term(self, name: str) -> Term:
        return Term(self.problem.density.quantities[name], self.problem.quantities.shapes[name])

    def refusal(self, name: str, positions: np.ndarray) -> str | None:
        problem = self.problem
        latent = name in problem.density.omitted
        if problem.density.latents and not latent:
            picked = problem.density.quantities[name].ravel()[np.ravel(positions)]
            latent = bool(len(dependencies(problem.context().trace([picked]), [1])[0].columns()))
        if not latent:
            return None
        return (
            f"{name!r} is, or depends on, a latent variable, which is integrated out. Test "
            "its scale instead, or make it a parameter with `pma.wrap(model, latent=[...])`."
        )


def _difference(builder: Builder, node: Node, left: Term, right: Term) -> Variable:
    """An infinite value is the edge at which the reciprocal is zero."""
    builder.common_shape(node, [left, right])
    for finite, other in ((left, right), (right, left)):
        if np.all(np.isposinf(getattr(other.graph, "data", 0))):
            return 1 / finite.graph
    return left.graph - right.graph


def equations_of(problem: Problem, h0: Any) -> tuple[str, Variable]:
    """A hypothesis in words, and lhs - rhs of all its equations as one vector."""
    if isinstance(h0, Linear):
        return h0.words, pt.dot(
            h0.matrix, flatten([problem.density.quantities[n] for n in h0.names])
        )
    if isinstance(h0, str):
        builder = Builder(Parameters(problem), h0)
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
        builder, node, left = expression(Parameters(problem), text)
        if isinstance(value, str):
            right = expression(Parameters(problem), value)[2]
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


def scalar_of(problem: Problem, target: Any) -> tuple[str, Variable]:
    """One number, as a vector of length one."""
    text = getattr(target, "name", target)
    if not isinstance(text, str):
        raise HypothesisError(f"The target must be a text such as 'beta[age]', not {target!r}.")
    builder, node, term = expression(Parameters(problem), text)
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
