"""A blend of every kind of part is explained, exported, stored and shown like any other model."""

import contextlib
import io
import pickle
import random
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import log_loss, root_mean_squared_error

import woodlot
from tests.archives import damage_array, members_of, with_array, with_manifest
from tests.explain.models import encoded, fitted
from tests.learners.boosting.blends import (
    CASES,
    COLUMNS,
    ODD_ROWS,
    ROWS,
    blended,
    data_for,
    every_member,
    fit_blend,
    learner_for,
)
from tests.model.onnx_runtime import assert_agrees
from woodlot import InputError
from woodlot.base.context import FitContext
from woodlot.base.data import FeatureMatrix
from woodlot.base.streams import StreamedArray
from woodlot.explain.usage import used_features
from woodlot.learners.boosting import inner_folds, tuning
from woodlot.learners.boosting.forest_member import ForestMember
from woodlot.model import archive
from woodlot.runtime.hosts import HostResources, ThisMachine
from woodlot.training.learning_curve import learning_curve
from woodlot.trees.predict.fixed_point import FixedPoint

LINKS = {"binary": "logistic", "multiclass": "softmax", "floor": "non_negative", "log": "log"}


def with_values(data, values):
    return replace(data, features=data.features.with_values(values))


def assert_explained(model):
    """Contributions name the columns, add up to the model's output, and ignore their batch."""
    values = encoded(model, ODD_ROWS).values
    explanations = model.explain(values, n_threads=2).explanations()
    for each in explanations:
        assert set(each.contributions) == set(COLUMNS)
        assert each.baseline + sum(each.contributions.values()) == pytest.approx(each.output)
        assert each.contributions["constant"] == 0
    for row in (0, 20, len(values) - 1):
        assert model.explain(values[[row]]).explanations() == [explanations[row]]
    return explanations


@pytest.mark.parametrize("case", CASES)
def test_the_blends_hold_every_kind_of_part(case):
    blend = blended(case).predictor
    assert blend.link == LINKS.get(case, "identity")
    assert [bool(each.amplitudes.any()) for each in blend.splines] == [False, True]
    assert (blend.forest is not None) == (case in ("binary", "multiclass"))
    assert blend.boosted.trees.nodes["feature"].max() >= len(COLUMNS)


@pytest.mark.parametrize("case", CASES)
def test_explanations_are_exact(case):
    model = blended(case)
    explanations, values = assert_explained(model), encoded(model, ODD_ROWS).values
    outputs = np.array([each.output for each in explanations])
    scores, predicted = model.predictor.raw_scores(values), model.predictor.predict(values)
    expected = {"multiclass": scores.max(axis=1), "floor": predicted[:, 0]}.get(case, scores[:, 0])
    assert model.explainer.method != "sampled"
    assert outputs == pytest.approx(expected)
    assert case != "floor" or (scores.min() < 0 and predicted.min() == 0)


@pytest.mark.parametrize("case", CASES)
def test_importances_name_the_columns_that_matter(case):
    model = blended(case)
    kinds = model.importance_kinds()
    for importances in (model.importances(), kinds["impurity"], kinds["gain"]):
        assert set(importances) == set(COLUMNS)
        assert sum(importances.values()) == pytest.approx(1)
        assert min(importances["price"], importances["area"]) > importances["noise"]
        assert importances["constant"] == 0
    used = used_features(model.predictor, len(COLUMNS), max(1, len(model.target.classes)))
    assert used.tolist() == [name != "constant" for name in COLUMNS]


@pytest.mark.parametrize("case", CASES)
def test_onnx_agrees(case):
    assert_agrees(blended(case), ODD_ROWS)


def test_without_kernels_onnx_agrees_to_the_last_bit():
    model = blended("squared")
    additive = replace(model.predictor, splines=model.predictor.splines[:1])
    assert_agrees(replace(model, predictor=additive), ODD_ROWS, exactly=True)


