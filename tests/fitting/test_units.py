"""Units of independence: rows that span several terms, weighted rows, and discrete parameters."""

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytest import approx
from scipy import special, stats

import pymc_asymptotics as pma

pytestmark = pytest.mark.filterwarnings("error::pymc_asymptotics.AsymptoticsWarning")
QUIET = {"random_seed": 0, "progressbar": False}
RNG = np.random.default_rng(0)
ENTRY = RNG.uniform(2, 6, 80)
EXIT = ENTRY + RNG.exponential(1, 80)


def sandwich(model, name, **kwargs):
    return pma.find_mle(model, covariance="HC0", **kwargs).se[name].item()


def delayed(correction, entry=ENTRY):
    with pm.Model() as model:
        rate = pm.HalfFlat("rate")
        pm.Exponential("exit", rate, observed=EXIT - ENTRY + entry)
        pm.Potential("entry", correction(rate))
    return pma.wrap(model, prior_potentials=[])


def rate_error(groups):
    waits = EXIT - ENTRY
    return np.linalg.norm(np.bincount(groups, waits.mean() - waits)) / (80 * waits.mean() ** 2)


@pytest.mark.parametrize(
    ("correction", "entry"),
    [
        (lambda rate: rate * ENTRY, ENTRY),
        (lambda rate: -pm.logccdf(pm.Exponential.dist(rate), ENTRY).sum(), ENTRY),
        (lambda rate: pt.dot(ENTRY, rate * np.ones(80)), ENTRY),
        (lambda rate: 80 * pt.log(pt.exp(3 * rate)), 3),
    ],
)
def test_a_correction_belongs_to_its_row(correction, entry):
    model = delayed(correction, entry)
    assert sandwich(model, "rate") == approx(rate_error(np.arange(80)))
    assert not pma.find_mle(model).findings


def test_clusters_checks_and_subsets_take_whole_rows():
    model, groups = delayed(lambda rate: (rate * ENTRY).sum()), np.arange(80) // 2
    for clusters in (groups, {"exit": groups}):
        assert sandwich(model, "rate", clusters=clusters) == approx(rate_error(groups))
    assert pma.diagnose(model, **QUIET).checks["misspecified"] == "passed"
    with pytest.raises(ValueError, match="have 80 units"):
        pma.normality_path(model, sizes=[81], **QUIET)


def test_a_correction_without_rows_is_refused():
    with pytest.raises(pma.ModelError, match=r"'entry'.*one element for each"):
        sandwich(delayed(lambda rate: rate * ENTRY.sum()), "rate")


def test_as_many_censored_cases_as_events_are_still_other_cases():
    times = np.sort(EXIT - ENTRY)
    with pm.Model() as model:
        rate = pm.HalfFlat("rate")
        pm.Exponential("events", rate, observed=times[::2])
        pm.Potential("censored", -rate * times[1::2])
    mle = 40 / times.sum()
    right = np.linalg.norm((np.arange(80) % 2 == 0) / mle - times) * mle**2 / 40
    assert sandwich(pma.wrap(model, prior_potentials=[]), "rate") == approx(right)


def test_a_multiple_of_a_log_probability_is_that_many_cases():
    times = np.minimum(EXIT - ENTRY, 0.8)
    died = times < 0.8
    with pm.Model() as model:
        rate = pm.HalfFlat("rate")
        pm.Exponential("events", rate, observed=times[died])
        pm.Potential("censored", (~died).sum() * pm.logccdf(pm.Exponential.dist(rate), 0.8))
    mle = died.sum() / times.sum()
    right = np.linalg.norm(died / mle - times) * mle**2 / died.sum()
    assert sandwich(pma.wrap(model, prior_potentials=[]), "rate") == approx(right)


@pytest.mark.parametrize("dims", ["person", None])
def test_two_outcomes_are_paired_by_their_dim_and_not_by_their_length(dims):
    with pm.Model(coords={"person": range(80)}) as model:
        mean = pm.Flat("mean")
        pm.Normal("first", mean, observed=ENTRY, dims=dims)
        pm.Normal("second", mean, observed=EXIT, dims=dims)
    scores = np.array([ENTRY, EXIT]) - np.mean([ENTRY, EXIT])
    assert sandwich(model, "mean") == approx(
        np.linalg.norm(scores.sum(0) if dims else scores) / 160
    )


