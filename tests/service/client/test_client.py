import csv
import os
import pickle
import subprocess
import sys
import threading
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import woodlot
from tests.api import CSV, ENDLESS, QUICK, ROWS, ok
from woodlot_service.client import Client, JobError, RefusedError, UsageError


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def stored_rows(api, dataset):
    return ok(api.get(f"/datasets/{dataset.id}/rows"))["items"]


@pytest.fixture(scope="module")
def expected(api, model_id):
    return ok(api.post("/predict", json={"model_id": model_id, "rows": ROWS}))["scores"]


@pytest.mark.parametrize("form", ["path", "text", "pandas", "arrow", "rows"])
def test_every_form_of_a_table_gives_the_same_model_and_scores(client, table, expected, form):
    given = {
        "path": table,
        "text": str(table),
        "pandas": pd.DataFrame(ROWS),
        "arrow": pa.Table.from_pylist(ROWS),
        "rows": ROWS,
    }[form]
    job = client.train(given, **QUICK)
    assert (job.status, job.positive_class) == ("succeeded", "Yes")
    assert client.predict(job.id, given).scores == expected


def test_a_pipe_is_read_like_a_file(client, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[CSV], daemon=True).start()
    assert client.upload(pipe).rows == len(ROWS)


def test_a_frame_keeps_its_types_missing_values_and_text(client, api):
    frame = pd.DataFrame(
        {
            "code": ["007", "010", None, "007"],
            "plan": ["NA", "basic", "basic", None],
            "zip": pd.Categorical([10001, 94105, 10001, None]),
            "count": pd.array([1, None, 3, 4], "Int64"),
            "share": [0.1 + 0.2, np.nan, 1e-300, 1.234],
            "member": pd.array([True, False, None, True], "boolean"),
            "day": pd.to_datetime(["2024-02-01", None, "2024-01-02", "2024-01-03"]),
            "mixed": [1, "two", None, 2.5],
        },
        index=[7, 3, 9, 1],
    )
    dataset = client.upload(frame)
    assert pa.Table.from_pylist(stored_rows(api, dataset)).to_pydict() == {
        "code": ["007", "010", None, "007"],
        "plan": ["NA", "basic", "basic", None],
        "zip": ["10001", "94105", "10001", None],
        "count": [1, None, 3, 4],
        "share": [0.1 + 0.2, None, 1e-300, 1.234],
        "member": [True, False, None, True],
        "day": ["2024-02-01", None, "2024-01-02", "2024-01-03"],
        "mixed": ["1", "two", None, "2.5"],
    }


def test_labels_keep_their_type(client):
    frame = pd.DataFrame(ROWS).assign(left=lambda rows: pd.Categorical(1 * (rows["left"] == "Yes")))
    job = client.train(frame, **QUICK | {"params": {"n_estimators": np.int64(3)}})
    assert list(map(repr, client.predict(job.id, frame[:1]).classes)) == ["0", "1"]


def test_rows_may_hold_the_values_of_numpy_and_pandas(client, api):
    rows = [
        {"n": np.int64(3), "b": np.True_, "day": np.datetime64("2024-02-01T00:00", "ns")},
        {"n": np.nan, "b": pd.NA, "day": pd.NaT},
        {"n": 4, "b": False, "day": date(2024, 3, 1)},
    ]
    assert stored_rows(api, client.upload(rows)) == [
        {"n": 3, "b": True, "day": "2024-02-01"},
        {"n": None, "b": None, "day": None},
        {"n": 4, "b": False, "day": "2024-03-01"},
    ]


def test_an_infinity_does_not_become_a_missing_value(client, model_id):
    with pytest.raises(RefusedError, match="not a finite number"):
        client.predict(model_id, [{"months": np.inf, "plan": "pro"}])


def test_a_refusal_carries_the_servers_message(client, table):
    with pytest.raises(
        RefusedError, match=r"^target: no column 'lefd'; did you mean 'left'\?$"
    ) as caught:
        client.train(table, target="lefd")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.status, copy.code) == (422, "unknown_column")


