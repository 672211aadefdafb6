import csv
import io
import json
import os
import pty
import re
import signal
import subprocess
from contextlib import suppress

import pandas as pd
import pytest

from tests.api import COSTLY, CSV, ENDLESS, POLICIES, ROWS, as_csv, ok, trained
from tests.servers import TIMEOUT_SECONDS, WOODLOT

TREE = ["--algorithm=decision_tree", "--param=max_depth=3", "--features=months,plan"]


def row(output, title):
    """The cells beside a title, in the first line that starts with it."""
    lines = (re.split(r" {2,}", line.strip()) for line in output.splitlines())
    return next(cells[1:] for cells in lines if cells[0] == title)


def trained_id(result):
    return re.match(r"Model (\w+)", result.stdout)[1]


def test_train_shows_progress_and_then_a_binary_report(woodlot, api, table):
    result = woodlot("train", table, "--target=left", *TREE, "--slices=plan")
    model = ok(api.get(f"/models/{trained_id(result)}"))
    report = ok(api.get(f"/metrics/{model['id']}"))
    area, (low, high) = report["metrics"]["roc_auc"], report["intervals"]["roc_auc"]
    assert row(result.stdout, "ROC AUC") == [f"{area:.3f}", f"{low:.3f} to {high:.3f}", "0.500"]
    assert row(result.stdout, "Yes") == list(map(str, report["confusion_matrix"]["counts"][1]))
    drop = model["importance_kinds"]["permutation"]["columns"]["months"]["drop"]
    assert row(result.stdout, "months")[0] == f"{drop:.4f}"
    assert row(result.stdout, "pro")[0] == str(sum(each["plan"] == "pro" for each in ROWS))
    areas = [fold["metrics"]["roc_auc"] for fold in report["per_fold"]]
    assert f"ROC AUC ranges from {min(areas):.3f} to {max(areas):.3f}" in result.stdout
    assert "100% succeeded" in result.stderr
    assert "\x1b" not in result.output
    assert woodlot("metrics", model["id"]).stdout == result.stdout


def test_a_multiclass_report_has_each_class(woodlot, table):
    output = woodlot("train", table, "--target=mood", *TREE).stdout
    calm = sum(each["mood"] == "calm" for each in ROWS)
    counts = output.partition("Confusion matrix")[2].split("\n", 2)[2]
    assert sum(map(int, row(counts, "calm"))) == calm
    assert row(output.partition("against the rest")[2], "calm")[0] == str(calm)


def test_a_regression_report_has_its_errors_and_a_leaderboard(woodlot, api, table):
    result = woodlot("train", table, "--target=spend", *TREE, "--set=search.space.max_depth=[1,4]")
    report = ok(api.get(f"/metrics/{trained_id(result)}"))
    assert row(result.stdout, "RMSE")[0] == f"{report['metrics']['rmse']:.3f}"
    assert re.search(r"best +decision_tree max_depth=4\n.*worse .*max_depth=1\n", result.stdout)
    assert "Confusion" not in result.stdout


def test_options_become_the_requests_fields(woodlot, api, tmp_path):
    rows = [each | {"2024": at % 30, "a,b": at % 7} for at, each in enumerate(ROWS)]
    (table := tmp_path / "table.csv").write_bytes(b"Title\n" + as_csv(rows, delimiter=";"))
    options = """--target left --positive-class No --ignore mood,spend --ignore "a,b"
        --algorithm random_forest --param n_estimators=3 --param max_depth=None --resampler smote
        --set resampler.params.k_neighbors=2 --validation group=2024 --set validation.folds=2
        --threshold min_recall=0.8 --set seed=7 --set name=2025 --time-limit 90 --header-row 2
        --delimiter ; --missing plus --types months=category --json"""
    report = json.loads(woodlot("train", table, *options.split()).stdout)
    assert report == ok(api.get(f"/metrics/{report['id']}"))
    model = ok(api.get(f"/models/{report['id']}"))
    request = model["request"]
    assert (model["name"], model["positive_class"]) == ("2025", "No")
    assert (request["seed"], request["time_limit"]) == (7, 90)
    assert (request["params"]["n_estimators"], request["params"]["max_depth"]) == (3, None)
    assert request["resampler"]["params"]["k_neighbors"] == 2
    assert (report["validation"]["column"], report["validation"]["folds"]) == ("2024", 2)
    assert request["threshold"] == {"method": "min_recall", "value": 0.8}
    months, plan = model["input_schema"]
    assert (months["type"], sorted(plan["categories"])) == ("category", ["basic", "pro"])


