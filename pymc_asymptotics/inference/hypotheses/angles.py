"""Angles in hypotheses and profiles, for which the cut at pi means nothing."""

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.scalar import ArcTan2, Cos, Sin

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import HypothesisError
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.numerics.optimize.starts import NONLINEAR

TURN = 2 * np.pi


def unwound(graph: Variable) -> Variable:
    """With `a` for PyMC's `arctan2(sin(a), cos(a))`, so that equations in angles do not jump."""

    def inputs(variable: Variable, kind: type) -> list[Variable]:
        node = variable.owner
        return node.inputs if node and isinstance(getattr(node.op, "scalar_op", 0), kind) else []

    angles = {}
    for variable in ancestors([graph]):
        if sides := inputs(variable, ArcTan2):
            sine, cosine = inputs(sides[0], Sin), inputs(sides[1], Cos)
            if sine and sine == cosine:
                angles[variable] = sine[0]
    return graph_replace(graph, angles) if angles else graph


def periodic(problem: Problem, x: np.ndarray, among: np.ndarray) -> np.ndarray:
    """The coordinates in which the likelihood repeats after a turn, whatever their prior."""
    flags, space = among & problem.space.circular, problem.space
    among = among & ~flags & ~space.logarithmic & (problem.density.search_kinds(False) >= NONLINEAR)
    if among.any():
        points = x + np.multiply.outer([1, 1 + TURN, 2], np.eye(len(x))[among])
        first, again, other = problem.objective.values(points)
        flags[among] = (np.abs(again - first) < 1e-6) & (np.abs(other - first) > 1e-4)
    return flags


def on_nearest_turn(problem: Problem, x: np.ndarray, null: np.ndarray) -> np.ndarray:
    """The estimate `x`, with its angles within half a turn of the null's."""
    space = problem.space
    for j in np.flatnonzero(space.logarithmic & (x * null < 0)):  # on two sides of a range
        points = np.tile(x, (4, 1))
        points[:, j] = -30, 30, x[j], null[j]
        low, high, ours, theirs = problem.naturals.flat(points)
        across = np.isclose(high - low, TURN, 1e-3) & (np.abs(ours - theirs) > np.pi)
        if across.any() and np.ptp(problem.objective.values(points[:2])) < 0.05:
            raise HypothesisError(
                f"{listing(problem.element_names[across])} is an angle, and the short way to the "
                "null crosses the end of its prior's range, so there is no Wald test. Use "
                "`pma.lr_test`, or a `pm.VonMises` prior."
            )
    turns = np.round((x - null) / TURN)
    return x - TURN * turns * periodic(problem, x, turns != 0)
