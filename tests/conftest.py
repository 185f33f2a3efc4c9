"""Checks that several test files share."""

import numpy as np
import pytest

from pymc_asymptotics.graph.sparsity.curvature import Curvature
from pymc_asymptotics.objectives.hessians import CutHessian


@pytest.fixture
def no_compiler(monkeypatch):
    """Fail the test if PyTensor builds a function, or a C module, behind the package's back."""

    def refuse(*arguments, **options):
        pytest.fail("a compiler was started")

    monkeypatch.setattr("pytensor.link.c.cmodule.GCC_compiler.compile_str", refuse)
    monkeypatch.setattr("pytensor.link.numba.linker.NumbaLinker.fgraph_convert", refuse)


def assert_derivatives(objective, x):
    """Gradient and Hessian against differences, J'DJ against both, and a batch against points."""

    def close(found, expected, tolerance):
        assert found == pytest.approx(expected, abs=tolerance * np.abs(expected).max())

    steps = 1e-4 * np.eye(len(x))
    points = x + np.array([steps, -steps])
    values, gradients = objective.gradients(points)
    close(objective.gradients(x)[1], (values[0] - values[1]) / 2e-4, 1e-5)
    hessian = objective.hessian(x)
    close(hessian, (gradients[0] - gradients[1]) / 2e-4, 1e-5 if objective.exact else 1e-3)
    close(objective.gradients(points[1, -1])[1], gradients[1, -1], 1e-8)
    # A search strays far, and one bad point must not spoil its batch.
    strays = objective.values(np.array([x, 900 * x, -900 * x, np.nan * x]))
    close(strays[0], objective.values(x), 1e-12)
    assert not np.isnan(strays).any()
    if objective.exact:
        programs = objective.programs
        curvature = Curvature(programs.context, programs.logp, programs.wrt, cutting=True)
        cut = CutHessian(curvature, programs.logp)
        cut((), x / 2)  # it keeps J from its first call
        close(cut((), x), hessian, 1e-8)
