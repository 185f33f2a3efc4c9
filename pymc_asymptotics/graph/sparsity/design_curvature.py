"""A Hessian as B' (A' D A) B, where the predictors' Jacobian is a constant A times a small B."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pytensor.graph.basic import Variable
from scipy import sparse

from pymc_asymptotics.graph.context import Context
from pymc_asymptotics.graph.evaluate.schedule import Schedule
from pymc_asymptotics.graph.evaluate.tape import Step, Value
from pymc_asymptotics.graph.sparsity.curvature import MAX_ENTRIES, Curvature, SparseJacobian
from pymc_asymptotics.graph.sparsity.design import Designs, UnreadableError
from pymc_asymptotics.numerics.linalg.cross_products import CrossProducts, FixedCrossProducts
from pymc_asymptotics.numerics.linalg.gram import Gram
from pymc_asymptotics.numerics.linalg.segments import Summer, pattern_of

FEWEST_ENTRIES = 4000  # a smaller design is probed in less time than it takes to read
MANY_ROWS = 20_000  # from here, correlated slopes repay the reading within a few gradients
ROWS_PER_COEFFICIENT = 4  # a sparse design with fewer saves nothing
DENSE_COLUMNS = 4  # with this many, a design is worth reading however wide it is
MOST_DENSE_COLUMNS = 2000  # beyond, indexing their cross-products takes gigabytes
# Steps whose result is a scalar times a constant if each argument is.
HOMOGENEOUS = {"Mul", "TrueDiv", "Neg", "Sqr", "Sqrt", "Reciprocal", "Abs"}
HOMOGENEOUS |= {"broadcast", "reshape", "transpose", "slice", "gather"}


def is_tall(context: Context, latents: int) -> bool:
    """Are the data so long that reading a design costs less than even two probes at each step?"""
    arrays = (x for x in context.fixed.values() if isinstance(x, np.ndarray) and x.ndim)
    return max(map(len, arrays), default=0) >= max(MANY_ROWS, 2 * ROWS_PER_COEFFICIENT * latents)


def _keeps_profile(step: Step) -> bool:
    if step.name == "Switch":
        condition, *branches = step.inputs
        return (condition.constant or condition.size == 1) and any(v.uniform == 0 for v in branches)
    return step.name in HOMOGENEOUS or (step.name == "Pow" and step.inputs[1].uniform is not None)


def _profile(schedule: Schedule) -> np.ndarray | None:
    """The constant of which the output is always a multiple if the last input is all ones."""
    known = {schedule.inputs[-1]: np.ones(schedule.inputs[-1].shape)}

    def look_up(value: Value) -> np.ndarray | None:
        if value.constant:
            return value.data
        return np.ones(value.shape) if value.size == 1 else known.get(value)

    for step in schedule.steps:
        inputs = list(map(look_up, step.inputs))
        if _keeps_profile(step) and all(x is not None for x in inputs):
            with np.errstate(all="ignore"):
                known[step.outputs[0]] = step.kernel(*inputs)
    found = look_up(schedule.outputs[0])
    return found.ravel() if found is not None and np.isfinite(found).all() and found.any() else None


@dataclass(frozen=True)
class Part:
    """Predictors that only D's entries `at` join, with the `width` coefficients of their design."""

    predictors: np.ndarray
    at: np.ndarray
    coefficients: list[Variable]
    width: int
    products: CrossProducts


