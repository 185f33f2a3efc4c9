"""`normality_path`: the Bernstein-von Mises theorem on subsets of the user's own data."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from scipy.special import logit, softmax

from pymc_asymptotics.display.panel import Displayed, Panel
from pymc_asymptotics.display.plots.curves import Chart, Series, plot_charts
from pymc_asymptotics.display.progress import progress
from pymc_asymptotics.errors import AsymptoticsError, ModelError, OptionError, silenced, warn
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.graph.context import Context
from pymc_asymptotics.graph.cut import op_name
from pymc_asymptotics.graph.rebuild import without_labels
from pymc_asymptotics.inference import options
from pymc_asymptotics.inference.integration import corrected_target, refined
from pymc_asymptotics.inference.posterior import normal_at
from pymc_asymptotics.inference.problem import Problem
from pymc_asymptotics.inference.studies.quantities import (
    estimates,
    followed,
    labels_of,
    marginal_segments,
    weighted_pool,
)
from pymc_asymptotics.inference.wrap import Wrapped, wrap
from pymc_asymptotics.model.labels import listing
from pymc_asymptotics.numerics.importance import Pool
from pymc_asymptotics.numerics.marginals import from_segments
from pymc_asymptotics.numerics.peak import Peak
from pymc_asymptotics.numerics.threads import numerical_work

CLOSE = 0.05  # a total-variation distance below which no probability is off by more
MOST_JOINT = 30
COLUMNS = [
    "mode",
    "mle",
    "median",
    "sd",
    "se",
    "distance",
    "transformed_distance",
    "joint_distance",
]
SCALES: dict[str, Any] = {"log": (np.log, lambda x: 1 / x)}
SCALES |= dict.fromkeys(("logodds", "simplex"), (logit, lambda x: 1 / (x * (1 - x))))


@dataclass(frozen=True, repr=False, eq=False)
class NormalityPath(Displayed):
    """How the posterior nears the Bernstein-von Mises normal as the data grow.

    Attributes
    ----------
    table : pandas.DataFrame
        Indexed by `n` and `variable`. `mode`, `median` and `sd` are the posterior's, and `mle` and
        `se` the likelihood's. `distance` is the total variation between the marginal posterior and
        N(mle, se ** 2); `transformed_distance` is the same on the log or logit scale, and
        `joint_distance` for all parameters together.
    findings : tuple of Finding
        The sizes at which something could not be computed, and why.
    """

    table: pd.DataFrame
    findings: tuple[Finding, ...]

    def plot(self, var_names: Sequence[str] | None = None, **kwargs: Any) -> Any:
        """Draw the distances against n, and return an ArviZ `PlotCollection`."""
        charts = []
        for label, rows in chosen_rows(self.table, var_names, 9):
            lines = {
                "natural scale": "distance",
                "log or logit scale": "transformed_distance",
                "joint": "joint_distance",
            }
            series = {
                k: Series(rows.index, rows[c], "both")
                for k, c in lines.items()
                if rows[c].notna().any()
            }
            charts.append(Chart(label, "n", "distance from normal", series, "x"))
        return plot_charts(charts, **kwargs)

    def _panel(self) -> Panel:
        worst = self.table["distance"].unstack().dropna(axis=1, how="all").fillna(1).max(axis=1)
        far = worst.index[~(worst < CLOSE)]
        verdict = f"Even at n = {worst.index[-1]:,}, some marginal is not within {CLOSE} of its limiting normal."
        if close := len(far) == 0 or far[-1] != worst.index[-1]:
            first = worst.index[worst.index > max(far, default=0)][0]
            verdict = f"From n = {first:,}, every marginal is within {CLOSE} of its limiting normal in total variation."
        tables = (("", self.table.dropna(axis=1, how="all")),)
        return Panel(
            "Path to normality", "ok" if close else "caution", verdict, self.findings, tables=tables
        )


def chosen_rows(
    table: pd.DataFrame, var_names: Sequence[str] | None, most: int
) -> list[tuple[str, pd.DataFrame]]:
    """Each element's rows, by `n`; `var_names` may name variables or single elements."""
    labels = list(table.index.unique("variable"))
    if var_names is not None:
        known = [*labels, *dict.fromkeys(label.partition("[")[0] for label in labels)]
        wanted = options.names("var_names", var_names, known)
        labels = [label for label in labels if label in wanted or label.partition("[")[0] in wanted]
    return [
        (label, table.xs(label, level="variable"))
        for label in labels[: most if var_names is None else None]
    ]