def test_a_refusal_before_the_upload_ends_is_heard(client, tmp_path):
    (tmp_path / "large.csv").write_bytes(CSV * 2000)
    with pytest.raises(RefusedError, match="WOODLOT_MAX_UPLOAD_MB"):
        client.upload(tmp_path / "large.csv")


@pytest.mark.parametrize("table", [ROWS[0], [[1, 2]], np.zeros((2, 2)), CSV], ids=type)
def test_what_is_no_table_is_refused(client, model_id, table):
    with pytest.raises(UsageError, match="a path, a data frame or a list"):
        client.predict(model_id, table)


def test_an_id_never_reaches_another_route(client, model_id):
    for text in ("", "..", f"{model_id}/download", f"../models/{model_id}"):
        with pytest.raises(UsageError, match="is not an id"):
            client.delete_dataset(text)
    for text in (f"{model_id}?x", f"{model_id}#x", "größe %41"):
        with pytest.raises(RefusedError) as caught:
            client.delete_model(text)
        assert caught.value.message == f"there is no model {text!r}"


@pytest.mark.slow
def test_waiting_reports_progress_times_out_and_sees_a_cancellation(client, dataset_id):
    job = client.train(dataset_id=dataset_id, wait=False, **ENDLESS)
    seen = []

    def cancel_once_under_way(state):
        seen.append(state)
        if state.progress > 0:
            client.cancel(state.id)

    with pytest.raises(TimeoutError, match=job.id):
        client.wait(job.id, timeout=0)
    with pytest.raises(JobError, match="was cancelled") as caught:
        client.wait(job.id, on_progress=cancel_once_under_way)
    assert [state.status for state in seen[-2:]] == ["running", "cancelled"]
    assert caught.value.code == client.job(job.id).status == "cancelled"


def test_a_scored_file_has_the_users_cells_and_the_warnings(client, model_id, tmp_path):
    source, scored = tmp_path / "new.csv", tmp_path / "scored.csv"
    source.write_text('id;months;plan;"bill, net"\n007;3,0;pro;$1.50\nNA;9;trial;N/A\n')
    (warning,) = client.predict_to_file(model_id, source, scored)
    assert (warning.code, "'trial'" in warning.message) == ("unseen_category", True)
    rows = read_rows(scored)
    assert [list(row.values())[:4] for row in rows] == [
        ["007", "3,0", "pro", "$1.50"],
        ["NA", "9", "trial", "N/A"],
    ]
    scores = client.predict(model_id, source).scores
    assert [float(row["probability_Yes"]) for row in rows] == scores

    assert client.predict_to_file(model_id, [ROWS[1] | {"a,b": 1}], scored, keep=["a,b"]) == []
    assert list(read_rows(scored)[0]) == ["a,b", "prediction", "probability_No", "probability_Yes"]


def test_a_scored_workbook_leaves_no_dataset_behind(client, model_id, table, tmp_path):
    before = {each.id for each in client.datasets()}
    client.predict_to_file(model_id, table, tmp_path / "scored.xlsx")
    scored = pd.read_excel(tmp_path / "scored.xlsx", engine="openpyxl")
    assert scored["prediction"].tolist() == client.predict(model_id, table).predictions
    assert {each.id for each in client.datasets()} == before


def test_an_interrupted_workbook_leaves_nothing_behind(client, model_id, table, tmp_path):
    def interrupt(job):
        raise KeyboardInterrupt

    before = list(client.datasets())
    with pytest.raises(KeyboardInterrupt):
        client.predict_to_file(
            model_id, table, tmp_path / "a.xlsx", reasons=1, on_progress=interrupt
        )
    assert (list(client.datasets()), list(tmp_path.iterdir())) == (before, [table])


