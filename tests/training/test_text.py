"""Text's way through a training job. The encoder has tests of its own."""

import io

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import woodlot
from tests.reviews import BLAME, made_up_words, noise, reviews
from tests.training.tables import (
    assert_rejected,
    checked,
    codes,
    planned,
    rows_of,
    served_on,
    table_of,
    trained,
)
from woodlot.base.context import FitContext
from woodlot.base.errors import InputError
from woodlot.base.limits import Limits
from woodlot.batch.evaluate import EvaluationRequest, plan_evaluation
from woodlot.batch.resample import ResamplingRequest, plan_resampling, resample_table
from woodlot.io import StoredTable, write_parquet
from woodlot.model import archive
from woodlot.resampling.distance import DistanceSpace
from woodlot.runtime.hosts import HostResources, ThisMachine
from woodlot.schema import Target, profile_chunks
from woodlot.training import TrainingRequest, check_training, plan_training, train
from woodlot.training.evaluation_tables import LoadedEvaluationTable
from woodlot.training.pipeline import with_encoded
from woodlot.training.placement import Resources, choose_hosts
from woodlot.training.sources import StreamedTable

HOLDOUT = {"validation": {"method": "holdout", "test_size": 0.4}}
TREE = {"algorithm": "decision_tree", "params": {"max_depth": 2, "min_samples_leaf": 15}}
BOOSTER = {"algorithm": "extreme_boosting", "params": {"n_estimators": 15, "max_depth": 2}}
MACHINE = ThisMachine(HostResources(1, [], n_bytes=2**30))


def auc(result):
    return roc_auc_score(result.scores.actual, result.scores.scores)


def stored(columns):
    write_parquet([table_of(columns)], file := io.BytesIO())
    return StoredTable(file)


def dataset(columns):
    table = table_of(columns)
    return LoadedEvaluationTable(table, table)


def joined(*tables):
    return {name: np.concatenate([each[name] for each in tables]) for name in tables[0]}


@pytest.mark.parametrize(
    "fields",
    [
        TREE | {"ignore": ["price"]},
        {"algorithm": "linear", "rotation": "pca"},
        TREE | {"resampler": "smote"},
        BOOSTER | {"monotone": {"price": "increasing"}},
        TREE | {"search": {"method": "grid", "space": {"max_depth": [1, 2]}}},
    ],
    ids=lambda fields: list(fields)[-1],
)
def test_text_is_learnt_by_default(fields):
    result = trained(reviews(), target="liked", **HOLDOUT, **fields)
    new = reviews(seed=1)

    assert auc(result) > 0.75
    assert np.mean(served_on(result, new).predictions == new["liked"]) > 0.75
    assert set(codes(result)) <= {"few_positives"}


def test_free_text_has_no_direction():
    assert_rejected(reviews(), "is free text", target="liked", monotone={"review": "increasing"})


def test_names_are_checked_with_the_features_that_they_will_have():
    jobs = [f"{a} {b}" for a in made_up_words(6) for b in made_up_words(7, seed=1)]
    columns = reviews(252) | {"job": jobs * 6}
    names = planned(columns, target="liked", **HOLDOUT).schema.feature_names
    params = {"monotone_constraints": [0] * len(names)}

    assert "job" in names
    assert checked(columns, target="liked", algorithm="extreme_boosting", params=params)[1] == []


@pytest.mark.parametrize("method", ["kfold", "oob"])
def test_a_key_in_the_text_of_a_sorted_file_does_not_leak(method):
    notes = [f"Ticket {n}: {text}" for n, text in enumerate(noise(600, n_words=3), 1000)]
    columns = {"note": notes, "late": np.arange(600) < 300}
    forest = {"algorithm": "random_forest", "params": {"n_estimators": 20}}
    result = trained(columns, target="late", validation={"method": method}, **forest)
    assert auc(result) == pytest.approx(0.5, abs=0.07)