def _masked(wrapped: Wrapped) -> tuple[Wrapped, dict[str, tuple[int, ...]]]:
    """The model with a switch on each term of its likelihood, and the switches' shapes."""
    snapshot = copy.copy(wrapped.snapshot)
    densities, potentials = dict(snapshot.log_densities), dict(snapshot.potentials)
    start = {snapshot.values[name]: x for name, x in snapshot.start.items()}
    snapshot.data, shapes = dict(snapshot.data), {}
    for name in (*snapshot.observed, *wrapped.potentials.likelihood):
        table = densities if name in snapshot.observed else potentials
        [term] = without_labels([table[name]])
        while table is potentials and term.owner and op_name(term.owner) == "Sum":
            term = term.owner.inputs[0]
        shape = Context(start, snapshot.data).trace([term]).outputs[0].shape
        mask = pt.TensorType("bool", shape)(f"{name} is included")
        table[name], snapshot.data[mask], shapes[mask.name] = (
            pt.switch(mask, term, 0.0),
            np.ones(shape, bool),
            shape,
        )
    snapshot.log_densities, snapshot.potentials = densities, potentials
    return wrapped.changed(snapshot=snapshot), shapes


def _units(problem: Problem, terms: int) -> np.ndarray:
    """A number for each term: its own, or one shared by all the terms of a block of latents."""
    if problem.density.latents and (blocks := problem.blocks).count >= 5:
        of_term = np.concatenate(
            [blocks.of_term["density", name] for name in problem.density.data_names]
        )
        if len(of_term) == terms:
            shared = np.where(of_term < blocks.count, of_term, blocks.count + np.arange(terms))
            return np.unique(shared, return_inverse=True)[1]
    return np.arange(terms)


