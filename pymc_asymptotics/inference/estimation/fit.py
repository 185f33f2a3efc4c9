"""The result of `find_map` and `find_mle`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_asymptotics.display.panel import Displayed, Panel, check_facts
from pymc_asymptotics.display.progress import waiting
from pymc_asymptotics.display.words import listing
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting import options
from pymc_asymptotics.inference.estimation.contrasts import Contrasts, contrast, pairwise
from pymc_asymptotics.inference.estimation.estimands import estimands_at
from pymc_asymptotics.inference.estimation.intervals import Intervals
from pymc_asymptotics.inference.estimation.predicting import predict
from pymc_asymptotics.inference.estimation.prediction import Prediction
from pymc_asymptotics.inference.estimation.readable import readable
from pymc_asymptotics.inference.stored import datatree, fit_group
from pymc_asymptotics.model.labels import long_table
from pymc_asymptotics.numerics.threads import numerical_work

TITLES = {
    "likelihood": "Maximum likelihood",
    "restricted likelihood": "Restricted maximum likelihood",
    "posterior": "Posterior mode",
}


@dataclass(frozen=True, repr=False, eq=False)
class Fit(Displayed):
    """A verified local maximum, with standard errors.

    Attributes
    ----------
    estimate, se : xarray.Dataset
        On the natural scale: parameters, latents and Deterministics. `se` is NaN for an element
        that is on a boundary or a kink, or is not identified.
    covariance : xarray.DataArray
        Of the parameters, on the natural scale.
    logp : float
        The maximised objective; for `find_mle`, the log-likelihood or the REML criterion.
    n_parameters, n_observations : int, float
        What `aic` and `bic` count: identified dimensions, without the latents; and rows.
    parameters, latent : tuple of str
        The variables that were maximised over, and those that were integrated out.
    findings : tuple of Finding
        What is irregular about this fit.
    checks : mapping of str to str
        Each regularity check as ``"passed"``, ``"failed"``, ``"not applicable"`` or ``"not run"``.
    maxima : pandas.DataFrame
        The distinct maxima that were found, the highest first: `logp` and the parameters.
    objective, covariance_type, integration : str
        What was maximised, how the covariance was estimated, and how latents were integrated.
    """

    estimate: xr.Dataset
    se: xr.Dataset
    covariance: xr.DataArray
    logp: float
    n_parameters: int
    n_observations: float
    parameters: tuple[str, ...]
    latent: tuple[str, ...]
    findings: tuple[Finding, ...]
    checks: Mapping[str, str]
    maxima: pd.DataFrame
    objective: str
    covariance_type: str
    integration: str
    _intervals: Intervals

    def summary(
        self, var_names: Sequence[str] | None = None, ci_prob: float = 0.95
    ) -> pd.DataFrame:
        """Estimates, standard errors and intervals, a row for each element.

        The limits stay inside each quantity's range. For `find_mle` they allow for a small sample,
        and so does `p_value`, which tests 0 wherever that is inside the range.

        Parameters
        ----------
        var_names : list of str, optional
            Defaults to every variable.
        ci_prob : float
            The intervals' level.
        """
        known = [str(name) for name in self.estimate]
        chosen = known if var_names is None else options.names("var_names", var_names, known)
        ci_prob = options.probability("ci_prob", ci_prob)
        estimates, errors = self.estimate.variables, self.se.variables
        plain = {
            n: np.array([estimates[n].values.ravel(), errors[n].values.ravel()]) for n in chosen
        }
        rows = np.hstack([np.zeros((3, 0)), *self._intervals.table(plain, ci_prob).values()])
        columns = ["lower", "upper", "p_value"][: 2 + (self.objective != "posterior")]
        return self._estimates(chosen).assign(**dict(zip(columns, rows, strict=False)))

    def _estimates(self, names: Sequence[str]) -> pd.DataFrame:
        return long_table({"estimate": self.estimate, "se": self.se}, names)

    @property
    def aic(self) -> float:
        """Akaike's criterion; NaN for a posterior mode."""
        return self._criterion(2.0)

    @property
    def bic(self) -> float:
        """Schwarz's criterion; NaN for a posterior mode."""
        return self._criterion(np.log(self.n_observations))

    def _criterion(self, penalty: float) -> float:
        value = penalty * self.n_parameters - 2 * self.logp
        return np.nan if self.objective == "posterior" else float(value)

    @numerical_work()
    def predict(
        self,
        data: Any = None,
        *,
        var_names: Sequence[str] | None = None,
        latent: str = "fitted",
        interval: str = "confidence",
        ci_prob: float = 0.95,
        coords: Mapping[str, Any] | None = None,
        random_seed: options.RandomSeed = 0,
    ) -> Prediction:
        """Estimate the Deterministics and the mean of each observed variable, at any data.

        Parameters
        ----------
        data : dict or pandas.DataFrame, optional
            New values for the model's ``pm.Data`` by name, or a DataFrame for a Bambi model. A
            single number stands for all the rows. By default, the fitted rows.
        var_names : list of str, optional
        latent : {"fitted", "typical", "averaged"}
            Latents at their conditional modes, with their uncertainty; at the centre of their
            distribution; or integrated over it.
        interval : {"confidence", "prediction"}
            A prediction interval is for a new observation: of a known group with fitted latents,
            and otherwise of a new group.
        ci_prob : float
        coords : dict, optional
            New labels by dim.
        random_seed : int or numpy.random.Generator, optional
            For prediction intervals that have no formula.

        Returns
        -------
        Prediction
        """
        with waiting(self._intervals.source.progressbar, "Predicting"):
            estimands = estimands_at(self._intervals.source, data, coords, latent)
            return predict(self._intervals, estimands, var_names, interval, ci_prob, random_seed)

    @numerical_work()
    def contrast(
        self,
        expressions: str | Sequence[str] | Mapping[str, str],
        data: Any = None,
        *,
        adjust: str | None = None,
        ci_prob: float = 0.95,
        latent: str = "fitted",
        coords: Mapping[str, Any] | None = None,
    ) -> Contrasts:
        """Estimate and test expressions in any variables, Deterministics and observed means.

        Other arguments are as in `predict`.

        Parameters
        ----------
        expressions : str, list of str or dict
            Such as ``"mean(risk[:800]) - mean(risk[800:])"``. A dict gives each a label.
        adjust : {None, "simultaneous"}
            Simultaneous limits and p-values refer to the largest absolute t of the set, which is
            Dunnett's or Tukey's method where those apply.

        Returns
        -------
        Contrasts
            A DataFrame. `estimate`, `se` and `df` are those of the corrected t interval.
        """
        with waiting(self._intervals.source.progressbar, "Finding limits"):
            estimands = estimands_at(self._intervals.source, data, coords, latent)
            return contrast(self._intervals, estimands, expressions, adjust, ci_prob)

    @numerical_work()
    def pairwise(
        self,
        name: str,
        data: Any = None,
        *,
        adjust: str | None = "simultaneous",
        ci_prob: float = 0.95,
        latent: str = "fitted",
        coords: Mapping[str, Any] | None = None,
    ) -> Contrasts:
        """Compare every pair of a variable's elements. Other arguments are as in `contrast`.

        Parameters
        ----------
        name : str
            For a Bambi model it may be a factor, whose marginal means on the scale of the linear
            predictor are then compared.

        Returns
        -------
        Contrasts
        """
        with waiting(self._intervals.source.progressbar, "Finding limits"):
            return pairwise(self._intervals, name, data, coords, latent, adjust, ci_prob)

    def to_datatree(self) -> xr.DataTree:
        """The estimate as one draw in `posterior`, with groups `standard_error` and `fit`."""
        labels = list(self.covariance["rows"].values)
        table = self._estimates(self.parameters)
        mean = table["estimate"][table.index.isin(labels)].to_numpy()
        attrs = {
            "objective": self.objective,
            "covariance": self.covariance_type,
            "scale": "natural",
            "latent": list(self.latent),
            "findings": [str(finding) for finding in self.findings],
        }
        return datatree(
            {
                "posterior": self.estimate.expand_dims(chain=[0], draw=[0]),
                "standard_error": self.se,
                "fit": fit_group(labels, mean, self.covariance.values, attrs, logp=self.logp),
            }
        )

    def _panel(self) -> Panel:
        tables, hidden = readable(self._intervals, self.summary, self.estimate)
        facts = [(f"Log {self.objective}", f"{self.logp:.4f}")]
        if self.objective != "posterior":
            criteria = f"{self.aic:.2f} and {self.bic:.2f}, with {self.n_parameters:,} parameter"
            facts.append(("AIC and BIC", criteria + "s" * (self.n_parameters != 1)))
        facts.append(("Covariance", self.covariance_type))
        if self.latent:
            count = sum(self.estimate.variables[name].size for name in self.latent)
            words = f"{count:,} latents in {listing(self.latent)}, by {self.integration}"
            facts.append(("Integrated out", words))
        kinds = listing([finding.kind.replace("_", " ") for finding in self.findings])
        verdict = f"A maximum, but not a regular one: {kinds}." if kinds else "A regular maximum."
        if any(finding.kind == "separation" for finding in self.findings):
            verdict = "No maximum: this is the limit as some parameters run to infinity."
        if missed := [kind for kind, status in self.checks.items() if status == "not run"]:
            verdict += f" Not checked: {listing(missed)}."
        facts += check_facts(self.checks)
        facts += [("Maxima found", str(len(self.maxima)))] * (len(self.maxima) > 1)
        return Panel(
            TITLES[self.objective],
            "caution" if self.findings or missed else "ok",
            verdict,
            self.findings,
            tuple(facts),
            tables,
            (
                "The limits are 95% intervals."
                + f" `.summary()` also lists {listing(hidden)}." * bool(hidden),
            ),
        )
