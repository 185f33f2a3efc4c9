"""`diagnose`: its verdicts, its report, and what the verdicts must not depend on."""

import pickle

import matplotlib
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import pymc_asymptotics as pma
from tests.zoo import CASES

matplotlib.use("agg")
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

NOISE, X = np.random.default_rng(0).normal(size=(2, 120))


def diagnose(model=None, seed=0):
    return pma.diagnose(model, random_seed=seed, progressbar=False)


def named(report):
    found = {}
    for finding in report.findings:
        found.setdefault(finding.kind, set()).update(finding.variables)
    return found


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_zoo(case):
    report = pickle.loads(pickle.dumps(diagnose(case.build())))
    found = named(report)
    for kind, variables in case.expect.items():
        assert found.get(kind, set()) & set(variables), case.why
        assert found[kind].isdisjoint(case.innocent)
    assert set(found) <= {*case.expect, *case.allow}
    assert "not run" not in report.checks.values(), report.reasons
    assert all("chart" in finding.evidence for finding in report.findings)


class TestLookAlikes:
    """Faults that a Hessian alone mistakes for another, or for none."""

    def test_ridge_between_a_random_effect_and_the_noise(self):
        with pm.Model():
            effects = pm.HalfNormal("tau", 2) * pm.Normal("z", shape=120)
            pm.Normal("y", pm.Normal("mu") + effects, pm.HalfNormal("sigma", 2), observed=NOISE)
            [finding] = diagnose().findings
        assert "only tau**2 + sigma**2 is identified" in finding.message

    def test_ridge_of_two_dimensions_that_curves(self):
        with pm.Model():
            components = pm.Bernoulli.dist(pm.Beta("p", 2, 2, shape=2))
            pm.Mixture("y", pm.Dirichlet("w", np.ones(2)), components, observed=NOISE > 0.3)
            assert named(diagnose()) == {"nonidentified": {"w", "p"}}

    def test_separation_of_an_ordinal_outcome_is_no_ridge(self):
        with pm.Model():
            ordered = pm.distributions.transforms.ordered
            cuts = pm.Normal("cuts", 0, 3, shape=2, transform=ordered, initval=[-1, 1])
            y = np.digitize(X, [-0.5, 0.5])
            pm.OrderedLogistic("y", pm.Normal("b", 0, 3) * X, cuts, observed=y, compute_p=False)
            found = named(diagnose())
        assert "b" in found["separation"] and "nonidentified" not in found

    def test_separation_beside_random_effects(self):
        group, treated = np.repeat(np.arange(12), 10), np.arange(120) % 10 == 0
        y = treated | (NOISE + 1.5 * X[group] > 0)
        with pm.Model():
            effects = pm.HalfNormal("tau", 2) * pm.Normal("z", shape=12)
            pm.Bernoulli("y", logit_p=pm.Normal("b", 0, 3) * treated + effects[group], observed=y)
            with pytest.raises(pma.NoMaximumError, match=r"b goes to \+inf"):
                pma.find_mle()

    def test_a_threshold_between_observations_is_no_ridge(self):
        x = np.linspace(0, 10, 120)
        with pm.Model():
            mean = pt.switch(x < pm.Uniform("k", 0, 10), pm.Normal("a", 0, 5), pm.Normal("b", 0, 5))
            pm.Normal("y", mean, 1, observed=4 * (x > 3.3) + NOISE)
            assert named(diagnose()) == {"nonsmooth": {"k"}}
            with pytest.warns(pma.AsymptoticsWarning, match="step"):
                assert float(pma.find_mle().estimate["k"]) == pytest.approx(3.3, abs=0.1)

    def test_an_active_constraint_is_a_boundary(self):
        with pm.Model():
            mu = pm.Normal("mu", 0, 5, initval=1)
            pm.Potential("positive", pt.switch(mu > 0, 0, -np.inf))
            pm.Normal("y", mu, 1, observed=NOISE - NOISE.mean() - 0.05)
            found = named(diagnose())
        assert found["boundary"] == {"mu"} and "nonsmooth" not in found

    def test_infinite_mass_that_only_the_marginal_shows(self):
        for count, status in [(2, "failed"), (30, "passed")]:  # p(sigma) falls as sigma**(1 - n)
            with pm.Model():
                pm.Normal("y", pm.Flat("mu"), pm.HalfFlat("sigma"), observed=NOISE[:count])
                assert diagnose().checks["improper"] == status

    def test_an_integer_beyond_its_prior(self):
        with pm.Model():
            pm.Normal("y", pm.DiscreteUniform("k", 0, 5), pm.HalfNormal("s"), observed=9 + NOISE)
            [finding] = diagnose().findings
        assert finding.kind == "prior_excludes" and "k = 9" in finding.message

    def test_an_angle_is_not_heavy_tailed(self):
        y = np.random.default_rng(0).vonmises(1, 4, 200)
        with pm.Model():
            pm.VonMises("y", pm.VonMises("mu", 0, 0.1), pm.HalfNormal("kappa", 10), observed=y)
            assert diagnose().ok

    def test_mixture_components_do_not_share_a_cluster(self):
        y = NOISE + np.tile([-5, 0, 6], 40)
        with pm.Model():
            mu, sigma = pm.Normal("mu", 0, 6, shape=3), pm.HalfNormal("sigma", 2, shape=3)
            pm.NormalMixture("y", pm.Dirichlet("w", np.ones(3)), mu, sigma, observed=y)
            assert np.sort(pma.find_mle().estimate["mu"]) == pytest.approx([-5, 0, 6], abs=0.5)