@pytest.mark.parametrize("case", CASES)
def test_a_row_is_scored_alone_as_in_a_batch(case):
    model = blended(case)
    values = encoded(model, ODD_ROWS).values
    alone = np.concatenate([model.predictor.predict(row[None]) for row in values])
    assert np.isfinite(alone).all()
    in_batch = model.predictor.predict(np.tile(values, (20, 1)), n_threads=2)
    assert np.array_equal(in_batch, np.tile(alone, (20, 1)))
    assert model.predictor.predict(values[:0]).shape == (0, alone.shape[1])


@pytest.mark.parametrize("case", CASES)
def test_an_archive_gives_the_same_model(case):
    model = blended(case)
    loaded = archive.from_bytes(stored := archive.to_bytes(model))
    values = encoded(model, ODD_ROWS).values
    assert archive.to_bytes(loaded) == stored
    assert np.array_equal(loaded.predictor.predict(values), model.predictor.predict(values))


def test_a_pickle_does_not_grow_with_predicting():
    model = blended("binary")
    blend, values = (
        archive.from_bytes(archive.to_bytes(model)).predictor,
        encoded(model, ROWS).values,
    )
    unused = pickle.dumps(blend)
    expected = blend.predict(values)
    assert len(pickle.dumps(blend)) == len(unused)
    assert np.array_equal(pickle.loads(unused).predict(values), expected)


def test_every_array_in_an_archive_is_checked():
    stored = archive.to_bytes(blended("multiclass"))
    for name, content in members_of(stored).items():
        if name.endswith(".npy") and (array := np.load(io.BytesIO(content))).size:
            forms = [array[None]]
            if array.dtype.kind in "if":
                forms += [array.astype(np.float32), array.copy()]
                forms[-1].flat[-2:] = np.nan if array.dtype.kind == "f" else 10**6
            if array.dtype == bool:
                forms += [~array, (array.view(np.uint8) * 2).view(bool)]
            for form in forms:
                with pytest.raises(InputError, match="damaged"):
                    archive.from_bytes(with_array(stored, name, form))


@pytest.mark.parametrize(
    "change",
    [
        lambda blend: blend.update(link="identity"),
        lambda blend: blend.update(forest=None),
        lambda blend: blend.update(boosted=None, splines=[], forest=None),
        lambda blend: blend.update(splines=[blend["forest"]], forest=None),
        lambda blend: blend.update(blend["splines"][0] | {"link": "identity"}),
    ],
)
def test_parts_that_do_not_fit_together_are_refused(change):
    stored = archive.to_bytes(blended("multiclass"))
    with pytest.raises(InputError, match="damaged"):
        archive.from_bytes(with_manifest(stored, lambda manifest: change(manifest["predictor"])))


def test_a_damaged_array_gives_an_error_or_a_model_that_predicts():
    model = blended("binary")
    stored, values = archive.to_bytes(model), encoded(model, ODD_ROWS).values
    for seed in range(40):
        with contextlib.suppress(InputError):
            loaded = archive.from_bytes(damage_array(stored, random.Random(seed)))
            assert np.isfinite(loaded.predictor.predict(values)).all()


@pytest.mark.parametrize("case", ["binary", "multiclass"])
def test_tree_views_name_generated_features_by_their_columns(case):
    model = blended(case)
    n_boosted = len(model.predictor.boosted.trees)
    views = [model.tree(number, depth=2) for number in range(model.n_trees)]
    splits = [node["split"] for view in views for node in view.as_json()["nodes"]]
    names = {split["column"] for split in splits if split}
    assert names & {"price / area", "area / price"}
    assert {word for name in names for word in name.split()} <= {*COLUMNS, *"+-*/"}
    assert [view.member for view in views[n_boosted - 1 : n_boosted + 1]] == [None, "forest"]
    assert "A leaf adds to the" in views[-1].as_rules()


@pytest.mark.parametrize("case", ["binary", "multiclass", "squared"])
def test_the_learning_curve_ends_at_the_loss_of_the_whole_blend(case):
    blend, (data, _, _) = blended(case).predictor, data_for(case)
    curve = learning_curve(learner_for(case), blend, data, 0, 0)
    loss = log_loss if data.n_classes else root_mean_squared_error
    assert curve.losses[-1] == pytest.approx(
        loss(data.targets, blend.predict(data.features.values))
    )
    assert curve.losses[0] > curve.losses[-1]


