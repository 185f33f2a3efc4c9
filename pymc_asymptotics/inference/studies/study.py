"""`study`: estimates, intervals and tests over repeated samples."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pymc_asymptotics.errors import OptionError, warn_of
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting import options
from pymc_asymptotics.fitting.replicate import run_batches
from pymc_asymptotics.fitting.wrap import Wrapped
from pymc_asymptotics.inference.hypotheses.null import Null
from pymc_asymptotics.inference.studies.experiment import Experiment, pseudo_true
from pymc_asymptotics.inference.studies.quantities import followed, labels_of, modes_left_out
from pymc_asymptotics.inference.studies.replication import TESTS, Plan, Record
from pymc_asymptotics.inference.studies.result import Study
from pymc_asymptotics.inference.studies.summary import (
    failure_table,
    rejection_tables,
    size_table,
    typical_radius,
)
from pymc_asymptotics.numerics.threads import numerical_work

BATCH = 20


@numerical_work()
def study(
    build: Callable[[Any], Any],
    simulate: Callable[[np.random.Generator, int], Any],
    *,
    sizes: Sequence[int],
    replications: int = 200,
    truth: Mapping[str, Any] | None = None,
    h0: Any = None,
    ci_prob: float = 0.95,
    radius: float | Mapping[str, float] | None = None,
    var_names: Sequence[str] | None = None,
    n_jobs: int = 1,
    random_seed: options.RandomSeed = None,
    progressbar: bool = True,
) -> Study:
    """Simulate data sets of several sizes, fit each, and see which large-sample results hold.

    An interrupt returns what has finished.

    Parameters
    ----------
    build : callable
        ``build(data)`` returns a model of the data, which may be wrapped. Models that differ only
        in their data share one graph.
    simulate : callable
        ``simulate(rng, n)`` returns data from any distribution.
    sizes : list of int
    replications : int
        Data sets of each size.
    truth : dict, optional
        Values by variable name. Without it, the Kullback-Leibler minimiser is estimated from 400
        times the largest size.
    h0 : str or dict, optional
        A hypothesis to test on each data set, against its asymptotic distribution.
    ci_prob : float
        The intervals' level; tests reject at ``1 - ci_prob``.
    radius : float or dict, optional
        For `mass_near_truth`. Defaults to the typical posterior sd at the smallest size.
    var_names : list of str, optional
        Defaults to the names in `truth`, or else to the small parameters and Deterministics.
    n_jobs : int
        Processes, through joblib. The results do not depend on it or on joblib's backend.
    random_seed : int or numpy.random.Generator, optional
    progressbar : bool

    Returns
    -------
    Study

    Examples
    --------
    >>> def simulate(rng, n):
    ...     return rng.normal(1, 1, size=n)
    >>> def build(data):
    ...     with pm.Model() as model:
    ...         pm.Normal("y", pm.Normal("mu", 0, 10), 1, observed=data)
    ...     return model
    >>> options = {"replications": 20, "truth": {"mu": 1}, "random_seed": 1, "progressbar": False}
    >>> result = pma.study(build, simulate, sizes=[100], **options)
    >>> print(f"{result.table['rmse'].item():.1f}")  # 1 / sqrt(n)
    0.1
    """
    sizes, replications = options.sizes(sizes), options.count("replications", replications)
    ci_prob, rng = options.probability("ci_prob", ci_prob), options.generator(random_seed)
    options.jobs(n_jobs)
    if not (callable(build) and callable(simulate)):
        raise OptionError("`study` takes two functions: `build(data)` and `simulate(rng, n)`.")
    if not isinstance(truth, Mapping | None):
        raise OptionError("`truth` must be a dict of values by variable name.")
    experiment = Experiment(build, simulate, int(rng.integers(2**63)), uuid.uuid4().hex)
    try:
        pilots = [experiment.recogniser(n).pilot for n in sizes]
        problem = pilots[-1].likelihood()
        if truth is not None:
            options.names("truth", list(truth), list(problem.quantities.shapes))
            if var_names is None:
                var_names = [name for name in truth if name not in pilots[-1].latent]
        names = _of_fixed_shape(followed(problem, var_names), pilots, var_names is not None)
        if h0 is not None:
            _ = Null.read(problem, h0).restriction
        values = pseudo_true(experiment, names, sizes[-1], rng) if truth is None else truth
        outputs = problem.chosen(tuple(names))
        flat = _by_element("truth", values, outputs.shapes)
        discrete = [
            name in problem.state
            for name, shape in outputs.shapes.items()
            for _ in np.ndindex(shape)
        ]
        plan = Plan(tuple(names), labels_of(problem, names), flat, np.array(discrete), h0, ci_prob)
        radii = None if radius is None else _by_element("radius", radius, outputs.shapes)
        example = f"a simulated data set of size {sizes[-1]:,}"
        rivals = modes_left_out(pilots[-1], example)
        records, interrupted = _run(experiment, plan, sizes, replications, rng, n_jobs, progressbar)
    finally:
        experiment.forget()
    radii = typical_radius(next(iter(records.values())), plan) if radii is None else radii
    tables = {n: size_table(own, plan, n, radii) for n, own in records.items()}
    rejections, statistics = (None, None) if h0 is None else rejection_tables(records, plan)
    failures = failure_table(records)
    findings = _findings(records, failures, replications * len(sizes) * interrupted)
    findings += tuple(rivals)
    warn_of(findings)
    return Study(
        pd.concat(tables, names=["n", "variable"]),
        rejections,
        statistics,
        problem.snapshot.labels.dataset(outputs.split(flat)),
        pd.Series(radii, plan.labels),
        failures,
        interrupted,
        ci_prob,
        findings,
    )


def _of_fixed_shape(names: list[str], pilots: list[Wrapped], asked: bool) -> list[str]:
    shapes = [pilot.likelihood().quantities.shapes for pilot in pilots]
    steady = [name for name in names if len({each.get(name) for each in shapes}) == 1]
    if not steady or (asked and steady != names):
        growing = [name for name in names if name not in steady]
        raise OptionError(
            f"{growing} changes shape with n, so it has no fixed truth. Leave it out."
        )
    return steady


def _by_element(what: str, values: Any, shapes: Mapping[str, tuple[int, ...]]) -> np.ndarray:
    parts = []
    for name, shape in shapes.items():
        try:
            own = np.asarray(values[name] if isinstance(values, Mapping) else values, float)
            parts.append(np.broadcast_to(own, shape).ravel())
        except KeyError, TypeError, ValueError:
            raise OptionError(f"`{what}` needs numbers of shape {shape} for {name!r}.") from None
    return np.concatenate(parts)


def _run(
    experiment: Experiment,
    plan: Plan,
    sizes: list[int],
    replications: int,
    rng: np.random.Generator,
    n_jobs: int,
    progressbar: bool,
) -> tuple[dict[int, list[Record]], bool]:
    """Sizes take turns, so that an interrupt leaves some of each."""
    jobs = [
        (min(BATCH, replications - done), n)
        for done in range(0, replications, BATCH)
        for n in sizes
    ]
    extras = [(n, plan) for _, n in jobs]
    batches = run_batches(
        experiment.run,
        [count for count, _ in jobs],
        rng,
        n_jobs,
        progressbar,
        "Replicating",
        extras,
    )
    records: dict[int, list[Record]] = {}
    try:
        for (_, n), batch in zip(jobs, batches, strict=True):
            records.setdefault(n, []).extend(batch)
    except KeyboardInterrupt:
        if not records:
            raise
        return records, True
    return records, False


def _findings(
    records: Mapping[int, list[Record]], failures: pd.DataFrame, planned: int
) -> tuple[Finding, ...]:
    everything, found = [record for own in records.values() for record in own], []
    if planned:
        message = (
            f"The study was interrupted after {len(everything):,} of {planned:,} replications."
        )
        found.append(Finding("interrupted", (), message, "The tables are of those that finished."))
    # A test that is refused every time has not failed: it does not suit the hypothesis.
    refused = [test for test in TESTS if all(test in record.failures for record in everything)]
    for test in refused:
        reason = failures.xs(test, level="part")["count"].idxmax()[1]
        message = f"No replication has the {test} test: {reason.removesuffix('.')}."
        found.append(Finding("not_applicable", (), message, "Its rejection rate is NaN."))
    if failed := sum(bool(record.failures.keys() - refused) for record in everything):
        n, part, reason = failures.drop(refused, level="part")["count"].idxmax()
        message = (
            f"In {failed:,} of {len(everything):,} replications some part failed, most often "
            f"{part!r} at n = {n:,} ({reason})."
        )
        remedy = "Each average is over the replications that have it; `.failures` has the counts."
        found.append(Finding("failed_refits", (), message, remedy))
    return tuple(found)
