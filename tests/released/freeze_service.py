"""A service's data with one of everything in it, and the replies that read it all back."""

import shutil
import subprocess

from tests.api import ok, run_job, submit
from tests.released.customers import HOLDOUT, LATER_ROWS, TREE, TRIED_ROWS, upload
from tests.servers import WOODLOT, Command, Server, environment

LONGEST_KEEP_DAYS = 36_500


def write_service(data_dir, folder):
    """Returns each request with its reply."""
    with Server(data_dir, workers=0) as server:
        api = server.client
        with Command(data_dir, "worker"):
            dataset = {"dataset_id": upload(api)}
            requests = _store_jobs_and_models(api, dataset) + _store_monitor(api, dataset)
        waiting = [submit(api, TREE | HOLDOUT | {"target": "left"}, **dataset) for _ in range(2)]
        ok(api.post(f"/jobs/{waiting[0]}/cancel"))
        requests += _gets(["/datasets", "/models", "/monitors", "/jobs?status=cancelled"])
        requests += _gets(
            f"/jobs/{job['id']}" for job in ok(api.get("/jobs?status=succeeded"))["items"]
        )
        exchanges = [{"request": each, "reply": ok(api.request(**each))} for each in requests]
        assert server.terminate() == 0
    backup = [*WOODLOT, "backup", folder / "backup.zip"]
    subprocess.run(backup, env=environment(data_dir), check=True)
    shutil.copytree(data_dir / "storage/datasets", folder / "data/storage/datasets")
    for file in data_dir.glob("woodlot.db*"):
        shutil.copy(file, folder / "data")
    return exchanges


def _store_jobs_and_models(api, dataset):
    comparison = {
        "candidates": [TREE, TREE | {"resampler": "smote"}],
        "validation": {"method": "group", "column": "worth", "folds": 2},
        "threshold": {"method": "f_beta", "beta": 2},
        "slices": ["plan"],
    }
    boosting = {"algorithm": "extreme_boosting", "params": {"n_estimators": 3}}
    counts = {"exposure": "worth", "validation": {"method": "kfold"}, "notes": "For the review"}
    binary, multiclass, regression, of_counts = trained = [
        run_job(api, "/train", **dataset, **HOLDOUT | request)["id"]
        for request in (
            {"target": "left"} | comparison,
            {"target": "mood", "weight": "worth", "features": ["bill", "remark"]} | boosting,
            {"target": "spend"} | TREE,
            {"target": "complaints"} | counts | boosting,
        )
    ]
    copy = ok(api.post(f"/models/{binary}/copies", json={"threshold": 0.8}), 201)["id"]
    archive = api.get(f"/models/{binary}/download").content
    imported = ok(api.post("/models", content=archive), 201)["id"]
    for model_id in (imported, binary):
        ok(api.put("/aliases/churn", json={"model_id": model_id}))

    pair = dataset | {"model_id": binary}
    later = {"dataset_id": upload(api, LATER_ROWS), "model_id": binary, "against": copy}
    key = {"Idempotency-Key": "once"}
    keyed = {"method": "POST", "url": "/evaluations?wait=60", "json": later, "headers": key}
    reports = [*trained, copy, ok(api.request(**keyed))["id"]]
    datasets = [
        dataset["dataset_id"],
        run_job(api, "/resample", **dataset, target="left", resampler="smote")["result_dataset_id"],
        run_job(api, "/batch-predictions", **pair, keep=["customer"])["result_dataset_id"],
    ]

    models = [*trained, copy, imported]
    paths = ["/aliases/churn", f"/models/{regression}/effects?column=bill"]
    paths += [f"/datasets/{each}/rows?limit=3" for each in datasets]
    paths += [f"/models/{each}" for each in models]
    paths += [
        f"/metrics/{each}{part}"
        for each in reports
        for part in ("", "?points=5", "/scores?limit=3")
    ]
    return [
        *_gets(paths),
        keyed,
        *(_prediction(each, explain=True) for each in [*models, "churn"]),
        _prediction(of_counts, interval=0.8),
        _prediction(multiclass, reasons=2),
    ]


def _store_monitor(api, dataset):
    """Its model is its own, so that no other request adds to its log."""
    model_id = run_job(api, "/train", **dataset, **HOLDOUT, **TREE, target="left")["id"]
    ok(api.put("/aliases/watched", json={"model_id": model_id}))
    request = {"model_id": "watched", "key": "customer", "keep_days": LONGEST_KEEP_DAYS}
    path = f"/monitors/{ok(api.post('/monitors', json=request), 201)['id']}"
    ok(api.post("/predict", json={"model_id": "watched", "rows": LATER_ROWS}))
    ok(api.post(f"{path}/outcomes", json={"rows": LATER_ROWS[5:]}))
    logged = ok(api.post(f"{path}/datasets", json={}), 201)["id"]
    retrained = run_job(api, f"{path}/retrain", promote="if_better")["id"]
    return _gets([path, f"/datasets/{logged}/rows?limit=3", f"/metrics/{retrained}"])


def _gets(paths):
    return [{"method": "GET", "url": path} for path in paths]


def _prediction(model_id, **fields):
    body = {"model_id": model_id, "rows": TRIED_ROWS} | fields
    return {"method": "POST", "url": "/predict", "json": body}
