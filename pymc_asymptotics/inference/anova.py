"""`anova`: a table of nested models, or of the terms of a Bambi formula."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import fdtri

from pymc_asymptotics.display.panel import Displayed, Panel, status_of
from pymc_asymptotics.display.progress import patiently
from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import HypothesisError, OptionError, silenced, warn_of
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting import options
from pymc_asymptotics.fitting.wrap import Wrapped, wrap
from pymc_asymptotics.inference.estimation.estimates import described
from pymc_asymptotics.inference.estimation.fit import Fit
from pymc_asymptotics.inference.estimation.pivots import Pivots
from pymc_asymptotics.inference.estimation.source import Source
from pymc_asymptotics.inference.hypotheses.calibration.p_value import Verdict, asymptotic
from pymc_asymptotics.inference.hypotheses.calibration.simulation import Calibration
from pymc_asymptotics.inference.hypotheses.embedding import typical_points
from pymc_asymptotics.inference.hypotheses.equations import Linear
from pymc_asymptotics.inference.hypotheses.nested import Nested
from pymc_asymptotics.inference.hypotheses.results import HypothesisTest
from pymc_asymptotics.inference.hypotheses.testing import LR, NullTest, nested_test
from pymc_asymptotics.model.formula import common_terms, containing, with_terms
from pymc_asymptotics.model.snapshot import Snapshot
from pymc_asymptotics.numerics.threads import numerical_work


@dataclass(frozen=True, repr=False, eq=False)
class Anova(Displayed):
    """Likelihood-ratio tests of nested models, or of a formula's terms.

    Attributes
    ----------
    table : pandas.DataFrame
        `statistic`, `df` and `p_value`; `F` and `df_denominator` where the reference is F; and for
        nested models `n_parameters`, `logp`, `aic` and `bic`.
    tests : mapping of str to HypothesisTest
        By the table's index.
    findings : tuple of Finding
    """

    table: pd.DataFrame
    tests: Mapping[str, HypothesisTest]
    findings: tuple[Finding, ...]

    def _panel(self) -> Panel:
        verdict = "Each model is tested against the one before."
        if "logp" not in self.table:
            verdict = "Each term is tested after all the others that do not contain it (type II)."
        rows: dict[str, list[str]] = {}
        for name, test in self.tests.items():
            rows.setdefault(test.null_distribution, []).append(name)
        notes = tuple(f"Reference for {listing(names)}: {words}." for words, names in rows.items())
        tables = (("", self.table),)
        return Panel(
            "Analysis of deviance",
            status_of(self.findings),
            verdict,
            self.findings,
            (),
            tables,
            notes,
        )


@numerical_work()
@patiently("Testing")
def anova(
    *models: Any,
    calibration: str = "auto",
    n_boot: int | None = None,
    n_jobs: int = 1,
    random_seed: options.RandomSeed = None,
    progressbar: bool = True,
) -> Anova:
    """Test each of some nested models against the one before, or each term of a Bambi formula.

    Other arguments are as in `lr_test`.

    Parameters
    ----------
    *models : pymc.Model or Fit
        From the smallest to the largest; or one Bambi model, for a type II test of each term.
        REML fits can be compared only if they have the same coefficients.

    Returns
    -------
    Anova

    Examples
    --------
    >>> y = np.array([[1.1, 2.3], [0.7, 1.9], [1.4, 2.8]])
    >>> with pm.Model() as pooled:
    ...     _ = pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("sigma"), observed=y)
    >>> with pm.Model() as separate:
    ...     _ = pm.Normal("y", pm.Normal("mu", shape=2), pm.HalfNormal("sigma"), observed=y)
    >>> print(f"{pma.anova(pooled, separate).table['p_value'].iloc[1]:.4f}")  # the t test's
    0.0185
    """
    how = Calibration(calibration, n_boot, n_jobs, None, random_seed, progressbar)
    sources = [_source(model) for model in models or [None]]
    table, tests = _of_models(sources, how) if sources[1:] else _of_terms(sources[0], how)
    rows = {name: _row(test) for name, test in tests.items()}
    found = pd.DataFrame.from_dict(rows, orient="index", dtype=float).dropna(axis=1, how="all")
    findings = tuple(dict.fromkeys(finding for test in tests.values() for finding in test.findings))
    warn_of(findings)
    return Anova(table.join(found), tests, findings)


def _row(test: HypothesisTest) -> dict[str, Any]:
    degrees = test.df_denominator or np.nan
    ratio = 1 / fdtri(degrees, test.df, test.p_value) if test.p_value else np.nan
    columns = {"statistic": test.statistic, "df": test.df, "F": ratio, "df_denominator": degrees}
    return columns | {"p_value": test.p_value}


def _source(model: Any) -> Source:
    if not isinstance(model, Fit):
        return Source(wrapped := wrap(model), wrapped.likelihood().target, None, None)
    if model.objective == "posterior" or model._intervals.source.covariance.robust:
        raise OptionError(
            "`anova` compares likelihoods, so it takes models, or fits from `find_mle` without a "
            "sandwich. For a sandwich, use `pma.wald_test`."
        )
    return model._intervals.source


def _of_models(sources: list[Source], how: Calibration) -> tuple[pd.DataFrame, dict[str, Any]]:
    if len({bool(source.reml) for source in sources}) > 1:
        raise HypothesisError("A REML fit cannot be compared with a maximum-likelihood one.")
    names = [
        source.wrapped.snapshot.model.name or f"model {k + 1}" for k, source in enumerate(sources)
    ]
    names = (
        names if len(set(names)) == len(names) else [f"model {k + 1}" for k in range(len(names))]
    )
    tests = {}
    for name, (smaller, larger) in zip(names[1:], itertools.pairwise(sources), strict=True):
        nested = Nested(smaller.wrapped, larger.wrapped)
        tests[name] = (
            _restricted(nested, smaller, larger, how) if larger.reml else nested_test(nested, how)
        )
    with silenced():
        fits = [described(source) for source in sources]
    columns = "n_parameters", "logp", "aic", "bic"
    return pd.DataFrame([{c: getattr(fit, c) for c in columns} for fit in fits], names), tests


def _restricted(
    nested: Nested, smaller: Source, larger: Source, how: Calibration
) -> HypothesisTest:
    """The restricted likelihood is of residuals, so it depends on the coefficients' design."""
    (first, second), found = (
        (source.normal.coefficients for source in (smaller, larger)),
        nested.embedding,
    )
    same, points = (
        np.sort(second.at(found.x)) if found else np.zeros(0),
        typical_points(smaller.maximum),
    )
    if not any(
        x.shape == same.shape and np.allclose(x, same, 1e-3, 1e-6)
        for x in np.sort(first.at(points))
    ):
        raise HypothesisError(
            "These REML fits have different coefficients, so their likelihoods are of different "
            "residuals and cannot be compared. Pass the models, or fits without `reml`."
        )
    if how.kind not in ("auto", "asymptotic"):
        raise OptionError("REML fits are not simulated. Pass the models for that `calibration`.")
    value = max(2 * (larger.solution.optimum.value - smaller.solution.optimum.value), 0.0)
    verdict = Verdict.of(value * (value > 1e-6), asymptotic(nested.on_boundary, nested.df, how.rng))
    findings = tuple(filter(None, [nested.irregularity]))
    return verdict.given(
        HypothesisTest("lr", nested.words, value, nested.df, np.nan, "", findings, "REML")
    )


