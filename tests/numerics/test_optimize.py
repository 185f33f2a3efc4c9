"""Ascents, flat directions and the search for modes, on functions with known maxima."""

import numpy as np
import pytest
from closed_forms import Formula, LogGamma, plain_space

from pymc_asymptotics.numerics.optimize.bfgs import ascend_together
from pymc_asymptotics.numerics.optimize.classify import maximise
from pymc_asymptotics.numerics.optimize.flat import flat_by_rank, flat_off_boundary
from pymc_asymptotics.numerics.optimize.modes import find_modes
from pymc_asymptotics.numerics.optimize.newton import ascend
from pymc_asymptotics.numerics.optimize.screening import Search
from pymc_asymptotics.numerics.optimize.starts import NONLINEAR


@pytest.mark.parametrize("unit", [1e-2, 1, 1e4])
def test_newton_follows_rosenbrocks_valley_in_any_units(unit):
    def valley(x):
        return -100 * (x[..., 1] / unit - x[..., 0] ** 2) ** 2 - (1 - x[..., 0]) ** 2

    top = ascend(Formula(valley, 2), np.array([-1.2, unit]), np.zeros(2, bool))
    assert top.converged and top.x == pytest.approx([1, unit], rel=1e-4)


def test_newton_leaves_a_saddle():
    wells = Formula(lambda x: -((x[..., 0] ** 2 - 1) ** 2) - x[..., 1] ** 2, 2)
    top = ascend(wells, np.zeros(2), np.zeros(2, bool))
    assert top.forked and np.abs(top.x) == pytest.approx([1, 0], abs=1e-5)


def test_bfgs_solves_each_row_its_own_problem():
    shapes = np.random.default_rng(0).uniform(0.5, 4, (6, 3))

    def gradients(x, rows):
        return (shapes[rows] * x - np.exp(x)).sum(1), shapes[rows] - np.exp(x)

    ends, _, converged = ascend_together(gradients, np.zeros((6, 3)))
    assert converged.all() and ends == pytest.approx(np.log(shapes), abs=1e-3)


def test_regular_maximum_has_the_inverse_curvature():
    target = LogGamma(2, 50)
    optimum = maximise(target, np.zeros(2), plain_space(2))
    assert optimum.regular and optimum.x == pytest.approx(target.mode, abs=1e-5)
    assert optimum.root @ optimum.root.T == pytest.approx(np.diag([1 / 2, 1 / 50]), abs=1e-5)


def test_curved_ridge_is_flat_along_its_tangent():
    ridge = Formula(lambda x: -50 * (x[..., 0] * x[..., 1] - 2) ** 2, 2)
    optimum = maximise(ridge, np.array([1.0, 3.0]), plain_space(2))
    [tangent] = optimum.flat.T
    assert optimum.x.prod() == pytest.approx(2)
    assert tangent[1] / tangent[0] == pytest.approx(-optimum.x[1] / optimum.x[0], rel=1e-4)


def test_rank_does_not_depend_on_units():
    a, b = np.random.default_rng(0).normal(size=(2, 20))
    design = np.column_stack([1e6 * a, 1e-2 * b, a + b])
    vectors, null = flat_by_rank(design.T @ design, 1e-10)
    [direction] = vectors[:, null].T
    assert direction / direction[2] == pytest.approx([-1e-6, -1e2, 1], rel=1e-6)


def test_direction_that_is_flat_only_on_a_boundary():
    product = Formula(lambda x: -((x[..., 0] * x[..., 1]) ** 2), 3)
    assert flat_off_boundary(product, np.ones(3), np.eye(3)[1:]).tolist() == [False, True]


def modes_of_mixture(weight, sd, **options):
    """From the mode at 0 of a unit normal, mixed with `weight` of a normal at 8."""

    def mixture(x):
        first, second = np.exp(-(x**2) / 2), np.exp(-(((x - 8) / sd) ** 2) / 2) / sd
        return np.log((1 - weight) * first + weight * second + 1e-300).sum(-1)

    objective = Formula(mixture, 1)
    search = Search(
        np.array([NONLINEAR]),
        lambda: np.array([5.0]),
        lambda x, root, count: np.linspace(-10, 10, count)[:, None],
        lambda seconds: (objective, 1.0),
        **options,
    )
    return find_modes(objective, np.array([0.3]), plain_space(1), search)


def test_modes_are_weighed_by_mass():
    modes = modes_of_mixture(0.6, 0.5)
    assert modes.best.x == pytest.approx([8], abs=1e-4)
    assert modes.shares == pytest.approx([0.4, 0.6], abs=1e-4)


def test_higher_spike_without_mass_is_not_the_best():
    modes = modes_of_mixture(0.015, 0.01)
    assert modes.best.x == pytest.approx([0], abs=1e-4)


def test_guided_search_keeps_the_first_and_one_start_looks_no_further():
    guided, single = modes_of_mixture(0.6, 0.5, guided=True), modes_of_mixture(0.6, 0.5, starts=1)
    assert guided.best.x == pytest.approx([0], abs=1e-4) and len(guided.optima) == 2
    assert not single.searched and len(single.optima) == 1
