import numpy as np
import pytest
from scipy import sparse

from tests.tables import mixed_table
from tests.trees.naive import naive_leaves
from woodlot import ExtremeBoostingClassifier, RandomForestRegressor
from woodlot.trees.ensemble import TreeEnsemble
from woodlot.trees.format import LEAF, NODE, Trees
from woodlot.trees.predict import Traverser
from woodlot.trees.predict.traverser import LARGE_BATCH_ROWS, MIN_ROWS_FOR_SPLIT_WISE
from woodlot.trees.simd import shuffles_bytes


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
    assert np.array_equal(ensemble.raw_scores(values), sums / ensemble.divisor)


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


THRESHOLDS = [
    np.random.default_rng(0).normal(size=700).astype(np.float32),
    np.exp(np.arange(-30.0, 30)),  # Most share one slot of the lookup table.
    np.array([-np.inf, -1.7e308, 0, 1.7e308, np.inf]),
    np.array([0, 5e-324]),
    np.array([-np.inf]),
]
N_CATEGORIES = 300


def random_tree(random, n_leaves, n_outputs):
    """Any leaf may be split next, so it is unbalanced. Its last feature is categorical."""
    nodes, leaves = np.zeros(2 * n_leaves - 1, NODE), [0]
    nodes["feature"], nodes["weight"] = LEAF, random.integers(3, size=len(nodes))
    for left in range(1, len(nodes), 2):
        node = nodes[leaves.pop(random.integers(len(leaves)))]
        node["feature"] = feature = random.integers(len(THRESHOLDS) + 1)
        node["left"], node["missing_goes_left"] = left, random.integers(2)
        if feature < len(THRESHOLDS):
            node["threshold"] = random.choice(THRESHOLDS[feature])
        else:
            node["is_categorical"], node["n_listed"] = True, random.choice([0, 1, 2, 3, 40])
        leaves += [left, left + 1]
    listed = [np.sort(random.permutation(N_CATEGORIES - 9)[:count]) for count in nodes["n_listed"]]
    values = random.normal(size=(len(nodes), n_outputs))
    return Trees.single(nodes, values, np.concatenate(listed).astype(np.int32))


def random_rows(random, n_rows):
    """Values on and beside the thresholds, unseen and unlisted categories, and missing values."""
    beside = [[each, np.nextafter(each, 9), np.nextafter(each, -9)] for each in THRESHOLDS]
    columns = [random.choice(np.concatenate(each), n_rows) for each in beside]
    codes = random.integers(-30, N_CATEGORIES, n_rows).clip(-1)
    values = np.nan_to_num(np.column_stack([*columns, codes]))
    values[random.random(values.shape) < 0.1] = np.nan
    return values


@pytest.mark.parametrize(
    ("n_outputs", "n_sums", "in_float32"),
    [(1, 1, False), (1, 3, False), (1, 2, True), (2, 2, False), (5, 5, False), (19, 19, False)],
)
def test_sums_are_in_tree_order_for_any_shape_of_tree_and_leaf(n_outputs, n_sums, in_float32):
    random = np.random.default_rng(n_sums)
    sizes = [1, 2, 3, 16, 17, 256, 257, 4100 if n_sums == 1 else 5, 64, 9, 33]
    trees = [random_tree(random, size, n_outputs) for size in sizes]
    values = random_rows(random, 600)
    leaves = np.column_stack([naive_leaves(tree, values) for tree in trees])
    expected = np.ones((len(values), n_sums))
    for index, tree in enumerate(trees):
        columns = slice(None) if n_outputs > 1 else [index % n_sums]
        expected[:, columns] += tree.values[leaves[:, index]]
        expected = expected.astype(np.float32).astype(float) if in_float32 else expected

    traverser = Traverser(Trees.concatenate(trees), in_float32=in_float32)
    for n_rows in (0, MIN_ROWS_FOR_SPLIT_WISE - 1, 512, len(values)):
        sums = np.ones((n_rows, n_sums))
        traverser.add_values(values[:n_rows], sums)
        assert np.array_equal(sums, expected[:n_rows])
        assert np.array_equal(traverser.leaves(values[:n_rows]), leaves[:n_rows])


