"""Reports on text are honest with no settings but a quick learner."""

import numpy as np
import pytest

from tests.api import ok, run_job
from tests.reviews import made_up_words, noise, reviews
from tests.training.tables import rows_of

FOREST = {"algorithm": "random_forest", "params": {"n_estimators": 15, "min_samples_leaf": 5}}


def report_on(api, columns, **fields):
    job = run_job(api, "/train", rows=rows_of(columns), target="liked", **FOREST, **fields)
    return ok(api.get(f"/metrics/{job['id']}"))


def signed(signatures):
    """Noise, with a signature in each row."""
    return np.char.add(noise(len(signatures), n_words=3), np.char.add(" ", signatures))


def test_a_table_of_nothing_but_reviews_trains(api):
    columns = reviews()
    del columns["price"]
    dataset = ok(api.post("/datasets", json={"rows": rows_of(columns)}), 201)
    assert (dataset["columns"][0]["content"], dataset["warnings"]) == ("free_text", [])
    assert "data-feature='\"review\"'" in api.get(f"/ui/datasets/{dataset['id']}").text
    assert report_on(api, columns)["metrics"]["roc_auc"] > 0.8


def test_noise_and_keys_report_chance_in_a_file_sorted_by_its_target(api):
    columns = {
        "note": noise(800),
        "customer": [f"Customer {n}" for n in range(800)],
        "liked": np.arange(800) < 400,
    }
    report = report_on(api, columns)
    assert report["metrics"]["roc_auc"] == pytest.approx(0.5, abs=0.06)
    assert [(w["code"], w["column"]) for w in report["warnings"]] == [("identifier", "customer")]


def test_text_that_only_names_a_group_does_not_inflate_the_report(api):
    rng = np.random.default_rng(0)
    customers = rng.permutation(np.arange(200).repeat(4))
    columns = {
        "customer_id": customers,
        "note": signed(np.array(made_up_words(200, seed=1))[customers]),
        "liked": (rng.random(200) < 0.5)[customers],
    }
    report = report_on(api, columns, ignore=["customer_id"])
    assert report["validation"]["column"] == "customer_id"
    assert report["metrics"]["roc_auc"] == pytest.approx(0.5, abs=0.1)


def test_text_that_only_names_a_period_does_not_inflate_the_report(api):
    rng, weeks = np.random.default_rng(0), np.arange(160).repeat(5)
    columns = {
        "day": (np.datetime64("2020-01-06") + 7 * weeks).astype(str),
        "note": signed(np.array(made_up_words(160, seed=1))[weeks]),
        "liked": (rng.random(160) < 0.5)[weeks],
    }
    report = report_on(api, columns, ignore=["day"])
    assert report["validation"]["column"] == "day"
    assert report["metrics"]["roc_auc"] == pytest.approx(0.5, abs=0.12)