def test_classes_that_are_sentences_keep_their_numbers():
    labels = [f"Code {n}: {text}" for n, text in enumerate(noise(310))]
    table = table_of({"diagnosis": labels * 3})

    assert table.column("diagnosis").counter is not None
    assert set(Target.infer(table, "diagnosis", None, None)[0].classes) == set(labels)


def test_rows_are_duplicates_only_if_their_texts_are_equal():
    columns = {"note": noise(300), "shop": ["a", "b"] * 150, "y": reviews()["liked"]}
    folds = {"validation": {"method": "kfold", "folds": 2}}

    assert "duplicate_rows" not in codes(trained(columns, target="y", **TREE, **folds))
    assert planned(columns, target="y").data.groups is None
    twice = joined(columns, columns)
    assert "duplicate_rows" in codes(trained(twice, target="y", **TREE, **folds))
    groups = planned(twice, target="y").data.groups
    assert (groups[:300] == groups[300:]).all()
    assert len(set(groups)) == 300


def test_training_rows_are_recognised_by_their_text():
    """Noise gets the same scores whatever it says, and the other column never varies."""
    old, new = (
        reviews(200, seed) | {"review": noise(200, seed), "price": [1] * 200} for seed in (0, 1)
    )
    both, request = joined(old, new), TrainingRequest(target="liked", **TREE, **HOLDOUT)
    model = archive.from_bytes(archive.to_bytes(trained(old, **dict(request)).model))

    evaluation = plan_evaluation(EvaluationRequest(), model, dataset(both))
    assert evaluation.rows.positions.tolist() == list(range(200, 400))

    request = TrainingRequest(target="liked", validation={"method": "dataset", "dataset_id": "x"})
    plan = plan_training(request, table_of(old), lambda _: dataset(both))
    assert plan.validation_rows.positions.tolist() == list(range(200, 400))
    table = stored(old)
    counts = {each.name: each.distinct for each in profile_chunks(table.header, table.chunks())}
    warnings = check_training(request, table, counts, Resources(MACHINE), lambda _: dataset(both))[
        1
    ]
    assert warnings == plan.warnings


def test_a_note_that_states_the_outcome_is_a_target_leak():
    columns = reviews()
    outcomes = np.where(columns["liked"] == "yes", " was kept", " was sent back")
    columns["note"] = np.char.add(noise(300, seed=1, n_words=3), outcomes)
    warnings = trained(columns, target="liked", **TREE, **HOLDOUT).warnings
    assert [each["column"] for each in warnings if each["code"] == "target_leak"] == ["note"]


def test_the_names_of_held_out_groups_keep_their_words_and_lose_their_category():
    rng = np.random.default_rng(0)
    trades, sizes = rng.integers(2, size=100), rng.normal(size=100)
    names = [
        f"{w} {['Bakery', 'Mining'][t]}" for w, t in zip(made_up_words(100), trades, strict=True)
    ]
    columns = {
        "company": np.repeat(names, 5),
        "x": rng.normal(size=500),
        "y": np.repeat(sizes + 3 * trades, 5) + rng.normal(0, 0.1, 500),
    }
    plan = planned(columns, target="y")

    assert plan.validation.column == "company"
    assert plan.schema.names == ["company", "x"]
    assert plan.schema.columns[0].type == "text"
    assert not plan.schema.columns[0].categories
    assert plan_training(plan.request, table_of(columns)).schema == plan.schema