@pytest.fixture(scope="module")
def sick():
    with pm.Model():
        pm.Normal("y", pm.Normal("<b>$a", 0, 3) + pm.Normal("b$", 0, 3), 1, observed=NOISE)
        pm.Normal("squares", pm.Normal("root", 0, 3) ** 2, 1, observed=4 + NOISE)
        pm.Binomial("failures", 30, pm.Beta("p", 2, 2), observed=0)
        counts = np.random.default_rng(0).negative_binomial(1, 0.1, 200)
        pm.Poisson("counts", pm.Exponential("rate", 0.1), observed=counts)
        return diagnose()


class TestReport:
    def test_independent_faults_are_all_found(self, sick):
        assert named(sick) == {
            "nonidentified": {"<b>$a", "b$"},
            "boundary": {"p"},
            "aliasing": {"root"},
            "misspecified": {"rate", "counts"},
        }

    def test_statuses_are_kept_apart(self, sick):
        statuses = [sick.checks[kind] for kind in ("boundary", "improper", "integration_error")]
        assert statuses == ["failed", "passed", "not applicable"]
        assert "latent" in sick.reasons["integration_error"] and not sick.ok

    def test_a_check_that_cannot_run_is_not_a_pass(self):
        with pm.Model():
            pm.Exponential("y", pm.HalfNormal("rate"), observed=[1.0, -1.0])
            report = diagnose()
        assert not report.ok and not report.findings and report.checks["boundary"] == "not run"
        assert "could not run" in repr(report) and "'y'" in repr(report)

    def test_an_op_that_raises_away_from_the_mode(self):
        @pytensor.wrap_py([pt.dscalar], [pt.dscalar])
        def fragile(x):
            if abs(x) > 0.5:
                raise RuntimeError("out of range")
            return x.copy()

        with pm.Model():
            pm.Normal("y", fragile(pm.Normal("mu")), 1, observed=NOISE)
            assert not diagnose().findings

    def test_no_data(self):
        with pm.Model():
            pm.Normal("mu")
            report = diagnose()
        assert report.ok and report.checks["nonidentified"] == "not applicable"

    def test_an_ambiguous_potential_is_mentioned(self):
        with pm.Model():
            mu = pm.Normal("mu", 0, 5)
            pm.Potential("penalty", -(mu**2))
            pm.Normal("y", mu, 1, observed=NOISE)
            assert "'penalty'" in diagnose().notes[0]

    def test_the_verdict_comes_first_and_names_stay_text(self, sick):
        text, page = repr(sick), sick._repr_html_()
        for shown in (text, page):
            assert shown.index("theory fails") < shown.index("is flat") < shown.index("Passed")
        assert "only <b>$a + b$ is identified" in " ".join(text.split())
        assert "&lt;b&gt;$a" in page and "<b>$a" not in page

    def test_a_panel_for_each_finding(self, sick):
        figure = sick.plot().get_viz("figure")
        figure.canvas.draw()
        titles = [axes.get_title().split(":")[0] for axes in figure.axes if axes.get_title()]
        assert titles == [finding.kind for finding in sick.findings]
        matplotlib.pyplot.close(figure)


def regression(fault, unit=1.0, order=(0, 1, 2)):
    """The predictor is multiplied by `unit`, and the priors are declared in `order`."""
    priors = [
        lambda: pm.Normal("a", 0, 5),
        lambda: (pm.HalfNormal if fault == "prior_excludes" else pm.Normal)("b", sigma=5 / unit),
        lambda: pm.Normal("c", 0, 5),
    ]
    z = {"nonidentified": X, "weakly_identified": X + 1e-3 * NOISE[::-1]}.get(fault, X[::-1])
    with pm.Model() as model:
        made = {i: priors[i]() for i in order}
        slope = made[2] ** 2 if fault == "aliasing" else made[2]
        mean = made[0] + made[1] * (unit * X) + slope * z
        if fault == "separation":
            pm.Bernoulli("y", p=pm.math.sigmoid(mean), observed=expit(X) > 0.5)
        else:
            spread = 3 if fault == "misspecified" else 1
            pm.Normal("y", mean, 1, observed=1 - X + 2 * z + spread * NOISE)
    return model


FAULTS = ["nonidentified", "weakly_identified", "aliasing", "separation", "prior_excludes"]


@pytest.mark.parametrize("fault", [None, *FAULTS, "misspecified"])
def test_verdicts_ignore_the_seed_the_units_and_the_order(fault):
    expected = named(diagnose(regression(fault)))
    assert fault in expected if fault else not expected

    @settings(max_examples=3, deadline=None, derandomize=True, database=None)
    @given(st.integers(1, 2**31), st.sampled_from([1e8, 1e-8, 1e3]), st.permutations(range(3)))
    def unchanged(seed, unit, order):
        assert named(diagnose(regression(fault, unit, order), seed)) == expected

    unchanged()
