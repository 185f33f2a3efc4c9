"""Arrays with a value for each row of the data, read as constant matrices times short vectors."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from scipy import sparse

from pymc_asymptotics.graph.compat import MATRIX_PRODUCTS, MOVES, op_name, value_inputs
from pymc_asymptotics.graph.context import Context
from pymc_asymptotics.graph.evaluate.program import evaluate
from pymc_asymptotics.graph.evaluate.trace import ROWS
from pymc_asymptotics.numerics.linalg.cross_products import Matrix, is_dense
from pymc_asymptotics.numerics.linalg.segments import entries

MOST_TERMS = 200  # a graph that reuses its sums could double them at each step
MOST_PRODUCTS = 2**23  # of single elements, when neither side of a matrix product is constant


class UnreadableError(Exception):
    """An array is no constant matrix times anything shorter than itself."""


@dataclass(frozen=True)
class Term:
    """`matrix @ coefficients`. `latent` says whether the coefficients depend on the latents."""

    matrix: Matrix
    coefficients: Variable
    latent: bool = False


type Form = list[Term]  # an array's elements, in C order, are the sum of these


def _mapped(function: Callable[[Matrix], Matrix], form: Form) -> Form:
    return [replace(term, matrix=function(term.matrix)) for term in form]


def _picked(form: Form, rows: np.ndarray) -> Form:
    rows = rows.ravel()
    same = np.array_equal(rows, np.arange(form[0].matrix.shape[0]))
    return form if same else _mapped(lambda matrix: matrix[rows], form)


def _placed(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int], form: Form) -> Form:
    """Element `columns[i]` is added into element `rows[i]`."""
    links = sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=shape)
    return _mapped(lambda matrix: links @ matrix, form)


def _scaled(scale: np.ndarray, matrix: Matrix) -> Matrix:
    if (scale == 1).all():
        return matrix
    if isinstance(matrix, np.ndarray):
        return scale[:, None] * matrix
    values = matrix.data * np.repeat(scale, np.diff(matrix.indptr))
    return sparse.csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)


def _single_entries(term: Term) -> tuple[np.ndarray, np.ndarray] | None:
    """The column and the value in each row, if no row has more than one."""
    matrix = term.matrix
    if isinstance(matrix, np.ndarray):
        return (np.zeros(len(matrix), int), matrix[:, 0]) if matrix.shape[1] == 1 else None
    lengths = np.diff(matrix.indptr)
    if lengths.max() > 1:
        return None
    columns, values = np.zeros(len(lengths), int), np.zeros(len(lengths))
    columns[lengths > 0], values[lengths > 0] = matrix.indices, matrix.data
    return columns, values


class Designs:
    """Reads arrays that `outputs` are made from. A scale moves into the coefficients, wherever
    it is written. What cannot be read is its own coefficient, so every form is exact.
    """

    def __init__(self, context: Context, outputs: Sequence[Variable], latents: Variable) -> None:
        self.context, self._nodes = context, list(toposort(outputs))
        variables = list(dict.fromkeys([*outputs, *(v for n in self._nodes for v in n.inputs)]))
        schedule = context.trace(variables)
        if not schedule.tape.static:
            raise UnreadableError
        self.values = dict(zip(variables, schedule.outputs, strict=True))
        self._latent, self._one = {latents}, pt.constant(np.ones(1))
        self._forms: dict[Variable, Form] = {}
        self._leaves: dict[Variable, Form] = {}
        self._rows = 0
        for node in self._nodes:
            if not self._latent.isdisjoint(value_inputs(node)):
                self._latent.update(node.outputs)

    def read(self, output: Variable) -> Form:
        """Without the columns that are zero, and with each matrix dense or sparse as suits it."""
        self._forms, self._rows = {}, self.values[output].size
        wanted, opened = {output}, []
        for node in reversed(self._nodes):
            own = self.values[node.outputs[0]] if node.outputs[0] in wanted else None
            if own and own.kind == "f" and not own.constant and 2 * own.size > self._rows:
                opened.append(node)
                inputs = [v for v in node.inputs if not self.values[v].constant]
                if op_name(node) in MATRIX_PRODUCTS and len(inputs) == 1:
                    other = self.values[inputs[0]]
                    if other.size in other.shape and other.size <= own.size:
                        continue  # a design's own coefficients
                wanted.update(inputs if self._rule(node) else ())
        with np.errstate(all="ignore"):
            for node in reversed(opened):
                try:
                    if (rule := self._rule(node)) and 0 < len(form := rule(node)) <= MOST_TERMS:
                        self._forms[node.outputs[0]] = form
                except UnreadableError:
                    continue
        return [term for term in map(self._trimmed, self._form(output)) if term.matrix.shape[1]]

    def _trimmed(self, term: Term) -> Term:
        matrix, coefficients = term.matrix, term.coefficients
        if not np.isfinite(matrix if isinstance(matrix, np.ndarray) else matrix.data).all():
            raise UnreadableError
        if isinstance(matrix, np.ndarray) and is_dense(matrix):
            return term
        matrix = sparse.csr_array(matrix, copy=True)
        matrix.eliminate_zeros()
        used = np.flatnonzero(np.bincount(matrix.indices))
        if len(used) < matrix.shape[1]:
            matrix, coefficients = matrix[:, used], self._take(coefficients, used)
        return Term(matrix.toarray() if is_dense(matrix) else matrix, coefficients, term.latent)

    def _take(self, coefficients: Variable, index: np.ndarray) -> Variable:
        cut = self.context.fixed.get(ROWS)
        if cut is not None and not np.array_equal(cut(index), index):  # it would pass for data
            raise UnreadableError
        return coefficients[pt.constant(index)]

    def _rule(self, node: Apply) -> Callable[[Apply], Form] | None:
        name = op_name(node)
        if name in MOVES and getattr(node.op, "set_instead_of_inc", True):
            batched = type(node.op).__name__ == "Blockwise"
            return None if batched else self._move
        if name in MATRIX_PRODUCTS:
            return self._dot
        sums = dict.fromkeys(("Add", "Sub", "Neg"), self._add) | {"Sum": self._sum}
        return (sums | dict.fromkeys(("Mul", "TrueDiv"), self._multiply)).get(name)

    def _form(self, variable: Variable) -> Form:
        if variable in self._forms:
            return self._forms[variable]
        value = self.values[variable]
        if value.kind not in "fib" or not value.size:
            raise UnreadableError
        if value.constant:
            return [Term(np.asarray(value.data, float).reshape(-1, 1), self._one)]
        if variable not in self._leaves:
            flat = pt.cast(pt.as_tensor(variable), "float64").ravel()
            matrix = sparse.eye_array(value.size, format="csr") if value.size > 1 else np.eye(1)
            self._leaves[variable] = [Term(matrix, flat, variable in self._latent)]
        return self._leaves[variable]

    def _numbers(self, variable: Variable) -> np.ndarray:
        return np.arange(self.values[variable].size).reshape(self.values[variable].shape)

    def _broadcast(self, node: Apply) -> list[Form]:
        shape = self.values[node.outputs[0]].shape
        return [
            _picked(self._form(v), np.broadcast_to(self._numbers(v), shape)) for v in node.inputs
        ]

    def _move(self, node: Apply) -> Form:
        """Whatever only moves elements is learnt by running it on their positions."""
        moved, size = range(len(node.inputs))[MOVES[op_name(node)]], 0
        given: list[Any] = [self.values[v].data for v in node.inputs]
        if op_name(node) == "Second":
            given[0] = self.values[node.inputs[0]].stand_in()
        for i in moved:
            given[i], size = (
                size + 1.0 * self._numbers(node.inputs[i]),
                size + self.values[node.inputs[i]].size,
            )
        if any(x is None for x in given):
            raise UnreadableError
        inputs = [v.type() for v in node.inputs]
        [sources] = evaluate(
            node.clone_with_new_inputs(inputs).outputs, dict(zip(inputs, given, strict=True))
        )
        sources, form = np.ravel(sources).astype(int), []
        if len(moved) == 1:
            return _picked(self._form(node.inputs[moved[0]]), sources)
        for i in moved:
            own = sources - int(given[i].flat[0]) if given[i].size else np.zeros(0, int)
            if len(rows := np.flatnonzero((own >= 0) & (own < given[i].size))):
                shape = len(sources), given[i].size
                form += _placed(rows, own[rows], shape, self._form(node.inputs[i]))
        return form

    def _add(self, node: Apply) -> Form:
        forms, found = self._broadcast(node), dict[Variable, Term]()
        if op_name(node) != "Add":
            forms[-1] = _mapped(lambda matrix: -matrix, forms[-1])
        for term in (term for form in forms for term in form):
            same = found.get(term.coefficients)
            found[term.coefficients] = (
                replace(term, matrix=same.matrix + term.matrix) if same else term
            )
        return list(found.values())

    def _sum(self, node: Apply) -> Form:
        [whole], kept = node.inputs, self._numbers(node.outputs[0])
        if node.op.axis is None:
            raise UnreadableError
        rows = np.broadcast_to(np.expand_dims(kept, node.op.axis), self.values[whole].shape).ravel()
        return _placed(rows, np.arange(len(rows)), (kept.size, len(rows)), self._form(whole))

    def _multiply(self, node: Apply) -> Form:
        forms = self._broadcast(node)
        if op_name(node) == "TrueDiv":
            [divisor, *others] = forms[1]
            if others or (single := _single_entries(divisor)) is None or not single[1].all():
                raise UnreadableError
            own = divisor.coefficients
            matrix = _scaled(single[1] ** -2.0, divisor.matrix)
            forms[1] = [Term(matrix, own if own is self._one else 1 / own, divisor.latent)]
        return reduce(self._product, forms)

    def _product(self, first: Form, second: Form) -> Form:
        if len(first) * len(second) > MOST_TERMS:
            raise UnreadableError
        return [self._term_product(a, b) for a in first for b in second]

    def _term_product(self, a: Term, b: Term) -> Term:
        """Row by row, with a coefficient for each pair of columns that meet."""
        (a, b), latent = sorted((a, b), key=lambda term: term.matrix.shape[1]), a.latent or b.latent
        if b.matrix.shape[1] > 2 * self._rows:
            raise UnreadableError
        if (single := _single_entries(a)) is None:
            a, b, single = b, a, _single_entries(b)
        if single is None:
            raise UnreadableError
        if a.matrix.shape[1] == 1:
            own = [term.coefficients for term in (a, b) if term.coefficients is not self._one]
            return Term(_scaled(single[1], b.matrix), reduce(pt.mul, own or [self._one]), latent)
        matrix = sparse.csr_array(_scaled(single[1], b.matrix))
        (rows, columns), width = entries(matrix), a.matrix.shape[1]
        pairs, columns = np.unique(columns * width + single[0][rows], return_inverse=True)
        matrix = sparse.csr_array(
            (matrix.data, columns, matrix.indptr), (len(single[0]), len(pairs))
        )
        own = self._take(b.coefficients, pairs // width) * self._take(a.coefficients, pairs % width)
        return Term(matrix, own, latent)

    def _dot(self, node: Apply) -> Form:
        left, right = (self.values[v] for v in node.inputs)
        shapes = [np.shape(v.data) if v.constant else v.shape for v in (left, right)]
        if not all(0 < len(shape) <= 2 for shape in shapes):
            raise UnreadableError
        a, b, c = math.prod(shapes[0][:-1]), shapes[0][-1], math.prod(shapes[1][1:])
        if left.constant or right.constant:
            other = node.inputs[left.constant]
            links = left.data.reshape((a, b)) if left.constant else right.data.reshape((b, c)).T
            if sparse.issparse(links) or (c if left.constant else a) > 1:
                pair = (
                    (links, sparse.eye_array(c)) if left.constant else (sparse.eye_array(a), links)
                )
                links = sparse.csr_array(sparse.kron(*pair, format="csr"))
            links, form = links.astype(float, copy=False), self._form(other)
            if other not in self._forms:
                return _mapped(lambda _: links, form)
            return _mapped(lambda matrix: links @ matrix, form)
        forms = [self._form(v) for v in node.inputs]
        widest = max(term.matrix.shape[1] for form in forms for term in form)
        if a * b * c > MOST_PRODUCTS or widest > 2 * self._rows:
            raise UnreadableError
        i, j, k = np.indices((a, b, c)).reshape(3, -1)
        products = self._product(_picked(forms[0], i * b + j), _picked(forms[1], j * c + k))
        return _placed(i * c + k, np.arange(len(i)), (a * c, len(i)), products)
