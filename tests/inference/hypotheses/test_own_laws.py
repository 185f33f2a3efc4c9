"""Signed scales, unit roots, angles, and replicates with maxima all over."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytest import approx
from scipy import stats

import pymc_asymptotics as pma

pytestmark = pytest.mark.filterwarnings("ignore::pymc_asymptotics.AsymptoticsWarning")

TIME, NOISE = np.arange(80.0), np.random.default_rng(0).normal(size=(101, 80))


def replicates(h0, model, sets):
    rows = iter(sets)
    options = {"calibration": "bootstrap", "n_boot": len(sets), "progressbar": False}
    return pma.lr_test(h0, model, simulate=lambda *_: next(rows), **options).replicates


def test_each_replicate_finds_its_own_frequency():
    with pm.Model() as model:
        angle = pm.Uniform("w", 0.2, 2.9) * TIME
        wave = pm.Normal("c", 0.1, 50, shape=2) @ pt.stack([pt.cos(angle), pt.sin(angle)])
        pm.Normal("y", wave, 1, observed=NOISE[0])
    angles = np.outer(np.linspace(0.2, 2.9, 2000), TIME)
    bases = np.linalg.qr(np.dstack([np.cos(angles), np.sin(angles)]))[0]
    right = np.square(NOISE[1:] @ bases).sum(-1).max(0)
    assert np.mean(np.abs(replicates("c = 0", model, NOISE[1:]) - right) < 0.05) > 0.95


def test_each_replicate_finds_its_own_change_point():
    with pm.Model() as model:
        step = pm.Normal("jump", 0.5) * (pm.Uniform("when", 5, 75) < TIME)
        pm.Normal("y", pm.Normal("level") + step, 1, observed=NOISE[0])
    steps = stats.zscore(TIME[:, None] > np.arange(5.5, 75))
    right = np.square(NOISE[1:] @ steps).max(1) / 80
    assert np.mean(np.abs(replicates("jump = 0", model, NOISE[1:]) - right) < 0.05) > 0.9


def test_a_signed_scale_has_the_replicates_of_a_positive_one():
    sets = NOISE[:41].reshape(-1, 16, 5)
    with pm.Model() as plain:
        pm.Normal("y", pm.Normal("m"), pm.HalfNormal("sd"), observed=sets[0])
    with pm.Model():
        effect = pm.Normal("scale", 0.5) * pm.Normal("z", shape=(16, 1))
        pm.Normal("y", pm.Normal("mu") + effect, pm.HalfNormal("s"), observed=sets[0])
        model = pma.wrap()
    between = np.maximum(5 * sets[1:].mean(2).var(1) / sets[1:].var((1, 2)), 1)
    right = -16 * np.log(between) - 64 * np.log((5 - between) / 4)
    for h0 in ("scale = 0", plain):
        assert replicates(h0, model, sets[1:]) == approx(right, abs=0.01)
        findings = pma.lr_test(h0, model, calibration="asymptotic").findings
        assert ("scale",) in [f.variables for f in findings if f.kind == "nonidentified"]
    with pytest.raises(pma.HypothesisError, match="singular"):
        pma.wald_test("scale = 0", model)


def test_a_score_that_is_zero_by_chance_is_regular():
    with pm.Model():
        pm.Bernoulli("y", logit_p=pm.Normal("a"), observed=np.arange(400) % 2)
        assert not pma.lr_test("a = 0", calibration="asymptotic").findings


def test_unit_roots_however_they_are_written():
    walk, first = NOISE[0].cumsum(), pm.Normal.dist(0, 10)
    with pm.Model() as second_order:
        rho = pm.Normal("b", 0.2, shape=2)
        pm.AR("y", rho, sigma=pm.HalfNormal("s"), init_dist=first, observed=walk)
    with pm.Model() as diffusion:
        pull = (pm.Normal("b", 0.1),)
        pm.EulerMaruyama("y", 1.0, lambda x, b: (-b * x, 1.0), pull, init_dist=first, observed=walk)
    with pm.Model() as differences:
        pm.Normal("y", pm.Normal("a") + pm.Normal("b") * walk[:-1], 1, observed=np.diff(walk))
    for h0, model, expected in (
        ("sum(b) = 1", second_order, True),
        ("sum(b) = 0.5", second_order, False),
        ("s = 1", second_order, False),
        ("b = 0", diffusion, True),
        ("b = 0", differences, True),
        ("b = -0.5", differences, False),
    ):
        findings = pma.lr_test(h0, model, calibration="asymptotic").findings
        assert any("unit root" in f.message for f in findings) == expected, h0


def directions(y, prior=lambda **shape: pm.VonMises("mu", 0, 0.1, **shape)):
    with pm.Model():
        pm.VonMises("y", prior(shape=y.shape[1:]), pm.HalfNormal("kappa", 5), observed=y)
        return pma.wrap()


def test_turning_the_data_changes_no_test_of_angles():
    y = np.random.default_rng(1).vonmises([-0.2, 0.2], 3, (30, 2))
    models = directions(y), directions(np.angle(-np.exp(1j * y)))
    for test in (pma.lr_test, pma.wald_test):
        for h0 in ("mu[0] = mu[1]", "mu[1] - mu[0] = 0.2"):
            plain, turned = (test(h0, m, calibration="asymptotic").statistic for m in models)
            assert turned == approx(plain, rel=1e-4)
    plain, turned = (pma.profile("mu[1]", m, calibration="asymptotic").interval for m in models)
    assert np.add(turned, np.pi) == approx(np.array(plain), abs=1e-4)


def test_an_angle_under_other_priors_or_with_little_information():
    y = np.random.default_rng(2).vonmises(2.9, 3, 30)
    right = pma.wald_test("mu = -3", directions(y), calibration="asymptotic").statistic
    unbounded = directions(y, lambda shape: pm.Normal("mu", 2))
    assert pma.wald_test("mu = -3", unbounded, calibration="asymptotic").statistic == approx(right)
    with pytest.raises(pma.HypothesisError, match="angle"):
        pma.wald_test("mu = -3", directions(y, lambda shape: pm.Uniform("mu", -np.pi, np.pi)))
    vague = directions(np.random.default_rng(3).uniform(-np.pi, np.pi, 30))
    assert np.ptp(pma.profile("mu", vague, calibration="asymptotic").interval) == approx(2 * np.pi)


def test_a_component_on_two_close_values_is_no_evidence():
    y = np.r_[stats.norm.ppf((np.arange(80) + 0.5) / 80), 1.5, 1.5001]
    with pm.Model() as model:
        w, means = pm.Dirichlet("w", np.ones(2)), pm.Normal("mu", shape=2)
        pm.NormalMixture("y", w, means, pm.HalfNormal("s", shape=2), observed=y)
    spike = pma.wrap(model, initvals={"w": [0.02, 0.98], "mu": [1.5, 0], "s": [1e-4, 1]})
    test = pma.lr_test("w[1] = 0", spike, n_boot=39, random_seed=1, progressbar=False)
    assert test.p_value > 0.1
    assert any("narrow component" in f.message for f in test.findings)