class DesignCurvature(Curvature):
    """`entries` and `jacobian` are in the coefficients of each design that is worth reading.

    So no design is probed, and the rows are only passed over to weigh them, as in the penalised
    least squares of Bates, Mächler, Bolker and Walker (2015), whose relative factor is B.
    """

    def __init__(self, context: Context, logp: Variable, wrt: Variable) -> None:
        super().__init__(context, logp, wrt, cutting=True)
        self.sizes = self._pieces[2]
        self._owner = np.repeat(np.arange(len(self.sizes)), self.sizes)
        try:
            self.parts = self._read() if self._may_pay() else []
        except UnreadableError:
            self.parts = []
        if self.parts:
            self._lay_out()
            if len(self.jacobian.full) and len(self._middle[0]) > self.size:
                self.parts = []  # B is dense too, and two dense products cost more than one
                del self.jacobian
        self.work = sum(part.products.work for part in self.parts)

    def _may_pay(self) -> bool:
        tallest, latents = self.sizes.max(), self._predictors[2].type.shape[0]
        return bool(
            tallest * min(latents, 8 if tallest > 4 * latents else tallest) >= FEWEST_ENTRIES
        )

    def _read(self) -> list[Part]:
        from scipy.sparse.csgraph import connected_components

        context, predictors, wrt = self._predictors
        designs, count = Designs(context, predictors, wrt), len(predictors)
        left, right = self._owner[self.probes.rows], self._owner[self.probes.columns]
        joined = pattern_of(left[left != right], right[left != right], (count, count))
        groups, group = connected_components(joined, directed=False)
        found = (self._part(designs, np.flatnonzero(group == k)) for k in range(groups))
        return [part for part in found if part]

    def _part(self, designs: Designs, own: np.ndarray) -> Part | None:
        height, ends = int(self.sizes[own].sum()), np.cumsum(self.sizes[own])
        if height**2 < FEWEST_ENTRIES:
            return None
        terms = [
            (term, slice(end - self.sizes[i], end))
            for i, end in zip(own, ends, strict=True)
            if self.sizes[i]
            for term in designs.read(self._predictors[1][i])
            if term.latent
        ]
        dense = [pair for pair in terms if isinstance(pair[0].matrix, np.ndarray)]
        thin = [pair for pair in terms if not isinstance(pair[0].matrix, np.ndarray)]
        count, width = (sum(term.matrix.shape[1] for term, _ in each) for each in (dense, terms))
        if (
            sum(term.matrix.size for term, _ in terms) < FEWEST_ENTRIES
            or (count < DENSE_COLUMNS and ROWS_PER_COEFFICIENT * width > height)
            or count > min(height, MOST_DENSE_COLUMNS)
            or count * max(height, 32 * width) > 8 * MAX_ENTRIES
        ):
            return None
        full, start = np.zeros((height, count)), 0
        for term, rows in dense:
            full[rows, start : (start := start + term.matrix.shape[1])] = term.matrix
        blocks = [sparse.csr_array((height, 0))]
        for term, rows in thin:
            matrix = sparse.csr_array(term.matrix)
            starts = np.pad(matrix.indptr, (rows.start, height - rows.stop), "edge")
            blocks.append(
                sparse.csr_array((matrix.data, matrix.indices, starts), (height, matrix.shape[1]))
            )
        design = sparse.hstack(blocks, format="csr")
        inside = np.isin(self._owner, own)
        at, local = np.flatnonzero(inside[self.probes.rows]), np.cumsum(inside) - 1
        if len(own) == 1 and len(at) == height and (profile := self._profile(own[0])) is not None:
            products: CrossProducts = FixedCrossProducts(full, design, profile)
        else:
            middle = local[self.probes.rows[at]], local[self.probes.columns[at]]
            products = CrossProducts(full, design, middle)
        return Part(own, at, [term.coefficients for term, _ in dense + thin], width, products)

    def _profile(self, predictor: int) -> np.ndarray | None:
        profile = _profile(self.context.trace([self.products[predictor]]))
        return profile if profile is not None and len(profile) == self.sizes[predictor] else None

    def _lay_out(self) -> None:
        """The other predictors are their own coefficients, and come first."""
        context, predictors, wrt = self._predictors
        others = np.ones(len(predictors), bool)
        others[np.concatenate([part.predictors for part in self.parts])] = False
        inside = others[self._owner]
        self._passed, local = np.flatnonzero(inside[self.probes.rows]), np.cumsum(inside) - 1
        rows, columns = (
            [local[self.probes.rows[self._passed]]],
            [local[self.probes.columns[self._passed]]],
        )
        sources, width, count = [np.arange(len(self._passed))], int(inside.sum()), len(self._passed)
        outputs, self._splits = [predictors[i] for i in np.flatnonzero(others)], []
        for part in self.parts:
            low, high = part.products.rows, part.products.columns
            mirrored = np.flatnonzero(low != high)
            rows += [width + low, width + high[mirrored]]
            columns += [width + high, width + low[mirrored]]
            sources += [count + np.arange(len(low)), count + mirrored]
            self._splits.append(count)
            outputs, width, count = (
                outputs + part.coefficients,
                width + part.width,
                count + len(low),
            )
        left, right = np.concatenate(rows), np.concatenate(columns)
        order = np.argsort(left, kind="stable")
        self._middle, self._source = (left[order], right[order]), np.concatenate(sources)[order]
        self._by_source = Summer(self._source, count)
        self.jacobian = SparseJacobian(context, outputs, wrt)

    @cached_property
    def gram(self) -> Gram:
        return self.jacobian.gram(*self._middle) if self.parts else super().gram

    @cached_property
    def _sources(self) -> Sequence[np.ndarray]:
        return [self.probes.source[at] for at in (self._passed, *(p.at for p in self.parts))]

    @cached_property
    def _to_sources(self) -> Callable[[np.ndarray], np.ndarray]:
        return Summer(np.concatenate(self._sources), self.probes.count * self.size)

    def entries(self, products: np.ndarray) -> np.ndarray:
        if not self.parts:
            return super().entries(products)
        flat = products.reshape(-1, self.probes.count * self.size)
        passed, *own = (flat.take(at, -1) for at in self._sources)
        values = [passed, *(part.products(d) for part, d in zip(self.parts, own, strict=True))]
        return np.hstack(values).take(self._source, -1).reshape(*products.shape[:-2], -1)

    def typical_entries(self, products: np.ndarray) -> np.ndarray:
        """Each design is weighed once, by the batch's median weights."""
        flat = products.reshape(len(products), -1)
        values = [flat.take(self._sources[0], -1)]
        for part, at in zip(self.parts, self._sources[1:], strict=True):
            weights = np.sort(flat.take(at, -1), 0)[len(flat) // 2]
            values.append(np.repeat(part.products(weights[None]), len(flat), 0))
        return np.hstack(values).take(self._source, -1)

    def pull(self, weights: np.ndarray) -> np.ndarray:
        if not self.parts:
            return super().pull(weights)
        passed, *own = np.split(self._by_source(weights), self._splits, -1)
        pulled = (part.products.pull(x) for part, x in zip(self.parts, own, strict=True))
        return self._to_sources(np.hstack([passed, *pulled]))
