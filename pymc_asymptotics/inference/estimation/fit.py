"""The result of `find_map` and `find_mle`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from pymc_asymptotics.display.panel import Displayed, Panel, check_facts
from pymc_asymptotics.display.words import listing
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting import options
from pymc_asymptotics.inference.estimation.intervals import Intervals
from pymc_asymptotics.inference.stored import datatree, fit_group
from pymc_asymptotics.model.labels import element_names

SHOWN_ELEMENTS = 50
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
        # Through `variables`, since each look-up in a Dataset walks all of them.
        groups = {"estimate": self.estimate.variables, "se": self.se.variables}
        index = {dim: self.estimate.get_index(dim) for dim in self.estimate.dims}
        labels = [
            label
            for name in names
            for label in element_names(name, [index[dim] for dim in groups["se"][name].dims])
        ]
        columns = {
            column: np.concatenate([[], *(group[name].values.ravel() for name in names)])
            for column, group in groups.items()
        }
        return pd.DataFrame(columns, labels)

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
        names, parameters = [str(name) for name in self.estimate], set(self.parameters)
        hidden = [
            name
            for name in names
            if name not in parameters
            and (name in self.latent or self.estimate.variables[name].size > SHOWN_ELEMENTS)
        ]
        small = [name for name in names if name not in hidden]
        facts = [
            (f"Log {self.objective}", f"{self.logp:.4f}"),
            ("Covariance", self.covariance_type),
        ]
        if self.latent:
            facts.append(("Integrated out", f"{listing(self.latent)}, by {self.integration}"))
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
            (("Estimates with 95% intervals", self.summary(small)),),
            (f"`.summary()` also lists {listing(hidden)}.",) if hidden else (),
        )
