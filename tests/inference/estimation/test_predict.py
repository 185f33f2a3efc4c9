"""`Fit.predict`, against closed forms and statsmodels."""

import inspect
import pickle

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from pytest import approx
from scipy import special, stats

import pymc_asymptotics as pma

pytestmark = pytest.mark.usefixtures("no_compiler")
rng = np.random.default_rng(11)
X, SITE = rng.normal(size=120), np.repeat(np.arange(30), 4)
NEW = np.array([-2.0, 0.3, 4.0])
EFFECT = rng.normal(0, 0.7, 30)[SITE]
Y, COUNTS = rng.normal(1 + X + EFFECT), rng.poisson(np.exp(1 + 0.3 * X + EFFECT))


def line():
    return pm.Normal("a") + pm.Normal("b") * pm.Data("x", X)


def fitted(fit, *names):
    return (fit.estimate[name].item() for name in names)


def limits(found, name="y"):
    return np.column_stack([found.lower[name], found.upper[name]])


@pytest.fixture(scope="module")
def linear():
    with pm.Model():
        pm.Normal("y", line(), pm.HalfNormal("sigma"), observed=Y)
        return pma.find_mle()


def test_a_linear_models_limits_are_exact(linear):
    peer = sm.OLS(Y, sm.add_constant(X)).fit().get_prediction(sm.add_constant(NEW))
    for interval in "confidence", "prediction":
        found = linear.predict({"x": NEW}, interval=interval, ci_prob=0.9)
        assert limits(found) == approx(peer.conf_int(interval == "prediction", 0.1), rel=1e-6)
    assert linear.predict({"x": [0.3]}).estimate["y"].values == approx(peer.predicted_mean[1:2])


def test_limits_are_taken_before_the_link():
    many = np.random.default_rng(0).normal(size=3000)
    y = np.random.default_rng(1).random(3000) < special.ndtr(many)
    with pm.Model():
        eta = pm.Normal("a") + pm.Normal("b") * pm.Data("x", many)
        pm.Bernoulli("y", pm.math.invprobit(eta), observed=y)
        found = pma.find_mle().predict({"x": NEW})
    peer, rows = sm.Probit(y, sm.add_constant(many)).fit(disp=0), sm.add_constant(NEW)
    reach = 1.959964 * np.sqrt(np.vecdot(rows @ peer.cov_params(), rows))
    assert approx(rows @ peer.params + [-reach, reach], abs=1e-4) == special.ndtri(limits(found)).T


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ({"z": [1.0]}, "no `pm.Data` called 'z'"),
        ({"x": [np.nan]}, "'x' has missing"),
        ({"x": [[1.0]]}, "'x' has shape"),
        ({"x": ["low"]}, "'x' must be numbers"),
        ([1.0], "dict"),
    ],
)
def test_bad_data_is_named(linear, data, words):
    with pytest.raises(pma.OptionError, match=words):
        linear.predict(data)


@pytest.mark.parametrize("rows", [1, 3])
def test_a_constant_covariate_is_explained(rows):
    with pm.Model():
        pm.Normal("y", line() + pm.Normal("c") * X**2, observed=Y)
        with pytest.raises(pma.OptionError, match=r"constant array of 120.*pm\.Data"):
            pma.find_mle().predict({"x": NEW[:rows]})


@pytest.mark.parametrize("spelling", ["centred", "scaled", "log-normal"])
def test_new_groups_however_they_are_written(spelling):
    with pm.Model():
        tau, site = pm.HalfNormal("tau"), pm.Data("site", SITE)
        factor = {
            "centred": lambda: pm.math.exp(pm.Normal("u", 0, tau, shape=30)),
            "scaled": lambda: pm.math.exp(tau * pm.Normal("u", shape=30)),
            "log-normal": lambda: pm.LogNormal("u", 0, tau, shape=30),
        }[spelling]()
        pm.Poisson("y", pm.math.exp(line()) * factor[site], observed=COUNTS)
        fit = pma.find_mle()
    (a, b, tau), data = fitted(fit, "a", "b", "tau"), {"x": NEW, "site": 0}
    typical, averaged = (fit.predict(data, latent=how) for how in ("typical", "averaged"))
    assert typical.estimate["y"].values == approx(np.exp(a + b * NEW))
    mean = np.exp(a + b * NEW + tau**2 / 2)
    assert averaged.estimate["y"].values == approx(mean)
    slopes = mean * np.array([tau + 0 * NEW, 1 + 0 * NEW, NEW])
    variance = np.vecdot(slopes.T @ fit.covariance.values, slopes.T)
    assert averaged.se["y"].values == approx(np.sqrt(variance), rel=1e-4)
    with pytest.raises(pma.OptionError, match=r"'site'.*new group"):
        fit.predict({"x": NEW, "site": 30})


def test_heavy_tails_have_no_average():
    with pm.Model():
        u = pm.StudentT("u", nu=4, sigma=pm.HalfNormal("tau"), shape=30)
        pm.Poisson("y", pm.math.exp(pm.Normal("a") + u[SITE]), observed=COUNTS)
        with pytest.raises(pma.ModelError, match="too heavy"):
            pma.find_mle().predict(latent="averaged")


def test_a_new_observation_in_a_new_group():
    """In a balanced design its variance is that of a group's mean, plus the noise's remainder."""
    with pm.Model():
        u = pm.Normal("u", pm.Normal("a"), pm.HalfNormal("tau"), shape=30)
        pm.Normal("y", u[pm.Data("site", SITE)], pm.HalfNormal("sigma"), observed=Y)
        found = pma.find_mle(reml=True).predict(
            {"site": [0]}, latent="typical", interval="prediction"
        )
    groups = Y.reshape(30, 4)
    between, within = groups.mean(1).var(ddof=1), groups.var(1, ddof=1).mean()
    assert found.se["y"].item() == approx(np.sqrt(between * 31 / 30 + 0.75 * within), rel=1e-4)


