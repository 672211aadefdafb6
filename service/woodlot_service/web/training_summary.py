"""Describes in plain sentences how a model was trained, as requested or chosen automatically."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from woodlot.evaluation import METRICS
from woodlot.training import describe_catalogue
from woodlot.training.catalogue import ALGORITHMS
from woodlot_service import vocabulary
from woodlot_service.backend import Backend
from woodlot_service.datasets.schemas import Dataset
from woodlot_service.models.schemas import ModelDetail
from woodlot_service.reports.routes import Metrics, ReportedDataset
from woodlot_service.web import lookups
from woodlot_service.web.formats import cell, counted, listed, number, percent, table_title

_CALIBRATIONS = {
    "none": "None: the probabilities are the learner's own.",
    "prior": "The probabilities were corrected for the classes' real frequencies.",
    "sigmoid": "The probabilities were calibrated on held-out rows, with a sigmoid.",
    "isotonic": "The probabilities were calibrated on held-out rows, by isotonic regression.",
    "auto": "With a sigmoid if the chosen learner weights the classes, and otherwise none.",
}
_SAME_ROWS = (
    "The threshold was chosen on those same rows, so new rows may do worse: leave a margin."
)
# These parameters are described under their own topics, not with the other parameters.
_CLASS_WEIGHT, _MONOTONE = "class_weight", "monotone_constraints"
_MOVES = {"increasing": "rise", "decreasing": "fall"}


def training_summary(backend: Backend, model: ModelDetail, report: Metrics) -> dict[str, list[str]]:
    """The sentences, by topic. `report` must be the stored training report, not a what-if."""
    training = _Training.of(backend, model, report)
    topics = {
        "Learner": training.learner(),
        "Objective": training.objective(),
        "Validation": training.validation(),
        "Threshold": training.threshold(),
        "Columns used": [
            f"{listed([each.name for each in model.input_schema if each.name != model.exposure])}."
        ],
        "Columns left out": training.columns_left_out(),
        "Constraints": dict.fromkeys(training.constraints()),
        "Orders": training.orders(),
        "Weights": training.weights(),
        "Resampler": training.resampler(),
        "Calibration": training.calibration(),
        "Time limit": training.time_limit(),
        "Seed and version": training.seed_and_version(),
    }
    return {topic: list(sentences) for topic, sentences in topics.items()}


def training_record(backend: Backend, model: ModelDetail, report: Metrics) -> dict[str, Any]:
    """The summary, with the training table's columns and what each was used for."""
    training = _Training.of(backend, model, report)
    uses = {name: f"Not a feature: {why}" for name, why in training.reasons_left_out().items()}
    uses |= {column.name: "Feature" for column in model.input_schema} | {model.target: "Target"}
    return {
        "summary": training_summary(backend, model, report),
        "report": report,
        "dataset": training.table,
        "is_dataset_deleted": lookups.dataset_if_any(backend, model.dataset_id) is None,
        "uses": uses | ({model.exposure: "Exposure"} if model.exposure else {}),
    }


def threshold_goal(report: Metrics) -> str:
    """What the model's own threshold was chosen for, and what it achieved. Empty with no goal."""
    if report.threshold_choice is None or report.confusion_matrix is None:
        return ""
    goal, matrix = report.threshold_choice.goal, report.confusion_matrix
    labels, positive = list(map(cell, matrix.labels)), cell(report.positive_class)
    at = labels.index(positive)
    tp, fn = matrix.counts[at][at], matrix.counts[at][1 - at]
    fp, tn = matrix.counts[1 - at][at], matrix.counts[1 - at][1 - at]
    recall, precision = percent(report.metrics["recall"]), percent(report.metrics["precision"])
    match goal["method"]:
        case "min_recall":
            result = f"it found {recall}"
        case "min_precision" if tp + fp:
            result = f"{precision} of its flags were right"
        case "alert_rate":
            result = f"it flagged {percent((tp + fp) / (tp + fp + fn + tn))}"
        case "cost":
            cost = goal["false_positive"] * fp + goal["false_negative"] * fn
            result = f"its mistakes cost {number(cost)}"
        case "youden" | "negative_f_beta":
            specificity = percent(report.metrics["tnr"])
            result = f"it found {recall} of “{positive}” and {specificity} of “{labels[1 - at]}”"
        case _ if tp + fp:
            result = f"it found {recall}, and {precision} of its flags were right"
        case _:
            result = "it flagged none"
    aim = vocabulary.threshold_goal(goal, positive, labels)
    achieved = f"{aim} On {_held_out_rows(report)}, {result}."
    # Release 0.1.0 chose each fold's threshold on that fold's training rows.
    of_folds = (fold.threshold for fold in report.per_fold)
    if goal["method"] == "fixed" or vocabulary.fold_thresholds(report.threshold, of_folds):
        return achieved
    return f"{achieved} {_SAME_ROWS}"