def _of_terms(source: Source, how: Calibration) -> tuple[pd.DataFrame, dict[str, Any]]:
    if (formula := source.wrapped.snapshot.formula) is None:
        raise OptionError(
            "One model has terms only if it is a Bambi model. Pass nested models from the "
            "smallest to the largest, or test one hypothesis with `pma.lr_test`."
        )
    if not (terms := common_terms(formula)):
        raise HypothesisError("The formula has no common term to test.")
    tests = {
        name: NullTest(*_type_two(source, term, containing(formula, term))).test(LR, how)
        for name, term in terms.items()
    }
    return pd.DataFrame(index=pd.Index(list(terms), name="term")), tests


def _type_two(source: Source, term: Any, relatives: list[Any]) -> tuple[Wrapped, Linear]:
    """A model and a hypothesis, as in Fox and Weisberg's `Anova`.

    A normal model keeps the interactions, so that all terms share its residual variance.
    """
    wrapped, (problem, optimum, _) = source.wrapped, source.maximum
    names = tuple(each.alias or each.name for each in (term, *relatives))
    size, words = int(np.prod(problem.quantities.shapes[names[0]])), f"{term.name} = 0"
    alone = Linear(words, names[:1], np.eye(size))
    if not relatives:
        return wrapped, alone
    if (source.normal.linear or source.normal.restricted) and not optimum.flat.size:
        own, others = np.split(Pivots(source).estimate(problem.chosen(names)).jacobian, [size], 1)
        return wrapped, Linear(
            words, names, np.hstack([np.eye(size), -np.linalg.lstsq(others, own)[0].T])
        )
    dropped = {each.name for each in relatives}
    model = with_terms(
        wrapped.snapshot.formula, lambda each: None if each.name in dropped else each
    )
    model.build()
    return Wrapped(
        Snapshot(model.backend.model),
        integration=wrapped.integration,
        prior_potentials=wrapped.potentials.declared,
    ), alone
