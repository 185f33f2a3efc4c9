"""A PyMC model's variables and data at one moment, as graphs over plain placeholders."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_expression
from pymc.logprob.basic import conditional_logp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomType, random_generator_type
from pytensor.xtensor.basic import xtensor_from_tensor

from pymc_asymptotics.errors import ModelError
from pymc_asymptotics.graph.compat import default_transform, op_name
from pymc_asymptotics.graph.evaluate.draws import stream
from pymc_asymptotics.graph.evaluate.program import Program, evaluate
from pymc_asymptotics.graph.gaussian import normal_log_density
from pymc_asymptotics.graph.rebuild import (
    generators,
    is_labelled,
    no_compiler,
    rebuild,
    without_labels,
)
from pymc_asymptotics.model.areal import areal_log_density, without_draws
from pymc_asymptotics.model.bambi import Centring
from pymc_asymptotics.model.families import COVARIANCES, MV_NORMAL, PARTIAL
from pymc_asymptotics.model.labels import Labels
from pymc_asymptotics.model.normalisation import normalised
from pymc_asymptotics.model.stable import keep_digits

LARGE_COVARIANCE = 20  # rows from which one factorisation, shared by the derivatives, saves time


def placeholder(like: Variable, name: str) -> Variable:
    dtype = "float64" if like.type.dtype.startswith("float") else like.type.dtype
    return pt.TensorType(dtype, like.type.shape)(name)


def typed_like(tensor: Variable, like: Variable) -> Variable:
    """`tensor` in the form that the model uses for `like`."""
    tensor = pt.cast(tensor, like.type.dtype)
    return xtensor_from_tensor(tensor, like.type.dims) if is_labelled(like) else tensor


def family_of(rv: Variable) -> str:
    op = rv.owner.op
    return type(getattr(op, "core_op", op)).__name__.removesuffix("RV").lstrip("_")


class Snapshot:
    """What later changes to the model or to its `pm.Data` cannot affect.

    `values` has a placeholder for each free variable (natural scale) and each observed one, and
    `data` the arrays behind the observed placeholders and the shared variables. `model_values`
    differs only for a Bambi intercept, which the model holds for centred predictors.
    """

    def __init__(self, model: Any, centred: Mapping[str, Centring] | None = None) -> None:
        self.model = model
        self.flat: frozenset[str] = frozenset()
        self.frame: Any = None  # the rows of a Bambi model
        self.formula: Any = None  # and its terms, as a model that can be built again
        self.free = {rv.name: rv for rv in model.free_RVs}
        self.observed = {rv.name: rv for rv in model.observed_RVs}
        self.rvs = self.free | self.observed
        if not self.free:
            raise ModelError("The model has no free variables, so there is nothing to estimate.")
        self._potentials = {each.name: each for each in model.potentials}
        self._deterministics = {each.name: each for each in model.deterministics}
        self.transforms = {name: model.rvs_to_transforms[rv] for name, rv in self.free.items()}
        self.value_variables = {name: model.rvs_to_values[rv] for name, rv in self.rvs.items()}
        self._initial_values = dict(model.rvs_to_initial_values)
        self._data_variables = list(model.data_vars)
        self.labels = Labels(model.named_vars_to_dims, model.coords)
        roots = [*model.named_vars.values(), *self.value_variables.values()]
        self.data: dict[Variable, Any] = {
            variable: variable.get_value(borrow=True)  # set_data swaps arrays, never edits them
            for variable in ancestors(roots)
            if isinstance(variable, SharedVariable) and not isinstance(variable.type, RandomType)
        }
        self._shared = list(self.data)
        self.observations = self._read_observations()
        self.start = self._read_start()
        self.shapes = {name: x.shape for name, x in (self.start | self.observations).items()}
        self.values = {name: placeholder(rv, name) for name, rv in self.rvs.items()}
        self.data |= {self.values[name]: y for name, y in self.observations.items()}
        self.centring: dict[str, dict[str, np.ndarray]] = {}
        held = {name: self._centred(name, each) for name, each in (centred or {}).items()}
        self.model_values = self.values | held
        self._typed = {rv: typed_like(self.model_values[n], rv) for n, rv in self.rvs.items()}
        self._copies = dict(self._typed)

    def _centred(self, name: str, centring: Centring) -> Variable:
        """The intercept that the model holds, from the uncentred one that is reported."""
        if self.transforms[name] is not None:
            raise ModelError(
                f"The prior of {name!r} is bounded, and is for centred predictors. Build the Bambi "
                "model with `center_predictors=False`."
            )
        named = self.free | self._deterministics  # a slope with a horseshoe prior is a product
        values = {rv: typed_like(self.values[n], rv) for n, rv in self.free.items()}
        slopes = rebuild([named[slope] for slope in centring.slopes], values)
        starts = evaluate(slopes, self.data | {self.values[n]: x for n, x in self.start.items()})
        self.centring[name] = centring.weights([x.size // self.size(name) for x in starts])
        total = self.values[name]
        for means, slope, start in zip(self.centring[name].values(), slopes, starts, strict=True):
            shape = len(means), *self.shapes[name]
            total = total + pt.tensordot(means, slope.reshape(shape), 1)
            shift = np.tensordot(means, start.reshape(shape), 1)
            self.start[name] = np.asarray(self.start[name] - shift)
        return total

    def _read_observations(self) -> dict[str, np.ndarray]:
        graphs = _not_random({name: self.value_variables[name] for name in self.observed})
        values = evaluate(without_labels(list(graphs.values())), self.data)
        return dict(zip(graphs, map(np.asarray, values), strict=True))

    @no_compiler()
    def _read_start(self) -> dict[str, np.ndarray]:
        graphs = make_initial_point_expression(
            free_rvs=list(self.free.values()),
            rvs_to_transforms={},
            initval_strategies=self._initial_values,
        )
        # PyMC copies shared variables here; a copy has its original's container.
        originals = {id(variable.container): variable for variable in self._shared}
        copies = [v for v in ancestors(graphs) if id(getattr(v, "container", None)) in originals]
        graphs = rebuild(graphs, {v: originals[id(v.container)] for v in copies})
        for index, (name, rv) in enumerate(self.free.items()):
            default = self._initial_values.get(rv) is None and not is_labelled(rv)
            if default and self.family(name) == "TruncatedNormal":
                starts = dict(zip(self.free.values(), graphs, strict=True))
                better = _one_sided_start(graphs[index], *rebuild(rv.owner.inputs[-4:], starts))
                graphs = rebuild(graphs, {graphs[index]: better})
        values = self.sampler({}, without_draws(graphs))(stream(np.random.default_rng(0)))
        return dict(zip(self.free, values, strict=True))

    def sampler(self, examples: Mapping[Variable, Any], graphs: Sequence[Variable]) -> Program:
        """A program for random graphs, whose last argument is a `stream`."""
        graphs, rng = without_labels(graphs), random_generator_type()
        graphs = rebuild(graphs, dict.fromkeys(generators(graphs), rng))
        return Program({**examples, rng: stream(np.random.default_rng(0))}, graphs, self.data)

    def in_values(self, graphs: Sequence[Variable]) -> list[Variable]:
        """The model's own graphs, reading placeholders where they read random variables."""
        return rebuild(graphs, self._copies)

    def placeholders(self) -> dict[Variable, Variable]:
        """What `in_values` puts for each random variable, for graphs that should not be kept."""
        return dict(self._typed)

    def arguments(self, name: str) -> list[Variable]:
        """The inputs of a variable's distribution."""
        return self.in_values(self.rvs[name].owner.inputs)

    def family(self, name: str) -> str:
        """The name of a variable's distribution, such as "Normal"."""
        return "Flat" if name in self.flat else family_of(self.rvs[name])

    def whole_family(self, name: str) -> str:
        """The same, of the variable that PyMC has split into an observed and a missing part."""
        family = self.family(name)
        return family_of(self.unmasked(name)) if family == PARTIAL else family

    def flattened(self, precisions: Mapping[str, np.ndarray]) -> Snapshot:
        """With a flat measure for these variables, but for elements whose precision is not 0.

        Those are normal around 0, which takes an aliased column out of an integral.
        """
        other = copy.copy(self)
        other.flat, other.log_densities = frozenset(precisions), dict(self.log_densities)
        for name, precision in precisions.items():
            constant = np.log(np.where(precision > 0, precision / (2 * np.pi), 1))
            term = (constant - precision * self.values[name] ** 2) / 2
            other.log_densities[name] = term if precision.any() else pt.zeros((), "float64")
        return other

    def unmasked(self, name: str) -> Variable:
        """The variable, or the whole of which PyMC has made it the observed or missing part."""
        rv = self.rvs[name]
        return rv.owner.inputs[0] if family_of(rv) == PARTIAL else rv

    def missing_rows(self, name: str) -> np.ndarray | None:
        """Which of the whole's independent draws are missing; None if some are only in part."""
        [mask] = evaluate(self.arguments(name)[1:], self.data)
        event = self.unmasked(name).type.ndim - self.rvs[name].owner.op.ndim_supp
        axes = tuple(range(event, mask.ndim))
        return mask.all(axes) if np.array_equal(mask.all(axes), mask.any(axes)) else None

    def support_transform(self, name: str) -> Any:
        """The variable's transform; its distribution's default if the user switched that off."""
        return self.transforms[name] or default_transform(self.free[name])

    def size(self, name: str) -> int:
        return int(np.prod(self.shapes[name]))

    def is_discrete(self, name: str) -> bool:
        return not self.rvs[name].type.dtype.startswith("float")

    @cached_property
    def log_densities(self) -> dict[str, Variable]:
        """Each variable's elementwise log-density on the natural scale, but for `deferred`."""
        own = {n: areal_log_density(self, n) for n in self.rvs if n not in self.deferred}
        terms = self._derived([name for name, term in own.items() if term is None])
        terms = own | {name: normalised(self, name, term) for name, term in terms.items()}
        terms |= self._split_by_rows(terms)
        for name, rv in self.rvs.items():
            if self.family(name) == MV_NORMAL and rv.type.ndim == 1 and not is_labelled(rv):
                mean, covariance = self.arguments(name)[-2:]
                factored = covariance.owner and op_name(covariance.owner) == "Dot"
                if self.size(name) >= LARGE_COVARIANCE and not factored:
                    terms[name] = normal_log_density(self.values[name] - mean, covariance)
        return self._keep_digits(terms)

    @cached_property
    def deferred(self) -> tuple[str, ...]:
        """The priors of covariances, which take as long to derive as a small model's likelihood."""
        return tuple(name for name, rv in self.free.items() if family_of(rv) in COVARIANCES)

    @cached_property
    def deferred_densities(self) -> dict[str, Variable]:
        return self._keep_digits(self._derived(self.deferred)) if self.deferred else {}

    def _derived(self, names: Sequence[str]) -> dict[str, Variable]:
        rvs = [self.rvs[name] for name in names]
        values = [self._typed[rv] for rv in rvs]
        if not rvs:
            return {}
        if len(rvs) < len(self.rvs):
            rvs = rebuild(rvs, {rv: x for rv, x in self._typed.items() if rv.name not in names})
        try:
            with no_compiler():
                found = conditional_logp(dict(zip(rvs, values, strict=True)), warn_rvs=False)
        except (NotImplementedError, RuntimeError, ValueError) as error:
            raise ModelError(
                f"PyMC cannot derive this model's log-density ({error}). "
                "If it has a CustomDist, give that a `logp`."
            ) from error
        return _not_random({name: found[x] for name, x in zip(names, values, strict=True)})

    def _keep_digits(self, graphs: dict[str, Variable]) -> dict[str, Variable]:
        return keep_digits(graphs, [self.values[n] for n in self.free if not self.is_discrete(n)])

    def _split_by_rows(self, terms: Mapping[str, Variable]) -> dict[str, Variable]:
        """PyMC counts a multivariate family's missing rows with the observed ones."""
        split = {}
        for name, rv in self.observed.items():
            multivariate = self.family(name) == PARTIAL and rv.owner.op.ndim_supp
            if multivariate and (missing := self.missing_rows(name)) is not None:
                split[name] = terms[name][np.flatnonzero(~missing)]
                split[rv.owner.outputs[1].name] = terms[name][np.flatnonzero(missing)]
        return split

    @cached_property
    def potentials(self) -> dict[str, Variable]:
        graphs = self.in_values(list(self._potentials.values()))
        return self._keep_digits(_not_random(dict(zip(self._potentials, graphs, strict=True))))

    @cached_property
    def deterministics(self) -> dict[str, Variable]:
        """Those that are functions of the variables; one that draws its own noise is not."""
        graphs = self.in_values(list(self._deterministics.values()))
        pairs = zip(self._deterministics, graphs, strict=True)
        return {name: graph for name, graph in pairs if not generators([graph])}

    def predictors(self) -> set[str]:
        """The names of the data that the model reads, other than as observations."""
        graphs = [*self.rvs.values(), *self._potentials.values(), *self._deterministics.values()]
        return {variable.name for variable in ancestors(graphs) if variable in self.data}

    def constant_data(self) -> dict[str, np.ndarray]:
        observed = set(ancestors([self.value_variables[name] for name in self.observed]))
        arrays = {v.name: getattr(v, "data", self.data.get(v)) for v in self._data_variables}
        hidden = {variable.name for variable in observed.intersection(self._data_variables)}
        return {k: x for k, x in arrays.items() if k not in hidden and isinstance(x, np.ndarray)}

    @contextmanager
    def sampling_model(self) -> Iterator[Any]:
        """The model itself, holding the snapshot's data for the length of the block."""
        now = [*self.model.free_RVs, *self.model.observed_RVs, *self.model.potentials]
        if added := [v.name for v in now if v.name not in self.rvs | self._potentials]:
            raise ModelError(
                f"The model gained {', '.join(added)} after it was wrapped. Wrap it again."
            )
        current = {variable: variable.get_value(borrow=True) for variable in self._shared}
        changed = [variable for variable, x in current.items() if x is not self.data[variable]]
        try:
            for variable in changed:
                variable.set_value(self.data[variable], borrow=True)
            yield self.model
        finally:
            for variable in changed:
                variable.set_value(current[variable], borrow=True)


def _one_sided_start(
    start: Variable, mu: Variable, sigma: Variable, lower: Variable, upper: Variable
) -> Variable:
    """PyMC starts a truncated normal at 1 from its only limit, whatever its units."""
    inside = pt.minimum(pt.maximum(mu, lower + sigma / 2), upper - sigma / 2)
    better = pt.cast(pt.where(pt.isinf(upper - lower), inside, start), start.type.dtype)
    return start.type.filter_variable(better)


def _not_random(graphs: dict[str, Variable]) -> dict[str, Variable]:
    for name, graph in graphs.items():
        if generators([graph]):
            raise ModelError(
                f"The log-density of {name!r} is random, so it has no fixed maximum. With "
                "Minibatch or Simulator, use the full data and a distribution with a log-density. "
                "With `scan`, pass model variables in `non_sequences`, or the loop draws copies of "
                "its own."
            )
    return graphs