def test_a_potential_joins_the_group_of_its_row():
    group = np.arange(80) // 2
    y = EXIT + np.random.default_rng(1).normal(0, 2, 40)[group]

    def build(apart):
        with pm.Model() as model:
            mean, u = pm.Flat("mean"), pm.Normal("u", 0, pm.HalfFlat("tau"), shape=40)
            second = pm.logp(pm.Normal.dist(mean), ENTRY)
            if apart:
                pm.Normal("y", mean + u[group], observed=y)
                pm.Potential("second", (second + 5).sum())
            else:
                pm.Potential("both", pm.logp(pm.Normal.dist(mean + u[group]), y) + second)
        return pma.wrap(model, prior_potentials=[], latent=["u"])

    assert sandwich(build(True), "mean") == approx(sandwich(build(False), "mean"), rel=1e-4)


@pytest.fixture(scope="module")
def table_and_records():
    rng = np.random.default_rng(2)
    records = pd.DataFrame({"x": rng.integers(0, 3, 300).astype(float)})
    records["y"] = rng.binomial(1, special.expit(0.25 * records["x"]))
    table = records.value_counts().rename("w").reset_index()
    return [
        pma.wrap(bmb.Model(formula, data, family="poisson"))
        for formula, data in (("weighted(y, w) ~ x", table), ("y ~ x", records))
    ]


@pytest.mark.parametrize("covariance", ["sandwich", "expected"])
def test_a_count_stands_for_its_records(table_and_records, covariance):
    table, records = (pma.find_mle(model, covariance=covariance) for model in table_and_records)
    assert table.se["x"].item() == approx(records.se["x"].item(), rel=1e-5)


def test_a_table_is_simulated_record_by_record(table_and_records):
    table = table_and_records[0]
    test = pma.lr_test("x = 0", table, calibration="bootstrap", n_boot=400, **QUIET)
    assert test.replicates.mean() == approx(1, abs=0.2)
    with pytest.raises(ValueError, match="have 300 units"):
        pma.normality_path(table, sizes=[301], **QUIET)


def test_sampling_weights_need_the_sandwich():
    with pm.Model() as model:
        pm.Potential("y", (ENTRY * pm.logp(pm.Normal.dist(pm.Flat("mean")), EXIT)).sum())
    scores = ENTRY * (EXIT - np.average(EXIT, weights=ENTRY))
    assert sandwich(model, "mean") == approx(np.linalg.norm(scores) / ENTRY.sum())
    assert not pma.wald_test("mean = 5", model, covariance="sandwich").findings
    for result in (pma.find_mle, lambda model: pma.lr_test("mean = 5", model)):
        with pytest.warns(pma.AsymptoticsWarning, match="sampling weights"):
            result(model)


def test_errors_include_an_uncertain_state():
    y = np.random.default_rng(3).normal(0.2 + 0.4 * (np.arange(40) >= 20))
    with pm.Model() as model:
        shift = 0.3 * pm.DiscreteUniform("steps", -10, 10)
        level = pm.Flat("level")
        pm.Deterministic("late", level + shift)
        pm.Normal("y", level + shift * (np.arange(40) >= 20), observed=y)
    shifts = 0.3 * np.arange(-10, 11)
    levels = y.mean() - shifts / 2
    means = levels[:, None] + np.outer(shifts, np.arange(40) >= 20)
    weights = special.softmax(stats.norm.logpdf(y, means).sum(1))
    for fit in (pma.find_mle(model), pma.find_map(model)):
        for name, values in {"level": levels, "late": levels + shifts}.items():
            spread = weights @ (values - values[weights.argmax()]) ** 2
            assert fit.se[name].item() == approx(np.sqrt(1 / 40 + spread), rel=0.02)
        assert fit.covariance.item() == approx(fit.se["level"].item() ** 2)


def test_a_state_that_no_wald_interval_can_follow_is_named():
    with pm.Model() as model:
        size = pm.DiscreteUniform("size", 12, 150)
        pm.Binomial("seen", size, pm.Beta("p", 1, 1), observed=[7, 9, 12, 6, 8, 10, 5, 9, 8, 11])
    with pytest.warns(pma.AsymptoticsWarning, match="leave size uncertain.*of p moves"):
        pma.find_mle(model)
