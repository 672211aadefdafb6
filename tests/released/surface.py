"""What programs may rely on: the OpenAPI document, and the names in Python, commands and settings.

`make surface` records additions to both, and refuses to record a breaking change.
"""

import inspect
import json
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import typer
from pydantic import BaseModel

import woodlot
from tests.released.openapi import breaking_changes
from woodlot_service import cli, client
from woodlot_service.app import create_app
from woodlot_service.http.state import Service
from woodlot_service.settings import Settings

OPENAPI = Path(__file__).parents[2] / "docs/openapi.json"
NAMES = Path(__file__).with_name("names.txt")


def public_names():
    """For each class, function or command, its members, arguments or flags."""
    names = {"settings": {f"WOODLOT_{name.upper()}" for name in Settings.model_fields}}
    names |= _commands(typer.main.get_command(cli.app), "$ woodlot")
    for module in (woodlot, client):
        for name in module.__all__:
            names |= _members(getattr(module, name), f"{module.__name__}.{name}")
    return names


def recorded_names():
    lines = (line.partition(":") for line in NAMES.read_text().splitlines())
    return {owner: set(members.split()) for owner, _, members in lines}


def lost_names(old, new):
    gone = [owner for owner in old if owner not in new]
    return gone + [
        f"{owner}: {name}" for owner in old if owner in new for name in old[owner] - new[owner]
    ]


def _commands(command, path):
    flags = {flag for each in command.params for flag in [*each.opts, *each.secondary_opts]}
    names = {path: {flag for flag in flags if flag.startswith("-")}}
    for name, inner in getattr(command, "commands", {}).items():
        names |= _commands(inner, f"{path} {name}")
    return names


def _members(thing, path):
    if inspect.isfunction(thing):
        return {f"{path}()": _arguments(thing)}
    if not inspect.isclass(thing):
        return {path: set()}
    if issubclass(thing, BaseModel):
        return {path: set(thing.model_fields)}
    ours = [base for base in thing.__mro__ if base.__module__.startswith("woodlot")]
    # scikit-learn adds the `set_*_request` methods to each class.
    members = {name for base in ours for name in vars(base) if not name.startswith(("_", "set_"))}
    if hasattr(thing, "get_params"):
        return {path: members - set(thing().get_params()), f"{path}()": _arguments(thing.__init__)}
    names = {path: members}
    for name in members if issubclass(thing, Exception) else [*members, "__init__"]:
        if inspect.isfunction(method := getattr(thing, name)):
            names[f"{path}.{name}()".replace(".__init__", "")] = _arguments(method)
    return names


def _arguments(function):
    """One that can be passed by position has that position after its name."""
    parameters = [
        each for each in inspect.signature(function).parameters.values() if each.name != "self"
    ]
    return {
        each.name + (f"@{position}" if each.kind is each.POSITIONAL_OR_KEYWORD else "")
        for position, each in enumerate(parameters)
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
    }


def _document():
    with tempfile.TemporaryDirectory() as folder:
        service = Service(Settings(data_dir=folder, database_url=None, storage_url=None))
        with closing(service.database):
            return create_app(service).openapi()


def main():
    document, names = _document(), public_names()
    broken = breaking_changes(json.loads(OPENAPI.read_text()), document)
    if broken := broken + lost_names(recorded_names(), names):
        sys.exit("\n".join(["This would break programs written against a release:", *broken]))
    OPENAPI.write_text(json.dumps(document, indent=1) + "\n")
    lines = (" ".join([f"{owner}:", *sorted(names[owner])]) for owner in sorted(names))
    NAMES.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
