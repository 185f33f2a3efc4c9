"""A smaller model is placed in the larger by what it does, not by its names."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytest import approx
from scipy import stats

import pymc_asymptotics as pma
from pymc_asymptotics.inference.hypotheses.nested import Nested
from pymc_asymptotics.numerics.threads import numerical_work

pytestmark = pytest.mark.filterwarnings("ignore::pymc_asymptotics.AsymptoticsWarning")

RNG = np.random.default_rng(0)
X, GROUP = RNG.normal(size=(90, 3)), np.arange(90) // 5
Y = X @ [0.1, 0.6, 0.4] + RNG.normal(0, 0.6, 18)[GROUP] + RNG.normal(size=90)
COUNTS = RNG.negative_binomial(4, 0.5, 90)


def regression(design, name="b", potential=False):
    with pm.Model():
        mean = pm.Normal(f"{name}0") + design @ pm.Normal(name, shape=design.shape[1])
        if potential:
            pm.Potential("y", pm.logp(pm.Normal.dist(mean, pm.HalfNormal(f"{name}s")), Y))
        else:
            pm.Normal("y", mean, pm.HalfNormal(f"{name}s"), observed=Y)
        return pma.wrap()


def read(smaller, larger):
    with numerical_work(), np.errstate(all="ignore"):
        nested = Nested(pma.wrap(smaller), pma.wrap(larger))
        return nested.df, nested.equivalent, nested.irregularity


@pytest.mark.parametrize("potential", [False, True])
def test_a_shared_coefficient_is_an_equation_and_another_covariate_is_not_nested(potential):
    larger = regression(X[:, 1:], "b", potential)
    df, null, irregularity = read(regression(X[:, 1:] @ [[1], [2]], "c", potential), larger)
    assert (df, irregularity) == (1, None)
    point = larger.mle().problem.density.unconstrain({"b": np.array([3.0, 6.0])})[0]
    assert null.equations.values(point) == approx([0], abs=1e-5)
    with pytest.raises(pma.HypothesisError, match="not nested"):
        pma.lr_test(regression(X[:, :1], "b", potential), larger)


def test_a_curved_null_is_regular_but_has_no_linear_form():
    with pm.Model() as smaller:
        c = pm.Normal("c", 0.5)
        mean = pm.Normal("a") + X[:, 1] * c + X[:, 2] * c**2
        pm.Normal("y", mean, pm.HalfNormal("s"), observed=Y)
    assert read(smaller, regression(X[:, 1:])) == (1, None, None)


def test_edges_under_other_names():
    with pm.Model() as poisson:
        pm.Poisson("y", pt.exp(pm.Normal("log_rate")), observed=COUNTS)
    with pm.Model() as dispersed:
        pm.NegativeBinomial("n", pm.HalfNormal("m", 9), pm.Exponential("k", 1), observed=COUNTS)
    with pm.Model() as mixed:
        mean = pm.Normal("u", pm.Normal("mu"), pm.HalfNormal("tau"), shape=18)[GROUP]
        pm.Normal("y", mean + X @ pm.Normal("beta", shape=3), pm.HalfNormal("s"), observed=Y)
    for smaller, larger, df in ((poisson, dispersed, 1), (regression(X[:, :2]), mixed, 2)):
        test = pma.lr_test(smaller, larger, calibration="asymptotic")
        tails = np.nan_to_num(stats.chi2.sf(test.statistic, [df - 1, df]))
        assert (test.df, test.p_value) == (df, approx(tails.mean()))


def test_a_random_slope_takes_its_correlation_with_it():
    with pm.Model() as smaller:
        mean = pm.Normal("u", pm.Normal("a"), pm.HalfNormal("tau"), shape=18)[GROUP]
        pm.Normal("y", mean, pm.HalfNormal("s"), observed=Y)
    with pm.Model() as larger:
        r, sd = pm.Uniform("r", -1, 1), pm.HalfNormal("sd", shape=2)
        z = pm.Normal("z", shape=(2, 18))
        slope = sd[1] * (r * z[0] + pt.sqrt(1 - r**2) * z[1])
        mean = pm.Normal("mu") + sd[0] * z[0][GROUP] + slope[GROUP] * X[:, 1]
        pm.Normal("y", mean, pm.HalfNormal("s"), observed=Y)
    df, null, irregularity = read(smaller, larger)
    assert (df, np.count_nonzero(null.restriction.boundary), irregularity) == (2, 1, None)


def test_bambi_pairs():
    bmb = pytest.importorskip("bambi")
    data = pd.DataFrame({"y": Y, "x": X[:, 1] + 3, "w": X[:, 2], "g": GROUP})
    larger = pma.wrap(bmb.Model("y ~ x + w + (1|g)", data))
    for formula, edges in (("y ~ x + w", 1), ("y ~ I(x + w) + (1|g)", 0)):
        df, null, _ = read(bmb.Model(formula, data), larger)
        assert (df, np.count_nonzero(null.restriction.boundary)) == (1, edges)
    with pytest.raises(pma.HypothesisError, match="not nested"):
        pma.lr_test(bmb.Model("y ~ x + offset(g)", data), larger)
