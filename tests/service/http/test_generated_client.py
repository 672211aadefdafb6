"""A client that `openapi-python-client` makes of the OpenAPI file, against the real service."""

import importlib
import io
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.api import CSV, ROWS, ok
from tests.servers import TIMEOUT_SECONDS


@pytest.fixture(scope="module")
def made(server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("generated")
    (folder / "openapi.json").write_bytes(server.client.get("/openapi.json").content)
    (folder / "config.yml").write_text("post_hooks: []")
    command = [sys.executable, "-m", "openapi_python_client", "generate", "--meta=none"]
    command += ["--path=openapi.json", "--config=config.yml", "--output-path=generated"]
    output = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    assert "will not be generated" not in output.stdout + output.stderr
    assert "Unable to process schema" not in output.stdout + output.stderr
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)

        def call(route, *path, **arguments):
            module = importlib.import_module(f"generated.api.{route}")
            return module.sync(*path, client=client, **arguments)

        def file(content):
            return importlib.import_module("generated.types").File(io.BytesIO(content), "t.csv")

        with importlib.import_module("generated").Client(
            server.url, timeout=TIMEOUT_SECONDS
        ) as client:
            models = importlib.import_module("generated.models")
            yield SimpleNamespace(call=call, file=file, models=models)


def test_it_trains_on_a_file_reads_the_report_and_predicts(made, api):
    form = made.models.TrainFilesBody(file=made.file(CSV), target="left", refit=False)
    job = made.call("training.train", body=form, wait=TIMEOUT_SECONDS)
    assert job.status == "succeeded", job
    assert made.call("models.get_model", job.id).algorithm == "auto"
    assert made.call("reports.get_metrics", job.id).metrics["roc_auc"] > 0.7

    request = {"model_id": job.id, "rows": ROWS[:5], "explain": True}
    answer = made.call("predictions.predict", body=made.models.PredictBody.from_dict(request))
    assert answer.to_dict() == ok(api.post("/predict", json=request))
    from_file = made.call("predictions.predict", body=made.file(CSV), model_id=job.id)
    assert from_file.scores[:5] == answer.scores


def test_its_candidates_inherit_what_they_leave_out(made):
    upload = made.models.UploadDatasetFilesBody(file=made.file(CSV))
    dataset = made.call("datasets.upload_dataset", body=upload)
    candidates = [
        made.models.Candidate(params=made.models.CandidateParams.from_dict({"max_depth": depth}))
        for depth in (1, 2)
    ]
    algorithm = made.models.TrainBodyAlgorithm.DECISION_TREE
    body = made.models.TrainBody(
        dataset_id=dataset.id, target="left", algorithm=algorithm, candidates=candidates
    )
    job = made.call("training.train", body=body, wait=TIMEOUT_SECONDS)
    assert made.call("models.get_model", job.id).algorithm == "decision_tree"
