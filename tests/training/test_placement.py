"""One request gives one model, bit for bit, from memory, from disk and on a cluster."""

import contextlib
import functools
import gc
import io

import numpy as np
import pyarrow as pa
import pytest
from distributed import Client

from tests.clusters import Cluster
from tests.servers import until
from tests.training.tables import customers, table_of
from woodlot import InputError
from woodlot.base import streams
from woodlot.base.context import FitContext
from woodlot.base.limits import Limits
from woodlot.io import StoredTable, write_parquet
from woodlot.learners.boosting import inner_folds, second_order
from woodlot.model.archive import from_bytes, to_bytes
from woodlot.runtime.dask import DaskCluster
from woodlot.runtime.hosts import HostResources, ThisMachine
from woodlot.training import TrainingRequest, duplicates, plan_stored, plan_training, train
from woodlot.training.evaluation_tables import LoadedEvaluationTable
from woodlot.training.placement import Resources, choose_hosts
from woodlot.training.sources import StreamedTable

N_ROWS, GROUP_ROWS = 6000, 700
FEATURES = ["income", "plan", "town", "flag", "joined"]
HOLDOUT = {"method": "holdout"}


def boosting(**params):
    return {"algorithm": "extreme_boosting", "params": {"n_estimators": 4} | params}


REQUESTS = {
    "binary": {"target": "churn"} | boosting(),
    "multiclass": {"target": "tier"} | boosting(subsample=0.6),
    "regression": {"target": "spend"} | boosting(subsample=0.6, colsample_bytree=0.7),
    "missing targets": {"target": "patchy"} | boosting(),
    "weights": {"target": "churn", "weight": "worth"} | boosting(),
    "weighted regression": {"target": "spend", "weight": "worth"} | boosting(gamma=0.5),
    "class weights": {"target": "churn", "threshold": {"method": "youden"}}
    | boosting(class_weight="balanced"),
    "best first": {"target": "churn"} | boosting(max_leaves=7, max_depth=None),
    "deep": {"target": "spend"} | boosting(max_depth=12, n_estimators=2),
    "early stopping": {"target": "churn"}
    | boosting(n_estimators=12, learning_rate=1.0, early_stopping_rounds=2),
    "folds": {"target": "churn", "validation": {"method": "kfold", "folds": 2}} | boosting(),
    "groups": {"target": "churn", "validation": {"method": "group", "column": "worth", "folds": 2}}
    | boosting(),
    "time": {"target": "spend", "validation": {"method": "time", "column": "joined", "folds": 2}}
    | boosting(),
    "another table": {"target": "churn", "validation": {"method": "dataset", "dataset_id": "0"}}
    | boosting(),
    "slices": {"target": "churn", "slices": ["plan"]} | boosting(),
    "candidates": {"target": "churn", "candidates": [{}, boosting(max_depth=2)]} | boosting(),
    "exposure": {"target": "claims", "exposure": "worth", "objective": "poisson"} | boosting(),
    "quantile": {"target": "spend", "objective": "quantile"} | boosting(),
    "monotone": {"target": "churn", "monotone": {"income": "decreasing", "plan": "decreasing"}}
    | {"orders": {"plan": ["late", "basic", "team", "pro"]}}
    | boosting(),
    "auto": {"target": "noise"},
    "tuned on folds": {"target": "noise", "algorithm": "extreme_boosting"}
    | {"validation": {"method": "kfold"}},
}


@functools.cache
def table():
    random, columns = np.random.default_rng(1), customers(N_ROWS)
    rows = np.arange(N_ROWS)
    columns |= {
        "income": np.where(random.random(N_ROWS) < 0.1, None, columns["income"]),
        "plan": np.where(rows > N_ROWS - 40, "late", columns["plan"]),
        "town": [f"town {int(400 * random.random() ** 2)}" for _ in rows],
        "flag": rows % 997 == 0,
        "joined": (np.datetime64("2020-01-01") + random.integers(900, size=N_ROWS)).astype(str),
        "patchy": np.where((rows < 2 * GROUP_ROWS) | (rows % 7 == 0), None, columns["churn"]),
        "worth": random.integers(4, size=N_ROWS) * 0.3,
        "noise": random.choice(["heads", "tails"], N_ROWS),
    }
    return table_of(
        columns | {"claims": random.poisson(columns["worth"] * np.exp(columns["spend"] / 4))}
    )


