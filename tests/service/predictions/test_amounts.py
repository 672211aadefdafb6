"""Totals, rates and intervals, by every route that predicts."""

import io
import math
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.api import POLICIES, ROWS, WANT_CSV, as_csv, error_detail, ok, read_csv, run_job

_SOME = POLICIES[:12]
_LISTS = {"prediction": "predictions", "rate": "rates", "lower": "lower", "upper": "upper"}


def predict(api, model_id, rows, **fields):
    return api.post("/predict", json={"model_id": model_id, "rows": rows} | fields)


def tensors(rows):
    datatypes = {"age": "FP64", "area": "BYTES", "years": "FP64"}
    return [
        {"name": name, "datatype": kind, "shape": [len(rows)], "data": [row[name] for row in rows]}
        for name, kind in datatypes.items()
        if name in rows[0]
    ]


@pytest.fixture(scope="module")
def expected(api, claims_model):
    return ok(predict(api, claims_model, _SOME, interval=0.8))


def test_a_prediction_is_a_rate_times_the_exposure_within_its_bounds(api, claims_model, expected):
    for at, row in enumerate(_SOME):
        assert expected["predictions"][at] == expected["rates"][at] * row["years"]
        assert 0 <= expected["lower"][at] <= expected["predictions"][at] < expected["upper"][at]
    plain = ok(predict(api, claims_model, [row | {"years": 1} for row in _SOME]))
    assert plain["predictions"] == expected["rates"]
    assert not {"lower", "upper"} & set(plain)


def test_single_rows_that_arrive_together_keep_their_own_answers(api, claims_model, expected):
    def ask(at):
        return ok(predict(api, claims_model, [_SOME[at // 4]], interval=[0.8, None][at % 2]))

    with ThreadPoolExecutor(16) as threads:
        for at, reply in enumerate(threads.map(ask, range(4 * len(_SOME)))):
            names = ["predictions", "rates"] if at % 2 else list(_LISTS.values())
            found = {name: reply[name] for name in _LISTS.values() if name in reply}
            assert found == {name: [pytest.approx(expected[name][at // 4])] for name in names}


def test_files_batches_and_other_protocols_give_the_same(api, claims_model, expected):
    fields, content = {"model_id": claims_model, "interval": 0.8}, as_csv(_SOME)
    dataset_id = ok(api.post("/datasets", content=content), 201)["id"]
    job = run_job(api, "/batch-predictions", dataset_id=dataset_id, **fields)
    columns = {column: pytest.approx(expected[name]) for column, name in _LISTS.items()}
    for reply in (
        api.post("/predict", params=fields, content=content, headers=WANT_CSV),
        api.get(job["links"]["download"]),
    ):
        rows = read_csv(reply)
        assert {name: [float(row[name]) for row in rows] for name in rows[0]} == columns
    request = {"inputs": tensors(_SOME), "parameters": {"interval": 0.8}}
    outputs = ok(api.post(f"/v2/models/{claims_model}/infer", json=request))["outputs"]
    assert {output["name"]: output["data"] for output in outputs} == columns
    invoked = api.post(f"/models/{claims_model}/invocations", json={"dataframe_records": _SOME})
    assert ok(invoked)["predictions"] == expected["predictions"]


def test_the_exposure_is_listed_and_demanded_everywhere(api, claims_model):
    model, metadata = (ok(api.get(f"{path}/{claims_model}")) for path in ("/models", "/v2/models"))
    assert (model["exposure"], model["objective"]["name"]) == ("years", "poisson")
    assert set(model["importances"]) == {"age", "area"}
    for inputs in (model["input_schema"], metadata["inputs"]):
        assert [column["name"] for column in inputs] == ["age", "area", "years"]
    assert [output["name"] for output in metadata["outputs"]] == ["prediction", "rate"]

    with_gap = [_SOME[0], _SOME[1] | {"years": None}]
    for rows, cause in [
        (with_gap, "row 2, column 'years'"),
        ([{"age": 30, "area": "a"}], "'years'"),
    ]:
        dataset_id = ok(api.post("/datasets", content=as_csv(rows)), 201)["id"]
        replies = [
            predict(api, claims_model, rows),
            api.post(
                "/batch-predictions", json={"model_id": claims_model, "dataset_id": dataset_id}
            ),
            api.post(f"/v2/models/{claims_model}/infer", json={"inputs": tensors(rows)}),
            api.post(f"/models/{claims_model}/invocations", json={"dataframe_records": rows}),
        ]
        assert [reply.status_code for reply in replies] == [422, 422, 400, 400]
        assert all(cause in reply.text for reply in replies)


def test_a_zero_exposure_deep_in_a_table_is_refused_before_queueing(api, claims_model):
    n_rows = 140_000
    table = {"age": [30] * n_rows, "area": ["town"] * n_rows, "years": [0.5] * (n_rows - 1) + [0]}
    pq.write_table(pa.table(table), file := io.BytesIO())
    dataset_id = ok(api.post("/datasets", content=file.getvalue()), 201)["id"]
    reply = api.post(
        "/batch-predictions", json={"model_id": claims_model, "dataset_id": dataset_id}
    )
    assert error_detail(reply, 422, "invalid_exposure").startswith("row 140000,")


def test_under_a_log_link_the_factors_multiply_up_to_the_rate(api, claims_model, expected):
    fields = {"explain": True, "reasons": 1}
    reply = ok(predict(api, claims_model, _SOME, **fields))
    rows = read_csv(
        api.post(
            "/predict", json={"model_id": claims_model, "rows": _SOME} | fields, headers=WANT_CSV
        )
    )
    for explanation, row, rate in zip(reply["explanations"], rows, expected["rates"], strict=True):
        factors = explanation["factors"]
        assert math.exp(explanation["baseline"]) * math.prod(factors.values()) == pytest.approx(
            rate
        )
        assert {name: float(row[f"factor_{name}"]) for name in factors} == pytest.approx(factors)
        assert float(row["reason_1_factor"] or 1) == pytest.approx(max(1, *factors.values()))
    assert reply["explanation_scale"] == rows[0]["explanation_scale"] == "log_value"


def test_an_interval_needs_a_regressor_and_a_fraction(api, model_id, dataset_id, claims_model):
    batch = {"model_id": model_id, "dataset_id": dataset_id, "interval": 0.9}
    for reply in (
        predict(api, model_id, ROWS[:1], interval=0.9),
        predict(api, model_id, ROWS, interval=0.9),
        api.post("/batch-predictions", json=batch),
    ):
        assert "regression" in error_detail(reply, 422, "interval_not_applicable")
    for coverage in (0, 1, 90):
        reply = predict(api, claims_model, _SOME, interval=coverage)
        assert "interval" in error_detail(reply, 422, "invalid_field")
