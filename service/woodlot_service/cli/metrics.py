"""`woodlot metrics`, and the report as text, which `woodlot train` prints too.

The command line must not import the compute core, so it asks the server for the metrics' labels. A
metric that the server does not describe is still shown, under a label made from its name.
"""

import json
from collections.abc import Collection
from typing import TYPE_CHECKING, Annotated, Any

import typer

from woodlot_service import vocabulary
from woodlot_service.cli.connection import with_client
from woodlot_service.cli.options import AsJson, option
from woodlot_service.cli.output import interval, number, section, show, show_json, show_table, warn

if TYPE_CHECKING:
    from woodlot_service.client import Client, Metrics, Model
    from woodlot_service.client._results import Subgroup

_MAX_CLASSES_IN_MATRIX = 12
_MAX_IMPORTANCES = 10


@with_client
def metrics(
    client: "Client",
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A model's id or alias, or an evaluation's id.")
    ],
    threshold: Annotated[
        float | None, option("SCORE", "What if rows were positive from this score?")
    ] = None,
    beta: Annotated[
        float | None, option("NUMBER", "How much recall outweighs precision in F-beta.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show how a model did on held-out rows."""
    from woodlot_service.client import RefusedError

    report = client.metrics(model, threshold=threshold, beta=beta)
    warn(report.warnings)
    if as_json:
        show_json(report)
        return
    try:
        trained = client.model(report.id)
    except RefusedError as error:
        if error.code != "model_not_found":
            raise
        trained = None
    show_report(client, report, trained)


class MetricLabels:
    """The labels of a server's metrics, and which of them a summary shows."""

    def __init__(self, client: "Client") -> None:
        self._definitions = client._metric_definitions()

    def label(self, name: str, beta: float | None = None) -> str:
        if name == "f_beta" and beta is not None:
            return f"F{beta:g}"
        definition = self._definitions.get(name)
        return definition.label if definition else vocabulary.title(name)

    def main_metrics(self, report: "Metrics") -> list[str]:
        return self.main_among(report.headline, report.metrics)

    def main_among(self, headline: list[str], present: Collection[str]) -> list[str]:
        """The headline, and then the other main or undescribed metrics that are present."""
        main = [name for name, metric in self._definitions.items() if metric.prominence == "main"]
        undescribed = [name for name in present if name not in self._definitions]
        names = dict.fromkeys([*headline, *main, *undescribed])
        return [name for name in names if name in present]


def show_report(client: "Client", report: "Metrics", model: "Model | None") -> None:
    """Print a report. `model` is None for the report of an evaluation."""
    labels = MetricLabels(client)
    _show_heading(report, model)
    _show_metrics(report, labels)
    show_comparison(report, labels)
    _show_confusion(report)
    _show_classes(report, labels)
    _show_subgroups(report, labels)
    _show_leaderboard(report, labels)
    if model:
        show_importances(model)


def show_comparison(report: "Metrics", labels: MetricLabels) -> None:
    if not (report.against and report.comparison):
        return
    section(f"Against model {report.against.model_id}, on the same {report.against.rows:,} rows")
    show(report.against.reason)
    pairs = {
        name: report.comparison[name]
        for name in labels.main_among(report.headline, report.comparison)
    }
    show_table(
        ["Metric", "This model", "The other", "Difference", "95% interval", "Verdict"],
        (
            [
                labels.label(name, report.beta),
                *map(number, (pair.value, pair.against, pair.difference)),
                interval(pair.interval),
                pair.verdict and pair.verdict.replace("_", " "),
            ]
            for name, pair in pairs.items()
            if name != "f_beta" or report.beta != 1
        ),
        " >>>>",
    )


def show_importances(model: "Model") -> None:
    rows: list[tuple[str, ...]]
    if permutation := model.importance_kinds.permutation:
        title = "Importance: the drop in the held-out score when a column is shuffled"
        header = ["Column", "Drop", "Standard error"]
        rows = [
            (name, f"{each.drop:.4f}", f"{each.standard_error:.4f}")
            for name, each in permutation.columns.items()
        ]
    else:
        title, header = "Importance: each column's fraction of the total", ["Column", "Fraction"]
        rows = [(name, f"{value:.1%}") for name, value in model.importances.items()]
    section(title)
    show_table(header, rows[:_MAX_IMPORTANCES], " >>"[: len(header)])
    if len(rows) > _MAX_IMPORTANCES:
        show(f"and {len(rows) - _MAX_IMPORTANCES} more")


def _show_heading(report: "Metrics", model: "Model | None") -> None:
    if model:
        show(f"Model {model.id}" + (f" ({model.name})" if model.name else ""))
        show(f"Predicts {model.target} ({report.task}), with the algorithm {model.algorithm}")
    else:
        show(f"Evaluation {report.id} ({report.task})")
    if objective := report.objective:
        show(f"Objective: {vocabulary.objective(objective.model_dump())}. {objective.reason or ''}")
    if report.threshold is not None:
        served = report.served_threshold
        what_if = "" if served in (None, report.threshold) else f"; the model uses {served:.4g}"
        rule = f"{report.positive_class} at a score of {report.threshold:.4g} or more"
        show(f"Threshold: {rule}{what_if}")
    if (choice := report.threshold_choice) and (matrix := report.confusion_matrix):
        show(vocabulary.threshold_goal(choice["goal"], report.positive_class, matrix.labels))
    of_folds = (fold.get("threshold") for fold in report.per_fold)
    if note := vocabulary.fold_thresholds(report.threshold, of_folds):
        show(note)
    validation = report.validation.model_dump()
    # An evaluation may be of the training rows, and then has a warning.
    rows = f"held-out rows ({vocabulary.validation(validation)})" if model else "rows"
    show(f"Measured on {validation['rows']:,} {rows}")
    if reason := validation.get("reason"):
        show(f"Why: {reason}")


def _show_metrics(report: "Metrics", labels: MetricLabels) -> None:
    show()
    show_table(
        ["Metric", "Value", "95% interval", "Without features"],
        (
            [
                labels.label(name, report.beta),
                number(report.metrics[name]),
                interval(report.intervals.get(name)),
                number(report.baseline.metrics.get(name)),
            ]
            for name in labels.main_metrics(report)
            if name != "f_beta" or report.beta != 1
        ),
        " >>>",
    )
    if report.task == "multiclass":
        show("ROC AUC, precision, recall and F-scores are means over the classes.")
    if report.objective and "level" in report.objective.params:
        show(vocabulary.quantile_coverage(report.objective.params["level"]))
    if report.within_folds and report.within_folds.get("headline"):
        show(vocabulary.within_folds(report.task))
    leading = report.headline[0]
    by_fold = (fold["metrics"].get(leading) for fold in report.per_fold)
    values = [value for value in by_fold if value is not None]
    if len(values) > 1:
        span = f"{number(min(values))} to {number(max(values))}"
        show(f"Over the folds, {labels.label(leading, report.beta)} ranges from {span}.")


def _show_confusion(report: "Metrics") -> None:
    matrix = report.confusion_matrix
    if matrix is None or len(matrix.labels) > _MAX_CLASSES_IN_MATRIX:
        return
    section("Confusion matrix: actual classes down, predicted ones across")
    rows = zip(matrix.labels, matrix.counts, strict=True)
    show_table(
        ["", *map(str, matrix.labels)],
        ([label, *map(_count, counts)] for label, counts in rows),
        " " + ">" * len(matrix.labels),
    )


def _show_classes(report: "Metrics", labels: MetricLabels) -> None:
    if not report.per_class:
        return
    names = ("precision", "recall", "f1", "roc_auc")
    section("Each class against the rest")
    show_table(
        ["Class", "Rows", *(labels.label(name, report.beta) for name in names)],
        (
            [each.label, _count(each.support), *(number(each.metrics[name]) for name in names)]
            for each in report.per_class
        ),
        " >>>>>",
    )


def _show_subgroups(report: "Metrics", labels: MetricLabels) -> None:
    def table(title: str, kind: str, subgroups: list["Subgroup"], names: list[str]) -> None:
        rates = {
            field: heading
            for field, heading in vocabulary.SUBGROUP_RATES.items()
            if subgroups is not report.by_third
            and any(getattr(each, field) is not None for each in subgroups)
        }
        headings = [text for name in names for text in (labels.label(name), "95% interval")]
        rows = (
            [
                f"({each.kind})" if each.label is None else each.label,
                _count(each.rows),
                *(text for name in names for text in _with_interval(each, name)),
                *(number(getattr(each, field)) for field in rates),
                "few rows" if each.small else "",
            ]
            for each in subgroups
        )
        section(title)
        alignment = " " + ">" * (1 + len(headings) + len(rates))
        show_table([kind, "Rows", *headings, *rates.values(), ""], rows, alignment)

    if deciles := report.by_decile:
        table("Actual against expected, by decile", "Decile", deciles, [*deciles[0].metrics])
    if thirds := report.by_third:
        table("By third of the prediction", "Third", thirds, [*thirds[0].metrics])
    for column, subgroups in (report.slices or {}).items():
        table(f"By {column}", "Subgroup", subgroups, labels.main_metrics(report)[:1])


def _show_leaderboard(report: "Metrics", labels: MetricLabels) -> None:
    if not report.leaderboard:
        return
    section("Leaderboard: the scores that chose the model, so the best is a little optimistic")
    show_table(
        [
            labels.label(report.leaderboard[0].metric, report.beta),
            "Against the best",
            "Verdict",
            "Candidate",
        ],
        (
            [
                number(row.score),
                interval(row.interval),
                row.verdict.replace("_", " "),
                _candidate(row.candidate) + (f": {row.error['message']}" if row.error else ""),
            ]
            for row in report.leaderboard
        ),
        ">>",
    )


def _candidate(candidate: dict[str, Any]) -> str:
    def step(name: str, params: dict[str, Any]) -> str:
        return " ".join([name, *(f"{key}={json.dumps(value)}" for key, value in params.items())])

    steps = [step(candidate["algorithm"], candidate["params"])]
    if objective := candidate.get("objective"):
        steps.append(step(objective["name"], objective["params"]))
    if resampler := candidate.get("resampler"):
        steps.append(step(resampler["name"], resampler["params"]))
    if rotation := candidate.get("rotation"):
        steps.append(rotation)
    return " + ".join(steps)


def _with_interval(subgroup: "Subgroup", name: str) -> tuple[str, str]:
    return number(subgroup.metrics.get(name)), interval(subgroup.intervals.get(name))


def _count(rows: float) -> str:
    """With row weights a count may be a fraction."""
    return f"{rows:,}" if isinstance(rows, int) else number(rows)
