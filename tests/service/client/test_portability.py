"""The library, the client and the commands, in a process that has only what Windows has."""

import os
import subprocess
import sys

LIKE_WINDOWS = """
import errno, os, signal, sys
import fcntl, psutil, subprocess  # psutil and subprocess choose their own calls for each system.

def fsync(descriptor, flags=fcntl.fcntl, get=fcntl.F_GETFL, sync=os.fsync):
    if flags(descriptor, get) & os.O_ACCMODE == os.O_RDONLY:
        raise OSError(errno.EBADF, "Bad file descriptor")
    sync(descriptor)

os.fsync = fsync
sys.modules.update(dict.fromkeys(["fcntl", "resource", "pwd", "grp", "termios"]))
del signal.SIGKILL, os.O_DIRECTORY, os.pread, os.preadv, os.pwrite
"""
COMMANDS = """
from woodlot_service.cli import app

def woodlot(*arguments):
    return app(list(arguments), standalone_mode=False)
"""


def run(program, folder, **variables):
    return subprocess.run(
        [sys.executable, "-c", LIKE_WINDOWS + COMMANDS + program],
        cwd=folder,
        env=os.environ | {"PYTHONIOENCODING": "cp1252"} | variables,
        capture_output=True,
        encoding="cp1252",
    )


def test_the_commands_the_client_and_the_library_work(server, table):
    program = """
from woodlot_service.client import Client

os.rename("customers.csv", "Łódź.csv")
assert not woodlot("train", "Łódź.csv", "--target=left", "--algorithm=linear")
model_id = next(each.id for each in Client().models() if each.name == "Łódź.csv")
assert not woodlot("models")
assert not woodlot("predict", model_id, "Łódź.csv", "--output=scores.csv")
Client().download_model(model_id, "served.woodlot")
Client().delete_model(model_id)

import numpy, woodlot as library

X = numpy.random.default_rng(0).normal(size=(60, 2))
X, y = library.SMOTE().fit_resample(X, X[:, 0] > 0.5)
library.save(library.RandomForestClassifier(3).fit(X, y), "own.woodlot")
library.load("own.woodlot").predict(X)
library.load("served.woodlot")
"""
    result = run(program, table.parent, WOODLOT_URL=server.url)

    assert result.returncode == 0, result.stderr
    assert r"\u0141ód\u017a" in result.stdout
    assert len((table.parent / "scores.csv").read_text().splitlines()) == 301


def test_the_service_names_the_systems_that_it_needs(tmp_path):
    program = 'print([woodlot(*each.split()) for each in ("serve", "worker", "backup to.zip")])'

    result = run(program, tmp_path)

    assert result.stdout.strip() == "[1, 1, 1]", result.stderr
    assert result.stderr.count("the service needs Linux, macOS or Docker") == 3
