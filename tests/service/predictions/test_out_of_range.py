"""A number far outside those of training is warned of on every route, with no set-up."""

from tests.api import WANT_CSV, as_csv, ok, run_job
from woodlot.base.errors import without_training_values

ROWS = [{"months": 70, "plan": "pro"}, {"months": 12_000, "plan": "pro"}]
FOR_ANY_KEY = "column 'months' holds 12000, far outside the range of training, so check its unit"
WARNING = {
    "code": "out_of_range",
    "column": "months",
    "message": f"{FOR_ANY_KEY}; training had 1 to 59",
}


def test_rows_files_and_batches_get_the_same_warning(api, model_id):
    dataset_id = ok(api.post("/datasets", content=as_csv(ROWS)), 201)["id"]
    for reply in (
        ok(api.post("/predict", json={"model_id": model_id, "rows": ROWS})),
        ok(api.post("/predict", params={"model_id": model_id}, content=as_csv(ROWS))),
        run_job(api, "/batch-predictions", model_id=model_id, dataset_id=dataset_id),
    ):
        assert reply["warnings"] == [WARNING]


def test_other_protocols_give_its_code_in_a_header(api, model_id):
    inputs = [
        {"name": "months", "datatype": "FP64", "shape": [1], "data": [12_000]},
        {"name": "plan", "datatype": "BYTES", "shape": [1], "data": ["pro"]},
    ]
    for reply in (
        api.post("/predict", json={"model_id": model_id, "rows": ROWS}, headers=WANT_CSV),
        api.post(f"/models/{model_id}/invocations", json={"inputs": ROWS}),
        api.post(f"/v2/models/{model_id}/infer", json={"inputs": inputs}),
    ):
        assert reply.headers["woodlot-warnings"] == "out_of_range"


def test_the_message_for_a_predict_key_lacks_the_range():
    assert without_training_values(WARNING["message"]) == FOR_ANY_KEY
