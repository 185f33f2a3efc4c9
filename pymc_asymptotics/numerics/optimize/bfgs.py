"""Many quasi-Newton ascents in step with each other, so that each evaluation serves them all."""

from collections.abc import Callable

import numpy as np

type RowGradients = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def ascend_together(
    gradients: RowGradients,
    z: np.ndarray,
    iterations: int = 60,
    radius: float = 4.0,
    tolerance: float = 1e-9,
    finished: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """BFGS from each row of `z`, in coordinates where the curvature is roughly the identity.

    `gradients(points, rows)` evaluates the listed problems. Returns the end points, their values,
    and which converged; `finished(points, gradients)` may stop some early.
    """
    z, (count, size) = z.copy(), z.shape
    values, g = map(np.array, gradients(z, np.arange(count)))
    inverse, reach = np.tile(np.eye(size), (count, 1, 1)), np.full(count, radius)
    converged = np.zeros(count, bool)
    live = np.flatnonzero(np.isfinite(values) & np.isfinite(g).all(1))
    for _ in range(iterations):
        step = np.matvec(inverse[live], g[live])
        converged[live] = np.vecdot(step, g[live]) < tolerance
        going = ~converged[live] & (reach[live] > 1e-7)
        if finished is not None:
            going &= ~finished(z[live], g[live])
        if not len(live := live[going]):
            break
        length = np.linalg.norm(step[going], axis=1)
        step = step[going] * np.minimum(reach[live] / length, 1)[:, None]
        length = np.minimum(length, reach[live])
        new_values, new_g = gradients(z[live] + step, live)
        change = g[live] - new_g
        bend = np.vecdot(step, change)
        usable = np.isfinite(new_values) & np.isfinite(bend)
        rose = usable & (new_values > values[live] - 1e-13 * np.abs(values[live]))
        reach[live] = np.where(rose, np.maximum(reach[live], 2.5 * length), length / 4)
        curved = rose & (bend > 1e-8 * length * np.linalg.norm(change, axis=1))
        inverse[live[rose & ~curved]] *= 3
        s, y, own = step[curved] / bend[curved, None], change[curved], live[curved]
        image = np.matvec(inverse[own], y)
        half = (bend[curved] + np.vecdot(y, image))[:, None] / 2 * s - image
        update = half[:, :, None] * s[:, None, :]
        inverse[own] += update + update.mT
        moved = live[rose]
        z[moved], values[moved], g[moved] = z[moved] + step[rose], new_values[rose], new_g[rose]
    return z, values, converged