def test_each_warning_is_shown_once_even_beside_json(woodlot, table):
    result = woodlot("train", table, "--target=left", TREE[0], "--threshold=0.3", "--json")
    report = json.loads(result.stdout)
    assert report["threshold"] == 0.3
    assert "identifier" in [warning["code"] for warning in report["warnings"]]
    for shown in (result, woodlot("metrics", report["id"], "--json")):
        assert {shown.stderr.count(warning["message"]) for warning in report["warnings"]} == {1}


def test_metrics_answers_a_what_if_and_shows_an_evaluation(woodlot, client, model_id, dataset_id):
    output = woodlot("metrics", model_id, "--threshold=0", "--beta=2").stdout
    assert (
        f"at a score of 0 or more; the model uses {client.model(model_id).threshold:.4g}" in output
    )
    assert row(output, "Recall")[0] == "1.000"
    assert row(output, "F2") != row(output, "F1")
    evaluation = client.evaluate(model_id, dataset_id).id
    assert woodlot("metrics", evaluation).stdout.startswith(f"Evaluation {evaluation}")


def test_predict_writes_the_same_to_a_file_and_to_stdout(woodlot, model_id, table, tmp_path):
    assert woodlot("predict", model_id, table, "-o", tmp_path / "scored.csv").stdout == ""
    printed = woodlot("predict", model_id, table)
    assert printed.stdout_bytes == (tmp_path / "scored.csv").read_bytes()
    header, *lines = csv.reader(io.StringIO(printed.stdout))
    assert [line[:-3] for line in [header, *lines]] == list(csv.reader(CSV.decode().splitlines()))
    reply = json.loads(woodlot("predict", model_id, table, "--json").stdout)
    assert [float(line[-1]) for line in lines] == reply["scores"]


def test_predict_takes_its_options_and_shows_warnings(woodlot, model_id, tmp_path):
    (new := tmp_path / "new.csv").write_text("id,months,plan\n7,soon,trial\n")
    assert "'soon'" in woodlot("predict", model_id, new, code=1).stderr
    result = woodlot(
        "predict", model_id, new, "--missing=soon", "--keep=id", "--threshold=0", "--explain"
    )
    assert result.stdout.splitlines()[1].startswith("7,Yes,")
    assert "contribution_plan" in result.stdout
    assert "'trial'" in result.stderr


def test_the_command_and_the_client_give_a_texts_words(woodlot, client, reviews_model, tmp_path):
    (new := tmp_path / "new.csv").write_text("review,price\nthe lamp came Broken on monday,1\n")
    table = pd.read_csv(io.StringIO(woodlot("predict", reviews_model, new, "--explain").stdout))
    assert table["words_review"][0].startswith("Broken (+")
    (explanation,) = client.predict(reviews_model, new, explain=True).explanations
    assert explanation["words"]["review"][0]["word"] == "Broken"


