"""`lr_test`, `wald_test`, `score_test` and `hypothesis`."""

from collections.abc import Iterable, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from pymc_asymptotics.errors import AsymptoticsError, HypothesisError, OptionError, warn
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.inference import options
from pymc_asymptotics.inference.estimates import check_covariance
from pymc_asymptotics.inference.hypotheses.bootstrap import (
    Simulate,
    null_statistics,
    ratios,
    refits,
)
from pymc_asymptotics.inference.hypotheses.calibration import Calibration, asymptotic, calibrated
from pymc_asymptotics.inference.hypotheses.local import Local, is_definite, pseudo_root
from pymc_asymptotics.inference.hypotheses.nested import Nested
from pymc_asymptotics.inference.hypotheses.null import Null, few_groups, one_sided
from pymc_asymptotics.inference.hypotheses.results import Hypothesis, HypothesisTest
from pymc_asymptotics.inference.hypotheses.statistics import Recipe, compute
from pymc_asymptotics.inference.incidental import incidental_parameters
from pymc_asymptotics.inference.integration import (
    REPORTED,
    by_quadrature,
    integration_shift,
    is_exact,
    rough_integral,
)
from pymc_asymptotics.inference.irregular import peak_findings
from pymc_asymptotics.inference.wrap import Wrapped, wrap
from pymc_asymptotics.numerics.threads import numerical_work


class Question:
    """A hypothesis about a wrapped model. It pickles as those two, and is fitted again on arrival."""

    def __init__(self, wrapped: Wrapped, h0: Any) -> None:
        self.wrapped, self.h0 = wrapped, h0
        self.read = Null.read(wrapped.likelihood(), h0)

    def __reduce__(self) -> tuple[type, tuple[Wrapped, Any]]:
        return Question, (self.wrapped, self.h0)

    @cached_property
    def with_estimate(self) -> tuple[Null, list[Finding]]:
        problem, peak, findings = self.wrapped.maximum("likelihood")
        separated = [f for f in peak_findings(problem, peak) if f.kind == "separation"]
        remedy = "The likelihood ratio uses the likelihood's upper limit, and stays valid."
        separated = [Finding(f.kind, f.variables, f.message, remedy, f.evidence) for f in separated]
        return self.read.on(problem, peak), findings + separated

    @cached_property
    def without_estimate(self) -> tuple[Null, list[Finding]]:
        """The error of integrating out latents is judged at the restricted fit."""
        null, problem = self.read, self.read.problem
        if is_exact(problem) or null.fit is None:
            return null, []
        local = Local(problem, null.fit)
        inner = ~local.on_edge
        information = local.observed[np.ix_(inner, inner)]
        root = pseudo_root(information) if is_definite(information) else np.eye(inner.sum())
        shift = integration_shift(problem, local.x, local.basis[:, inner] @ root)
        if np.abs(shift).max() < REPORTED:
            return null, []
        if better := by_quadrature(problem, None):
            return null.on(better, None), []
        return null, [rough_integral(problem, shift)]

    def null(self, recipe: Recipe) -> tuple[Null, list[Finding]]:
        return self.without_estimate if recipe.test == "score" else self.with_estimate

    def simulate(
        self, recipe: Recipe, simulate: Simulate | None, rng: np.random.Generator, count: int
    ) -> np.ndarray:
        return null_statistics(self.null(recipe)[0], recipe, simulate, rng, count)

    def test(self, recipe: Recipe, calibration: Calibration) -> HypothesisTest:
        (null, findings), rng = self.null(recipe), calibration.rng
        df, statistic = null.df, compute(null, recipe, rng)
        value = statistic.value
        if recipe.test == "lr" and null.vanishing:  # search as widely as the replicates will
            observed = {name: y[None] for name, y in null.problem.snapshot.observations.items()}
            value = float(
                np.nanmax([value, *(ratios(*refits(null), observed) if observed else [])])
            )
        findings = [*null.findings(), *findings, *incidental_parameters(null.problem)]
        return calibrated(
            HypothesisTest(
                recipe.test, null.words, value, df, np.nan, "", tuple(findings), statistic.details
            ),
            calibration,
            null.irregularity,
            lambda: asymptotic(null, df, rng, statistic.edge_covariance),
            partial(self.simulate, recipe, calibration.simulate),
            null.problem,
        )


def _nested_test(nested: Nested, calibration: Calibration) -> HypothesisTest:
    df, (problem, _, findings), edge = nested.df, nested.larger, nested.on_edge
    sides = [one_sided(problem.density.owners(edge.restriction.edge))] if edge else []
    findings = [*sides, *findings, *few_groups(problem), *incidental_parameters(problem)]
    return calibrated(
        HypothesisTest("lr", nested.words, nested.statistic, df, np.nan, "", tuple(findings)),
        calibration,
        nested.irregularity,
        lambda: asymptotic(edge, df, calibration.rng),
        partial(nested.simulate, calibration.simulate),
        problem,
    )


