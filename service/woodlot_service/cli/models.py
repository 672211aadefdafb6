"""`woodlot models`, which also manages aliases."""

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from woodlot_service import vocabulary
from woodlot_service.cli.connection import with_client
from woodlot_service.cli.metrics import MetricLabels, show_importances
from woodlot_service.cli.options import (
    AsJson,
    ExpectedModelId,
    Force,
    Limit,
    ListingGroup,
    ModelName,
    Name,
    Note,
    Notes,
    listed,
    newest,
    option,
)
from woodlot_service.cli.output import (
    local_time,
    number,
    show,
    show_fields,
    show_json,
    show_table,
    tell,
    warn,
)
from woodlot_service.cli.train import method_field

if TYPE_CHECKING:
    from woodlot_service.client import Alias, Client, ModelSummary

app = typer.Typer(cls=ListingGroup, help="List models, or show, name, copy or delete one.")

_AliasName = Annotated[str, typer.Argument(metavar="ALIAS", help="A name for a model.")]


@app.command("list")
@with_client
def list_models(client: "Client", limit: Limit = 20, as_json: AsJson = False) -> None:
    """List models. This is the default."""
    models = newest(client.models(), limit)
    if as_json:
        show_json(models)
        return
    aliases = _aliases_by_model(client)
    labels = MetricLabels(client)
    headlines = {each.id: _headline(client, each, labels) for each in models}
    show_table(
        ["Id", "Aliases", "Target", "Algorithm", "On held-out rows", "Created", "Name"],
        (
            [
                each.id,
                ", ".join(aliases[each.id]),
                each.target,
                " + ".join(filter(None, [each.algorithm, each.resampler])),
                headlines[each.id],
                local_time(each.created_at),
                each.name,
            ]
            for each in models
        ),
    )


@app.command("show")
@with_client
def show_model(client: "Client", model: ModelName, as_json: AsJson = False) -> None:
    """Show what a model predicts, and the columns that it needs."""
    found = client.model(model)
    warn(found.warnings)
    if as_json:
        show_json(found)
        return
    aliases = _aliases_by_model(client)
    show_fields(
        {
            "Model": found.id,
            "Name": found.name,
            "Notes": found.notes,
            "Aliases": ", ".join(aliases[found.id]),
            "Copy of": found.copy_of,
            "Created": local_time(found.created_at),
            "Algorithm": found.algorithm,
            "Target": f"{found.target} ({found.task})",
            "Objective": found.objective and vocabulary.objective(found.objective),
            "Exposure": found.exposure,
            "Classes": ", ".join(map(str, found.classes or ())),
            "Positive class": found.positive_class,
            "Threshold": found.threshold,
            "Size": f"{found.size_bytes:,} bytes",
        }
    )
    show()
    show_table(["Input", "Type"], ([column.name, column.type] for column in found.input_schema))
    show_importances(found)


@app.command()
@with_client
def effects(
    client: "Client",
    model: ModelName,
    column: Annotated[str, typer.Argument(metavar="COLUMN", help="One of the model's features.")],
    as_json: AsJson = False,
) -> None:
    """Show the mean score or prediction at each value of a column: its partial dependence."""
    curve = client.effects(model, column)
    if as_json:
        show_json(curve)
        return
    titles = [f"Mean chance of {label}" for label in curve.classes or ()] or ["Mean"]
    rows = [each if isinstance(each, list) else [each] for each in curve.means]
    if curve.rates is not None:
        titles.append("Per unit of exposure")
        rows = [[*row, rate] for row, rate in zip(rows, curve.rates, strict=True)]
    lines = ([str(value), *map(number, row)] for value, row in zip(curve.values, rows, strict=True))
    show_table([column, *titles], lines)


@app.command()
@with_client
def update(
    client: "Client",
    model: ModelName,
    name: Name = None,
    notes: Notes = None,
    as_json: AsJson = False,
) -> None:
    """Change a model's name or notes. An empty text clears one."""
    given = {"name": name, "notes": notes}
    changes = {field: text or None for field, text in given.items() if text is not None}
    if not changes:
        raise typer.BadParameter("give --name, --notes or both")
    changed = client.update_model(model, **changes)
    show_json(changed) if as_json else tell(f"Changed the model {changed.id}")


@app.command()
@with_client
def copy(
    client: "Client",
    model: ModelName,
    threshold: Annotated[str, option("GOAL", "0.3, min_recall=0.9, f_beta=2, youden, ...")],
    name: Name = None,
    notes: Notes = None,
    as_json: AsJson = False,
) -> None:
    """Store a model again at another threshold, without training, and print the copy's id."""
    goal = method_field("threshold", threshold)
    assert goal is not None
    made = client.copy_model(model, goal, name=name, notes=notes)
    warn(made.warnings)
    show_json(made) if as_json else show(made.id)