@pytest.mark.parametrize("n_outputs", [1, 2, 7])
def test_large_trees_in_two_stages_reach_the_same_leaves(n_outputs):
    random = np.random.default_rng(0)
    trees = [random_tree(random, size, n_outputs) for size in (9200, 1, 30)]
    weights = trees[0].nodes["weight"]
    weights += np.arange(len(weights))[::-1] // 3  # As in a fit, later nodes tend to be lighter.
    values = random_rows(random, 300)
    leaves = np.column_stack([naive_leaves(tree, values) for tree in trees])
    expected = sum(tree.values[own] for tree, own in zip(trees, leaves.T, strict=True))

    traverser = Traverser(Trees.concatenate(trees))
    rows = np.arange(LARGE_BATCH_ROWS + 1) % len(values)
    sums = np.zeros((len(rows), n_outputs))
    traverser.add_values(values[rows], sums, n_threads=2)
    assert "_two_stage" in vars(traverser)
    assert np.array_equal(sums, expected[rows])
    assert np.array_equal(traverser.leaves(values[rows]), leaves[rows])


@pytest.mark.parametrize(("n_outputs", "n_sums"), [(1, 1), (1, 3), (5, 5)])
@pytest.mark.parametrize("base", [0.1, -3e13])
def test_rounded_leaves_add_up_in_fixed_point_as_in_tree_order(n_outputs, n_sums, base):
    random = np.random.default_rng(n_sums)
    sizes = [1, 2, 3, 15, 16, 17, 31, 32, 1100, *[9] * 80]
    scales = [1, 0, 1e-30, 1e3, 1e-4, *[1] * (len(sizes) - 5)]
    trees = [random_tree(random, size, n_outputs) for size in sizes]
    values = random_rows(random, 200)
    leaves = np.column_stack([naive_leaves(tree, values) for tree in trees])
    trees[-1].values[:] = np.sign(trees[-1].values) * (1 - 1e-9)  # It would round up to 2**15.
    scaled = [tree.with_values(tree.values * by) for tree, by in zip(trees, scales, strict=True)]
    exact = TreeEnsemble(Trees.concatenate(scaled), np.full(n_sums, base), 1.0, "identity")
    rounded, rows = exact.in_fixed_point(), np.arange(LARGE_BATCH_ROWS + 1) % len(values)

    for model in (exact, rounded):
        expected = np.tile(model.base, (len(values), 1))
        for index, tree in enumerate(model.trees.unstack()):
            columns = slice(None) if n_outputs > 1 else [index % n_sums]
            expected[:, columns] += tree.values[leaves[:, index]]
            error = np.abs(tree.values - scaled[index].values).max()
            assert error <= max(np.abs(tree.values).max() / 30_000, 1e-12, abs(base) * 3e-16)
        assert np.array_equal(model.raw_scores(values[rows], n_threads=2), expected[rows])
        assert np.array_equal(model.raw_scores(values[:3]), expected[:3])
        assert np.array_equal(model.traverser.leaves(values[rows]), leaves[rows])
        assert bool(model.traverser._fixed_point) == (model is rounded and shuffles_bytes())


@pytest.mark.parametrize("n_rows", [1, 7, 100])
def test_rows_are_read_in_any_layout_and_type(n_rows):
    random = np.random.default_rng(0)
    tree, values = random_tree(random, 60, 1), random.integers(3, size=(n_rows, 6))
    records = np.zeros(n_rows, [("flag", "?"), ("values", float, 6)])
    records["values"] = values
    for rows in (
        values,
        values.astype(float),
        values.astype(np.float32),
        values.astype(">f8"),
        np.asfortranarray(values, float),
        np.asfortranarray(np.tile(values, (2, 2)), np.float32)[:n_rows, :6],
        values.astype(float).repeat(2, axis=1)[:, ::2],
        values[::-1].astype(float)[::-1],
        records["values"],
        sparse.csr_matrix(values, dtype=np.float32),
    ):
        assert np.array_equal(Traverser(tree).leaves(rows)[:, 0], naive_leaves(tree, values))
        assert sparse.issparse(rows) or rows.flags.writeable


def test_trees_without_a_split_add_their_one_leaf():
    tree, sums = random_tree(np.random.default_rng(0), 1, 1), np.zeros((100, 1))
    for rows in (np.zeros((100, 2)), sparse.csr_matrix((100, 2))):
        Traverser(tree).add_values(rows, sums)
    assert (sums == 2 * tree.values).all()
