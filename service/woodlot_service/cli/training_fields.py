"""Reads the short forms in which `woodlot train` takes a request's nested fields."""

import json
from collections.abc import Iterator
from typing import Any

import typer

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
}
_PYTHON_WORDS = {"True": True, "False": False, "None": None}


def method_field(field: str, text: str | None) -> dict[str, Any] | None:
    """`METHOD`, `METHOD=VALUE` for its main field, or a number as a fixed threshold."""
    if text is None:
        return None
    value = _value(text)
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
    return {"method": method, main: given if main in ("column", "dataset_id") else _value(given)}


def column_types(texts: list[str] | None) -> dict[str, str] | None:
    # A column's name may hold an equals sign, and a type cannot.
    pairs = (_checked(text.rpartition("="), "--types") for text in texts or ())
    return dict(pairs) or None


def with_settings(
    fields: dict[str, Any], params: list[str] | None, settings: list[str] | None
) -> dict[str, Any]:
    """The fields with each `--param` and `--set`, in whose names a dot reaches inside."""
    in_params = [(f"params.{name}", value) for name, value in _pairs(params, "--param")]
    for path, value in [*in_params, *_pairs(settings, "--set")]:
        *outer, name = _steps(path)
        place = fields
        for step in outer:
            if place.get(step) is None:
                place[step] = {}
            place = place[step]
            if not isinstance(place, dict):
                raise typer.BadParameter(f"{step!r} has no fields, so {path!r} cannot be set")
        place[name] = value
    return fields


def _steps(path: str) -> list[str]:
    """The keys of a search's space and of `types` may have dots of their own."""
    for holder in ("search.space.", "types."):
        if path.startswith(holder):
            return path.split(".", holder.count("."))
    return path.split(".")


def _pairs(texts: list[str] | None, option: str) -> Iterator[tuple[str, Any]]:
    for text in texts or ():
        name, value = _checked(text.partition("="), option)
        yield name, _value(value)


def _checked(parts: tuple[str, str, str], option: str) -> tuple[str, str]:
    name, sign, value = parts
    if not (name and sign and value):
        raise typer.BadParameter(f"write {''.join(parts)!r} as NAME=VALUE", param_hint=option)
    return name, value


def _value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return _PYTHON_WORDS.get(text, text)