def test_counts_get_mid_p_limits():
    y = np.random.default_rng(0).poisson(6, 20_000)
    with pm.Model():
        pm.Poisson("y", pm.HalfNormal("rate") * pm.Data("time", np.ones(len(y))), observed=y)
        found = pma.find_mle().predict({"time": [1.0, 3.0]}, interval="prediction")
    k = np.arange(60)[:, None]
    law = stats.poisson(y.mean() * np.array([1, 3]))
    inside = np.abs(law.cdf(k) - law.pmf(k) / 2 - 0.5) < 0.475
    assert limits(found).tolist() == [np.flatnonzero(each)[[0, -1]].tolist() for each in inside.T]


@pytest.mark.parametrize(
    ("observe", "mean"),
    [
        (
            lambda m: pm.Censored("y", pm.Normal.dist(m), 0, None, observed=Y.clip(0)),
            lambda m: m * stats.norm.cdf(m) + stats.norm.pdf(m),
        ),
        (
            lambda m: pm.TruncatedNormal("y", m, 2, lower=-6, upper=7, observed=Y),
            lambda m: stats.truncnorm.mean((-6 - m) / 2, (7 - m) / 2, m, 2),
        ),
        (
            lambda m: pm.HurdlePoisson("y", 0.7, pm.math.exp(m), observed=COUNTS),
            lambda m: 0.7 * np.exp(m) / -np.expm1(-np.exp(m)),
        ),
        (
            lambda m: pm.NormalMixture("y", [0.3, 0.7], m[:, None] * [0.5, 1], observed=Y),
            lambda m: 0.85 * m,
        ),
        (
            lambda m: pm.OrderedLogistic(
                "y", m, np.array([0, 2.0]), observed=np.digitize(Y, [0, 2])
            ),
            lambda m: special.expit(m) + special.expit(m - 2),
        ),
        (lambda m: pm.Normal("y", m, observed=np.where(X > 1, np.nan, Y)), lambda m: m),
    ],
    ids=["censored", "truncated", "hurdle", "mixture", "ordinal", "missing"],
)
@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_the_mean_of_each_family(observe, mean):
    with pm.Model():
        observe(line())
        fit = pma.find_mle()
    (a, b), found = fitted(fit, "a", "b"), fit.predict({"x": NEW}, interval="prediction")
    assert found.estimate["y"].values == approx(mean(a + b * NEW), rel=1e-3, abs=1e-5)
    assert (found.lower["y"] <= found.upper["y"]).all()


def test_labels_follow_new_coords_and_stay_text():
    with pm.Model(coords={"day": range(120)}):
        x = pm.Data("x", X, dims="day")
        pm.Normal("<b>$y$", pm.Normal("b") * x, observed=Y, dims="day")
        found = pma.find_mle().predict({"x": NEW}, coords={"day": list("abc")})
    assert found.summary().index[0] == "<b>$y$[a]" and "<b>" not in found._repr_html_()
    axes = found.plot().get_viz("plot", panel=0)
    assert (axes.get_xlabel(), axes.yaxis.label.get_parse_math()) == ("x", False)


def test_a_formula_keeps_its_transforms_and_levels_through_pickling():
    table = pd.DataFrame({"y": COUNTS, "x": X, "kind": np.tile(list("pqr"), 40), "t": 1 + X**2})
    terms = "y ~ kind * center(x) + bs(t, df=4)"
    fit = pma.find_mle(bmb.Model(f"{terms} + offset(np.log(t))", table, family="poisson"))
    peer = smf.glm(terms, table, family=sm.families.Poisson(), offset=np.log(table["t"])).fit()
    fit = pickle.loads(pickle.dumps(fit))
    for new in table[5:6], table[10:14]:
        right = peer.predict(new, offset=np.log(new["t"]))
        assert fit.predict(new.drop(columns="y")).estimate["y"].values == approx(right, rel=1e-4)
    for bad, words in (table.drop(columns="t"), "'t'"), (table.assign(kind="s"), "'kind'"):
        with pytest.raises(pma.OptionError, match=words):
            fit.predict(bad)


@pytest.mark.parametrize("smooth", ["x", "hsgp(x, m=8, c=1.5)"])
def test_a_formulas_groups_and_smooths(smooth):
    if "hsgp" in smooth and "drop_first" not in inspect.signature(pm.gp.HSGP).parameters:
        pytest.skip("Bambi cannot build an HSGP with this PyMC")
    table = pd.DataFrame({"y": Y + 2 * np.sin(1.5 * X), "x": X, "site": SITE})
    model = bmb.Model(f"y ~ {smooth} + (1 | site)", table)
    with pytensor.config.change_flags(mode="FAST_COMPILE"):  # PyMC's HSGP evaluates its boundary
        model.build()
    fit = pma.find_map(model)  # so few basis functions leave the length scale no finite MLE
    some, mu = table[7:12], fit.estimate["mu"].values[7:12]
    assert fit.predict(some).estimate["mu"].values == approx(mu)
    typical = fit.predict(some[["x"]], latent="typical").estimate["mu"].values
    assert typical == approx(mu - fit.estimate["1|site"].values[SITE[7:12]])
    with pytest.raises(pma.OptionError, match="'site' has no fitted effect for 99"):
        fit.predict(some.assign(site=99))
    assert "1|site[" not in repr(fit) and "1|site_sigma" in repr(fit).split("Scales and")[1]
