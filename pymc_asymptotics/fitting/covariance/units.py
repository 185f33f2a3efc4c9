"""The independent units of a likelihood, and how many observations each stands for."""

import copy
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph.basic import Variable

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import OptionError
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting import options
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.graph.evaluate.program import evaluate
from pymc_asymptotics.graph.rebuild import rebuild, stabilise
from pymc_asymptotics.model.rows import same_rows, summands
from pymc_asymptotics.model.weights import are_counts, as_records, weight_in
from pymc_asymptotics.numerics.linalg.segments import pattern_of
from pymc_asymptotics.objectives.outputs import Outputs

FEWEST_BLOCKS = 5  # below which subsets are of rows, as for crossed effects


def _written(problem: Problem) -> dict[str, Variable]:
    """The likelihood's elementwise terms as the model has them, before any rewrite."""
    density, snapshot = problem.density, problem.snapshot
    if "written terms" not in density.cache:
        density.cache["written terms"] = {
            n: snapshot.log_densities[n] if n in snapshot.observed else summands(snapshot, n)
            for n in density.data_names
        }
    return density.cache["written terms"]


def data_terms(problem: Problem, varying: tuple[str, ...] = ()) -> Outputs:
    """The likelihood's elementwise terms, looking inside a potential's final sum."""
    density, written = problem.density, _written(problem)

    def make() -> Outputs:
        terms = {name: density.term(name) for name in written}
        for name in density.potentials.likelihood:
            if written[name].type.ndim > terms[name].type.ndim:
                [terms[name]] = stabilise(rebuild(density.express([written[name]]), {}))
        return problem.joint_outputs(terms, varying)

    return problem.kept(("data terms", varying), map(density.term, written), make, varying)


def rows_of(problem: Problem, terms: Outputs) -> np.ndarray:
    """A number for each term, which those that describe the same row share."""
    return problem.kept("rows", (), partial(_rows, problem, terms))


def _rows(problem: Problem, terms: Outputs) -> np.ndarray:
    shapes, size = terms.shapes, sum(map(math.prod, terms.shapes.values()))
    numbers, links = terms.split(np.arange(size)), []
    for a, b in same_rows(problem.snapshot, shapes):
        rows = math.prod(shapes[a] if shapes[a] == shapes[b] else shapes[a][:1])
        both = np.hstack([numbers[a].reshape(rows, -1), numbers[b].reshape(rows, -1)])
        links.append([both.ravel(), np.repeat(both[:, 0], both.shape[1])])
    return _components(np.hstack(links), size) if links else np.arange(size)


def _components(links: np.ndarray, size: int) -> np.ndarray:
    from scipy.sparse.csgraph import connected_components

    return connected_components(pattern_of(links[0], links[1], (size, size)), directed=False)[1]


def blocks_of(problem: Problem, terms: Outputs) -> np.ndarray:
    """The block of latents that each term reads, or -1."""
    blocks = problem.marginal.conditional.blocks
    own = [np.resize(blocks.of_term["density", n], math.prod(s)) for n, s in terms.shapes.items()]
    return np.where((found := np.concatenate(own)) < blocks.count, found, -1)