def other_table():
    """Its first rows were trained on, and the rest differ in their income."""
    data = table().data
    income = np.where(np.arange(N_ROWS) < 100, data["income"].to_numpy(), np.arange(N_ROWS) / 999)
    return table().with_data(data.set_column(0, "income", pa.array(income, from_pandas=True)))


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    whole, path = table(), tmp_path_factory.mktemp("stored") / "table.parquet"
    parts = [whole.data.slice(start, GROUP_ROWS) for start in range(0, N_ROWS, GROUP_ROWS)]
    write_parquet(map(whole.with_data, parts), path)
    return StoredTable(path)


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(streams, "_CHUNK_CELLS", 30 * GROUP_ROWS)


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("dask")) as running:
        running.add_workers(2)
        with contextlib.closing(DaskCluster(running.address)) as hosts:
            yield hosts


def request_of(fields):
    return TrainingRequest(**{"features": FEATURES, "validation": HOLDOUT} | fields)


def result(fields, source, **context):
    plan = plan_training(
        request_of(fields), source, lambda _: LoadedEvaluationTable(*[other_table()] * 2)
    )
    outcome = train(plan, FitContext(**context))
    scores = outcome.scores
    held_out = scores.predicted if scores.scores is None else scores.scores
    return to_bytes(outcome.model), scores.row.tolist(), held_out.tolist(), outcome.warnings


@functools.cache
def in_memory(name):
    return result(REQUESTS[name], table())


@pytest.mark.parametrize("name", REQUESTS)
def test_the_model_from_disk_is_the_model_from_memory(name, stored, tmp_path):
    folders = [tmp_path / "one", tmp_path / "two"]
    for folder in folders:
        folder.mkdir()
    source = StreamedTable(stored, ThisMachine(HostResources(2, folders)))

    assert result(REQUESTS[name], source, n_threads=2) == in_memory(name)
    assert not list(tmp_path.glob("*/*"))


@pytest.mark.parametrize("in_blocks", [False, True])
@pytest.mark.parametrize("name", ["multiclass", "weights", "early stopping", "exposure"])
def test_keeping_only_the_bins_gives_the_same_model_and_needs_no_scratch_folder(
    name, in_blocks, stored, monkeypatch
):
    if in_blocks:
        monkeypatch.setattr(second_order, "_MAX_CELLS_BINNED_TWICE", 0)
    machine = Resources(ThisMachine(HostResources(2, [])))
    hosts = choose_hosts(
        request_of(REQUESTS[name]), of_length(20_000_000), machine, Limits(job_memory_mb=16_000)
    )
    source = StreamedTable(stored, hosts)

    assert result(REQUESTS[name], source, n_threads=2) == in_memory(name)


def test_copies_at_the_end_of_a_streamed_table_are_found(tmp_path, monkeypatch):
    monkeypatch.setattr(duplicates, "_MAX_SEARCHED_ROWS", 500)
    monkeypatch.setattr("woodlot.io.stored._MAX_GROUP_ROWS", GROUP_ROWS)
    parts = [table().data.slice(start, GROUP_ROWS) for start in (0, GROUP_ROWS, 0)]
    write_parquet(map(table().with_data, parts), path := tmp_path / "table.parquet")
    stored = StoredTable(path)

    def warnings(source):
        return result(REQUESTS["binary"], source)[-1]

    streamed = warnings(StreamedTable(stored, ThisMachine(HostResources(1, [tmp_path]))))
    assert "duplicate_rows" in [warning["code"] for warning in streamed]
    assert streamed == warnings(stored.read())