def test_predict_gives_reasons_and_bounds_for_any_number_of_rows(
    woodlot, client, claims_model, tmp_path
):
    (few := tmp_path / "few.csv").write_bytes(as_csv(POLICIES))
    (many := tmp_path / "many.csv").write_bytes(as_csv(POLICIES * 4))
    options, before = ["--reasons=2", "--interval=0.8", "--explain"], list(client.datasets())

    by_request, by_job = (woodlot("predict", claims_model, file, *options) for file in (few, many))

    expected, found = (pd.read_csv(io.StringIO(each.stdout)) for each in (by_request, by_job))
    assert {"rate", "upper", "reason_2_factor", "factor_age"} < set(found)
    pd.testing.assert_frame_equal(
        found, pd.concat([expected] * 4, ignore_index=True), check_dtype=False
    )
    assert list(client.datasets()) == before
    assert "--json" in woodlot("predict", claims_model, many, *options, "--json", code=1).stderr


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        ("train TABLE --target=lefd", 1, "did you mean 'left'?"),
        ("train TABLE --target=left --set=sede=1", 1, "did you mean 'seed'?"),
        ("metrics absent", 1, "there is no report 'absent'"),
        ("train absent.csv --target=left", 2, "absent.csv"),
        ("train TABLE --target=left --param=depth", 2, "NAME=VALUE"),
        ("train TABLE --target=left --threshold=cost=3", 2, "--set"),
        ("train TABLE --target=left --set=target.name=x", 2, "has no fields"),
        ("train TABLE --target=left --alias=a/b", 2, "an alias has"),
        ("train TABLE --target=left --note=why", 2, "--alias"),
        ("train TABLE --target=left --alias=a --no-wait", 2, "--no-wait"),
        ("predict any TABLE -o TABLE", 2, "is the file to score"),
        ("jobs --json cancel any", 2, "unexpected"),
        ("jobs --api-key=größe", 2, "printable ASCII"),
    ],
)
def test_a_mistake_gets_its_cause_and_exit_code(woodlot, table, arguments, code, cause):
    result = woodlot(*(table if word == "TABLE" else word for word in arguments.split()), code=code)
    assert cause in result.stderr
    assert result.stdout == ""


def test_a_job_is_awaited_later(woodlot, table):
    job_id = woodlot("train", table, "--target=left", *TREE, "--no-wait").stdout.strip()
    assert row(woodlot("jobs", "wait", job_id).stdout, "Status") == ["succeeded"]


def test_a_failed_job_is_an_error(woodlot, relay, model_id):
    relay.faults = [{"status": "failed", "error": {"code": "job_lost", "message": "it was lost"}}]
    result = woodlot("jobs", "wait", model_id, WOODLOT_URL=relay.url, code=1)
    assert result.stderr.endswith(f"woodlot: job {model_id} failed: it was lost\n")


def test_without_a_server_it_says_how_to_start_one(woodlot, vacant_url, pauses):
    message = woodlot("models", WOODLOT_URL=vacant_url.replace("//", "//me:secret@"), code=3).stderr
    assert f"no server answers at {vacant_url}" in message
    assert "woodlot serve" in message


def test_models_are_named_copied_rolled_back_and_deleted(woodlot, api, table, tmp_path):
    first = trained_id(woodlot("train", table, "--target=left", *TREE, "--alias=live"))
    woodlot("models", "download", "live", "-o", tmp_path / "live.woodlot")
    copy = woodlot("models", "import", tmp_path / "live.woodlot").stdout.strip()
    listing = woodlot("models", "--limit=2").stdout
    area = ok(api.get(f"/metrics/{first}"))["metrics"]["roc_auc"]
    assert row(listing, first)[:4] == ["live", "left", "decision_tree", f"ROC AUC {area:.3f}"]
    assert listing.count("ROC AUC") == 1  # An imported model has no report.
    assert "with `woodlot evaluate`" in woodlot("metrics", copy, code=1).stderr
    assert woodlot("models", "promote", copy, "live").stdout == f"live is now {copy}\n"
    shown = woodlot("models", "show", "live").stdout
    assert (row(shown, "Model"), row(shown, "plan")) == ([copy], ["category"])
    assert json.loads(woodlot("models", "rollback", "live", "--json").stdout)["model_id"] == first
    assert "alias 'live'" in woodlot("models", "delete", first, code=1).stderr
    woodlot("models", "unalias", "live")
    woodlot("models", "delete", first)
    listed = [model["id"] for model in json.loads(woodlot("models", "--limit=0", "--json").stdout)]
    assert (copy in listed, first in listed) == (True, False)