def _warn_of(findings: Iterable[Finding]) -> None:
    for finding in findings:
        if not finding.evidence.get("expected"):
            warn(finding)


def _is_model(h0: Any) -> bool:
    return isinstance(h0, Wrapped) or hasattr(h0, "free_RVs") or hasattr(h0, "formula")


def _question(h0: Any, model: Any) -> Question:
    if _is_model(h0):
        swapped = isinstance(model, str | Mapping)
        raise HypothesisError(
            "The hypothesis comes first and the model second."
            if swapped
            else "Only `pma.lr_test` takes a smaller model. Write the hypothesis as equations."
        )
    return Question(wrap(model), h0)


def _recipe(test: str, information: str, covariance: str, clusters: Any) -> Recipe:
    kinds = ["observed", "expected", "null" if test == "wald" else "auto"]
    options.one_of("information", information, kinds)
    check_covariance(covariance, clusters, ["model", "observed", "sandwich"])
    return Recipe(test, information, covariance, clusters)


@numerical_work()
def lr_test(
    h0: Any,
    model: Any = None,
    *,
    calibration: str = "auto",
    n_boot: int = 999,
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
        ``"auto"`` is chi-square, or chi-bar-square on a boundary, where that theory holds, and the
        bootstrap where it does not.
    n_boot : int
        Data sets to simulate from the restricted fit.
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
    """
    how = Calibration(
        calibration, n_boot, n_jobs, simulate, options.generator(random_seed), progressbar
    )
    if _is_model(h0) and not isinstance(model, str | Mapping):
        result = _nested_test(Nested(wrap(h0), wrap(model)), how)
    else:
        result = _question(h0, model).test(Recipe("lr"), how)
    _warn_of(result.findings)
    return result


@numerical_work()
def wald_test(
    h0: Any,
    model: Any = None,
    *,
    information: str = "observed",
    covariance: str = "model",
    clusters: Any = None,
    calibration: str = "auto",
    n_boot: int = 999,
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
    covariance : {"model", "sandwich"}
    clusters : array-like or dict, optional
        For the sandwich: a label for each observation.

    Returns
    -------
    HypothesisTest
    """
    how = Calibration(
        calibration, n_boot, n_jobs, simulate, options.generator(random_seed), progressbar
    )
    result = _question(h0, model).test(_recipe("wald", information, covariance, clusters), how)
    _warn_of(result.findings)
    return result


@numerical_work()
def score_test(
    h0: Any,
    model: Any = None,
    *,
    information: str = "auto",
    covariance: str = "model",
    clusters: Any = None,
    calibration: str = "auto",
    n_boot: int = 999,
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
        ``"observed"`` is on the natural scale. ``"auto"`` is expected where that is exact, else
        observed if that is positive definite, else expected by simulation.
    covariance : {"model", "sandwich"}
    clusters : array-like or dict, optional
        For the sandwich: a label for each observation.

    Returns
    -------
    HypothesisTest
    """
    how = Calibration(
        calibration, n_boot, n_jobs, simulate, options.generator(random_seed), progressbar
    )
    result = _question(h0, model).test(_recipe("score", information, covariance, clusters), how)
    _warn_of(result.findings)
    return result


@numerical_work()
def hypothesis(
    h0: Any,
    model: Any = None,
    *,
    covariance: str = "model",
    clusters: Any = None,
    calibration: str = "auto",
    n_boot: int = 999,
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
    """
    how = Calibration(
        calibration, n_boot, n_jobs, simulate, options.generator(random_seed), progressbar
    )
    question, tests, errors = _question(h0, model), {}, {}
    recipes = [
        _recipe(*kind, covariance, clusters) for kind in (("wald", "observed"), ("score", "auto"))
    ]
    for recipe in (Recipe("lr"), *recipes):
        try:
            if recipe.test == "lr" and covariance == "sandwich":
                raise HypothesisError("The likelihood ratio has no sandwich form.")
            tests[recipe.test] = question.test(recipe, how)
        except OptionError:
            raise
        except AsymptoticsError as error:
            errors[recipe.test] = error
    if not tests:
        raise errors["wald" if covariance == "sandwich" else "lr"]
    columns = ["statistic", "df", "p_value", "null_distribution"]
    rows = {
        name: {column: getattr(test, column) for column in columns} for name, test in tests.items()
    }
    table = pd.DataFrame.from_dict(rows, orient="index").reindex(["lr", "wald", "score"])
    table["df"] = next(iter(tests.values())).df if errors else table["df"]
    table["reason"] = [str(errors.get(name, "")) for name in table.index]
    findings = tuple(dict.fromkeys(finding for test in tests.values() for finding in test.findings))
    _warn_of(findings)
    return Hypothesis(question.read.words, table.fillna({"null_distribution": ""}), tests, findings)
