"""`lr_test`, `wald_test`, `score_test` and `hypothesis`."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from pymc_asymptotics.display.progress import patiently
from pymc_asymptotics.errors import AsymptoticsError, HypothesisError, OptionError, warn_of
from pymc_asymptotics.fitting import options
from pymc_asymptotics.fitting.covariance.choice import check_covariance
from pymc_asymptotics.fitting.wrap import Wrapped, wrap
from pymc_asymptotics.inference.hypotheses.calibration.bootstrap import Simulate
from pymc_asymptotics.inference.hypotheses.calibration.simulation import KINDS, NAMED, Calibration
from pymc_asymptotics.inference.hypotheses.nested import Nested
from pymc_asymptotics.inference.hypotheses.results import Hypothesis, HypothesisTest
from pymc_asymptotics.inference.hypotheses.statistics import StatisticOptions
from pymc_asymptotics.inference.hypotheses.testing import NullTest, nested_test
from pymc_asymptotics.numerics.threads import numerical_work


def _is_model(h0: Any) -> bool:
    return isinstance(h0, Wrapped) or hasattr(h0, "free_RVs") or hasattr(h0, "formula")


def _tested(h0: Any, model: Any) -> NullTest:
    if _is_model(h0):
        swapped = isinstance(model, str | Mapping)
        raise HypothesisError(
            "The hypothesis comes first and the model second."
            if swapped
            else "Only `pma.lr_test` takes a smaller model. Write the hypothesis as equations."
        )
    return NullTest(wrap(model), h0)


def _statistic_options(
    test: str, information: str, covariance: str, clusters: Any
) -> StatisticOptions:
    kinds = ["observed", "expected", "null" if test == "wald" else "auto"]
    options.one_of("information", information, kinds)
    check_covariance(covariance, clusters, ["model", "observed", "sandwich"])
    return StatisticOptions(test, information, covariance, clusters)


@numerical_work()
@patiently("Testing")
def lr_test(
    h0: Any,
    model: Any = None,
    *,
    calibration: str = "auto",
    n_boot: int | None = None,
    n_jobs: int = 1,
    simulate: Simulate | None = None,
    random_seed: options.RandomSeed = None,
    progressbar: bool = True,
) -> HypothesisTest:
    """Test a hypothesis by the likelihood ratio.

    Parameters
    ----------
    h0 : str, dict or pymc.Model
        Equations such as ``"beta[smoke] = 0, exp(b) = 2"``, a dict such as ``{"beta": 0}``, or a
        smaller model of the same data.
    model : pymc.Model, optional
        Also a frozen, Bambi or wrapped model. Defaults to the enclosing ``with`` block.
    calibration : {"auto", "asymptotic", "bootstrap", "bartlett"}
        ``"auto"`` is right in small samples too: t or F for normal linear and mixed models,
        chi-square where the sample is large enough, and a simulation elsewhere. ``"asymptotic"``
        is always chi-square, or chi-bar-square on a boundary.
    n_boot : int, optional
        Data sets to simulate from the restricted fit. By default 999 for ``"bootstrap"`` and
        ``"bartlett"``, and for ``"auto"`` as many as the p-value needs.
    n_jobs : int
        Processes for them, through joblib. The answer does not depend on it.
    simulate : callable, optional
        ``simulate(rng, estimate)`` returns a dict of new values for observed variables and
        ``pm.Data``, given the restricted estimate by name. Needed only where the model does not
        describe the experiment.
    random_seed : int or numpy.random.Generator, optional
    progressbar : bool

    Returns
    -------
    HypothesisTest

    Examples
    --------
    >>> with pm.Model() as model:
    ...     mu = pm.Normal("mu", 0, 10)
    ...     y = pm.Normal("y", mu, 1, observed=[0.5, 1.5, 0.8, 1.2])
    >>> test = pma.lr_test("mu = 0", model)
    >>> print(f"{test.statistic:.2f} on {test.df} df, p = {test.p_value:.3f}")
    4.00 on 1 df, p = 0.046
    """
    how = Calibration(calibration, n_boot, n_jobs, simulate, random_seed, progressbar)
    if _is_model(h0) and not isinstance(model, str | Mapping):
        result = nested_test(Nested(wrap(h0), wrap(model)), how)
    else:
        result = _tested(h0, model).test(StatisticOptions("lr"), how)
    warn_of(result.findings)
    return result


@numerical_work()
@patiently("Testing")
def wald_test(
    h0: Any,
    model: Any = None,
    *,
    information: str = "observed",
    covariance: str = "model",
    clusters: Any = None,
    calibration: str = "auto",
    n_boot: int | None = None,
    n_jobs: int = 1,
    simulate: Simulate | None = None,
    random_seed: options.RandomSeed = None,
    progressbar: bool = True,
) -> HypothesisTest:
    """Test a hypothesis by the estimate's distance from it, with the delta method on lhs - rhs.

    It is refused on a boundary and for what is not estimable. Other arguments are as in `lr_test`.

    Parameters
    ----------
    h0 : str or dict
    information : {"observed", "expected", "null"}
        At the estimate, or for ``"null"`` the expected information at the restricted fit.
    covariance : {"model", "sandwich", "HC0", "HC3"}
    clusters : array-like or dict, optional
        For the sandwich: a label for each observation.
    calibration : str
        As in `lr_test`; or, for a normal mixed model, ``"kenward_roger"`` or ``"satterthwaite"``,
        which make the statistic an F with `df` and `df_denominator` degrees of freedom.

    Returns
    -------
    HypothesisTest

    Examples
    --------
    >>> with pm.Model() as model:
    ...     mu = pm.Normal("mu", 0, 10)
    ...     y = pm.Normal("y", mu, 1, observed=[0.5, 1.5, 0.8, 1.2])
    >>> test = pma.wald_test("mu = 0", model)
    >>> print(f"{test.statistic:.2f} on {test.df} df, p = {test.p_value:.3f}")
    4.00 on 1 df, p = 0.046
    """
    choice = _statistic_options("wald", information, covariance, clusters)
    kinds = KINDS if choice.robust else (*KINDS, *NAMED)
    how = Calibration(calibration, n_boot, n_jobs, simulate, random_seed, progressbar, kinds)
    result = _tested(h0, model).test(choice, how)
    warn_of(result.findings)
    return result


@numerical_work()
@patiently("Testing")
def score_test(
    h0: Any,
    model: Any = None,
    *,
    information: str = "auto",
    covariance: str = "model",
    clusters: Any = None,
    calibration: str = "auto",
    n_boot: int | None = None,
    n_jobs: int = 1,
    simulate: Simulate | None = None,
    random_seed: options.RandomSeed = None,
    progressbar: bool = True,
) -> HypothesisTest:
    """Test a hypothesis by the likelihood's slope at the restricted fit, the only fit it needs.

    Other arguments are as in `lr_test`.

    Parameters
    ----------
    h0 : str or dict
    information : {"auto", "expected", "observed"}
        ``"observed"`` is on the natural scale. ``"auto"`` is expected, unless the model cannot
        simulate its data.
    covariance : {"model", "sandwich", "HC0", "HC3"}
    clusters : array-like or dict, optional
        For the sandwich: a label for each observation.

    Returns
    -------
    HypothesisTest

    Examples
    --------
    >>> with pm.Model() as model:
    ...     mu = pm.Normal("mu", 0, 10)
    ...     y = pm.Normal("y", mu, 1, observed=[0.5, 1.5, 0.8, 1.2])
    >>> test = pma.score_test("mu = 0", model)
    >>> print(f"{test.statistic:.2f} on {test.df} df, p = {test.p_value:.3f}")
    4.00 on 1 df, p = 0.046
    """
    how = Calibration(calibration, n_boot, n_jobs, simulate, random_seed, progressbar)
    result = _tested(h0, model).test(
        _statistic_options("score", information, covariance, clusters), how
    )
    warn_of(result.findings)
    return result


@numerical_work()
@patiently("Testing")
def hypothesis(
    h0: Any,
    model: Any = None,
    *,
    covariance: str = "model",
    clusters: Any = None,
    calibration: str = "auto",
    n_boot: int | None = None,
    n_jobs: int = 1,
    simulate: Simulate | None = None,
    random_seed: options.RandomSeed = None,
    progressbar: bool = True,
) -> Hypothesis:
    """Run the likelihood-ratio, Wald and score tests, with the reason where one does not apply.

    Arguments are as in `lr_test` and `wald_test`.

    Returns
    -------
    Hypothesis

    Examples
    --------
    >>> with pm.Model() as model:
    ...     mu = pm.Normal("mu", 0, 10)
    ...     y = pm.Normal("y", mu, 1, observed=[0.5, 1.5, 0.8, 1.2])
    >>> pma.hypothesis("mu = 0", model).table["statistic"].round(2).to_dict()
    {'lr': 4.0, 'wald': 4.0, 'score': 4.0}
    """
    how = Calibration(calibration, n_boot, n_jobs, simulate, random_seed, progressbar)
    tested, tests, errors = _tested(h0, model), {}, {}
    choices = [
        _statistic_options(*kind, covariance, clusters)
        for kind in (("wald", "observed"), ("score", "auto"))
    ]
    for choice in (StatisticOptions("lr"), *choices):
        try:
            if choice.test == "lr" and choice.robust:
                raise HypothesisError("The likelihood ratio has no sandwich form.")
            tests[choice.test] = tested.test(choice, how)
        except OptionError:
            raise
        except AsymptoticsError as error:
            errors[choice.test] = error
    if not tests:
        raise errors["lr" if covariance in ("model", "observed") else "wald"]
    columns = ["statistic", "df", "p_value", "null_distribution"]
    rows = {
        name: {column: getattr(test, column) for column in columns} for name, test in tests.items()
    }
    table = pd.DataFrame.from_dict(rows, orient="index").reindex(["lr", "wald", "score"])
    table["df"] = next(iter(tests.values())).df if errors else table["df"]
    table["reason"] = [str(errors.get(name, "")) for name in table.index]
    findings = tuple(dict.fromkeys(finding for test in tests.values() for finding in test.findings))
    warn_of(findings)
    return Hypothesis(tested.read.words, table.fillna({"null_distribution": ""}), tests, findings)