@pytest.mark.parametrize("target", ["tier", "spend"])
def test_a_large_tables_model_is_continued_on_all_rows_in_any_place(
    target, stored, tmp_path, monkeypatch
):
    monkeypatch.setattr(inner_folds, "LARGE_ROWS", 1000)
    monkeypatch.setattr(inner_folds, "_MIN_ROWS_TO_SKIP_REFIT", 1000)
    fields = {"target": target, "algorithm": "extreme_boosting"}
    source = StreamedTable(stored, ThisMachine(HostResources(2, [tmp_path])))
    archived, held_out, *_ = continued = result(fields, table())
    assert result(fields, source, n_threads=2) == continued

    first, served = from_bytes(result(fields | {"refit": False}, table())[0]), from_bytes(archived)
    trees = first.predictor.trees
    assert 1.1 * len(trees) < len(served.predictor.trees) < 1.3 * len(trees)
    assert served.predictor.trees.values[: len(trees.values)].tolist() == trees.values.tolist()
    rows = table().with_data(table().data.take(held_out))
    values, actual = first.schema.encode(rows)[0].values, first.target.encode(rows)
    expected = actual[:, None] if target == "spend" else np.eye(3)[actual.astype(int)]
    errors = [
        np.square(each.predictor.predict(values) - expected).mean() for each in (first, served)
    ]
    assert errors[1] < 0.99 * errors[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "binary",
        "multiclass",
        "weighted regression",
        "missing targets",
        "early stopping",
        "monotone",
        "exposure",
        "quantile",
    ],
)
def test_the_model_from_a_cluster_is_the_model_from_memory(name, stored, dask):
    assert result(REQUESTS[name], StreamedTable(stored, dask)) == in_memory(name)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["random_forest", "balanced_random_forest", "bagging"])
def test_members_fitted_on_a_cluster_are_those_fitted_here(algorithm, dask):
    fields = {"target": "churn", "algorithm": algorithm, "params": {"n_estimators": 9}}

    assert result(fields, table(), cluster=dask) == result(fields, table())


@pytest.mark.slow
def test_a_clusters_workers_drop_the_rows_of_a_finished_fit(stored, dask):
    def count_actors(dask_worker):
        return len(dask_worker.state.actors)

    gc.disable()
    try:
        result(REQUESTS["folds"], StreamedTable(stored, dask))
        with Client(dask.address, set_as_default=False) as client:
            until(lambda: not any(client.run(count_actors).values()), "the rows to be dropped")
    finally:
        gc.enable()


MACHINE = Resources(ThisMachine(HostResources(1, [])))


def of_length(n_rows):
    """The stored table, as if it had this many rows."""
    write_parquet([table()], file := io.BytesIO())
    stored = StoredTable(file)
    stored.n_rows = n_rows
    return stored


def test_a_large_table_keeps_only_its_bins_and_one_past_the_budget_goes_to_disk():
    def hosts(n_rows, budget_mb):
        request = request_of(REQUESTS["binary"])
        return choose_hosts(request, of_length(n_rows), MACHINE, Limits(job_memory_mb=budget_mb))

    assert hosts(100_000, 1000) is None
    assert hosts(20_000_000, 16_000).bins_fit_in_memory
    assert hosts(20_000_000, 1000) == MACHINE.machine


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"algorithm": "random_forest"}, "the algorithm 'random_forest'"),
        ({"resampler": "smote"}, "a resampler"),
        (boosting(tree_method="exact"), "the tree_method 'exact'"),
        ({"candidates": [{}, {"algorithm": "adaboost"}]}, "the algorithm 'adaboost'"),
    ],
)
def test_what_cannot_stream_is_rejected_with_an_estimate_and_a_remedy(fields, cause):
    request = request_of({"target": "churn"} | fields)
    message = (
        rf"{cause} needs .* at least [\d,]+ MB, .* limit of 1,000 MB; "
        "use the algorithm 'auto' or 'extreme_b"
    )

    with pytest.raises(InputError, match=message):
        choose_hosts(request, of_length(20_000_000), MACHINE, Limits(job_memory_mb=1000))


def test_a_budget_too_small_even_to_stream_is_rejected(stored):
    with pytest.raises(InputError, match=r"even from disk, 6,000 rows .* at least [\d,]+ MB"):
        plan_stored(
            request_of(REQUESTS["binary"]), stored, MACHINE, None, Limits(job_memory_mb=100)
        )
