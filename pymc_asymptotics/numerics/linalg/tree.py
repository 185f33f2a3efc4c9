"""A fill-reducing order, its elimination tree (Liu 1990), and the fronts into which that is cut."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.sparse.linalg import spilu

LEAF_DEGREE = 16  # with more neighbours, a node is cheaper in a front than in a level
LEAF_COUNT = 50  # a level of fewer nodes does not repay its calls


def front_work[T: (int, np.ndarray)](width: T, border: T) -> T:
    """Nanoseconds for a front's share of a factor: calls, memory traffic and arithmetic."""
    height = width + border
    return 10_000 + height * height + width * (width * width + 3 * height * border) // 90


def minimum_degree(rows: np.ndarray, columns: np.ndarray, size: int) -> np.ndarray:
    """Each node's place in SuperLU's order. SciPy gives that only with a factor: drop it all."""
    degree = np.bincount(np.append(rows, columns), minlength=size)
    hub = degree > 10 * size**0.5  # these would take quadratic time, and come last anyway
    own, nodes = ~hub[rows] & ~hub[columns], np.arange(size)
    where = np.append(rows[own], nodes), np.append(columns[own], nodes)
    matrix = sparse.csc_array((np.append(np.ones(own.sum()), degree + 1), where))
    options = {"SymmetricMode": True}
    place = spilu(matrix, 1e9, 1, None, "MMD_AT_PLUS_A", 0, options=options).perm_c
    return np.argsort(np.argsort(place + size * hub))


def _parents(high: np.ndarray, low: np.ndarray, size: int) -> list[int]:
    """A root's is `size`. Only the edges that first join two subtrees matter."""
    joins = minimum_spanning_tree(sparse.csr_array((1.0 * high, (high, low)), (size, size))).tocoo()
    high, low = np.maximum(*joins.coords), np.minimum(*joins.coords)
    order, parent, ancestor = np.argsort(high), [size] * size, list(range(size))
    for node, root in zip(high[order].tolist(), low[order].tolist(), strict=True):
        while (above := ancestor[root]) != root:
            ancestor[root], root = node, above
        parent[root] = ancestor[root] = node
    return parent


def _postorder(parent: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Each node's place when subtrees are contiguous, and the first place of its subtree."""
    sizes, first = [1] * len(parent) + [0], [0] * (len(parent) + 1)
    for node, above in enumerate(parent):
        first[node] = sizes[above] - (above < len(parent))
        sizes[above] += sizes[node]
    for node in reversed(range(len(parent))):
        first[node] += first[parent[node]]
    return np.add(first, sizes)[:-1] - 1, np.array(first[:-1])


def _counts(high: np.ndarray, low: np.ndarray, parent: np.ndarray, first: np.ndarray) -> np.ndarray:
    """The factor's entries below each pivot of a postorder (Gilbert, Ng and Peyton 1994).

    A row of the factor is the union of the paths up from the row's entries. Each path is counted
    until it meets the next, at the greatest parent of the nodes between their starts.
    """
    size = len(parent)
    high, low = np.divmod(np.sort(high * size + low), size)
    end = np.where(np.diff(high, append=size) == 0, np.roll(low, -1), high)
    power, greatest = np.frexp(end - low)[1] - 1, parent
    for k in range(power.max(initial=0) + 1):
        own = np.flatnonzero(power == k)
        end[own] = np.maximum(greatest[low[own]], greatest[end[own] - 2**k])
        greatest = np.maximum(greatest[: -(2**k)], greatest[2**k :])
    paths = np.cumsum(np.bincount(low, minlength=size) - np.bincount(end, minlength=size))
    return paths - np.append(0, paths)[first]


class Tree:
    """For a pattern's entries off the diagonal, each given once.

    The nodes are eliminated as the unconnected sets in `leaves`, and then as fronts: runs of
    `order` with the given `widths` and `borders`. `counts` are the lengths of the factor's columns.
    """

    def __init__(self, rows: np.ndarray, columns: np.ndarray, size: int) -> None:
        def ends(place: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return np.maximum(place[rows], place[columns]), np.minimum(place[rows], place[columns])

        place = minimum_degree(rows, columns, size)
        parents = _parents(*ends(place), size)
        post, first = _postorder(parents)
        back, nodes = np.argsort(post), np.argsort(post[place])
        parent = np.append(post, size)[parents][back]
        self.counts = _counts(*ends(post[place]), parent, first[back])
        left, self.leaves, self.work = np.ones(size, bool), [], 0.0
        while True:
            childless = np.bincount(parent[left], minlength=size + 1)[:-1] == 0
            chosen = left & childless & (self.counts <= LEAF_DEGREE)
            if chosen.sum() < max(LEAF_COUNT, left.sum() / 100):
                break
            self.leaves.append(nodes[chosen])
            self.work += 3.0 * np.square(self.counts[chosen] + 1).sum()
            left &= ~chosen
        top = self._merged(np.flatnonzero(left), parent)
        self.order = nodes[left][np.argsort(top, kind="stable")]
        tops, self.widths = np.unique(top, return_counts=True)
        self.borders = self.counts[tops]
        self.work += front_work(self.widths, self.borders).sum(dtype=float)

    def _merged(self, nodes: np.ndarray, parent: np.ndarray) -> np.ndarray:
        """The last node of each node's front. A front joins its parent if that saves time."""
        size, parent = len(parent), parent.copy()
        roots = nodes[parent[nodes] == size]
        parent[roots[:-1]] = roots[1:]  # so that small components can share a front
        widths, borders, top = [1] * size, self.counts.tolist(), list(range(size))
        work = front_work(np.ones(size, int), self.counts).tolist()
        for node, above in zip(nodes[:-1].tolist(), parent[nodes[:-1]].tolist(), strict=True):
            width = widths[node] + widths[above]
            if (joined := front_work(width, borders[above])) < work[node] + work[above]:
                widths[above], work[above], top[node] = width, joined, above
        for node in nodes[::-1].tolist():
            top[node] = top[top[node]]
        return np.array(top)[nodes]
