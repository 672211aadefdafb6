import numpy as np
import pytest

from tests.tables import mixed_table
from tests.trees.naive import naive_leaves
from woodlot import ExtremeBoostingClassifier, RandomForestRegressor
from woodlot.trees.predict.traverser import MIN_ROWS_FOR_SPLIT_WISE


@pytest.mark.parametrize("n_shops", [5, 60, 61, 62, 63, 300])
@pytest.mark.parametrize(
    ("learner", "task"),
    [
        (RandomForestRegressor(n_estimators=3), "regression"),
        (RandomForestRegressor(n_estimators=12, max_depth=7, max_bins=None), "regression"),
        (ExtremeBoostingClassifier(n_estimators=2, min_child_weight=0), "multiclass"),
    ],
)
def test_the_fast_traversals_reach_the_same_leaves_as_the_naive_one(learner, task, n_shops):
    frame, y = mixed_table(task, 900, n_shops=n_shops)
    learner.set_params(random_state=0).fit(frame, y)
    random = np.random.default_rng(1)
    values = learner._schema.encode(frame)[0].values[:333].copy()
    values[random.random(values.shape) < 0.1] = np.nan
    values[random.random(len(values)) < 0.1, 2] = -1  # an unseen shop
    ensemble = learner._predictor

    trees = ensemble.trees.unstack()
    expected = np.column_stack([naive_leaves(tree, values) for tree in trees])
    assert np.array_equal(ensemble.traverser.leaves(values), expected)
    few = MIN_ROWS_FOR_SPLIT_WISE - 1
    assert np.array_equal(ensemble.traverser.leaves(values[:few]), expected[:few])

    sums = np.tile(ensemble.base, (len(values), 1))
    for index, tree in enumerate(trees):
        sums[:, index % sums.shape[1]] += tree.values[expected[:, index], 0]
    assert np.allclose(ensemble.raw_scores(values), sums / ensemble.divisor, rtol=1e-13)


@pytest.mark.parametrize("copies", [1, MIN_ROWS_FOR_SPLIT_WISE])
def test_values_on_a_threshold_and_signed_zeros_compare_as_floats(copies):
    X = np.array([-1e308, -1.0, -5e-324, 0.0, 5e-324, 1.0, 1 + 2**-52, 1 + 2**-51, 1e308])[:, None]
    forest = RandomForestRegressor(n_estimators=1, bootstrap=False).fit(X, np.arange(9.0))
    tree = forest._predictor.trees
    probes = np.concatenate([X, [[-0.0]], tree.nodes["threshold"][:, None]]).repeat(copies, axis=0)
    assert forest.predict(X).tolist() == list(range(9))
    assert np.array_equal(
        forest._predictor.predict(probes), tree.values[naive_leaves(tree, probes)]
    )


def test_threads_and_blocks_do_not_change_predictions():
    frame, y = mixed_table("regression", 400)
    forest = RandomForestRegressor(n_estimators=10, random_state=0).fit(frame, y)
    values = forest._schema.encode(frame)[0].values
    alone = np.concatenate([forest._predictor.predict(row[None]) for row in values])
    together = forest._predictor.predict(np.tile(values, (50, 1)), n_threads=3)
    assert np.array_equal(together, np.tile(alone, (50, 1)))