def test_scoring_spoils_no_file(client, model_id, table, tmp_path):
    (tmp_path / "link.csv").symlink_to(table)
    unusable = {
        table: "is the file to score",
        tmp_path / "link.csv": "is the file to score",
        tmp_path: "is a folder",
        tmp_path / "absent/scored.csv": "there is no folder",
        tmp_path / "scored.xls": "would hold CSV",
    }
    for path, cause in unusable.items():
        with pytest.raises(UsageError, match=cause):
            client.predict_to_file(model_id, table, path)
    with pytest.raises(RefusedError, match="no column 'months'"):
        client.predict_to_file(model_id, [{"plan": "pro"}], table)
    assert table.read_bytes() == CSV
    assert {path.name for path in tmp_path.iterdir()} == {table.name, "link.csv"}


def test_a_dataset_is_evaluated_scored_downloaded_and_deleted(client, model_id, expected, tmp_path):
    dataset = client.upload(ROWS, name="again")
    assert next(client.datasets()) == client.dataset(dataset.id) == dataset
    report = client.metrics(client.evaluate(model_id, dataset.id).id, threshold=0)
    assert (report.validation.rows, report.metrics["recall"]) == (len(ROWS), 1)

    scored = client.predict_batch(model_id, dataset.id, keep=["customer"]).result_dataset_id
    client.download_dataset(scored, tmp_path / "scored.parquet")
    client.download_dataset(scored, tmp_path / "scored.csv")
    assert pq.read_table(tmp_path / "scored.parquet")["probability_Yes"].to_pylist() == expected
    assert read_rows(tmp_path / "scored.csv")[0]["customer"] == ROWS[0]["customer"]

    client.delete_dataset(dataset.id)
    with pytest.raises(RefusedError, match="there is no dataset"):
        client.dataset(dataset.id)


def test_a_model_is_downloaded_and_imported(client, model_id, expected, tmp_path):
    client.download_model(model_id, archive := tmp_path / "model.woodlot")
    assert woodlot.load(archive).predict_proba(pd.DataFrame(ROWS))[:, 1].tolist() == expected
    copy = client.import_model(archive, name="copy")
    assert (copy.name, next(client.models()).id) == ("copy", copy.id)
    assert client.predict(copy.id, ROWS).scores == expected


def test_a_list_goes_on_past_its_first_page(client, model_id):
    names = [f"paged-{number}" for number in range(101)]
    for name in names:
        client.promote(model_id, name)
    listed = [alias.name for alias in client.aliases()]
    for name in names:
        client.delete_alias(name)
    assert listed[:101] == names[::-1]


@pytest.mark.parametrize("url", ["ftp://127.0.0.1", "http://", "127.0.0.1:port", "127.0.0.1:99999"])
def test_a_bad_address_is_refused(url):
    with pytest.raises(UsageError, match="http://HOST:PORT"):
        Client(url)


def test_a_proxy_variable_does_not_capture_loopback(server, relay, model_id, monkeypatch):
    for name in ("http_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name.upper(), raising=False)
        monkeypatch.setenv(name, "" if name == "no_proxy" else relay.url)
    with Client(server.url.removeprefix("http://")) as client:
        assert client.model(model_id).target == "left"
    assert relay.requests == []


def test_the_commands_load_neither_the_core_nor_the_server(server, model_id, table):
    script = f"""
import sys
from woodlot_service.cli import app
def run(*arguments):
    assert not app(arguments, standalone_mode=False)
run("--help")
assert "httpx" not in sys.modules
url, table = "--url={server.url}", {str(table)!r}
run("train", table, "--target=left", "--algorithm=decision_tree", url)
run("predict", "{model_id}", table, url)
run("metrics", "{model_id}", url)
run("jobs", url)
run("models", url)
print(*sys.modules)
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    modules = set(ran.stdout.splitlines()[-1].split())
    assert "httpx" in modules
    assert not modules & {
        "woodlot",
        "numba",
        "numpy",
        "sklearn",
        "pyarrow",
        "fastapi",
        "sqlalchemy",
    }