@pytest.mark.parametrize("case", ["multiclass", "log"])
def test_threads_and_streaming_do_not_change_the_model(case, tmp_path):
    model, (data, _, _) = blended(case), data_for(case)
    blocks, hosts = np.split(data.features.values, 3), ThisMachine(HostResources(2, [tmp_path]))
    streamed = StreamedArray.of(blocks.__getitem__, [80] * 3, len(COLUMNS), hosts)
    for rows in (data, with_values(data, streamed)):
        again = replace(model, predictor=fit_blend(case, rows, n_threads=2))
        assert archive.to_bytes(again) == archive.to_bytes(model)


@pytest.mark.parametrize("form", [np.float32, sparse.csr_array, sparse.csc_array])
def test_float32_and_sparse_features_give_the_same_model(form):
    data = data_for("binary")[0]
    values = (data.features.values[:, :3] * 8).round().clip(12) - 12

    def predictions(form):
        with every_member():
            return learner_for("binary").fit(form(values), data.targets).predict_proba(form(values))

    np.testing.assert_allclose(predictions(form), predictions(np.float64), atol=1e-12)


@pytest.mark.parametrize("case", ["binary", "floor", "log", "quantile"])
def test_monotone_constraints_hold_even_against_the_data(case):
    data = data_for(case)[0]
    blend = fit_blend(case, data, monotone_constraints=[1, 1, 0, 0, 0, 0])
    assert len(blend.splines) == 2
    for feature in (0, 1):
        grid = np.repeat(data.features.values[:30], 40, axis=0)
        grid[:, feature] = np.tile(np.linspace(0, 5, 40), 30)
        steps = np.diff(blend.predict(grid)[:, -1].reshape(30, 40))
        assert steps.min() >= 0
        assert feature or steps.max() > 0


@pytest.mark.parametrize("case", ["binary", "squared"])
def test_extreme_constant_and_empty_columns_do_no_harm(case):
    data = data_for(case)[0]
    price, area = data.features.values[:, :2].T
    spike = np.where(np.arange(len(price)) % 50, price, -1.7e308)
    odd = [price * 4e307, area * 1e-310, price * 1e140, area * 1e-160, spike]
    values = np.column_stack([*odd, 0 * price, np.nan * price])
    blend = fit_blend(case, replace(data, features=FeatureMatrix(values, np.zeros(7, np.int64))))
    blend.check(np.zeros(7, np.int64), max(1, data.n_classes))
    assert np.corrcoef(blend.predict(values)[:, -1], data.targets)[0, 1] > 0.75
    assert blend.importances(7)[-2:].tolist() == [0, 0]


@pytest.mark.parametrize("case", ["multiclass", "squared"])
def test_without_a_useful_column_the_mean_is_predicted(case):
    data = data_for(case)[0]
    values = np.tile([1, np.nan, 0, 2, 1, 1], (data.n_rows, 1))
    expected = data.class_totals() / data.n_rows if data.n_classes else data.targets.mean()
    predicted = fit_blend(case, with_values(data, values)).predict(values[:1])[0]
    assert predicted == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_extreme_targets_are_learnt(scale):
    data = data_for("squared")[0]
    blend = fit_blend("squared", replace(data, targets=data.targets * scale))
    blend.check(data.features.category_counts, 1)
    usual = blended("squared").predictor.predict(data.features.values)
    assert np.abs(blend.predict(data.features.values) / scale - usual).mean() < 0.1


@pytest.mark.parametrize("case", ["binary", "squared"])
def test_rows_without_weight_teach_nothing(case):
    data = data_for(case)[0]
    data = replace(data, weights=np.float64(np.arange(data.n_rows) % 4 > 0))
    values = data.features.values.copy()
    values[::4, :3] *= -100
    usual, other = (fit_blend(case, rows) for rows in (data, with_values(data, values)))
    assert np.array_equal(usual.predict(values), other.predict(values))


