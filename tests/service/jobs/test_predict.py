import io

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from tests.api import CSV, ROWS, WANT_CSV, all_items, as_csv, error_detail, ok, trained


def scored(api, model_id, content, options=None, **fields):
    dataset_id = ok(api.post("/datasets", content=content, params=options), 201)["id"]
    body = {"model_id": model_id, "dataset_id": dataset_id} | fields
    job = ok(api.post("/batch-predictions?wait=300", json=body))
    assert (job["kind"], job["status"]) == ("predict", "succeeded"), job
    return job


def table_of(api, job):
    return pq.read_table(io.BytesIO(api.get(f"{job['links']['download']}?format=parquet").content))


@pytest.mark.parametrize("target", ["left", "mood", "spend"])
def test_the_scored_table_is_the_csv_reply_of_predict(api, dataset_id, target):
    model_id, keep = trained(api, dataset_id=dataset_id, target=target), ["plan", "customer"]
    job = scored(api, model_id, CSV, keep=keep)
    asked = {"model_id": model_id, "keep": keep}
    expected = api.post("/predict", params=asked, content=CSV, headers=WANT_CSV)
    downloaded = api.get(job["links"]["download"])
    assert pa.csv.read_csv(io.BytesIO(downloaded.content)).equals(
        pa.csv.read_csv(io.BytesIO(expected.content))
    )
    dataset = ok(api.get(f"/datasets/{job['result_dataset_id']}"))
    assert (dataset["rows"], job["ran_in"]) == (len(ROWS), "memory")
    assert job["links"] == {
        "model": f"/models/{model_id}",
        "dataset": f"/datasets/{dataset['id']}",
        "download": f"/datasets/{dataset['id']}/download",
    }
    assert dataset["columns"][0]["distinct"] == 3


def test_kept_cells_come_back_as_they_were(api, model_id):
    own = {
        "version": ["1.10", "1.1", "2"],
        "phone": ["+4912345", "+4412345", ""],
        "day": ["03/04/2024", "13/04/2024", "01/01/2024"],
        "share": ["12%", "5%", "n/a"],
        "prediction": ["Yes", "No", "NA"],
        "count": ["1", "", "3"],
        "size": ["1.0", "2.5", "3.0"],
    }
    rows = [ROWS[1] | {name: cells[row] for name, cells in own.items()} for row in range(3)]

    table = table_of(api, scored(api, model_id, as_csv(rows), keep=["*"])).to_pydict()

    assert (table["count"], table["size"]) == ([1, None, 3], [1, 2.5, 3])
    assert table["kept_prediction"] == own["prediction"]
    for name in ("version", "phone", "day", "share"):
        assert table[name] == [cell or None for cell in own[name]]
    asked = {"model_id": model_id, "keep": "prediction"}
    reply = api.post("/predict", params=asked, content=as_csv(rows), headers=WANT_CSV)
    assert reply.text.startswith("kept_prediction,prediction,")


def test_the_threshold_can_be_moved(api, model_id):
    table = table_of(api, scored(api, model_id, CSV, threshold=0.2))
    is_positive = [score >= 0.2 for score in table["probability_Yes"].to_pylist()]
    assert [label == "Yes" for label in table["prediction"].to_pylist()] == is_positive


TRAINING = [
    {
        "zone": ["01", "02", "NA", "x"][row % 4],
        "amount": f"{row % 17}.{row % 7}5",
        "day": f"{13 + row % 15}/0{1 + row % 9}/2024",
        "y": (row % 4) + (row % 17) / 3 + row % 9,
    }
    for row in range(200)
]
PLAIN = {"zone": "x", "amount": "3.25", "day": "14/02/2024"}


@pytest.mark.parametrize(
    ("first", "second", "options"),
    [
        ({}, {"amount": "9.5"}, {}),
        ({"zone": "01"}, {"zone": "02"}, {}),
        ({"zone": "NA"}, {}, {}),
        ({"zone": "1"}, {"zone": "7"}, {}),
        ({"day": "01/09/2024"}, {"day": "02/08/2024"}, {}),
        ({"amount": "1,5"}, {"amount": "12,75"}, {}),
        ({"amount": "1,250"}, {"amount": "2,500"}, {}),
        ({"amount": ""}, {"amount": ""}, {}),
        ({"amount": "16"}, {"zone": "02"}, {"missing": "16,02"}),
        ({}, {}, {"types": '{"amount": "category"}'}),
    ],
)
def test_cells_are_read_by_the_models_rules_whatever_types_the_dataset_got(
    api, by_rules, first, second, options
):
    content = as_csv([PLAIN | first, PLAIN | second] * 5)
    job = scored(api, by_rules, content, options)
    asked = {"model_id": by_rules, "missing": options.get("missing", "")}
    expected = ok(api.post("/predict", params=asked, content=content))
    assert table_of(api, job)["prediction"].to_pylist() == expected["predictions"]
    assert job["warnings"] == expected["warnings"]


@pytest.fixture(scope="module")
def by_rules(api):
    dataset = ok(api.post("/datasets?missing=none", content=as_csv(TRAINING)), 201)
    fields = {"target": "y", "features": list(PLAIN), "algorithm": "decision_tree", "params": {}}
    return trained(api, dataset_id=dataset["id"], **fields)


def test_a_long_table_is_scored_in_chunks(api, model_id):
    months, plans = list(range(1, 51)) * 3000, ["basic", "plus", "pro"] * 49_999 + ["new"] * 3
    pq.write_table(pa.table({"months": months, "plan": plans}), file := io.BytesIO())
    dataset_id = ok(api.post("/datasets", content=file.getvalue()), 201)["id"]
    body = {"model_id": model_id, "dataset_id": dataset_id, "keep": ["months"]}
    job = ok(api.post("/batch-predictions?wait=300", json=body))
    table = table_of(api, job)
    expected = ok(api.post("/predict", params={"model_id": model_id}, content=file.getvalue()))
    assert table["probability_Yes"].to_pylist() == expected["scores"]
    assert (table["months"].to_pylist(), job["ran_in"]) == (months, "disk")
    (warning,) = job["warnings"]
    assert warning["message"].startswith("among rows 131,073 to 150,000, column 'plan' holds 'new'")


@pytest.mark.parametrize(
    ("rows", "fields", "code", "named"),
    [
        ([{"months": 1, "plans": "pro"}], {}, "missing_column", "'plan'"),
        ([{"months": "soon", "plan": "pro"}], {}, "unreadable_value", "'soon'"),
        (ROWS[:5], {"keep": ["custmer"]}, "unknown_column", "'customer'"),
    ],
)
def test_a_bad_request_is_rejected_before_queueing(api, model_id, rows, fields, code, named):
    dataset_id = ok(api.post("/datasets", content=as_csv(rows)), 201)["id"]
    body = {"model_id": model_id, "dataset_id": dataset_id} | fields
    assert named in error_detail(api.post("/batch-predictions", json=body), 422, code)
    assert dataset_id not in {job["dataset_id"] for job in all_items(api, "/jobs")}