def joined(rows: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """A number for each term, which those in one row or one block share."""
    links = np.array([rows, len(rows) + blocks])[:, blocks >= 0]
    numbers = _components(links, len(rows) + blocks.max() + 1)[rows]
    return np.unique(numbers, return_inverse=True)[1]


def units_of(problem: Problem) -> np.ndarray:
    """For each of `data_terms`, the unit with which it enters or leaves a subset."""
    terms = data_terms(problem)
    if problem.density.latents and problem.marginal.conditional.blocks.count >= FEWEST_BLOCKS:
        return joined(rows_of(problem, terms), blocks_of(problem, terms))
    return rows_of(problem, terms)


def by_row(frame: pd.DataFrame | None, clusters: Any) -> Any:
    """For a Bambi model, `clusters` may name a column, and a Series is matched by its index."""
    if frame is None:
        return clusters
    if isinstance(clusters, str):
        return frame[options.names("clusters", clusters, list(frame.columns))[0]].to_numpy()
    if not isinstance(clusters, pd.Series) or clusters.index.equals(frame.index):
        return clusters
    if not (clusters.index.is_unique and frame.index.isin(clusters.index).all()):
        raise OptionError("The index of `clusters` must have each of the data's labels once.")
    return clusters.loc[frame.index].to_numpy()


def cluster_numbers(terms: Outputs, rows: np.ndarray, clusters: Any) -> np.ndarray:
    """A cluster's number for each term, from labels for all observed variables or for each."""
    columns, given = [], np.zeros(len(rows), bool)
    for name, shape in terms.shapes.items():
        if isinstance(clusters, Mapping) and name not in clusters:
            continue
        labels = np.asarray(clusters[name] if isinstance(clusters, Mapping) else clusters, object)
        if not labels.ndim or labels.shape != shape[: labels.ndim]:
            raise OptionError(
                f"`clusters` needs a label for each observation of {name!r}, so shape {shape}, "
                f"not {labels.shape}. With several observed variables, pass a dict by name."
            )
        padded = labels.reshape(labels.shape + (1,) * (len(shape) - labels.ndim))
        columns.append(np.broadcast_to(padded, shape).ravel())
        given[terms.spans[name]] = True
    for name, covered in terms.split(np.isin(rows, rows[given])).items():
        if not covered.all():
            raise OptionError(f"`clusters` has no labels for {name!r}.")
    try:
        found = pd.factorize(np.concatenate(columns))[0]
    except TypeError as error:
        raise OptionError(f"`clusters` must hold numbers or strings ({error}).") from None
    if (found < 0).any():
        raise OptionError(f"`clusters` has a missing label, first at position {found.argmin()}.")
    of_row = np.zeros(len(rows), int)
    of_row[rows[given]] = found
    numbers = of_row[rows]
    numbers[given] = found
    return numbers


def weights_of(problem: Problem) -> dict[str, np.ndarray]:
    """The weights of the terms that have any."""
    graphs = {n: weight_in(problem.snapshot, term) for n, term in _written(problem).items()}
    weighted = {name: graph for name, graph in graphs.items() if graph is not None}
    return {n: evaluate([g], problem.context().fixed)[0] for n, g in weighted.items()}


def sampling_weights(problem: Problem) -> list[Finding]:
    """For any result that rests on the likelihood's curvature or height."""
    weights, may_be_prior = weights_of(problem), problem.density.potentials.ambiguous
    if not (
        names := tuple(n for n in weights if not (n in may_be_prior or are_counts(weights[n])))
    ):
        return []
    message = (
        f"The weights of {listing(names)} are not whole numbers, so they are sampling weights, and "
        "only the sandwich gives valid standard errors and tests."
    )
    remedy = (
        "Use `covariance='sandwich'` in `pma.find_mle`, `pma.wald_test` or `pma.score_test`; "
        "likelihood ratios, profiles and posteriors depend on the weights' arbitrary scale."
    )
    return [Finding("misspecified", names, message, remedy)]


def by_record(problem: Problem) -> Problem:
    """The same objective with a row for each record that a weight counts, so it can be redrawn."""
    cache = problem.density.cache
    if "records" not in cache:
        snapshot = as_records(problem.snapshot)
        cache["records"] = None
        if snapshot is not problem.snapshot:
            cache["records"] = density = copy.copy(problem.density)
            density.snapshot, density.cache = snapshot, {}
            vars(density).pop("_terms", None)
    if (density := cache["records"]) is None or problem.data or problem.state:
        return problem
    if (key := ("records", problem.target)) not in cache:
        cache[key] = Problem.of(density, problem.target).objective
    objective = cache[key].like(problem.marginal) if density.latents else cache[key]
    return replace(problem, density=density, objective=objective)