def test_absent_and_single_row_classes_get_small_probabilities():
    data = data_for("multiclass")[0]
    targets = np.append(4, data.targets[1:])
    blend = fit_blend(
        "multiclass", replace(data, targets=targets, n_classes=5, classes=(*"abcde",))
    )
    blend.check(data.features.category_counts, 5)
    probabilities = blend.predict(data.features.values)
    assert probabilities[:, 3:].mean(axis=0).max() < 0.01
    assert probabilities[0, 4] > 0.001
    assert (probabilities.argmax(axis=1) == targets).mean() > 0.8


@pytest.mark.parametrize("wrapper", ["bagging", "voting", "stacking", "rotation"])
def test_a_blend_works_inside_other_models(wrapper):
    auto, linear = learner_for("squared"), woodlot.LinearRegressor()
    learner = {
        "bagging": woodlot.BaggingRegressor(
            estimator=auto, n_estimators=2, bootstrap_features=True, random_state=0
        ),
        "voting": woodlot.VotingRegressor(estimators=[auto, linear]),
        "stacking": woodlot.StackingRegressor(estimators=[auto, linear], cv=2),
        "rotation": auto,
    }[wrapper]
    rows, rotates = [row | {"spend": row["margin"]} for row in ROWS], wrapper == "rotation"
    with every_member():
        model = fitted(learner, "regression", rotates=rotates, rows=rows, columns=COLUMNS)
    stored = archive.to_bytes(model)
    assert b'"kind": "splines"' in stored
    model = archive.from_bytes(stored)
    assert_explained(model)
    assert_agrees(model, ODD_ROWS)
    assert sum(model.importances().values()) == pytest.approx(1)
    assert rotates or not used_features(model.predictor, len(COLUMNS), 1)[-1]
    assert model.tree(0).as_rules().startswith("Tree 0 of")


def test_a_forest_whose_refit_is_cut_short_is_replaced_by_a_folds_forest(monkeypatch):
    refit, whole = ForestMember.refit, blended("binary").predictor.forest

    def late(member, objective, data, factor, context):
        return refit(member, objective, data, factor, replace(context, deadline=0))

    monkeypatch.setattr(ForestMember, "refit", late)
    forest = fit_blend("binary", data_for("binary")[0]).forest
    assert len(forest.trees) == len(whole.trees) > 1


def test_a_large_tables_blend_is_continued_though_its_forest_weighs_most(monkeypatch):
    """The members are chosen after resampling, so a large table may get all of them."""
    monkeypatch.setattr(inner_folds, "LARGE_ROWS", 200)
    monkeypatch.setattr(inner_folds, "_MIN_ROWS_TO_SKIP_REFIT", 200)
    data, learner = data_for("binary")[0], learner_for("binary")
    with every_member():
        first = learner._fit_encoded(data, FitContext(is_provisional=True))
    is_forest = [isinstance(each.member, ForestMember) for each in learner._tuning.trials.values()]
    tuned = replace(learner._tuning, weights=np.where(is_forest, 0.5, 0.1))

    continued, _ = tuning.refit([tuned], data, FitContext())

    assert len(continued.boosted.trees) > len(first.boosted.trees)
    losses = [
        log_loss(data.targets, each.predict(data.features.values)) for each in (continued, first)
    ]
    assert losses[0] < losses[1]


@pytest.mark.parametrize("case", CASES)
def test_the_boosted_leaves_are_in_fixed_point(case):
    boosted = blended(case).predictor.boosted
    assert FixedPoint.if_faster(boosted.trees, boosted.base)


def test_leaves_stay_exact_where_rounding_would_drown_a_small_effect():
    random = np.random.default_rng(0)
    values = np.column_stack([random.random(1200) < 0.3, random.random(1200)])
    targets = 1e8 * values[:, 0] + 3 * values[:, 1] + random.normal(0, 0.1, 1200)
    learner = woodlot.AutoRegressor(random_state=0).fit(values[:600], targets[:600])
    assert root_mean_squared_error(targets[600:], learner.predict(values[600:])) < 0.15
