"""The progress bar appears for a person, and never in a log."""

import io
import sys

import pytest

from tests.learners.factories import make
from tests.tables import numeric_table
from woodlot.learners import progress

X, Y, _ = numeric_table("binary", 60)


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


def printed(monkeypatch, stream, name="ExtremeBoostingClassifier", is_long=True, **arguments):
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 1e-9 if is_long else 1e9)
    make(name, 5).fit(X, Y, **arguments)
    return sys.stderr.getvalue()


@pytest.mark.parametrize("name", ["ExtremeBoostingClassifier", "RandomForestRegressor"])
@pytest.mark.parametrize("stream", [Terminal, Notebook])
def test_a_long_fit_redraws_one_line(monkeypatch, stream, name):
    _, first, *_, last = printed(monkeypatch, stream, name).split("\r")
    assert (first.startswith(name), "100%" in first, "\n" in first) == (True, False, False)
    assert ("100%" in last, last[-1]) == (True, "\n")


def test_it_stays_away_from_logs_and_short_fits(monkeypatch):
    assert printed(monkeypatch, io.StringIO) == ""
    assert printed(monkeypatch, Terminal, is_long=False) == ""


def test_verbose_forces_or_hides_it(monkeypatch):
    assert printed(monkeypatch, Terminal, verbose=False) == ""
    assert printed(monkeypatch, Terminal, verbose=-1) == ""
    forced = printed(monkeypatch, io.StringIO, is_long=False, verbose=True)
    assert (forced.count("%"), "\r" in forced) == (1, False)
