"""Finite differences against exact derivatives."""

import numpy as np
import pytest
from closed_forms import Formula, LogGamma

from pymc_asymptotics.numerics import differences

TARGET, X = LogGamma(2, 7), np.array([0.3, 1.1])
GRADIENT = np.array([2, 7]) - np.exp(X)


def test_directional_derivatives():
    ways = np.array([[1.0, 2.0], [-3.0, 0.5]])
    central = differences.along(TARGET.values, X, ways, 1e-5)
    one_sided = differences.along(TARGET.values, X, ways, 1e-7, TARGET.values(X))
    assert central == pytest.approx(ways @ GRADIENT, rel=1e-7)
    assert one_sided == pytest.approx(ways @ GRADIENT, rel=1e-4)


def test_gradient_of_a_batch():
    points = np.array([X, -X])
    found = differences.gradient_from_values(TARGET.values, points, np.full(2, 1e-4))
    assert found == pytest.approx([2, 7] - np.exp(points), rel=1e-6)


def test_widths_span_many_orders_of_magnitude():
    sd = np.array([1e-5, 1, 1e4])
    found = differences.widths(lambda x: -np.square(x / sd).sum(-1) / 2, np.zeros(3), 0.5)
    assert np.abs(np.log(found / sd)).max() < np.log(2)


def test_hessian_keeps_its_smallest_eigenvalue():
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    shapes = np.array([1e-2, 1, 1e6])
    target = Formula(lambda x: (shapes * (x @ turn - np.exp(x @ turn))).sum(-1), 3)
    near = -2 * turn * shapes @ turn.T
    found = differences.hessian_from_gradients(
        lambda x: target.gradients(x)[1], np.zeros(3), near, np.zeros(3, bool), 1e-3
    )
    assert np.linalg.eigvalsh(-found) == pytest.approx(shapes, rel=1e-3)
