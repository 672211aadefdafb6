"""Writes what this release stores, and what it answers from that, into a folder for its version.

    python -m tests.released.freeze

Such a folder stands for the files that users hold, so it is never written again.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import woodlot
from tests.api import as_csv, ok, run_job, submit
from tests.servers import WOODLOT, Command, Server, environment
from woodlot.parameters import default_values
from woodlot.training.catalogue import ALGORITHMS

FEATURES = ["bill", "share", "plan", "paperless", "joined", "calls at"]
TARGETS = {"binary": "left", "multiclass": "mood", "regression": "spend"}
HOLDOUT = {"features": FEATURES, "validation": {"method": "holdout"}}
TREE = {"algorithm": "decision_tree", "params": {"max_depth": 3}}
OTHER_PARTS = {
    "isotonic": TREE | {"target": "left", "resampler": "smote", "calibration": "isotonic"},
    "prior": TREE | {"target": "mood", "resampler": "random_under", "calibration": "prior"},
    "subspace": {
        "target": "left",
        "algorithm": "bagging",
        "params": {"estimator": {"algorithm": "linear"}, "n_estimators": 2, "max_features": 0.5},
    },
    "rotation": TREE | {"target": "spend", "rotation": "pca"},
}


def customers(count=120):
    """A column of each type, as a spreadsheet in Germany saves them."""
    random = np.random.default_rng(0)
    for row in range(count):
        bill, plan = random.uniform(200, 1800), str(random.choice(["Basic", "Plus", "Grün"]))
        risk = bill / 400 + 2 * (plan == "Basic") + random.normal()
        yield {
            "customer": f"C-{row:04}",
            "bill": "" if row % 9 == 0 else f"{bill:_.2f} €".replace(".", ",").replace("_", "."),
            "share": f"{random.integers(100)}%",
            "plan": plan,
            "paperless": str(random.choice(["yes", "no"])),
            "joined": f"{random.integers(1, 29):02}.{random.integers(1, 13):02}.2024",
            "calls at": f"{random.integers(24):02}:{random.integers(60):02}",
            "worth": 1 + row % 3,
            "left": "Yes" if risk > 3.8 else "No",
            "mood": 1 + int(np.digitize(risk, [2.5, 3.8])),
            "spend": f"{risk * 10:.2f}".replace(".", ","),
        }


ROWS = list(customers())
TRIED_ROWS = [*ROWS[:5], dict.fromkeys(ROWS[0])]


def upload(api):
    file = {"file": ("customers.csv", as_csv(ROWS, delimiter=";"))}
    return ok(api.post("/datasets", files=file, data={"day_first": "true"}), 201)["id"]


def archive_requests():
    for algorithm, entry in ALGORITHMS.items():
        for task, learner in entry.learners.items():
            size = {"params": _small(learner)} if entry.takes_params else {"time_limit": 1e-9}
            yield f"{algorithm}-{task}", {"algorithm": algorithm, "target": TARGETS[task]} | size
    yield from OTHER_PARTS.items()


def _small(learner):
    stumps = {"algorithm": "extreme_boosting", "params": {"n_estimators": 2, "max_depth": 2}}
    members = [TREE, stumps, {"algorithm": "linear"}]
    small = {"n_estimators": 3, "n_rounds": 2, "max_depth": 3, "estimators": members}
    return {name: value for name, value in small.items() if name in default_values(learner)}


def write_archives(api, folder):
    """One for each algorithm and task, with what the service predicted from it."""
    folder.mkdir()
    dataset_id, answers = upload(api), {}
    for name, request in archive_requests():
        model_id = run_job(api, "/train", dataset_id=dataset_id, **HOLDOUT, **request)["id"]
        (folder / f"{name}.woodlot").write_bytes(api.get(f"/models/{model_id}/download").content)
        reply = ok(api.post("/predict", json={"model_id": model_id, "rows": TRIED_ROWS}))
        answers[name] = {part: reply.get(part) for part in ("predictions", "probabilities")}
    _write_json(folder / "predictions.json", {"rows": TRIED_ROWS} | answers)


def write_library_archive(folder):
    X = np.random.default_rng(0).normal(size=(60, 2)).round(3)
    forest = woodlot.RandomForestClassifier(n_estimators=3, max_depth=3, random_state=0)
    woodlot.save(forest.fit(X, X.sum(axis=1) > 0), folder / "estimator.woodlot")
    answers = {"rows": X[:6].tolist(), "probabilities": forest.predict_proba(X[:6]).tolist()}
    _write_json(folder / "estimator.json", answers)


def store_one_of_everything(api):
    """Returns its dataset, and the requests that read it all back."""
    dataset = {"dataset_id": upload(api)}
    comparison = {
        "candidates": [TREE, TREE | {"resampler": "smote"}],
        "validation": {"method": "group", "column": "worth", "folds": 2},
        "threshold": {"method": "f_beta", "beta": 2},
        "slices": ["plan"],
    }
    boosting = {"algorithm": "extreme_boosting", "params": {"n_estimators": 3}, "weight": "worth"}
    models = [
        run_job(api, "/train", **dataset, **HOLDOUT | request)["id"]
        for request in (
            {"target": "left"} | comparison,
            {"target": "mood"} | boosting,
            {"target": "spend"} | TREE,
        )
    ]
    pair = dataset | {"model_id": models[0]}
    key = {"Idempotency-Key": "once"}
    keyed = {"method": "POST", "url": "/evaluations?wait=60", "json": pair, "headers": key}
    reports = [*models, ok(api.request(**keyed))["id"]]
    datasets = [
        dataset["dataset_id"],
        run_job(api, "/resample", **dataset, target="left", resampler="smote")["result_dataset_id"],
        run_job(api, "/batch-predictions", **pair, keep=["customer"])["result_dataset_id"],
    ]
    models.append(
        ok(api.post("/models", content=api.get(f"/models/{models[0]}/download").content), 201)["id"]
    )
    for model_id in (models[-1], models[0]):
        ok(api.put("/aliases/churn", json={"model_id": model_id}))

    paths = ["/datasets", "/models", "/aliases/churn", "/jobs?status=cancelled"]
    paths += [f"/jobs/{job['id']}" for job in ok(api.get("/jobs"))["items"]]
    paths += [f"/datasets/{each}/rows?limit=3" for each in datasets]
    paths += [f"/models/{each}" for each in models]
    paths += [
        f"/metrics/{each}{part}"
        for each in reports
        for part in ("", "?points=5", "/scores?limit=3")
    ]
    requests = [{"method": "GET", "url": path} for path in paths] + [keyed]
    for model_id in [*models, "churn"]:
        body = {"model_id": model_id, "rows": TRIED_ROWS, "explain": True}
        requests.append({"method": "POST", "url": "/predict", "json": body})
    return dataset, requests


def write_service(data_dir, folder):
    with Server(data_dir, workers=0) as server:
        api = server.client
        with Command(data_dir, "worker"):
            dataset, requests = store_one_of_everything(api)
        waiting = [submit(api, TREE | HOLDOUT | {"target": "left"}, **dataset) for _ in range(2)]
        ok(api.post(f"/jobs/{waiting[0]}/cancel"))
        exchanges = [{"request": each, "reply": ok(api.request(**each))} for each in requests]
        assert server.terminate() == 0
    _write_json(folder / "replies.json", dict(enumerate(exchanges)))
    backup = [*WOODLOT, "backup", folder / "backup.zip"]
    subprocess.run(backup, env=environment(data_dir), check=True)
    shutil.copytree(data_dir / "storage/datasets", folder / "data/storage/datasets")
    for file in data_dir.glob("woodlot.db*"):
        shutil.copy(file, folder / "data")


def _write_json(path, entries):
    lines = (f"{json.dumps(str(name))}: {json.dumps(entry)}" for name, entry in entries.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main():
    folder = Path(__file__).with_name(woodlot.__version__)
    if folder.exists():
        sys.exit(f"{folder.name} is frozen already; raise the version in pyproject.toml")
    folder.mkdir()
    write_library_archive(folder)
    with tempfile.TemporaryDirectory() as scratch:
        with Server(Path(scratch, "archives")) as server:
            write_archives(server.client, folder / "archives")
        write_service(Path(scratch, "service"), folder)


if __name__ == "__main__":
    main()
