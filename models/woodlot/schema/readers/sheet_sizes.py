"""Measures a workbook's sheets as their XML streams by.

calamine allocates the whole rectangle around a sheet's values, and a copy of a shared text for
each cell that uses it, so a file of a few kilobytes can ask for gigabytes. It also reads a date
that is a negative number of days as midnight, so such numbers are noted on the way.
"""

import re
from array import array
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from xml.parsers import expat
from zipfile import ZipFile

WORKBOOK_PART = "xl/workbook.xml"
_REFERENCE = re.compile(r"([A-Za-z]{1,6})([0-9]{1,10})")


@dataclass
class SheetSize:
    """Rows and columns count from A1 to the last that holds a value."""

    rows: int = 0
    columns: int = 0
    values: int = 0
    shared_bytes: int = 0
    longest_shared: int = 0
    filled_rows: int = 0
    negatives: "array[float]" = field(default_factory=lambda: array("d"))
    """The row, column and value of each negative number that has a format, end to end."""
    counts_from_1904: bool = False


def measure_sheets(archive: ZipFile) -> dict[str, SheetSize]:
    """Each sheet's size by its name, in the workbook's order."""
    parts = {name.lower(): name for name in archive.namelist()}
    targets, sheets, properties = {}, {}, {}

    def note(tag: str, attributes: dict[str, str]) -> None:
        named = {name.rpartition(":")[2]: value for name, value in attributes.items()}
        if tag == "Relationship":
            target = named["Target"].lower().removeprefix("/").removeprefix("xl/")
            targets[named["Id"]] = f"xl/{target}"
        elif tag == "sheet":
            sheets[named["name"]] = named["id"]
        elif tag == "workbookPr":
            properties.update(named)

    for part in (WORKBOOK_PART, "xl/_rels/workbook.xml.rels"):
        _stream(archive, parts[part], note)
    lengths = _shared_lengths(archive, parts.get("xl/sharedstrings.xml"))
    meters = {part: _Meter(lengths) for part in map(targets.get, sheets.values()) if part in parts}
    for part, meter in meters.items():
        _stream(archive, parts[part], meter.on_start, meter.on_text)
        meter.end_number()
        meter.size.counts_from_1904 = properties.get("date1904") in ("1", "true")
    found = {name: meters.get(targets.get(key, "")) for name, key in sheets.items()}
    return {name: meter.size for name, meter in found.items() if meter}


def _stream(
    archive: ZipFile,
    part: str,
    on_start: Callable[[str, dict[str, str]], None],
    on_text: Callable[[str], None] | None = None,
) -> None:
    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler = lambda tag, fields: on_start(tag.rpartition(":")[2], fields)
    parser.CharacterDataHandler = on_text
    with archive.open(part) as xml:
        while block := xml.read(2**20):
            parser.Parse(block)
    parser.Parse(b"", True)


def _shared_lengths(archive: ZipFile, part: str | None) -> list[int]:
    lengths: list[int] = []

    def on_start(tag: str, attributes: dict[str, str]) -> None:
        if tag == "si":
            lengths.append(0)

    def on_text(text: str) -> None:
        if lengths:
            lengths[-1] += len(text.encode())

    if part is not None:
        _stream(archive, part, on_start, on_text)
    return lengths


class _Meter:
    """A row or a cell without a reference follows the one before it."""

    def __init__(self, shared_lengths: list[int]) -> None:
        self.size = SheetSize()
        self._shared_lengths = shared_lengths
        self._row = self._column = 0
        self._is_shared = self._has_format = False
        self._number: str | None = None

    def on_start(self, tag: str, attributes: dict[str, str]) -> None:
        if self._number is not None:
            self.end_number()
        if tag == "c":
            self._has_format = "s" in attributes and attributes.get("t", "n") == "n"
            self._is_shared = attributes.get("t") == "s"
            self._column += 1
            if "r" in attributes:
                reference = _REFERENCE.fullmatch(attributes["r"])
                if reference is None:
                    raise ValueError("a cell has no valid reference")
                self._column, self._row = _column_number(reference[1]), int(reference[2])
        elif tag in ("v", "is"):
            size = self.size
            self._number = "" if self._has_format else None
            size.values += 1
            size.filled_rows += self._row > size.rows
            size.rows, size.columns = max(size.rows, self._row), max(size.columns, self._column)
        elif tag == "row":
            self._row, self._column = int(attributes.get("r", self._row + 1)), 0

    def end_number(self) -> None:
        if self._number and self._number.startswith("-"):
            with suppress(ValueError):  # calamine judges what is no number.
                self.size.negatives.extend((self._row, self._column, float(self._number)))
        self._number = None

    def on_text(self, text: str) -> None:
        if self._number is not None:
            self._number += text
        elif self._is_shared and text.strip().isdecimal():
            length = self._shared_lengths[int(text)]
            self.size.shared_bytes += length
            self.size.longest_shared = max(self.size.longest_shared, length)


@lru_cache(2**14)
def _column_number(letters: str) -> int:
    digits = reversed(letters.upper())
    return int(sum((ord(letter) - ord("A") + 1) * 26**place for place, letter in enumerate(digits)))
