"""`woodlot train`, and the short forms in which it takes a request's nested fields."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from woodlot_service.cli.connection import with_client
from woodlot_service.cli.jobs import follow_or_cancel
from woodlot_service.cli.metrics import show_report
from woodlot_service.cli.options import (
    FAILED,
    INTERRUPTED,
    AsJson,
    ExpectedModelId,
    Force,
    Note,
    NoWait,
    TableFile,
    listed,
    option,
    stop,
)
from woodlot_service.cli.output import show, show_json, tell, warn
from woodlot_service.vocabulary import ALIAS_NAME, ALIAS_RULE

if TYPE_CHECKING:
    from woodlot_service.client import Client, Job

_Text = str | None
_Texts = list[str] | None

_MAIN_FIELDS = {
    "validation": {
        "holdout": "test_size",
        "kfold": "folds",
        "group": "column",
        "time": "column",
        "dataset": "dataset_id",
    },
    "threshold": {"f_beta": "beta"}
    | dict.fromkeys(["fixed", "min_recall", "min_precision", "alert_rate"], "value"),
    "objective": {"quantile": "level", "tweedie": "power"},
}
"""For each method, the field that `METHOD=VALUE` sets."""
_PYTHON_LITERALS = {"True": True, "False": False, "None": None}


@with_client
def train(
    client: "Client",
    reading: dict[str, Any],
    file: TableFile,
    target: Annotated[str, option("COLUMN", "The column to predict.")],
    alias: Annotated[
        _Text, option("NAME", "Point this alias at the model, to use as its id.")
    ] = None,
    force: Force = False,
    expected_model_id: ExpectedModelId = None,
    note: Note = None,
    no_wait: NoWait = False,
    as_json: AsJson = False,
    task: Annotated[_Text, option("TASK", "binary, multiclass or regression.", "--task")] = None,
    positive_class: Annotated[_Text, option("LABEL", "The class that is scored.")] = None,
    ignore: Annotated[_Texts, option("A,B", "Columns not to learn from.")] = None,
    features: Annotated[_Texts, option("A,B", "The only columns to learn from.")] = None,
    objective: Annotated[
        _Text, option("LOSS", "For regression: poisson, gamma, tweedie=1.5, quantile=0.9, ...")
    ] = None,
    exposure: Annotated[
        _Text, option("COLUMN", "Amounts that the target grows with, such as years insured.")
    ] = None,
    monotone: Annotated[
        _Texts, option("COLUMN=DIRECTION", "increasing or decreasing. Repeatable.")
    ] = None,
    orders: Annotated[
        _Texts, option("COLUMN=A,B,C", "A category's values, lowest first. Repeatable.")
    ] = None,
    notes: Annotated[
        _Text, option("TEXT", "Shown on the model and in its report.", "--notes")
    ] = None,
    algorithm: Annotated[
        _Text, option("NAME", "auto by default; or random_forest, extreme_boosting, ...")
    ] = None,
    param: Annotated[
        _Texts, option("NAME=VALUE", "A parameter, such as max_depth=6. Repeatable.")
    ] = None,
    resampler: Annotated[_Text, option("NAME", "smote, random_under, ...")] = None,
    time_limit: Annotated[
        float | None, option("SECONDS", "A budget for search and boosting.")
    ] = None,
    validation: Annotated[
        _Text,
        option("METHOD", "kfold=10, holdout=0.2, group=COLUMN, time=COLUMN or oob."),
    ] = None,
    threshold: Annotated[
        _Text, option("GOAL", "0.3, min_recall=0.9, min_precision=0.5, f_beta=2, ...")
    ] = None,
    slices: Annotated[_Texts, option("A,B", "Columns to break the metrics down by.")] = None,
    settings: Annotated[
        _Texts,
        option("FIELD=VALUE", "Any field of POST /train, such as seed=7. Repeatable.", "--set"),
    ] = None,
    types: Annotated[_Texts, option("COLUMN=TYPE", "Such as zip=category.")] = None,
) -> None:
    """Train a model on a table, and show its report. Ctrl-C cancels the job."""
    if alias is not None and (no_wait or not ALIAS_NAME.fullmatch(alias)):
        problem = "there is no model to name yet with --no-wait" if no_wait else ALIAS_RULE
        raise typer.BadParameter(problem, param_hint="--alias")
    switch: dict[str, Any] = {"force": force, "expected_model_id": expected_model_id, "note": note}
    if alias is None and any(switch.values()):
        problem = "--force, --expected-model-id and --note are about an alias, so name one"
        raise typer.BadParameter(problem, param_hint="--alias")
    fields: dict[str, Any] = reading | {
        "types": _by_column(listed(types), "--types"),
        "target": target,
        "task": task,
        "positive_class": positive_class,
        "ignore": listed(ignore),
        "features": listed(features),
        "objective": _objective_field(objective),
        "exposure": exposure,
        "monotone": _by_column(listed(monotone), "--monotone"),
        "orders": _orders_field(orders),
        "notes": notes,
        "algorithm": algorithm,
        "resampler": resampler and {"name": resampler},
        "time_limit": time_limit,
        "validation": method_field("validation", validation),
        "threshold": method_field("threshold", threshold),
        "slices": listed(slices),
    }
    fields = _with_settings(fields, param, settings) | {"wait": False}
    try:
        job = client.train(file, **fields)
    except KeyboardInterrupt:
        stop(INTERRUPTED, "if the file had arrived, `woodlot jobs` lists a job to cancel")
    if no_wait:
        warn(job.warnings)
        show_json(job) if as_json else show(job.id)
        return
    job = follow_or_cancel(client, job)
    alias_error = _promote(client, job.id, alias, switch) if alias else None
    _report(client, job, as_json)
    if alias_error:
        stop(FAILED, alias_error)
    if not as_json:
        tell("")
        tell(f"To score a file: woodlot predict {alias or job.id} FILE -o scored.csv")


def _promote(client: "Client", model_id: str, alias: str, switch: dict[str, Any]) -> str | None:
    """Move the alias. An error is returned instead of raised, so the report is still shown."""
    from woodlot_service.client import RefusedError

    try:
        warn(client.promote(model_id, alias, **switch).warnings)
    except RefusedError as error:
        flag = " --force" if error.code == "incompatible_model" else ""
        return (
            f"the model {model_id} is stored, but the alias was not moved: {error}. "
            f"To move it without training again: woodlot models promote {model_id} {alias}{flag}"
        )
    return None


def _report(client: "Client", job: "Job", as_json: bool) -> None:
    report = client.metrics(job.id)
    warn(warning for warning in report.warnings if warning not in job.warnings)
    if as_json:
        show_json(report)
    else:
        tell("")
        show_report(client, report, client.model(job.id))


def method_field(field: str, text: str | None) -> dict[str, Any] | None:
    """Parse `METHOD`, `METHOD=VALUE`, a JSON object, or a number as a fixed threshold."""
    if text is None:
        return None
    value = _parse_value(text)
    if isinstance(value, dict):
        return value
    if field == "threshold" and isinstance(value, int | float):
        return {"method": "fixed", "value": value}
    method, has_value, given = text.partition("=")
    if not has_value:
        return {"method": method}
    main = _MAIN_FIELDS[field].get(method)
    if main is None:
        raise typer.BadParameter(
            f"only {', '.join(_MAIN_FIELDS[field])} take a value; give other fields with "
            f"--set {field}.NAME=VALUE",
            param_hint=f"--{field}",
        )
    return {
        "method": method,
        main: given if main in ("column", "dataset_id") else _parse_value(given),
    }


def _objective_field(text: str | None) -> dict[str, Any] | None:
    """Parse `NAME`, `NAME=VALUE` or a JSON object."""
    fields = method_field("objective", text)
    if fields is None or "method" not in fields:
        return fields
    return {"name": fields.pop("method"), "params": fields}


def _by_column(texts: list[str] | None, option: str) -> dict[str, str] | None:
    # A column's name may hold an equals sign, and a type or a direction cannot.
    return dict(_checked(text.rpartition("="), option) for text in texts or ()) or None


def _orders_field(texts: list[str] | None) -> dict[str, list[str]] | None:
    pairs = (_checked(text.partition("="), "--orders") for text in texts or ())
    return {name: listed(values.splitlines()) or [] for name, values in pairs} or None


def _with_settings(
    fields: dict[str, Any], params: list[str] | None, settings: list[str] | None
) -> dict[str, Any]:
    """Apply each `--param` and `--set` to the fields. A dotted name sets a nested field."""
    in_params = [(f"params.{name}", value) for name, value in _pairs(params, "--param")]
    for path, value in [*in_params, *_pairs(settings, "--set")]:
        *outer, name = _split_path(path)
        place = fields
        for step in outer:
            if place.get(step) is None:
                place[step] = {}
            place = place[step]
            if not isinstance(place, dict):
                raise typer.BadParameter(f"{step!r} has no fields, so {path!r} cannot be set")
        place[name] = value
    return fields


def _split_path(path: str) -> list[str]:
    """Split a dotted path. Column names, and the keys of `search.space`, may contain dots."""
    for holder in ("search.space.", "types.", "monotone.", "orders."):
        if path.startswith(holder):
            return path.split(".", holder.count("."))
    return path.split(".")


def _pairs(texts: list[str] | None, option: str) -> Iterator[tuple[str, Any]]:
    for text in texts or ():
        name, value = _checked(text.partition("="), option)
        yield name, _parse_value(value)


def _checked(parts: tuple[str, str, str], option: str) -> tuple[str, str]:
    name, sign, value = parts
    if not (name and sign and value):
        raise typer.BadParameter(f"write {''.join(parts)!r} as NAME=VALUE", param_hint=option)
    return name, value


def _parse_value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return _PYTHON_LITERALS.get(text, text)
