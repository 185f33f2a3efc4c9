"""The large-sample theorems, against closed forms and known limits."""

import pickle

import joblib
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.graph import Op
from pytest import approx
from scipy import special, stats

import pymc_asymptotics as pma
from pymc_asymptotics.fitting.search import search
from pymc_asymptotics.inference.studies.reuse import Recogniser

QUIET = {"random_seed": 4, "progressbar": False}
pytestmark = pytest.mark.filterwarnings("ignore::pymc_asymptotics.AsymptoticsWarning")


def normal_normal(y):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 1), 1, observed=y)
    return model


def centred_on(mean, sd=1):
    return lambda rng, n: rng.normal(mean, sd, n)


def logistic(data):
    x, y = data
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 3, shape=2)
        pm.Bernoulli("y", logit_p=beta[0] + beta[1] * x, observed=y)
    return model


def logistic_data(rng, n):
    x = rng.normal(size=n)
    return x, rng.binomial(1, special.expit(0.3 + 0.8 * x))


@pytest.fixture(scope="module")
def conjugate():
    return pma.study(
        normal_normal,
        centred_on(1),
        sizes=[4, 400],
        replications=200,
        truth={"mu": 1},
        h0="mu = 1",
        radius=0.2,
        **QUIET,
    )


def within_error(row, column, want):
    return row[column] == approx(want, abs=3.5 * row[f"{column}_mcse"] + 0.003)


@pytest.mark.parametrize(("prior", "limit"), [([0.9, 0.05, 0.05], 1), ([0.5, 0, 0.5], 0)])
def test_a_finite_parameter_is_learnt_exactly_when_the_prior_allows_it(prior, limit):
    def build(y):
        with pm.Model() as model:
            pm.Normal("y", pm.Categorical("state", prior), 1, observed=y)
        return model

    result = pma.study(
        build, centred_on(1), sizes=[150], replications=8, truth={"state": 1}, **QUIET
    )
    assert result.table.loc[(150, "state"), "truth_probability"] == approx(limit, abs=1e-3)


def test_the_posterior_concentrates_on_every_neighbourhood(conjugate):
    for n in (4, 400):
        # A posterior draw is normal over repeated samples too.
        draw = stats.norm(n / (n + 1), np.sqrt(n / (n + 1) ** 2 + 1 / (n + 1)))
        row = conjugate.table.loc[(n, "mu")]
        assert within_error(row, "mass_near_truth", draw.cdf(1.2) - draw.cdf(0.8))


def test_the_posterior_tends_to_the_normal(conjugate):
    distance = conjugate.table["distance"]
    # Two normals whose means differ by d sds are about d / sqrt(2 pi) apart.
    assert distance[400, "mu"] == approx(400**-0.5 / np.sqrt(2 * np.pi), rel=0.05)
    assert distance[4, "mu"] > 7 * distance[400, "mu"]


def test_bayes_estimates_meet_the_mle_and_are_as_efficient(conjugate):
    small, large = (conjugate.table.loc[(n, "mu")] for n in (4, 400))
    assert within_error(small, "bias_mean", -1 / 5) and within_error(small, "bias", 0)
    assert large["median_gap"] == approx(np.sqrt(400) / 401, rel=0.03)
    assert within_error(large, "rmse", 1 / 20) and within_error(large, "rmse_median", 1 / 20)


def test_credible_regions_meet_wald_intervals(conjugate):
    large = conjugate.table.loc[(400, "mu")]
    assert large["interval_gap"] == approx(1 / 20, abs=0.01)
    assert within_error(large, "credible_coverage", 0.95) and within_error(
        large, "wald_coverage", 0.95
    )


def test_statistics_are_chi_square_under_the_null(conjugate):
    statistics = conjugate.statistics.loc[400]
    assert stats.kstest(statistics["lr"], stats.chi2(1).cdf).pvalue > 0.01
    assert statistics["wald"].to_numpy() == approx(statistics["lr"].to_numpy(), abs=1e-5)
    assert statistics["score"].to_numpy() == approx(statistics["lr"].to_numpy(), abs=1e-4)


def test_power_follows_the_noncentral_chi_square():
    result = pma.study(
        normal_normal,
        centred_on(0.4),
        sizes=[25],
        replications=120,
        truth={"mu": 0.4},
        h0={"mu": 0},
        **QUIET,
    )
    assert within_error(
        result.rejections.loc[25], "lr", stats.ncx2.sf(stats.chi2.isf(0.05, 1), 1, 4)
    )


