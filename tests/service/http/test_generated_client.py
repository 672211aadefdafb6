"""A client that `openapi-python-client` generates from the OpenAPI document works."""

import importlib
import io
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.api import CSV, ROWS, ok
from tests.servers import TIMEOUT_SECONDS


@pytest.fixture(scope="module")
def generated(server, tmp_path_factory):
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


def test_it_trains_on_a_file_reads_the_report_and_predicts(generated, api):
    form = generated.models.TrainFilesBody(file=generated.file(CSV), target="left", refit=False)
    job = generated.call("training.train", body=form, wait=TIMEOUT_SECONDS)
    assert job.status == "succeeded", job
    assert generated.call("models.get_model", job.id).algorithm == "auto"
    assert generated.call("reports.get_metrics", job.id).metrics["roc_auc"] > 0.7

    request = {"model_id": job.id, "rows": ROWS[:5], "explain": True}
    result = generated.call(
        "predictions.predict", body=generated.models.PredictBody.from_dict(request)
    )
    assert result.to_dict() == ok(api.post("/predict", json=request))
    from_file = generated.call("predictions.predict", body=generated.file(CSV), model_id=job.id)
    assert from_file.scores[:5] == result.scores


def test_its_candidates_inherit_what_they_leave_out(generated):
    upload = generated.models.UploadDatasetFilesBody(file=generated.file(CSV))
    dataset = generated.call("datasets.upload_dataset", body=upload)
    candidates = [
        generated.models.Candidate(
            params=generated.models.CandidateParams.from_dict({"max_depth": depth})
        )
        for depth in (1, 2)
    ]
    algorithm = generated.models.TrainBodyAlgorithm.DECISION_TREE
    body = generated.models.TrainBody(
        dataset_id=dataset.id, target="left", algorithm=algorithm, candidates=candidates
    )
    job = generated.call("training.train", body=body, wait=TIMEOUT_SECONDS)
    assert generated.call("models.get_model", job.id).algorithm == "decision_tree"
