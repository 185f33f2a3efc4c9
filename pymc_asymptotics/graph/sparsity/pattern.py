"""Which input elements each element on a tape depends on."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from pymc_asymptotics.graph.evaluate.schedule import Schedule
from pymc_asymptotics.graph.evaluate.tape import Step, Value
from pymc_asymptotics.numerics.linalg.segments import entries, pattern_of

PIECEWISE_CONSTANT = {"Sign", "Floor", "Ceil", "RoundHalfToEven", "RoundHalfAwayFromZero", "Trunc"}
DENSE_ROW = 64  # rows this long on average are cheaper to treat as full


@dataclass(frozen=True, eq=False)
class Pattern:
    """Every element depends on the columns in `full`, and on those in its row of `thin`."""

    full: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    thin: sparse.csr_array | None = None

    def columns(self) -> np.ndarray:
        if self.thin is None:
            return self.full
        used = np.zeros(self.thin.shape[1], bool)
        used[self.full] = used[self.thin.indices] = True
        return np.flatnonzero(used)

    def explicit(self, height: int, width: int) -> sparse.csr_array:
        rows, columns = np.repeat(np.arange(height), len(self.full)), np.tile(self.full, height)
        filled = pattern_of(rows, columns, (height, width))
        return filled if self.thin is None else filled + self.thin

    def routed(self, targets: np.ndarray, sources: np.ndarray, height: int) -> Pattern:
        """The pattern of an array whose element `targets[i]` reads this one's `sources[i]`."""
        if self.thin is None:
            return self
        if np.diff(self.thin.indptr)[sources].sum() > DENSE_ROW * (height + self.thin.nnz):
            return Pattern(self.columns())
        links = pattern_of(targets, sources, (height, self.thin.shape[0]))
        return Pattern(self.full, links @ self.thin)

    def broadcast(self, shape: tuple[int, ...], to: tuple[int, ...]) -> Pattern:
        size, height = int(np.prod(shape)), int(np.prod(to))
        if size == height or self.thin is None:
            return self
        if size == 1:
            return Pattern(self.columns())
        sources = np.broadcast_to(np.arange(size).reshape(shape), to).ravel()
        return self.routed(np.arange(height), sources, height)

    def mixed(self, shape: tuple[int, ...], axes: Sequence[int], to: tuple[int, ...]) -> Pattern:
        """Merge along `axes`, then repeat along the result's."""
        kept = [1 if axis - len(shape) in axes else n for axis, n in enumerate(shape)]
        count = int(np.prod(kept))
        groups = np.broadcast_to(np.arange(count).reshape(kept), shape).ravel()
        if tuple(axes) == tuple(range(-len(axes), 0)):
            loop = kept[: len(shape) - len(axes)]
            kept = [*loop, *[1] * (len(to) - len(loop))]
        return self.routed(groups, np.arange(len(groups)), count).broadcast(tuple(kept), to)


def _union(patterns: Sequence[Pattern]) -> Pattern:
    patterns = list(dict.fromkeys(patterns))
    if len(patterns) == 1:
        return patterns[0]
    fulls = list({id(p.full): p.full for p in patterns if len(p.full)}.values())
    thins = list({id(p.thin): p.thin for p in patterns if p.thin is not None}.values())
    thin = sum(thins[1:], thins[0]) if thins else None
    if thin is not None:  # reusing an equal matrix lets later unions skip it
        thin = next((each for each in thins if each.nnz == thin.nnz), thin)
    full = fulls[0] if len(fulls) == 1 else np.unique(np.concatenate([np.zeros(0, int), *fulls]))
    return Pattern(full, thin)


def _through_dot(step: Step, position: int, pattern: Pattern) -> Pattern:
    own, other, [out] = step.inputs[position], step.inputs[1 - position], step.outputs
    if not other.constant or len(out.shape) > 2 or 2 * np.count_nonzero(other.data) > other.size:
        if out.size == 1 or own.shape[-2 + position] == 1:
            return Pattern(pattern.columns())
        kept = list(own.shape)
        kept[-1 - position] = 1
        merged = pattern.mixed(own.shape, [-1 - position], tuple(kept))
        return merged.broadcast(tuple(kept), out.shape)
    nonzero = sparse.csr_array(other.data != 0)
    if position:
        links = sparse.kron(nonzero, sparse.eye_array(out.shape[1]), format="csr")
    else:
        links = sparse.kron(sparse.eye_array(out.shape[0]), nonzero.T, format="csr")
    links.eliminate_zeros()
    return pattern.routed(*entries(links), out.size)


def _through_sparse_dot(step: Step, pattern: Pattern) -> Pattern:
    (matrix, axis), [own], [out] = step.detail, step.inputs, step.outputs
    before, after = (int(np.prod(part)) for part in (own.shape[:axis], own.shape[axis:][1:]))
    links = sparse.kron(sparse.eye_array(before), matrix != 0, format="csr")
    links = sparse.kron(links, sparse.eye_array(after), format="csr")
    links.eliminate_zeros()
    return pattern.routed(*entries(links), out.size)


def _through(step: Step, position: int, pattern: Pattern, out: Value, width: int) -> Pattern:
    own = step.inputs[position]
    if step.name in ("scatter", "set", "join") and 0 < own.size * len(pattern.full) <= out.size:
        pattern = Pattern(thin=pattern.explicit(own.size, width))  # it fills only a part
    if pattern.thin is None:
        return pattern
    if step.flow == "each" or step.name in ("broadcast", "reshape"):
        return pattern.broadcast(own.shape, out.shape)
    if step.flow == "move":
        numbers = [np.broadcast_to(-1, value.shape) for value in step.inputs]
        numbers[position] = np.arange(own.size).reshape(own.shape)
        sources = np.ravel(step.kernel(*numbers))
        return pattern.routed(np.flatnonzero(sources >= 0), sources[sources >= 0], out.size)
    if step.flow == "merge" and out.size > 1:
        return pattern.routed(step.detail(), np.arange(own.size), out.size)
    if step.flow == "choice" and (links := step.detail()):
        return pattern.routed(links[0], links[1], out.size)
    if step.flow == "dot":
        return _through_dot(step, position, pattern)
    if step.name == "sparse dot":
        return _through_sparse_dot(step, pattern)
    if step.flow == "blocks":
        return pattern.mixed(own.shape, step.detail[position], out.shape)
    return Pattern(pattern.columns())


def dependencies(schedule: Schedule, positions: Sequence[int]) -> list[Pattern]:
    """For each output, its dependence on the inputs at `positions`, laid end to end."""
    sources = [schedule.inputs[position] for position in positions]
    width = sum(value.size for value in sources)
    if not schedule.tape.static:
        return [Pattern(np.arange(width))] * len(schedule.outputs)
    known, offset = {}, 0
    for value in sources:
        own = np.arange(value.size)
        known[value] = Pattern(thin=pattern_of(own, offset + own, (value.size, width)))
        offset += value.size
    for step in schedule.steps:
        live = [(i, known[value]) for i, value in enumerate(step.inputs) if value in known]
        if live and step.name not in PIECEWISE_CONSTANT:
            for out in step.outputs:
                if out.kind in "fcO":  # "O" may be a sparse matrix
                    known[out] = _union([_through(step, i, p, out, width) for i, p in live])
    return [known.get(value, Pattern()) for value in schedule.outputs]