@numerical_work()
def normality_path(
    model: Any = None,
    *,
    sizes: Sequence[int] | None = None,
    var_names: Sequence[str] | None = None,
    random_seed: options.RandomSeed = None,
    progressbar: bool = True,
) -> NormalityPath:
    """Refit on growing random subsets of the data, and measure each posterior's distance from normal.

    Parameters
    ----------
    model : pymc.Model, optional
        Also a frozen, Bambi or wrapped model. Defaults to the enclosing ``with`` block.
    sizes : list of int, optional
        Numbers of units: observations, or groups if there are random effects. Each subset contains
        the smaller ones. Defaults to six sizes up to all the data.
    var_names : list of str, optional
        Defaults to the parameters and Deterministics with at most 20 elements.
    random_seed : int or numpy.random.Generator, optional
    progressbar : bool

    Returns
    -------
    NormalityPath
    """
    wrapped, rng = wrap(model), options.generator(random_seed)
    whole = wrapped.likelihood()
    if whole.state:
        raise ModelError(
            f"{listing([*whole.state])} is discrete, so it has no limiting normal. Use `pma.study`."
        )
    names = followed(whole, var_names)
    masked, shapes = _masked(wrapped)
    lengths = [int(np.prod(shape)) for shape in shapes.values()]
    units = _units(whole, sum(lengths))
    if (total := units.max() + 1) < 3:
        raise ModelError(
            f"{listing(whole.density.data_names)} has only {total} independent term, so there are no "
            "subsets to take. Write the data one observation to a row, or use `pma.study`."
        )
    smallest = min(max(10, 5 * whole.density.size), max(total // 4, 2))
    sizes = options.sizes(np.geomspace(smallest, total, 6).round() if sizes is None else sizes)
    if sizes[-1] > total:
        raise OptionError(f"`sizes` goes up to {sizes[-1]:,}, and the data have {total:,} units.")
    rank, tables, findings = rng.permutation(total)[units], {}, []
    with progress(progressbar, "Refitting on subsets", len(sizes)) as advance, silenced():
        for n in sizes:
            pieces = np.split(rank < n, np.cumsum(lengths)[:-1])
            masks = {
                name: piece.reshape(shapes[name])
                for name, piece in zip(shapes, pieces, strict=True)
            }
            tables[n] = pd.DataFrame(np.nan, labels_of(whole, names), COLUMNS)
            try:
                _fill(tables[n], masked, masks, names, rng)
            except AsymptoticsError as error:
                findings.append(
                    Finding(
                        "failed_refits",
                        (),
                        f"At n = {n:,}: {error}",
                        "Some of that size's columns are NaN.",
                    )
                )
            advance()
    for finding in findings:
        warn(finding)
    return NormalityPath(pd.concat(tables, names=["n", "variable"]), tuple(findings))


def _fill(
    table: pd.DataFrame,
    masked: Wrapped,
    masks: dict[str, np.ndarray],
    names: list[str],
    rng: np.random.Generator,
) -> None:
    """The posterior's columns first, since they exist even where the MLE does not."""
    posterior, natural, likelihood = (
        masked.problem(target).observing(masks)
        for target in ("unconstrained", "posterior", "likelihood")
    )
    outputs = posterior.chosen(tuple(names))
    posterior = corrected_target(
        posterior, posterior.peak(), normal_at(posterior, posterior.peak()), rng
    )[0]
    pool, normal = weighted_pool(
        posterior, rng, int(np.clip(0.3 / posterior.objective.cost.value, 1000, 20_000))
    )
    segments = marginal_segments(posterior, outputs, pool, normal, rng, 0.04)
    marginals = [each and from_segments([each]) for each in segments]
    table["median"] = [m.quantile(0.5) if m else np.nan for m in marginals]
    table["sd"] = [m.sd if m else np.nan for m in marginals]
    table["mode"] = estimates(natural, natural.peak(), natural.chosen(tuple(names))).value
    likelihood, peak, _ = refined(likelihood, likelihood.peak())
    found = estimates(likelihood, peak, likelihood.chosen(tuple(names)))
    table["mle"], table["se"] = found.value, found.se
    transforms = [
        getattr(masked.snapshot.transforms.get(n), "name", "")
        for n, s in outputs.shapes.items()
        for _ in np.ndindex(s)
    ]
    for label, marginal, mle, se, kind in zip(
        table.index, marginals, found.value, found.se, transforms, strict=True
    ):
        if marginal and np.isfinite(se):
            table.loc[label, "distance"] = marginal.distance(mle, se)
            if kind in SCALES:
                scale, slope = SCALES[kind]
                table.loc[label, "transformed_distance"] = marginal.distance(
                    scale(mle), se * slope(mle), scale
                )
    if peak.regular and 1 < len(peak.x) <= MOST_JOINT:
        table["joint_distance"] = _joint_distance(posterior, pool, likelihood, peak)


def _joint_distance(posterior: Problem, pool: Pool, likelihood: Problem, peak: Peak) -> float:
    """E[(1 - normal / posterior)+] over the posterior, with the normal on the natural scale."""
    slopes = likelihood.naturals.slopes((peak.x,), peak.root.T)
    units = np.maximum(np.linalg.norm(slopes, axis=0), 1e-300)
    whiten, size = np.linalg.pinv(slopes / units) / units[:, None], len(peak.x)
    points, log_weights = pool.points[:8000], pool.log_weights[:8000]
    z = (posterior.naturals.flat(points) - likelihood.naturals.flat(peak.x)) @ whiten
    volume = np.linalg.slogdet(
        posterior.naturals.slopes((points[:, None],), np.eye(size)) @ whiten
    )[1]
    log_normal = volume - (np.square(z).sum(1) + size * np.log(2 * np.pi)) / 2
    log_posterior = log_weights + pool.proposal.values(points) - pool.log_evidence
    return float(
        softmax(log_weights) @ np.nan_to_num(np.maximum(-np.expm1(log_normal - log_posterior), 0))
    )