def _held_out_rows(report: Metrics) -> str:
    validation = report.validation
    rows = counted(validation.rows, "row")
    if validation.method == "time":
        order = f"by “{validation.column}”" if validation.column else "in the file's order"
        return f"the latest {rows} {order}"
    if validation.method == "group":
        return f"{rows} held out by “{validation.column}”"
    if validation.method == "dataset":
        return f"{rows} of another table"
    return counted(validation.rows, "held-out row")


@dataclass(frozen=True)
class _Training:
    """A method that yields sentences describes one topic."""

    model: ModelDetail
    report: Metrics
    sent_request: Mapping[str, Any]
    """The request as it was sent. `request` is the resolved one, with every default filled in."""
    table: ReportedDataset | Dataset | None
    other_table: Dataset | None

    @classmethod
    def of(cls, backend: Backend, model: ModelDetail, report: Metrics) -> Self:
        return cls(
            model,
            report,
            sent_request=lookups.sent_request(backend, model.id),
            table=report.dataset or lookups.dataset_if_any(backend, model.dataset_id),
            other_table=lookups.dataset_if_any(backend, report.validation.dataset_id),
        )

    @property
    def request(self) -> Mapping[str, Any]:
        return self.model.request

    def learner(self) -> Iterator[str]:
        yield f"{vocabulary.title(self.request['algorithm'])}."
        if candidates := self.report.leaderboard:
            metric = METRICS[candidates[0].metric].label
            yield f"It was the best of {counted(len(candidates), 'candidate')} by {metric}."
        if search := self.request.get("search"):
            yield f"A {search['method']} search tried values of {', '.join(search['space'])}."
        own = dict(self.request["params"])
        if shortfall := self._tree_shortfall():
            del own["n_estimators"]
            yield shortfall
        yield from self._changed_params(self.request["algorithm"], own)
        _, *members = _learners(self.request)
        for name, params in members:
            settings = self._changed_params(name, params)
            yield from (f"In {vocabulary.title(name)}, {setting}" for setting in settings)
        if self.request.get("rotation"):
            yield "The numeric columns were first rotated onto their principal components (PCA)."

    def objective(self) -> Iterator[str]:
        if objective := self.model.objective or self.report.objective:
            yield f"{vocabulary.objective(objective.model_dump())}."
            yield from filter(None, [objective.reason])
        if exposure := self.model.exposure:
            yield f"The model predicts a rate, which each row's “{exposure}” turns into a total."

    def seed_and_version(self) -> Iterator[str]:
        version = self.report.woodlot_version or "0.1.0"
        yield f"The seed was {self.request.get('seed', 0)}. Woodlot {version} trained the model."

    def orders(self) -> Iterator[str]:
        for column, values in self.request.get("orders", {}).items():
            yield f"“{column}” rises in the order {listed(list(map(cell, values)))}."

    def validation(self) -> Iterator[str]:
        validation = self.report.validation
        method = vocabulary.validation(validation.model_dump())
        yield f"Measured on {_held_out_rows(self.report)} ({method})."
        if self.other_table:
            yield f"That table is {table_title(self.other_table)}."
        if self.request["validation"].get("allow_missing"):
            yield "Rows without a time were only trained on."
        if self.request.get("refit") is False:
            yield "The model that was measured is served, with no refit on all rows."

    def threshold(self) -> Iterator[str]:
        if self.model.threshold is None:
            return
        positive = cell(self.model.positive_class)
        yield f"A row is flagged as “{positive}” from {number(self.model.threshold)} up."
        goal = threshold_goal(self.report)
        if not self.sent_request.get("threshold"):
            yield "No goal was asked for" + (", but one class is rare." if goal else ".")
        if goal:
            yield goal

    def columns_left_out(self) -> Iterator[str]:
        names_by_reason: dict[str, list[str]] = {}
        for name, reason in self.reasons_left_out().items():
            names_by_reason.setdefault(reason, []).append(name)
        for reason, names in names_by_reason.items():
            yield f"{listed(names)}: {reason}."

    def reasons_left_out(self) -> dict[str, str]:
        """Without the table, only columns named in the request or a warning are known."""
        reasons = dict.fromkeys(self.request.get("ignore") or [], "left out on request")
        for warning in self.report.warnings:
            if warning["code"] in ("identifier", "text_column") and "column" in warning:
                reasons.setdefault(warning["column"], _why_unused(warning["message"]))
        if self.report.validation.method == "group" and self.report.validation.column:
            reasons.setdefault(self.report.validation.column, "names the groups that are held out")
        if self.request.get("weight"):
            reasons[self.request["weight"]] = "holds the weights"
        for column in self.table.columns if self.table else []:
            reasons.setdefault(column.name, "not among the columns that were asked for")
        used = {self.model.target, *(column.name for column in self.model.input_schema)}
        return {name: reason for name, reason in reasons.items() if name not in used}

    def constraints(self) -> Iterator[str]:
        subject = "The prediction"
        if self.model.task == "binary":
            subject = f"The chance of “{cell(self.model.positive_class)}”"
        for column, way in self.request.get("monotone", {}).items():
            yield f"{subject} may only {_MOVES[way]} as “{column}” rises."
        for name, params in _learners(self.request):
            owner = "" if params is self.request["params"] else f" in {vocabulary.title(name)}"
            directions = params.get(_MONOTONE) or {}
            if isinstance(directions, list):
                directions = dict(zip(self.request["features"], directions, strict=False))
            for column, direction in directions.items():
                if direction:
                    way = "rise" if direction > 0 else "fall"
                    yield f"{subject}{owner} may only {way} as “{column}” rises."

    def weights(self) -> Iterator[str]:
        if column := self.request.get("weight"):
            yield f"Rows are weighted by “{column}”, in the fit and in the metrics."
        for _, params in _learners(self.request):
            weights = params.get(_CLASS_WEIGHT)
            if isinstance(weights, dict):
                for label, weight in weights.items():
                    yield f"In the fit, a row that is “{label}” weighs {number(weight)}."
            elif weights:
                yield "In the fit, every class has the same total weight."

    def resampler(self) -> Iterator[str]:
        if resampler := self.request.get("resampler"):
            yield f"{vocabulary.title(resampler['name'])}, on the training rows only."
            yield from self._changed_params(resampler["name"], resampler["params"])

    def calibration(self) -> Iterator[str]:
        if self.model.task != "regression":
            method = self.request["calibration"]
            # After a comparison of candidates, the request still says `auto`.
            yield _CALIBRATIONS["sigmoid" if method == "auto" and self.model.resampler else method]

    def time_limit(self) -> Iterator[str]:
        outcome = "which cut the training short" if self._was_cut_short else "which was enough"
        yield f"{counted(self.request['time_limit'], 'second')}, {outcome}."

    @property
    def _was_cut_short(self) -> bool:
        return any(each["code"] == "time_limit_reached" for each in self.report.warnings)

    def _tree_shortfall(self) -> str:
        """Empty unless the model has fewer trees than `n_estimators` asked for."""
        asked, n_trees = self.request["params"].get("n_estimators"), self.model.trees
        if not asked or not n_trees:
            return ""
        learner = ALGORITHMS[self.request["algorithm"]].classifier
        per_round = learner._trees_per_round(len(self.model.classes or ()))
        if n_trees >= asked * per_round:
            return ""
        size = counted(n_trees, "tree")
        if per_round > 1:
            size = f"{counted(n_trees // per_round, 'round')} ({size})"
        cause = "The time limit was reached" if self._was_cut_short else "It stopped early"
        return f"It has {size}, though n_estimators asked for {number(asked)}. {cause}."

    def _changed_params(self, name: str, params: Mapping[str, Any]) -> Iterator[str]:
        """A sentence for each parameter that differs from its default."""
        catalogue = describe_catalogue()
        (item,) = (
            each for each in catalogue.algorithms + catalogue.resamplers if each.name == name
        )
        is_regression = self.model.task == "regression"
        schemas = (is_regression and item.regression_parameters) or item.parameters
        for setting, value in params.items():
            schema = schemas.get(setting, {})
            if value == schema.get("default") or setting in (_CLASS_WEIGHT, _MONOTONE, "objective"):
                continue
            members = [vocabulary.title(each["algorithm"]) for each in _members(value)]
            shown = ", ".join(members) or cell(value) or "null"
            # Only the first clause is kept, because the rest describes other values.
            about = re.split(r"[.;:](?: |$)", schema.get("description", ""))[0]
            meaning = f" ({about[0].lower()}{about[1:]})" if about else ""
            yield f"{setting} = {shown}{meaning}."


def _learners(choice: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """A learner's name and parameters, and those of each learner within it."""
    yield choice["algorithm"], choice["params"]
    for value in choice["params"].values():
        for member in _members(value):
            yield from _learners(member)


def _members(value: Any) -> list[Mapping[str, Any]]:
    """The nested learners in a parameter's value."""
    entries = value if isinstance(value, list) else [value]
    return [
        each for each in entries if isinstance(each, dict) and each.get("algorithm") in ALGORITHMS
    ]


def _why_unused(warning: str) -> str:
    if "identifies the groups" in warning:
        return "identifies the groups that are held out"
    if "like a key" in warning:
        return "differs in nearly every row, like a key"
    if "from disk" in warning:
        return "text in a table too large for memory"
    return "read as an ID or free text"