def test_a_wrong_model_finds_the_pseudo_truth_and_only_the_sandwich_covers():
    result = pma.study(normal_normal, centred_on(2, 3), sizes=[200], replications=160, **QUIET)
    row = result.table.loc[(200, "mu")]
    assert float(result.truth["mu"]) == approx(2, abs=0.04)
    assert within_error(row, "wald_coverage", 2 * stats.norm.cdf(1.96 / 3) - 1)
    assert within_error(row, "sandwich_coverage", 0.95)


def test_half_of_the_estimates_pile_up_on_a_boundary():
    def build(y):
        with pm.Model() as model:
            pm.Normal("y", pm.HalfNormal("mu", 3), 1, observed=y)
        return model

    result = pma.study(
        build, centred_on(0), sizes=[50], replications=80, truth={"mu": 0}, h0="mu = 0", **QUIET
    )
    assert [finding.kind for finding in result.findings] == ["not_applicable"]  # the Wald test
    assert "of the MLEs of mu are on a boundary" in " ".join(str(result).split())
    row = result.table.loc[(50, "mu")]
    assert within_error(row, "on_boundary", 0.5)
    assert within_error(row, "bias", (2 * np.pi * 50) ** -0.5)


def test_incidental_parameters_never_converge():
    def build(y):
        with pm.Model() as model:
            means = pm.Normal("means", 0, 20, shape=(len(y), 1))
            pm.Normal("y", means, pm.HalfNormal("sigma", 5), observed=y)
        return model

    def pairs(rng, n):
        return rng.normal(size=(n, 1)) + rng.normal(size=(n, 2))

    result = pma.study(build, pairs, sizes=[60], replications=6, truth={"sigma": 1}, **QUIET)
    row = result.table.loc[(60, "sigma")]
    assert within_error(row, "bias", 0.5**0.5 - 1) and row["wald_coverage"] == 0


def test_a_prior_that_excludes_the_truth_never_gets_there():
    def build(y):
        with pm.Model() as model:
            pm.Normal("y", pm.Uniform("mu", -1, 1), 1, observed=y)
        return model

    result = pma.study(
        build, centred_on(2), sizes=[300], replications=8, truth={"mu": 2}, radius=0.5, **QUIET
    )
    row = result.table.loc[(300, "mu")]
    assert (row["mass_near_truth"], row["credible_coverage"]) == (0, 0)
    assert row["bias_mean"] == approx(-1 - 1 / 300, abs=1e-3)


def grouped(data):
    group, y = data
    with pm.Model() as model:
        effect = pm.Normal("effect", pm.Normal("mu"), pm.HalfNormal("tau"), shape=12)
        pm.Normal("y", effect[group], pm.HalfNormal("sigma", y.std()), observed=y)
    return model


def grouped_data(rng, n):
    group = rng.integers(12, size=n)
    return group, rng.normal(0, 2, 12)[group] + rng.normal(size=n)


def bounded_by_data(y):
    with pm.Model() as model:
        limit = pm.distributions.transforms.Interval(upper=y.max() + 1)
        pm.Normal("y", pm.Normal("mu", transform=limit), 1, observed=pm.Data("data", y))
    return model


def regression_data(rng, n):
    return (x := rng.normal(2, size=n)), x + rng.normal(size=n)


def custom(data):
    with pm.Model() as model:
        mean = pm.Normal("b") * data[0]
        pm.CustomDist("y", mean, logp=lambda y, mean: -((y - mean) ** 2), observed=data[1])
    return model


def custom_with_captured_data(data):
    with pm.Model() as model:
        x = pm.Data("x", data[0])
        pm.Deterministic("first", x[0])
        pm.CustomDist("y", pm.Normal("b"), logp=lambda y, b: -((y - b * x) ** 2), observed=data[1])
    return model


def states_follow_the_data(y):
    with pm.Model() as model:
        middle = int(y.mean())
        pm.Normal("y", pm.DiscreteUniform("k", middle - 1, middle + 1), observed=y)
    return model


def as_many_means_as_groups(data):
    with pm.Model(coords={"group": np.unique(data[0])}) as model:
        group = np.unique(data[0], return_inverse=True)[1]
        pm.Normal("y", pm.Normal("mean", dims="group")[group], observed=data[1])
    return model


def some_groups(rng, n):
    return rng.integers(3, size=n) + rng.integers(100), rng.normal(size=n)


def started_by_the_data(data):
    with pm.Model() as model:
        frequency = pm.Normal("frequency", 2, 2, initval=data[0])
        pm.Normal("y", pm.math.sin(frequency * np.arange(80) / 3), 0.3, observed=data[1])
    return model


