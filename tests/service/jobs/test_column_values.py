"""Counts, letter case and censored numbers, from the upload to the scored file."""

import numpy as np
import pytest

from tests.api import ROWS, as_csv, error_detail, ok, read_csv, run_job, trained


def stored(api, rows, **options):
    return ok(api.post("/datasets", content=as_csv(rows), params=options), 201)["id"]


def predicted(api, model_id, rows):
    return ok(api.post("/predict", json={"model_id": model_id, "rows": rows}))


def test_predicted_counts_add_up_to_the_observed_ones(api):
    counts = np.random.default_rng(0).poisson([0.2 + (row["plan"] == "pro") / 2 for row in ROWS])
    rows = [row | {"y": count} for row, count in zip(ROWS, counts.tolist(), strict=True)]
    model_id = trained(api, dataset_id=stored(api, rows), target="y")
    total = sum(predicted(api, model_id, ROWS)["predictions"])
    assert total == pytest.approx(counts.sum(), rel=0.15)


def test_letter_case_changes_no_prediction_and_no_kept_cell(api):
    rows = [
        row | {"left": row["left"].lower(), "plan": row["plan"].upper()} if at % 5 == 0 else row
        for at, row in enumerate(ROWS)
    ]
    tidy_id, mixed_id = stored(api, ROWS), stored(api, rows)
    tidy_model, mixed_model = (trained(api, dataset_id=each) for each in (tidy_id, mixed_id))
    expected = predicted(api, tidy_model, ROWS)

    for model_id in (tidy_model, mixed_model):
        reply = predicted(api, model_id, rows)
        assert reply | {"model_id": tidy_model} == expected
        job = run_job(api, "/batch-predictions", model_id=model_id, dataset_id=mixed_id, keep=["*"])
        scored = read_csv(api.get(job["links"]["download"]))
        assert [row["prediction"] for row in scored] == expected["predictions"]
        for name in ("plan", "left"):
            assert [row[name] for row in scored] == [row[name] for row in rows]

    new_rows = [row | {"months": (row["months"] or 0) + 0.25} for row in ROWS]
    shouted = [row | {"left": row["left"].upper(), "plan": row["plan"].title()} for row in new_rows]
    jobs = [
        run_job(api, "/evaluations", model_id=mixed_model, dataset_id=stored(api, each))
        for each in (new_rows, shouted)
    ]
    first, second = (ok(api.get(job["links"]["metrics"]))["metrics"] for job in jobs)
    assert first == second


CAPPED = [row | {"spend": ">150"} if row["spend"] > 150 else row for row in ROWS]


def test_a_censored_target_is_rejected(api):
    reply = api.post("/train", json={"dataset_id": stored(api, CAPPED), "target": "spend"})
    detail = error_detail(reply, 422, "invalid_target")
    assert all(part in detail for part in ("'>150'", "`types`", "`missing`")), detail


def test_a_censored_feature_is_large_and_not_missing(api):
    rows = [row | {"spend": None} if (row["months"] or 9) < 6 else row for row in CAPPED]
    dataset_id = stored(api, rows)
    model_id = trained(api, dataset_id=dataset_id, target="months", features=["spend"])
    probes = [{"spend": cell} for cell in (None, 100, ">150", 400)]
    missing, middle, censored, large = predicted(api, model_id, probes)["predictions"]
    assert missing < middle < censored == large

    job = run_job(api, "/batch-predictions", model_id=model_id, dataset_id=dataset_id, keep=["*"])
    scored = read_csv(api.get(job["links"]["download"]))
    assert {float(row["prediction"]) for row in scored if row["spend"] == ">150"} == {censored}


@pytest.mark.parametrize(
    "settings",
    [
        {"resampler": "random_over"},
        {"params": {"class_weight": "balanced"}},
        {"metric": "log_loss"},
    ],
)
def test_a_setting_for_classes_makes_counts_classes(api, settings):
    rows = [row | {"visits": at % 4} for at, row in enumerate(ROWS)]
    model_id = trained(api, dataset_id=stored(api, rows), target="visits", **settings)
    assert ok(api.get(f"/models/{model_id}"))["task"] == "multiclass"


def test_a_slice_is_one_subgroup_in_any_letter_case(api):
    rows = [row | {"plan": row["plan"].upper()} for row in ROWS[:40]] + ROWS[40:]
    model_id = trained(api, dataset_id=stored(api, rows), slices=["plan"])
    subgroups = ok(api.get(f"/metrics/{model_id}"))["slices"]["plan"]
    assert {each["label"] for each in subgroups} == {"basic", "plus", "pro"}
