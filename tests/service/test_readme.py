"""The README's and the library's examples, run as printed. Only the server's port is another."""

import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

from tests.servers import TIMEOUT_SECONDS, WOODLOT

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text(encoding="utf-8")

needs_curl = pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")


def examples(language, page=README):
    return re.findall(rf"^```{language}\n(.*?)^```$", page, re.DOTALL | re.MULTILINE)


OVER_HTTP, IN_A_TERMINAL = examples("sh")
MAKE_TABLE = OVER_HTTP.splitlines(keepends=True)[0]
(IN_PYTHON,) = examples("python", (ROOT / "docs/library.md").read_text(encoding="utf-8"))


def json_documents(text):
    """curl puts nothing between one reply and the next."""
    while text:
        document, end = json.JSONDecoder().raw_decode(text)
        yield document
        text = text[end:]


@pytest.fixture
def paste(server, tmp_path):
    """Runs commands in a shell beside a copy of the examples, and returns their output."""
    shutil.copytree(
        ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("*.csv")
    )

    address = f"localhost:{server.client.base_url.port}"

    def run(commands):
        commands = commands.replace(".venv/bin/woodlot", shlex.join(WOODLOT))
        shell = subprocess.run(
            ["sh", "-ec", commands.replace("localhost:8000", address)],
            cwd=tmp_path,
            env=os.environ | {"no_proxy": "localhost", "WOODLOT_URL": server.url},
            capture_output=True,
            text=True,
            timeout=3 * TIMEOUT_SECONDS,
        )
        assert shell.returncode == 0, shell.stderr
        return shell.stdout

    return run


def test_the_terminal_commands_report_and_score_a_file(paste, tmp_path):
    assert "ROC AUC" in paste(MAKE_TABLE + IN_A_TERMINAL)

    scored = pd.read_csv(tmp_path / "scored.csv")
    assert len(scored) == 3000
    assert (scored["prediction"] == scored["churned"]).mean() > 0.85


@needs_curl
def test_the_requests_train_report_and_predict(paste, server):
    report, reply = json_documents(paste(OVER_HTTP))

    # Well above chance, and short of the perfect score that a leaked label would give.
    assert 0.8 < report["metrics"]["roc_auc"] < 0.95
    assert reply["predictions"] == ["Yes"]
    assert reply["warnings"] == []
    model = server.client.get(f"/models/{reply['model_id']}").json()
    features = {"joined", "contract", "bill", "paid", "calls", "satisfaction"}
    assert set(model["importances"]) == features


@needs_curl
def test_the_suggested_fields_choose_the_model(paste, server):
    (fields,) = re.findall(r"`(-F algorithm=.*?)`", README)

    commands = OVER_HTTP.replace("-F target=", f"{fields} -F target=")
    _, reply = json_documents(paste(commands))

    request = server.client.get(f"/models/{reply['model_id']}").json()["request"]
    assert request["algorithm"] == "random_forest"
    assert request["resampler"]["name"] == "smote"


def test_the_python_example_fits_saves_and_loads(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("example.py").write_text(IN_PYTHON)

    names = runpy.run_path("example.py")

    assert float(capsys.readouterr().out) > 0.93
    assert names["predictions"].tolist() == names["forest"].predict(names["X_test"]).tolist()


def test_the_readme_links_every_page_and_no_other():
    linked = set(re.findall(r"\]\((docs/.*?\.md)\)", README))

    assert linked == {f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md")}
