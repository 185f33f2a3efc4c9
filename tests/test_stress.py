"""Generated models: every outcome is a right answer, or one of the package's warnings or errors.

`STRESS_SEEDS=0:400 pytest tests/test_stress.py` runs a wider range than the default sample.
"""

import os
import warnings

import numpy as np
import pytest
from grammar import posterior_moments, recipe

import pymc_asymptotics as pma

SEEDS = range(*map(int, os.environ.get("STRESS_SEEDS", "25:37").split(":")))
seeded = pytest.mark.parametrize("seed", SEEDS)


def outcome(function, *arguments, **options):
    """The result or the package's own error, and whether there was a warning, also its own."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = function(*arguments, **options)
        except pma.AsymptoticsError as error:
            result = error
    assert [w for w in caught if not issubclass(w.category, pma.AsymptoticsWarning)] == []
    return result, bool(caught) or isinstance(result, Exception)


@seeded
def test_derivatives_match_differences(seed):
    case = recipe(seed)
    problem = pma.wrap(case.build(case.forms[0])).problem("unconstrained")
    objective, size = problem.objective, problem.objective.size
    x = problem.start() + np.random.default_rng(seed).normal(0, 0.05, size)
    with np.errstate(all="ignore"):
        values, gradients = objective.gradients(x + 1e-5 * np.array([np.eye(size), -np.eye(size)]))
        pairs = (objective.gradients(x)[1], values), (objective.hessian(x), gradients)
    for found, (ahead, behind) in pairs:
        expected = (ahead - behind) / 2e-5
        tolerance = (1e-5 if objective.exact else 2e-3) * np.abs(expected).max()
        assert found == pytest.approx(expected, abs=tolerance), case


@seeded
def test_fits_and_tests_ignore_units_and_parameterisation(seed):
    case = recipe(seed)
    models = [pma.wrap(case.build(form)) for form in case.forms]
    (fit, flagged), (other, other_flagged) = (outcome(pma.find_mle, model) for model in models)
    assert flagged == other_flagged, (case, fit, other)
    if flagged:
        return
    point = case.coordinates(fit.estimate, case.forms[0])
    if not case.groups:
        assert fit.logp == pytest.approx(case.log_likelihood(point[None])[0], abs=1e-6), case
    units = case.units(case.forms[1])
    assert other.logp + len(case.y) * np.log(units["a"]) == pytest.approx(fit.logp, abs=1e-4), case
    for name in case.priors:
        se = fit.se[name].values
        gap = other.estimate[name].values / units[name] - fit.estimate[name].values
        assert np.abs(gap / se).max() < 0.01, case
        assert other.se[name].values / units[name] == pytest.approx(se, rel=0.01), case
    null = "b[u] = 0" if "b" in case.priors else "a = 0"
    (test, flagged), (other, other_flagged) = (
        outcome(pma.lr_test, null, model, calibration="asymptotic") for model in models
    )
    assert isinstance(test, Exception) == isinstance(other, Exception), (case, test, other)
    if not (flagged and other_flagged):
        assert (other.statistic, other.df) == pytest.approx((test.statistic, 1), abs=1e-3), case


@seeded
def test_laplace_is_right_or_says_so(seed):
    case = recipe(seed)
    form = case.forms[seed % 2]
    idata, flagged = outcome(pma.laplace, case.build(form), random_seed=seed, progressbar=False)
    if isinstance(idata, pma.NoMaximumError) and "parameters and only" in str(idata):
        return
    assert not isinstance(idata, Exception), (case, idata)  # every prior is proper
    assert all(np.isfinite(x).all() for x in idata.posterior.values()), case
    if flagged:
        return
    draws = case.coordinates(idata.posterior, form)[0]
    mean, sd, effective = posterior_moments(case, draws, np.random.default_rng(seed))
    error = np.abs(draws.mean(0) - mean) / sd
    assert error.max() < 0.15 + 3 / np.sqrt(effective), (case, error, effective)
    assert np.abs(np.log(draws.std(0) / sd)).max() < 0.25 + 3 / np.sqrt(effective), case


def test_laplace_finds_a_tail_that_its_first_weights_do_not_show():
    """Eight counts under vague priors: the likelihood falls only as a power, within a cone."""
    case = recipe(104)
    a = pma.laplace(case.build(case.forms[0]), random_seed=0, progressbar=False).posterior["a"]
    # From a million Metropolis draws on `case.log_posterior`.
    assert a.mean() == pytest.approx(10.7, abs=2.5)
    assert a.std() == pytest.approx(22.6, rel=0.2)


@pytest.mark.filterwarnings("error")
def test_a_softplus_transform_of_a_large_scale():
    case = recipe(185)  # its scale is near 6e5 in the second form
    first, second = (case.build(form) for form in case.forms)
    scale = pma.find_mle(first).estimate["s"].item() * case.forms[1].y_unit
    assert pma.find_mle(second).estimate["s"].item() == pytest.approx(scale)
    draws = pma.laplace(second, random_seed=0, progressbar=False).posterior["s"]
    assert draws.mean() == pytest.approx(scale, rel=0.1)


def test_a_truncated_normal_starts_in_its_own_units():
    case = recipe(37)  # its slopes are of order 1e-12 in the second form
    first, second = (pma.lr_test("b[u] = 0", case.build(form)) for form in case.forms)
    assert second.statistic == pytest.approx(first.statistic, abs=1e-5)


def test_an_ascent_whose_scales_underflow():
    test_fits_and_tests_ignore_units_and_parameterisation(824)


@pytest.mark.slow
def test_a_mode_on_a_spike_whose_hessian_is_noise():
    test_laplace_is_right_or_says_so(1089)