def wave(rng, n):
    frequency = rng.uniform(1, 3)
    return frequency, rng.normal(np.sin(frequency * np.arange(n) / 3), 0.3)


def wrapped_with_options(data):
    with pm.Model():
        b = pm.HalfNormal("b")
        pm.Potential("shrinkage", -(b**2))
        pm.Normal("y", -b * data[0], observed=data[1])
        return pma.wrap(prior_potentials=["shrinkage"], bounds={"b": np.array([-np.inf, np.inf])})


with pm.Model() as ONE_MODEL:
    pm.Normal("y", pm.Normal("b") * pm.Data("x", [0.0]), observed=pm.Data("seen", [0.0]))


def with_set_data(data):
    pm.set_data({"x": data[0], "seen": data[1]}, model=ONE_MODEL)
    return ONE_MODEL


class Times(Op):
    """Equal to every other `Times`, whatever data it holds."""

    __props__ = ()
    itypes, otypes = [pt.dscalar], [pt.dvector]

    def __init__(self, x):
        self.x = x

    def perform(self, node, inputs, outputs):
        outputs[0][0] = inputs[0] * self.x

    def pullback(self, inputs, outputs, cotangents):
        return [cotangents[0] @ self.x]


def data_hidden_in_an_op(data):
    with pm.Model() as model:
        pm.Normal("y", Times(data[0])(pm.Normal("b")), observed=data[1])
    return model


def with_bambi(data):
    return pytest.importorskip("bambi").Model("y ~ x", pd.DataFrame({"x": data[0], "y": data[1]}))


def fixed_design(rng, n):
    return (x := np.linspace(1, 3, n)), x + rng.normal(size=n)


@pytest.mark.parametrize(
    ("build", "simulate", "shared"),
    [
        (logistic, logistic_data, True),
        (grouped, grouped_data, True),
        (custom, regression_data, True),
        (started_by_the_data, wave, True),
        (wrapped_with_options, regression_data, True),
        (with_set_data, regression_data, True),
        (with_bambi, fixed_design, True),
        (with_bambi, regression_data, False),
        (bounded_by_data, centred_on(0), False),
        (custom_with_captured_data, regression_data, False),
        (states_follow_the_data, centred_on(0, 300), False),
        (as_many_means_as_groups, some_groups, False),
        (data_hidden_in_an_op, regression_data, False),
    ],
)
def test_a_reused_graph_answers_for_the_new_data(build, simulate, shared):
    rng = np.random.default_rng(0)
    recogniser = Recogniser(lambda: build(simulate(rng, 80)))
    instance = recogniser.read(third := build(simulate(rng, 80)))
    assert bool(instance.data) == shared
    (problem, optimum, _), direct = instance.mle(), pma.find_mle(third)
    assert optimum.value == approx(direct.logp)
    for name, value in problem.naturals(optimum.x).items():
        assert value == approx(direct.estimate[name].values, abs=1e-4)
    if not problem.state:
        assert search(instance.problem("posterior")).optimum.value == approx(
            pma.find_map(third).logp
        )


def test_elements_that_change_their_labels_are_not_averaged():
    with pytest.warns(pma.AsymptoticsWarning, match="other shapes or coords"):
        result = pma.study(
            as_many_means_as_groups,
            some_groups,
            sizes=[20],
            replications=3,
            truth={"mean": 0},
            **QUIET,
        )
    assert (result.table["failed"] == 3).all() and "no replication" in str(result)
    with pytest.raises(pma.ModelError, match="failures"):
        result.plot()


def test_tests_see_each_replication_s_own_covariates():
    seen = []

    def simulate(rng, n):
        seen.append(logistic_data(rng, n))
        return seen[-1]

    truth = {"beta": [0.3, 0.8]}
    result = pma.study(
        logistic, simulate, sizes=[60], replications=2, truth=truth, h0="beta[1] = 0", **QUIET
    )
    direct = pma.hypothesis("beta[1] = 0", logistic(seen[-1])).table["statistic"]
    assert result.statistics.loc[(60, 1), ["lr", "wald", "score"]].to_numpy() == approx(
        direct.to_numpy()
    )


def test_failed_replications_are_counted():
    truth = {"beta": [0.3, 0.8]}
    with pytest.warns(pma.AsymptoticsWarning, match="separation"):
        result = pma.study(
            logistic, logistic_data, sizes=[5], replications=10, truth=truth, **QUIET
        )
    assert result.table["failed"].max() == result.failures.loc[(5, "mle", "separation"), "count"]
    assert result.table["credible_coverage"].notna().all()


