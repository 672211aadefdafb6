"""What programs may rely on: the OpenAPI document, and the names in Python, commands and settings.

`make surface` records additions to both, and refuses to record a breaking change.
"""

import inspect
import json
import re
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import typer
from pydantic import BaseModel

import woodlot
import woodlot_service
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
    names["codes"] = _codes()
    names |= _commands(typer.main.get_command(cli.app), "$ woodlot")
    for module in (woodlot, client):
        for name in module.__all__:
            names |= _members(getattr(module, name), f"{module.__name__}.{name}")
    return names


def recorded_names():
    lines = (line.partition(":") for line in NAMES.read_text().splitlines())
    return {owner: set(members.split()) for owner, _, members in lines}


def broken_names(old, new):
    """An argument that must be given has a second entry, which ends in `!`."""
    broken = [f"{owner}: is gone" for owner in old if owner not in new]
    for owner in old.keys() & new.keys():
        lost, added = old[owner] - new[owner], new[owner] - old[owner]
        broken += [f"{owner}: {name} is gone" for name in lost if not name.endswith("!")]
        broken += [f"{owner}: {name[:-1]} is required" for name in added if name.endswith("!")]
    return broken


def _codes():
    """Those of errors and warnings that the source spells out."""
    folders = [Path(package.__file__).parent for package in (woodlot, woodlot_service)]
    source = "".join(path.read_text("utf-8") for folder in folders for path in folder.rglob("*.py"))
    return set(
        re.findall(
            r'(?:InputError|ServiceError|Failure|Notice|warn)\(\s*(?:\d+,\s*)?"([a-z_]+)",', source
        )
    )


def _commands(command, path):
    options = [each for each in command.params if each.param_type_name == "option"]
    arguments = [each for each in command.params if each not in options]
    names = {
        path: {flag for each in options for flag in [*each.opts, *each.secondary_opts]}
        | {f"{each.name}@{position}" for position, each in enumerate(arguments)}
        | {f"{each.name}!" for each in command.params if each.required}
    }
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
    """Each way to pass an argument: `name` by keyword, `name@0` by position."""
    parameters = inspect.signature(function).parameters.values()
    names = set()
    for position, each in enumerate(each for each in parameters if each.name != "self"):
        if each.kind is each.VAR_KEYWORD:
            names.add("**")
        elif not each.name.startswith("_"):
            names |= set() if each.kind is each.POSITIONAL_ONLY else {each.name}
            names |= set() if each.kind is each.KEYWORD_ONLY else {f"{each.name}@{position}"}
            if each.default is each.empty:
                names.add(f"{each.name}!")
    return names


def _document():
    with tempfile.TemporaryDirectory() as folder:
        service = Service(Settings(data_dir=folder, database_url=None, storage_url=None))
        with closing(service.database):
            return create_app(service).openapi()


def main():
    document, names = _document(), public_names()
    broken = breaking_changes(json.loads(OPENAPI.read_text()), document)
    if broken := broken + broken_names(recorded_names(), names):
        sys.exit("\n".join(["This would break programs written against a release:", *broken]))
    OPENAPI.write_text(json.dumps(document, indent=1) + "\n")
    lines = (" ".join([f"{owner}:", *sorted(names[owner])]) for owner in sorted(names))
    NAMES.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
