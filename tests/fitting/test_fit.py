"""`find_map` and `find_mle`, against closed forms and statsmodels."""

import pickle

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy import special, stats

import pymc_asymptotics as pma

pytestmark = [
    pytest.mark.usefixtures("no_compiler"),
    pytest.mark.filterwarnings(
        "error::RuntimeWarning", "error::pymc_asymptotics.AsymptoticsWarning"
    ),
]

rng = np.random.default_rng(5)
N = 160
X = np.column_stack([np.ones(N), rng.normal(size=(N, 2))])
Y = X @ [1, 0.5, -0.3] + rng.normal(size=N)
COUNTS = rng.negative_binomial(2, 2 / (2 + np.exp(X @ [1, 0.5, -0.3])))


def regression(x=X, y=Y, **options):
    with pm.Model() as model:
        b = pm.Normal("b", shape=x.shape[1])
        pm.Normal("y", x @ b, pm.HalfNormal("s"), observed=y)
    return pma.wrap(model, **options)


@pytest.fixture(scope="module")
def linear():
    return regression()


@pytest.fixture(scope="module")
def poisson():
    with pm.Model() as model:
        pm.Poisson("y", pt.exp(X @ pm.Normal("b", shape=3)), observed=COUNTS)
    return pma.wrap(model)


def assert_matches(fit, reference):
    assert fit.estimate["b"].values == approx(reference.params, abs=1e-5)
    assert fit.se["b"].values == approx(reference.bse, 1e-4)
    assert fit.logp == approx(reference.llf)


class TestRegular:
    def test_least_squares(self, linear):
        fit, reference = pma.find_mle(linear), sm.OLS(Y, X).fit()
        s = np.sqrt(reference.ssr / N)
        assert fit.summary()["estimate"].values == approx([*reference.params, s])
        assert fit.covariance.values[:3, :3] == approx(s**2 * np.linalg.inv(X.T @ X))
        assert fit.se["s"].item() == approx(s / np.sqrt(2 * N))
        assert (fit.logp, fit.findings) == (approx(reference.llf), ())

    def test_units_do_not_matter(self, linear):
        units = np.array([1e-6, 1, 1e7])
        fit = pma.find_mle(regression(X * units, Y * 1e5))
        expected = pma.find_mle(linear).summary().values[:, :4] * 1e5 / np.r_[units, 1][:, None]
        assert fit.summary().values[:, :4] == approx(expected, 1e-5)

    @pytest.mark.parametrize(("jacobian", "mode"), [(False, 4 / 11), (True, 5 / 13)])
    def test_posterior_mode(self, jacobian, mode):
        with pm.Model():
            p = pm.Beta("p", 2, 3)
            pm.Deterministic("odds", p / (1 - p))
            pm.Binomial("y", 8, p, observed=3)
            fit = pma.find_map(jacobian=jacobian)
        se = np.sqrt(mode * (1 - mode) / (11 + 2 * jacobian))
        assert fit.summary()["estimate"].values == approx([mode, mode / (1 - mode)])
        assert fit.summary()["se"].values == approx([se, se / (1 - mode) ** 2], 1e-5)

    def test_a_wide_model(self):
        rng = np.random.default_rng(1)
        x = rng.normal(size=(3000, 80))
        y = rng.random(3000) < special.expit(x.sum(1) / 9)
        with pm.Model() as model:
            pm.Bernoulli("y", logit_p=x @ pm.Normal("b", shape=80), observed=y)
        model = pma.wrap(model)
        assert_matches(pma.find_mle(model), sm.Logit(y, x).fit(disp=0))
        assert type(model.likelihood().objective.programs.hessian).__name__ == "CutHessian"

    def test_a_snapshot_keeps_its_data(self):
        with pm.Model() as model:
            pm.Normal("y", pm.Flat("m"), observed=pm.Data("data", Y))
            before = pma.wrap()
            pm.set_data({"data": Y + 1})
        assert pma.find_mle(before).estimate["m"].item() == approx(Y.mean())
        assert pma.find_mle(model).estimate["m"].item() == approx(Y.mean() + 1)

    def test_a_fit_survives_pickling(self, linear):
        fit = pma.find_mle(linear)
        assert pickle.loads(pickle.dumps(fit)).summary().equals(fit.summary())


