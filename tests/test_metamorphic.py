"""A quick slice of `metamorphic.py`, across the families and their simpler limits."""

import numpy as np
import pytest
from metamorphic import RIGHT, judge
from metamorphic_models import FAMILIES, draw_case

SEEDS = [6, 10, 21, 26, 42, 43, 49, 61, 71, 74, 83, 343]


@pytest.mark.parametrize("seed", SEEDS)
def test_find_mle_is_right_however_the_model_is_written(seed):
    verdict, line = judge(seed)
    assert verdict == RIGHT, line


def test_data_are_drawn_from_the_formulas():
    """Otherwise a limit's data would not be at that limit: the score's mean is 0 at the truth."""
    cases = (draw_case(np.random.default_rng(seed)) for seed in range(300))
    plain = {c.family: c for c in cases if not c.limit and "tau" not in c.truth}
    assert set(plain) == set(FAMILIES)
    for name, case in plain.items():
        family, eta = FAMILIES[name], np.full(4000, 0.8)
        y = family.draw(np.random.default_rng(0), eta, case.truth)
        for moved in ("eta", *family.parameters):
            p = {n: np.reshape(x, (1, 1, -1)) for n, x in {**case.truth, "eta": eta}.items()}
            nudged = p | {moved: p[moved] * (1 + 1e-6)}
            scores = family.formula(y, nudged["eta"], nudged) - family.formula(y, p["eta"], p)
            assert abs(scores.mean()) < 4 * scores.std() / np.sqrt(len(y)), (name, moved)
