"""The README and the guides run as printed, and the reference pages match the code.

Blocks marked `sh` are run, with only the server's port changed. Blocks marked `bash` start services
or containers, and are not.
"""

import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pandas as pd
import pytest
from sklearn.metrics import f1_score, roc_auc_score

from tests.servers import TIMEOUT_SECONDS, WOODLOT, Server, environment
from woodlot.base.warnings import WarningCode
from woodlot_service.settings import Settings

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text(encoding="utf-8")
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("benchmarks/*.md")]

needs_curl = pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8")


def examples(language, text=README):
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)


OVER_HTTP, IN_A_TERMINAL = examples("sh")
MAKE_TABLE = OVER_HTTP.splitlines(keepends=True)[0]
WITH_LIBRARY, WITH_CLIENT = examples("python", page("python"))


def json_documents(text):
    """curl puts nothing between one reply and the next."""
    while text:
        document, end = json.JSONDecoder().raw_decode(text)
        yield document
        text = text[end:]


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("manual")


@pytest.fixture(scope="module")
def server(data_dir):
    """Has default settings, as a reader's would."""
    with Server(data_dir) as running:
        yield running


@pytest.fixture
def paste(server, data_dir, tmp_path):
    """Runs commands in a shell beside a copy of the examples, and returns their output."""
    shutil.copytree(
        ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("*.csv")
    )
    command = tmp_path / ".venv/bin/woodlot"
    command.parent.mkdir(parents=True)
    command.write_text(f'#!/bin/sh\nexec {shlex.join(WOODLOT)} "$@"\n')
    command.chmod(0o755)
    variables = environment(data_dir, url=server.url) | {
        "PATH": os.pathsep.join([str(command.parent), os.environ["PATH"]]),
        "no_proxy": "localhost",
    }

    def run(commands):
        commands = commands.replace("localhost:8000", f"localhost:{server.client.base_url.port}")
        shell = subprocess.run(
            ["sh", "-ec", commands],
            cwd=tmp_path,
            env=variables,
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
    # The probabilities that generated the table reach an AUC of 0.854, and an F1 of 0.564 at best.
    assert roc_auc_score(scored["churned"], scored["probability_Yes"]) > 0.85
    assert f1_score(scored["churned"], scored["prediction"], pos_label="Yes") > 0.56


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
    Path("example.py").write_text(WITH_LIBRARY)

    names = runpy.run_path("example.py")

    assert float(capsys.readouterr().out) > 0.93
    assert names["predictions"].tolist() == names["forest"].predict(names["X_test"]).tolist()


def test_the_readme_links_every_page_and_no_other():
    linked = set(re.findall(r"\]\((docs/.*?\.md)\)", README))

    assert linked == {f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md")}


@needs_curl
@pytest.mark.parametrize(
    ("guide", "expected"),
    [
        ("first-model", ["Without features", '"contributions"', "Tree 0 of 1"]),
        ("counts-and-amounts", ["Poisson", '"rates"', '"upper"', r'"good","fair","poor"']),
        ("imbalanced-classes", ["at least 90%", r"worse +random_forest.*smote"]),
        ("dated-and-grouped-rows", [r"R² +0\.3", r"R² +0\.8", "by group in", "by time in"]),
        ("serving", ["a forest", '"predictions"', '"inputs"']),
        (
            "monitoring",
            ["Nothing needs attention", "'retention' moved", "“bill” has drifted", "exit code 4"],
        ),
        ("operating", ["woodlot_jobs"]),
    ],
)
def test_a_guide_runs_and_shows_what_it_says(paste, guide, expected):
    output = paste("".join(examples("sh", page(guide))))

    assert [pattern for pattern in expected if not re.search(pattern, output)] == []


def test_the_client_example_prints_the_auc(paste, server, tmp_path):
    (tmp_path / "example.py").write_text(WITH_CLIENT)

    # The servers' search path hides pandas, to show that they do not need it.
    search_path = shlex.quote(os.environ.get("PYTHONPATH", ""))
    output = paste(f"{MAKE_TABLE}PYTHONPATH={search_path} {shlex.quote(sys.executable)} example.py")

    assert 0.75 < float(output) < 0.95


def test_a_lightgbm_model_moves_in_and_scores_the_same(paste, server, tmp_path):
    move = page("switching").partition("## Move a model")[2].partition("\n## ")[0]
    (tmp_path / "example.py").write_text(*examples("python", move))

    search_path = shlex.quote(os.environ.get("PYTHONPATH", ""))
    train = f"PYTHONPATH={search_path} {shlex.quote(sys.executable)} example.py\n"
    paste(MAKE_TABLE + train + "".join(examples("sh", move)))

    scored = pd.read_csv(tmp_path / "scored.csv")
    assert scored["probability_Yes"].tolist() == pytest.approx(scored["lightgbm"].tolist())
    assert 0.8 <= server.client.get("/metrics/moved").json()["metrics"]["recall"] < 0.95


def test_the_table_of_warnings_lists_exactly_the_codes():
    table = page("api").partition("## Warnings")[2]
    first_cells = " ".join(re.findall(r"^\| (`.*?) \|", table, re.MULTILINE))

    assert sorted(re.findall(r"`(\w+)`", first_cells)) == sorted(get_args(WarningCode))


def test_every_setting_is_described():
    assert [
        name for name in Settings.model_fields if f"`{name.upper()}`" not in page("settings")
    ] == []


@pytest.mark.parametrize("path", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_links_lead_to_a_file_and_a_heading(path):
    for link in re.findall(r"\]\(([^):]+)\)", path.read_text(encoding="utf-8")):
        name, _, anchor = link.partition("#")
        target = path.parent / name if name else path
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
            assert anchor in anchors, link