def test_a_refused_switch_keeps_the_trained_model_and_says_how_to_go_on(woodlot, api, table):
    first = trained_id(woodlot("train", table, "--target=left", *TREE, "--alias=kept", "--note=v1"))
    refused = woodlot("train", table, "--target=mood", *TREE, "--alias=kept", code=1)
    second = trained_id(refused)
    assert "predicts 'mood', not 'left'" in refused.stderr
    assert ok(api.get("/aliases/kept"))["model_id"] == first
    advised = refused.stderr.rpartition(": woodlot ")[2].split()
    assert advised == ["models", "promote", second, "kept", "--force"]
    stale = f"--expected-model-id={second}"
    assert f"serves {first}" in woodlot(*advised, stale, code=1).stderr
    assert "outputs_changed" in woodlot(*advised, "--note=v2").stderr
    woodlot("models", "rollback", "kept", stale, "--note=undone")
    assert f"serves {first}" in woodlot("models", "rollback", "kept", stale, code=1).stderr
    history = woodlot("models", "history", "kept").stdout.splitlines()[1:]
    assert [line.split()[-1] for line in history] == ["undone", "v2", "v1"]

    forcing = ["--alias=kept", "--force", f"--expected-model-id={first}"]
    third = trained_id(woodlot("train", table, "--target=spend", *TREE, *forcing))
    assert ok(api.get("/aliases/kept"))["model_id"] == third


def test_scoring_says_when_labels_follow_class_costs(woodlot, api, table):
    model = trained(api, **COSTLY)
    assert "[class_costs]" in woodlot("predict", model, table).stderr
    reply = json.loads(woodlot("predict", model, table, "--json").stdout)
    assert reply["decision_rule"] == "class_costs"


def test_users_text_stays_text(woodlot, api):
    text, shown = "[/b]:smile:\x1b[2J\x9b\nx", r"[/b]:smile:\x1b[2J\x9b\nx"
    rows = [
        {text: each["months"], "left": text if each["left"] == "Yes" else "No"} for each in ROWS
    ]
    model = trained(api, rows=rows, features=[text], name=text)
    for command in (["jobs"], ["models"], ["models", "show", model], ["metrics", model]):
        output = woodlot(*command).output
        assert shown in output
        assert not {"\x1b", "\x9b"} & set(output)


def test_a_terminal_gets_a_bar_and_ctrl_c_cancels_the_job(server, api, table):
    settings = [f"--set={name}={json.dumps(value)}" for name, value in ENDLESS.items()]
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        [*WOODLOT, "train", table, "--target=left", *settings, f"--url={server.url}"],
        env=os.environ | {"TERM": "xterm", "COLUMNS": "120"},
        stdout=subprocess.PIPE,
        stderr=terminal,
        # A shell leaves SIGINT ignored in whatever it starts in the background.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:
        os.close(terminal)
        drawn = b""
        while b"repeat " not in drawn:
            drawn += os.read(screen, 4096)
        command.send_signal(signal.SIGINT)
        with suppress(OSError):  # How Linux ends a terminal's output.
            while more := os.read(screen, 4096):
                drawn += more
        os.close(screen)
        assert (command.wait(TIMEOUT_SECONDS), command.stdout.read()) == (130, b"")
    assert "━" in drawn.decode()
    job_id = re.search(r"job (\w+) was cancelled", drawn.decode())[1]
    assert ok(api.get(f"/jobs/{job_id}"))["status"] == "cancelled"


def test_train_takes_the_review_fields_and_effects_shows_them(woodlot, api, table):
    flags = ["--objective=quantile=0.9", "--monotone=months=increasing,plan=decreasing"]
    flags += ["--orders=plan=pro,plus,basic", "--notes=For pricing", "--features=months,plan"]
    flags += ["--algorithm=extreme_boosting", "--param=n_estimators=5", "--validation=holdout"]
    model_id = trained_id(woodlot("train", table, "--target=spend", *flags))
    request = ok(api.get(f"/models/{model_id}"))["request"]
    assert request["objective"] == {"name": "quantile", "params": {"level": 0.9}}
    assert request["monotone"] == {"months": "increasing", "plan": "decreasing"}
    assert row(woodlot("models", "show", model_id).stdout, "Notes") == ["For pricing"]
    curve = json.loads(woodlot("models", "effects", model_id, "plan", "--json").stdout)
    assert curve["values"] == ["pro", "plus", "basic"]
    (shown,) = row(woodlot("models", "effects", model_id, "plan").stdout, "plus")
    assert float(shown) == pytest.approx(curve["means"][1], rel=0.01)