class TestCovariance:
    def test_sandwich(self, poisson):
        reference = sm.Poisson(COUNTS, X).fit(cov_type="HC0", disp=0)
        assert_matches(pma.find_mle(poisson, covariance="HC0"), reference)

    def test_clusters(self, poisson):
        groups = np.arange(N) % 40
        options = {"groups": groups, "use_correction": False}
        reference = sm.Poisson(COUNTS, X).fit(cov_type="cluster", cov_kwds=options, disp=0)
        labels = [f"site {group}" for group in groups]
        assert_matches(pma.find_mle(poisson, covariance="HC0", clusters=labels), reference)

    def test_few_clusters(self, poisson):
        with pytest.warns(pma.AsymptoticsWarning, match="only 10 independent units"):
            pma.find_mle(poisson, covariance="HC0", clusters=np.arange(N) % 10)
        with pytest.raises(pma.ModelError, match="gives 3 for 3"):
            pma.find_mle(poisson, covariance="sandwich", clusters=np.arange(N) % 3)

    def test_expected_and_observed_differ_for_a_probit(self):
        y = (Y > 1).astype(int)
        with pm.Model() as model:
            pm.Bernoulli("y", pm.math.invprobit(X @ pm.Normal("b", shape=3)), observed=y)
        model, probit = pma.wrap(model), sm.families.Binomial(sm.families.links.Probit())
        assert_matches(pma.find_mle(model), sm.Probit(y, X).fit(disp=0))
        assert_matches(
            pma.find_mle(model, covariance="expected"), sm.GLM(y, X, probit).fit(tol=1e-12)
        )

    def test_expected_information_by_simulation(self):
        """Under censoring at c, a rate's information is P(y < c) / rate**2."""
        y = np.random.default_rng(2).exponential(size=N).clip(0, 1)
        with pm.Model():
            pm.Censored("y", pm.Exponential.dist(pm.HalfFlat("rate")), None, 1, observed=y)
            fit = pma.find_mle(covariance="expected")
        rate = (y < 1).sum() / y.sum()
        assert fit.estimate["rate"].item() == approx(rate)
        assert fit.se["rate"].item() == approx(rate / np.sqrt(N * -np.expm1(-rate)), 0.01)


class TestIrregular:
    def test_a_boundary_and_its_removal(self):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("a") + pm.HalfNormal("slope") * X[:, 2], observed=Y)
        with pytest.warns(pma.AsymptoticsWarning, match="slope = 0"):
            fit = pma.find_mle(model)
        assert fit.summary()["estimate"].values == approx([Y.mean(), 0])
        assert fit.summary()["se"].values == approx([N**-0.5, np.nan], nan_ok=True)
        assert [(each.kind, each.variables) for each in fit.findings] == [("boundary", ("slope",))]
        free = pma.find_mle(pma.wrap(model, bounds={"slope": (-np.inf, np.inf)}))
        assert free.summary()["estimate"].values == approx(np.linalg.lstsq(X[:, ::2], Y)[0])

    def test_an_empty_cell_of_a_simplex(self):
        with pm.Model(), pytest.warns(pma.AsymptoticsWarning, match=r"p\[1\] = 0"):
            pm.Multinomial("y", 10, pm.Dirichlet("p", np.ones(3)), observed=[4, 0, 6])
            fit = pma.find_mle()
        assert fit.estimate["p"].values == approx([0.4, 0, 0.6])
        assert fit.se["p"].values == approx([0.024**0.5, np.nan, 0.024**0.5], 1e-4, nan_ok=True)

    def test_infinite_degrees_of_freedom(self):
        y = np.linspace(-1, 1, 50)
        with pm.Model(), pytest.warns(pma.AsymptoticsWarning, match="nu"):
            pm.StudentT("y", pm.Gamma("nu", 2, 0.1), sigma=pm.HalfNormal("s"), observed=y)
            fit = pma.find_mle()
        assert fit.summary()["estimate"].values == approx([np.inf, y.std()], 1e-4)

    def test_a_ridge_keeps_what_is_estimable(self):
        with pm.Model(), pytest.warns(pma.AsymptoticsWarning, match="flat"):
            product = pm.Deterministic("product", pm.Normal("a", 1) * pm.Normal("b", 1))
            pm.Normal("y", product, observed=Y)
            fit = pma.find_mle()
        assert fit.estimate["product"].item() == approx(Y.mean())
        assert fit.summary()["se"].values == approx([np.nan, np.nan, N**-0.5], 1e-4, nan_ok=True)
        assert [(each.kind, each.variables) for each in fit.findings] == [
            ("nonidentified", ("a", "b"))
        ]

    def test_separation(self):
        with pm.Model() as model:
            pm.Bernoulli("y", logit_p=X @ pm.Normal("b", shape=3), observed=X[:, 1] > 0)
        with pytest.raises(pma.NoMaximumError) as caught:
            pma.find_mle(model)
        assert [each.kind for each in caught.value.findings] == ["separation"]

    def test_an_unbounded_likelihood(self):
        with pytest.raises(pma.NoMaximumError) as caught:
            pma.find_mle(regression(X[:3], Y[:3]))
        assert [each.kind for each in caught.value.findings] == ["unbounded"]


