"""A small table of customers, and shorthands for calling the API with it."""

import csv
import io

import numpy as np

from tests.servers import TIMEOUT_SECONDS, until


def _customers(count):
    random = np.random.default_rng(0)
    rows = []
    for index in range(count):
        months, plan = int(random.integers(1, 60)), str(random.choice(["basic", "plus", "pro"]))
        risk = 2 * (plan == "basic") - months / 12 + random.normal()
        rows.append(
            {
                "customer": f"C-{index:05}",
                "months": None if index % 25 == 0 else months,
                "plan": plan,
                "left": "Yes" if risk > -0.5 else "No",
                "mood": "calm" if risk < -2.5 else "cross" if risk > 0 else "mixed",
                "spend": round(months * 3.1 + random.normal(), 2),
            }
        )
    return rows


def _policies(count):
    random = np.random.default_rng(0)
    rows = []
    for _ in range(count):
        age, area = int(random.integers(18, 80)), str(random.choice(["city", "town", "farm"]))
        years = round(random.uniform(0.2, 3), 2)
        claims = int(random.poisson(years * (1 + 2 * (area == "city")) * 60 / age))
        rows.append({"age": age, "area": area, "years": years, "claims": claims})
    return rows


def as_csv(rows, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0], **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def read_csv(reply):
    assert reply.headers["content-type"].startswith("text/csv"), reply.text
    return list(csv.DictReader(io.StringIO(reply.text, newline="")))


ROWS = _customers(300)
NEW_ROWS = _customers(420)[300:]
POLICIES = _policies(300)
CSV = as_csv(ROWS)
WANT_CSV = {"Accept": "text/csv"}
QUICK = {
    "target": "left",
    "features": ["months", "plan"],
    "algorithm": "random_forest",
    "params": {"n_estimators": 10, "min_samples_leaf": 5},
}
CLAIMS = {
    "target": "claims",
    "features": ["age", "area"],
    "exposure": "years",
    "objective": "poisson",
    "algorithm": "extreme_boosting",
    "params": {"n_estimators": 15, "max_depth": 2},
    "validation": {"method": "holdout"},
}
"""A model of `POLICIES`."""
COSTLY = {
    "target": "mood",
    "algorithm": "decision_tree",
    "params": {"max_depth": 3, "class_weight": {"cross": 20}},
    "calibration": "sigmoid",
}
"""A model with class costs, whose labels are not always the most probable class."""
ENDLESS = QUICK | {
    "params": {"n_estimators": 500},
    "validation": {"method": "kfold", "folds": 50, "repeats": 100},
}
"""A job that runs for minutes in constant memory, for tests that interrupt it."""


def ok(reply, status=200):
    """Assert the status, and return the JSON body."""
    assert reply.status_code == status, reply.text
    return reply.json()


def error_detail(reply, status, code):
    """Assert that the response is an error with this status and code, and return its detail."""
    problem = ok(reply, status)
    assert reply.headers["content-type"] == "application/problem+json"
    assert (problem["status"], problem["code"]) == (status, code), problem
    return problem["detail"]


def submit(api, request=QUICK, **fields):
    """Queue a training job, and return its id."""
    data = {} if "dataset_id" in fields else {"rows": ROWS}
    return ok(api.post("/train", json=data | request | fields), 202)["id"]


def finished(api, job_id):
    """Wait for a job to end in any status, and return it."""
    return ok(api.get(f"/jobs/{job_id}", params={"wait": TIMEOUT_SECONDS}))


def run_job(api, path, **request):
    job = finished(api, ok(api.post(path, json=request), 202)["id"])
    assert job["status"] == "succeeded", job
    return job


def trained(api, **fields):
    """Train a model, and return its id."""
    job = finished(api, submit(api, **fields))
    assert job["status"] == "succeeded", job
    return job["id"]


def until_job(api, job_id, condition):
    return until(lambda: condition(job := ok(api.get(f"/jobs/{job_id}"))) and job, "the job")


def all_items(api, path, **params):
    """The items of all the pages of a list."""
    page = ok(api.get(path, params=params))
    if page["next_cursor"] is None:
        return page["items"]
    return page["items"] + all_items(api, path, **params | {"cursor": page["next_cursor"]})