def test_intervals_of_claims_follow_the_text_and_keep_their_coverage():
    def claims(seed):
        rng, texts = np.random.default_rng(seed), reviews(800, seed)["review"]
        years = rng.uniform(1, 2, 800)
        is_bad = np.array([text.split()[-1] in BLAME for text in texts])
        return {"note": texts, "years": years, "paid": years * rng.gamma(8, 1 + 4 * is_bad)}, is_bad

    fields = BOOSTER | {"validation": {"method": "kfold", "folds": 3}, "exposure": "years"}
    model, (new, is_bad) = trained(claims(0)[0], target="paid", **fields).model, claims(1)
    features = model.schema.encode_rows(rows_of(new))[0]
    rates = model.predictor.predict(features.values)[:, 0]
    lower, upper = model.conformal.bounds(features.values, rates, features.exposures, 0.9)

    assert np.mean((lower <= new["paid"]) & (new["paid"] <= upper)) == pytest.approx(0.9, abs=0.04)
    assert np.mean((upper - lower)[is_bad]) > 2 * np.mean((upper - lower)[~is_bad])


def test_a_table_with_text_stays_in_memory_if_it_fits_even_beside_a_cluster():
    cluster, table = ThisMachine(HostResources(1, [])), stored(reviews())

    def hosts(**fields):
        request = TrainingRequest(target="liked", **fields)
        return choose_hosts(request, table, Resources(MACHINE, cluster), Limits(job_memory_mb=1000))

    assert hosts() is None
    assert hosts(ignore=["review"]) is cluster
    table.n_rows = 3_000_000
    assert hosts() is cluster


def test_a_streamed_table_trains_without_its_text_and_says_so():
    jobs = [f"{a} {b}" for a in made_up_words(6) for b in made_up_words(7, seed=1)]
    table = StreamedTable(stored(reviews(252) | {"job": jobs * 6}), MACHINE)

    def plan(**fields):
        return plan_training(TrainingRequest(target="liked", **BOOSTER, **HOLDOUT, **fields), table)

    result = train(plan(), FitContext())
    assert result.model.schema.feature_names == ["price", "job"]
    messages = [each["message"] for each in result.warnings if each["code"] == "text_column"]
    assert [message.split(",")[0] for message in messages] == [
        "column 'review' is left out",
        "column 'job' is only a category",
    ]
    with pytest.raises(InputError, match="text is learnt only in memory"):
        plan(ignore=["price", "job"])


@pytest.mark.parametrize("resampler", ["smote", "cluster_centroids"])
def test_a_synthetic_row_has_the_text_of_a_real_one(resampler):
    jobs = [f"{a} {b}" for a in made_up_words(6) for b in made_up_words(7, seed=1)]
    columns = reviews(252) | {"job": jobs * 6, "key": [f"R-{n}" for n in range(252)]}
    table, request = stored(columns), ResamplingRequest(target="liked", resampler=resampler)

    result = resample_table(plan_resampling(request, table), table.read(), FitContext()).data

    def texts(rows):
        return {(row["review"], row["job"], row["liked"]) for row in rows}

    assert result["key"].null_count > 40
    assert texts(result.to_pylist()) <= texts(rows_of(columns))

    plan = planned(columns, target="liked", resampler=resampler, **HOLDOUT)
    data = with_encoded(plan.schema, plan.data, FitContext())
    resampled = plan.pipelines[0].resampler._resample(data, FitContext())
    of_text = np.array(plan.schema.feature_columns) != plan.schema.names.index("price")
    real, made = (
        {row.tobytes() for row in d.features.values[:, of_text]} for d in (data, resampled)
    )
    assert made <= real


@pytest.mark.parametrize("scaled", [True, False])
def test_a_text_weighs_as_much_in_a_distance_as_one_number(scaled):
    plan = planned(reviews(), target="liked", **HOLDOUT)
    data = with_encoded(plan.schema, plan.data, FitContext())
    *of_text, of_price = DistanceSpace.of(data, scaled=scaled).numbers(np.arange(300)).var(axis=0)
    assert sum(of_text) == pytest.approx(of_price)


@pytest.mark.parametrize("X", [["broken", "fine"], pd.Series(["broken", "fine"]), [["a"], ["b"]]])
def test_text_outside_a_data_frame_is_refused_with_the_remedy(X):
    with pytest.raises(InputError, match="unless it is a data frame"):
        woodlot.DecisionTreeClassifier().fit(X, [0, 1])