class TestStarts:
    def test_a_saddle_is_left(self):
        with pm.Model():
            pm.Normal("y", pm.Normal("a") ** 2, observed=Y)
            assert abs(pma.find_mle().estimate["a"].item()) == approx(np.sqrt(Y.mean()))

    def test_a_start_of_zero_density(self):
        y = np.exp(Y)
        with pm.Model():
            pm.Exponential("y", pm.Normal("rate", -1), observed=y)
            fit = pma.find_mle()
        assert fit.logp == approx(stats.expon.logpdf(y, 0, y.mean()).sum())

    @pytest.mark.parametrize("distance", [5, 10])
    def test_a_distant_start(self, poisson, distance):
        fit = pma.find_mle(poisson, initvals={"b": distance * np.array([1, -1, 1])})
        assert_matches(fit, sm.Poisson(COUNTS, X).fit(disp=0))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariance": "robust"}, "sandwich"),
        ({"clusters": np.arange(N)}, "only applies"),
        ({"covariance": "sandwich", "clusters": [1, 2]}, "a label for each"),
        ({"covariance": "sandwich", "clusters": [None, *range(N - 1)]}, "missing label"),
        ({"initvals": {"beta": 0}}, "beta"),
        ({"initvals": {"b": [0, 0]}}, "shape"),
    ],
)
def test_bad_options(linear, options, message):
    with pytest.raises(pma.AsymptoticsError, match=message):
        pma.find_mle(linear, **options)


def test_models_that_cannot_be_fitted():
    with pytest.raises(pma.ModelError, match="No model"):
        pma.find_map()
    with pm.Model():
        with pytest.raises(pma.ModelError, match="no free variables"):
            pma.find_map()
        m = pm.Gamma("m", 2, 1)
        with pytest.raises(pma.ModelError, match="no observed data"):
            pma.find_mle()
        pm.Poisson("y", m, observed=[1, -2])
        with pytest.raises(pma.AsymptoticsError, match="'y'"):
            pma.find_mle()


def test_a_potential_must_be_assigned():
    with pm.Model() as model:
        m = pm.Flat("m")
        pm.Normal("y", m, observed=Y)
        pm.Potential("penalty", -N * m**2 / 2)
    with pytest.raises(pma.ModelError, match="prior_potentials"):
        pma.find_mle(model)
    for prior, expected in ((["penalty"], Y.mean()), ([], Y.mean() / 2)):
        fit = pma.find_mle(pma.wrap(model, prior_potentials=prior))
        assert fit.estimate["m"].item() == approx(expected)


@pytest.mark.parametrize("family", ["normal", "poisson", "classes"])
def test_expected_information_of_many_coefficients(family):
    rng = np.random.default_rng(5)
    width, classes = (4, 12) if family == "classes" else (40, 1)
    x = rng.normal(size=(1500, width))
    with pm.Model() as model:
        eta = x @ pm.Normal("b", shape=(width, classes))
        if family == "classes":  # more arguments for each observation than the probes can span
            logits = pm.math.concatenate([np.zeros((1500, 1)), eta], 1)
            pm.Categorical("y", logit_p=logits, observed=rng.integers(13, size=1500))
        elif family == "poisson":
            pm.Poisson("y", pm.math.exp(eta[:, 0]), observed=rng.poisson(1, 1500))
        else:
            pm.Normal("y", eta[:, 0], pm.HalfNormal("sigma"), observed=rng.normal(size=1500))
    # With a canonical link, the two informations are equal at the maximum.
    observed, expected = (pma.find_mle(model, covariance=kind) for kind in ("observed", "expected"))
    np.testing.assert_allclose(expected.covariance, observed.covariance, rtol=1e-4, atol=1e-6)