def test_an_interrupt_returns_what_has_finished():
    calls = iter(range(30))

    def simulate(rng, n):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return rng.normal(size=n)

    with pytest.warns(pma.AsymptoticsWarning, match="interrupted after 20 of 200"):
        result = pma.study(normal_normal, simulate, sizes=[10], truth={"mu": 0}, **QUIET)
    assert result.interrupted and result.table["replications"].item() == 20


@pytest.mark.slow
def test_a_dask_cluster_gives_the_serial_result():
    distributed = pytest.importorskip("distributed")

    def build(data):  # defined here, so that it is sent by value
        with pm.Model() as model:
            pm.Poisson("y", pm.math.exp(pm.Normal("slope") * data[0]), observed=data[1])
        return model

    def simulate(rng, n):
        return (x := rng.normal(size=n)), rng.poisson(np.exp(0.5 * x))

    def run(n_jobs):
        arguments = {
            "sizes": [30, 60],
            "replications": 25,
            "truth": {"slope": 0.5},
            "n_jobs": n_jobs,
        }
        return pma.study(build, simulate, **arguments, **QUIET).table

    cluster = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with distributed.Client(**cluster), joblib.parallel_config(backend="dask"):
        parallel = run(-1)
    pd.testing.assert_frame_equal(parallel, run(1), check_exact=True)


def test_the_result_shows_and_plots(conjugate):
    assert "cover at their level" in repr(pickle.loads(pickle.dumps(conjugate)))
    titles = [axes.get_title() for axes in conjugate.plot().get_viz("figure").axes]
    assert {"mu: Bernstein-von Mises", "mu: coverage", "tests: rejections"} <= set(titles)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"sizes": []}, "at least one"),
        ({"sizes": [2.5]}, "whole number"),
        ({"truth": {"nu": 1}}, "'mu'"),
        ({"truth": {"mu": [1, 2]}}, "shape"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_bad_arguments_are_named(change, words):
    arguments = {"sizes": [5], "truth": {"mu": 0}} | change
    with pytest.raises(pma.OptionError, match=words):
        pma.study(normal_normal, centred_on(0), **arguments, **QUIET)


def test_posteriors_are_free_of_the_error_of_laplaces_method():
    """Pairs of binary outcomes, for which that method shrinks the scale by a quarter."""

    def build(counts):
        with pm.Model() as model:
            effects = pm.Normal("effects", 0, pm.HalfNormal("tau", 3), shape=len(counts))
            pm.Binomial("y", 2, logit_p=effects, observed=counts)
        return model

    tallies = [76, 48, 76]
    counts = np.repeat([0, 1, 2], tallies)
    options = {"sizes": [200], "replications": 2, "truth": {"tau": 0}, **QUIET}
    result = pma.study(build, lambda rng, n: rng.permutation(counts), **options)
    tau, (z, weights) = np.linspace(0.01, 8, 400), np.polynomial.hermite_e.hermegauss(150)
    chances = stats.binom.pmf(np.arange(3)[:, None, None], 2, special.expit(np.outer(tau, z)))
    posterior = special.softmax(tallies @ np.log(chances @ weights) - tau**2 / 18)
    assert result.table["bias_mean"].item() == approx(posterior @ tau, abs=0.02)


def test_a_shared_graph_keeps_the_groups_of_an_ordinal_model_apart():
    def build(y):
        with pm.Model() as model:
            effects = pm.Normal("effects", 0, pm.HalfNormal("tau"), shape=20)
            pm.OrderedLogistic("y", effects[np.arange(60) // 3], np.array([-1.0, 1]), observed=y)
        return model

    rng = np.random.default_rng(0)
    recogniser = Recogniser(lambda: build(rng.integers(3, size=60)))
    y = np.digitize(np.repeat(rng.normal(0, 2, 20), 3) + rng.logistic(size=60), [-1, 1])
    instance = recogniser.read(build(y))
    assert (
        instance.data
        and instance.problem("likelihood").marginal.conditional.blocks.sizes.max() == 1
    )
    assert instance.mle().optimum.value == approx(pma.find_mle(build(y)).logp, abs=1e-4)


def test_a_rival_mode_is_named():
    def build(y):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("root", 0.1, 3) ** 2, 1, observed=y)
        return model

    with pytest.warns(pma.AsymptoticsWarning, match="2 modes, which differ in root"):
        pma.study(build, centred_on(4), sizes=[30], replications=2, truth={"root": 2}, **QUIET)
    with pytest.warns(pma.AsymptoticsWarning, match="2 modes, which differ in root"):
        pma.normality_path(build(centred_on(4)(np.random.default_rng(0), 30)), sizes=[30], **QUIET)