@app.command()
@with_client
def promote(
    client: "Client",
    model: ModelName,
    alias: _AliasName,
    force: Force = False,
    expected_model_id: ExpectedModelId = None,
    note: Note = None,
    as_json: AsJson = False,
) -> None:
    """Point an alias at a model."""
    moved = client.promote(
        model, alias, force=force, expected_model_id=expected_model_id, note=note
    )
    _show_alias(moved, as_json)


@app.command()
@with_client
def rollback(
    client: "Client",
    alias: _AliasName,
    expected_model_id: ExpectedModelId = None,
    note: Note = None,
    as_json: AsJson = False,
) -> None:
    """Return an alias to its previous model."""
    moved = client.rollback(alias, expected_model_id=expected_model_id, note=note)
    _show_alias(moved, as_json)


@app.command()
@with_client
def history(client: "Client", alias: _AliasName, as_json: AsJson = False) -> None:
    """List an alias's switches, newest first."""
    switches = client.alias(alias).history
    rows = ([each.model_id, each.action, local_time(each.at), each.note] for each in switches)
    show_json(switches) if as_json else show_table(["Model", "Action", "When", "Note"], rows)


@app.command()
@with_client
def unalias(client: "Client", alias: _AliasName) -> None:
    """Delete an alias. Its models stay."""
    client.delete_alias(alias)
    tell(f"Deleted the alias {alias}")


@app.command()
@with_client
def download(
    client: "Client",
    model: ModelName,
    output: Annotated[Path, option("FILE", "NAME.woodlot, or NAME.onnx.", "--output", "-o")],
) -> None:
    """Save a model as a file."""
    client.download_model(model, output)
    tell(f"Wrote {output}")


@app.command("import")
@with_client
def import_model(
    client: "Client",
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE",
            exists=True,
            dir_okay=False,
            help="An archive, LightGBM's text format, or XGBoost's JSON or UBJSON.",
        ),
    ],
    name: Name = None,
    notes: Notes = None,
    target: Annotated[str | None, option("COLUMN", "The target's name.", "--target")] = None,
    classes: Annotated[str | None, option("A,B", "The labels of the classes 0, 1, ...")] = None,
    positive_class: Annotated[str | None, option("LABEL", "By default the second.")] = None,
    columns: Annotated[list[str] | None, option("A,B", "The features' names, in order.")] = None,
    categories: Annotated[
        list[str] | None, option("COLUMN=A,B", "The categories of a column's codes 0, 1, ...")
    ] = None,
    missing: Annotated[float | None, option("NUMBER", "XGBoost's `missing`, if not NaN.")] = None,
    iterations: Annotated[int | None, option("N", "How many boosting rounds to keep.")] = None,
    as_json: AsJson = False,
) -> None:
    """Store a downloaded model, or one from LightGBM or XGBoost, and print its new id."""
    pairs = (text.partition("=") for text in categories or [])
    names = {column: listed([values]) for column, _, values in pairs}
    imported = client.import_model(
        file,
        name=name,
        notes=notes,
        target=target,
        classes=classes,
        positive_class=positive_class,
        columns=listed(columns),
        categories=names or None,
        missing=missing,
        iterations=iterations,
    )
    warn(imported.warnings)
    show_json(imported) if as_json else show(imported.id)


@app.command()
@with_client
def delete(client: "Client", model: ModelName) -> None:
    """Delete a model and its report."""
    client.delete_model(model)
    tell(f"Deleted the model {model}")


def _aliases_by_model(client: "Client") -> defaultdict[str, list[str]]:
    names = defaultdict(list)
    for alias in client.aliases():
        names[alias.model_id].append(alias.name)
    return names


def _headline(client: "Client", model: "ModelSummary", labels: MetricLabels) -> str:
    """A model's first headline metric, as in the web pages' list of models."""
    from woodlot_service.client import RefusedError

    try:
        report = client.metrics(model.id)
    except RefusedError as error:
        if error.status != 404:
            raise
        return ""  # It was imported, or has just been deleted.
    name = labels.main_metrics(report)[0]
    return f"{labels.label(name)} {number(report.metrics[name])}"


def _show_alias(alias: "Alias", as_json: bool) -> None:
    warn(alias.warnings)
    show_json(alias) if as_json else show(f"{alias.name} is now {alias.model_id}")
