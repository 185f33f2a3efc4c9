"""A large Hessian as J' D J: D in the linear predictors, J from the inputs to the predictors."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from scipy import sparse

from pymc_asymptotics.graph.context import Context, vector
from pymc_asymptotics.graph.derivatives import directional, flatten, gradients, inner
from pymc_asymptotics.graph.evaluate.program import CHUNK_ELEMENTS, Program
from pymc_asymptotics.graph.sparsity.cut import cut
from pymc_asymptotics.graph.sparsity.pattern import dependencies
from pymc_asymptotics.numerics.linalg.colouring import Probes, jacobian_probes, symmetric_probes
from pymc_asymptotics.numerics.linalg.gram import Gram
from pymc_asymptotics.numerics.linalg.segments import Summer, pattern_of
from pymc_asymptotics.numerics.threads import side_by_side

MAX_ENTRIES = 60_000_000


class TooDenseError(Exception):
    """The matrix has more entries than MAX_ENTRIES."""


class SparseJacobian:
    """The Jacobian of `outputs`, laid end to end, as a few directional derivatives."""

    def __init__(self, context: Context, outputs: Sequence[Variable], wrt: Variable) -> None:
        schedule = context.trace(outputs)
        patterns = dependencies(schedule, [list(context.examples).index(wrt)])
        sizes, width = [value.size for value in schedule.outputs], wrt.type.shape[0]
        self.height = sum(sizes)
        blocks, full = [], np.zeros(width, bool)
        for pattern, size in zip(patterns, sizes, strict=True):
            if 8 * size >= self.height:
                full[pattern.full] = True
                pattern = replace(pattern, full=pattern.full[:0])
            blocks.append(pattern.explicit(size, width))
        thin = sparse.vstack(blocks, format="csr")
        full |= np.bincount(thin.indices, minlength=width) > max(self.height / 4, 64)
        self.full = np.flatnonzero(full)
        lengths = np.diff(thin[:, ~full].indptr).astype(float)
        nearly_full = len(self.full) >= 0.9 * width
        if nearly_full or lengths @ lengths > 0.05 * self.height * float(width) ** 2:  # for BLAS
            self.full = np.arange(width)
        if len(self.full) * self.height > 8 * MAX_ENTRIES:
            raise TooDenseError
        self.probes = jacobian_probes(thin, self.full)
        self.direction = vector(width)
        self.product = directional(flatten(outputs), {wrt: self.direction})
        self.context = context.taking(self.direction)

    @cached_property
    def program(self) -> Program:
        program = self.context.program([pt.zeros(()), self.product], derivative=True)
        # Probes only pick a design matrix's columns, so a long batch only costs memory.
        program.chunk = min(program.chunk, max(CHUNK_ELEMENTS // max(self.height, 1), 8))
        return program

    def at(self, *point: np.ndarray) -> np.ndarray:
        """The products `(probe, row)` at a single point."""
        program, vectors = self.program, self.probes.vectors
        products, call = np.empty((len(vectors), self.height)), program.given(*point)

        def fill(start: int) -> None:
            piece = slice(start, start + program.chunk)
            products[piece] = call(vectors[piece])[1]

        # Moving an element through memory costs as much as forty multiply-adds.
        list(side_by_side(fill, range(0, len(vectors), program.chunk), 40 * products.size))
        return products

    def gram(self, rows: np.ndarray, columns: np.ndarray) -> Gram:
        return Gram((rows, columns), self.probes, self.full, self.height)


class Curvature:
    """The pieces of the Hessian of `logp` in `wrt`.

    `product` is D times `direction`, for each of `probes`. Without `cutting`, D is the Hessian
    itself and J is not needed.
    """

    work = 0.0  # estimated nanoseconds in `entries`

    def __init__(self, context: Context, logp: Variable, wrt: Variable, cutting: bool) -> None:
        if cutting:
            logp, shifts = cut(logp, wrt)
            shapes = [value.shape for value in context.trace(list(shifts)).outputs]
            pairs = zip(shifts.values(), shapes, strict=True)
            zeros = {shift: np.broadcast_to(0.0, shape) for shift, shape in pairs}
            analysed = replace(context, examples={**context.examples, **zeros})
            context = context.fixing(zeros)
        else:
            shifts, analysed = {wrt: wrt}, context
        inputs = list(shifts.values())
        self.slopes = slopes = gradients(logp, inputs)
        sizes = np.array([np.size(analysed.examples[variable]) for variable in inputs], int)
        positions = [list(analysed.examples).index(variable) for variable in inputs]
        patterns = dependencies(analysed.trace(slopes), positions)
        if sum(len(p.full) * size for p, size in zip(patterns, sizes, strict=True)) > MAX_ENTRIES:
            raise TooDenseError
        # A predictor that only enters linearly has no curvature.
        curved = np.array([len(p.columns()) > 0 or not cutting for p in patterns], bool)
        if not curved.any():
            raise TooDenseError
        kept = np.flatnonzero(curved)
        pattern = sparse.vstack([patterns[i].explicit(sizes[i], sizes.sum()) for i in kept], "csr")
        pattern = pattern[:, np.repeat(curved, sizes)] if not curved.all() else pattern
        self.size = size = pattern.shape[0]
        diagonal = pattern_of(np.arange(size), np.arange(size), pattern.shape)
        self.pattern = (pattern.multiply(pattern.T) + diagonal).tocsr()
        self.pattern.sort_indices()
        self.direction = vector(size)
        self.context = context.taking(self.direction)
        self._pieces = [inputs[i] for i in kept], [slopes[i] for i in kept], sizes[kept]
        self._predictors = context, [list(shifts)[i] for i in kept], wrt
        self.cutting = cutting

    @property
    def longest_row(self) -> int:
        return int(np.diff(self.pattern.indptr).max())

    @cached_property
    def probes(self) -> Probes:
        return symmetric_probes(self.pattern)

    @cached_property
    def product(self) -> Variable:
        return flatten(self.products)

    @cached_property
    def products(self) -> list[Variable]:
        """`product`, for each predictor."""
        inputs, slopes, sizes = self._pieces
        ends = np.cumsum(sizes)
        along = sum(
            inner(slope.ravel(), self.direction[int(end - size) : int(end)])
            for slope, size, end in zip(slopes, sizes, ends, strict=True)
        )
        return gradients(along, inputs)

    @cached_property
    def jacobian(self) -> SparseJacobian:
        return SparseJacobian(*self._predictors)

    @cached_property
    def gram(self) -> Gram:
        if not self.cutting:
            each, middle = np.arange(self.size), (self.probes.rows, self.probes.columns)
            return Gram(middle, Probes(each, each, each, 0 * each), each[:0], self.size)
        return self.jacobian.gram(self.probes.rows, self.probes.columns)

    def entries(self, products: np.ndarray) -> np.ndarray:
        """D's values, from its products `(..., probe, row)`."""
        return products.reshape(*products.shape[:-2], -1).take(self.probes.source, -1)

    def typical_entries(self, products: np.ndarray) -> np.ndarray:
        """Like `entries`, but a batch may share what is costly. It is only fit to steer by."""
        return self.entries(products)

    @cached_property
    def _to_probes(self) -> Summer:
        return Summer(self.probes.source, self.probes.count * self.size)

    def pull(self, weights: np.ndarray) -> np.ndarray:
        """The transpose of `entries`, with the products laid end to end."""
        return self._to_probes(weights)
