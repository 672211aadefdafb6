import numpy as np
import pytest

from woodlot.trees.sketch import Sketch


@pytest.mark.parametrize("n_blocks", [1, 7])
@pytest.mark.parametrize("decimals", [1, 9])
def test_merged_sketches_keep_every_weighted_rank_within_one_step(n_blocks, decimals):
    random = np.random.default_rng(0)
    values, weights = random.lognormal(size=7000).round(decimals), random.pareto(1.5, 7000)
    blocks = [rows[values[rows].argsort()] for rows in np.array_split(np.arange(7000), n_blocks)]
    parts = [Sketch.of_sorted(values[rows], weights[rows]).pruned(50) for rows in blocks]
    merged = Sketch.merged(parts)

    assert max(len(part.values) for part in parts) <= 100
    assert merged.weights.sum() == pytest.approx(weights.sum())
    for probe in values[:300]:
        error = weights[values <= probe].sum() - merged.weights[merged.values <= probe].sum()
        assert -1e-9 <= error <= weights.sum() / 50
