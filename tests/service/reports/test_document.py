"""The model document, and the reports of counts and quantiles wherever users read them."""

import re
from dataclasses import replace

import pytest
from sklearn.metrics import mean_pinball_loss

import woodlot
from tests.api import ROWS, WANT_CSV, all_items, as_csv, ok, read_csv, trained
from tests.evaluation.oracle import assert_report_matches_scikit_learn
from tests.servers import settings_of
from tests.service.reports.test_within_folds import printed, text_of
from woodlot_service.backend import Backend
from woodlot_service.reports.store import compute_report, load_scores
from woodlot_service.reports.upgrade import correct_reports
from woodlot_service.storage.database import find
from woodlot_service.storage.tables import ReportRecord

BOOSTER = {"algorithm": "extreme_boosting", "params": {"n_estimators": 10, "max_depth": 2}}
NOTES = "For <b>pricing</b> only."


@pytest.fixture(scope="module")
def counts(api):
    """A model of claims, whose dataset has been deleted."""
    rows = [
        row | {"years": 1 + at % 3, "claims": (1 + at % 3) * int(row["spend"] // 60), "<i>": at % 2}
        for at, row in enumerate(ROWS)
    ]
    dataset_id = ok(api.post("/datasets?name=policies", content=as_csv(rows)), 201)["id"]
    model = trained(
        api,
        **BOOSTER,
        dataset_id=dataset_id,
        target="claims",
        features=["months", "plan", "<i>"],
        objective="poisson",
        exposure="years",
        monotone={"months": "increasing"},
        orders={"plan": ["basic", "plus", "pro"]},
        slices=["plan"],
        seed=7,
        notes=NOTES,
    )
    assert api.delete(f"/datasets/{dataset_id}").status_code == 204
    return model


@pytest.fixture(scope="module")
def quantile(api, dataset_id):
    params = {"loss": "quantile", "alpha": 0.8, "n_estimators": 10}
    request = {"target": "spend", "algorithm": "gradient_boosting", "params": params}
    return trained(api, dataset_id=dataset_id, **request)


def test_every_metric_follows_from_the_downloaded_rows(api, counts, quantile):
    for id in (counts, quantile):
        report = ok(api.get(f"/metrics/{id}"))
        assert_report_matches_scikit_learn(report, all_items(api, f"/metrics/{id}/scores"))
    first = read_csv(api.get(f"/metrics/{counts}/scores", headers=WANT_CSV))[0]
    assert first.keys() >= {"exposure", "lower", "upper"}


def test_the_document_is_complete_without_its_dataset(api, counts):
    reply = api.get(f"/metrics/{counts}/report")
    text = text_of(reply)
    statements = [
        NOTES,
        "policies has 300 rows and 9 columns.",
        "It has since been deleted",
        "months Number 12 ",
        "years Number 0 3 Exposure",
        "Not a feature: not among the columns that were asked for",
        "Objective Poisson. It was asked for.",
        "The prediction may only rise as “months” rises.",
        "“plan” rises in the order “basic”, “plus”, “pro”.",
        f"The seed was 7. Woodlot {woodlot.__version__} trained the model.",
        'exposure "years"',
        "Lorenz curve",
        "Actual against expected by decile",
    ]
    assert [each for each in statements if each not in text] == []
    assert not re.search(r"<(b|i|script|link)[ >]|src=", reply.text)

    rates = ok(api.get(f"/models/{counts}/effects", params={"column": "months"}))["rates"]
    for page in (reply, api.get(f"/ui/models/{counts}")):
        assert re.search(
            rf'aria-label="months\. [^"]*{min(rates):.4g}.*{max(rates):.4g}', page.text
        )


def test_lists_pages_and_commands_lead_with_the_objectives_own_metric(api, counts, quantile):
    for id, name, label in (counts, "deviance", "Deviance"), (quantile, "pinball", "Pinball loss"):
        shown = f"{label} {ok(api.get(f'/metrics/{id}'))['metrics'][name]:.4g}"
        for path in ("/ui/models", f"/ui/models/{id}"):
            assert shown in text_of(api.get(path)), path
        assert re.search(rf"Without features\n{label} ", printed(api, id))
    assert re.search(r"Subgroup +Rows +Deviance .* Predicted +Observed", printed(api, counts))
    for text in (printed(api, quantile), text_of(api.get(f"/ui/models/{quantile}"))):
        assert "so 80% of the rows should be at or below it" in text


def test_compare_does_not_rank_the_losses_of_different_objectives(api, dataset_id, quantile):
    median = trained(api, **BOOSTER, dataset_id=dataset_id, target="spend", objective="quantile")
    page = api.get(f"/ui/compare?id={quantile}&id={median}").text
    rows = dict(re.findall(r'<th scope="row">(.*?)</th>(.*?)</tr>', page, re.DOTALL))

    assert [*rows].index("Pinball loss") < [*rows].index("RMSE")
    assert "<strong>" in rows["RMSE"]
    assert "<strong>" not in rows["Pinball loss"]


def test_a_quantile_model_of_the_first_release_is_judged_by_pinball_loss(api, server, quantile):
    backend = Backend(settings_of(server.data_dir))
    with backend.database.read() as session:
        scores = load_scores(backend, find(session, ReportRecord, quantile))
    content = compute_report(replace(scores, objective=None))
    del content["headline"]
    with backend.database.write() as session:
        record = find(session, ReportRecord, quantile)
        record.content, record.metrics = content, content["metrics"]
    assert f"RMSE {content['metrics']['rmse']:.4g}" in text_of(api.get("/ui/models"))

    correct_reports(backend.database)
    backend.database.close()

    expected = mean_pinball_loss(scores.actual, scores.predicted, alpha=0.8)
    for query in ("", "?points=5"):
        report = ok(api.get(f"/metrics/{quantile}{query}"))
        assert report["metrics"][report["headline"][0]] == pytest.approx(expected)
    assert f"Pinball loss {expected:.4g}" in text_of(api.get("/ui/models"))
