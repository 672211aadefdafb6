"""How delimited text parts its cells, and the rewriting of two dialects as ordinary CSV."""

import re
from collections import Counter

from woodlot.base.limits import Limits
from woodlot.base.warnings import (
    WarningItem,
    warn,
)
from woodlot.schema.moments import match_datetime
from woodlot.schema.numerals import is_number
from woodlot.schema.readers import layout
from woodlot.schema.readers.content import LINE_END, Content, blocks, holds, spooled

_DELIMITERS = ",;\t|"
_SAMPLE_BYTES = 2**15
_QUOTED = re.compile(r'(?<![^\n,;\t| ])"(?:[^"]|"")*+"')
_TOKEN = re.compile(r'"(?:[^"]|"")*"|[^ \t]+')
_QUOTED_OR_SPACES = re.compile(rb'("[^"\r\n]*")|[ \t]+')
_PADDING = re.compile(rb"(?m)^[ \t]+|[ \t]+(?=\r|$)")
_MOST_LINES = 0.8


def find_delimiter(data: Content) -> str:
    """The one that gives the same number of cells in most lines, with no other left in them."""
    lines = _top_lines(data)
    marks = [mark for mark in _DELIMITERS if any(mark in line for line in lines)]
    best = max(marks, key=lambda mark: _fit(lines, mark), default=",")
    return " " if _is_parted_by_spaces(lines, best) else best


def _top_lines(data: Content) -> list[str]:
    lines = data[:_SAMPLE_BYTES].splitlines()
    is_cut = len(data) > _SAMPLE_BYTES and len(lines) > 1
    lines = (lines[:-1] if is_cut else lines)[: layout.TOP_RECORDS]
    return [line.decode(errors="ignore") for line in lines if line.strip()]


def _fit(lines: list[str], mark: str) -> tuple[float, int]:
    # What is quoted says nothing of the delimiter.
    rows = [line.split(mark) for line in _QUOTED.sub("", "\n".join(lines)).split("\n")]
    width, n_rows = max(
        Counter(len(row) for row in rows if len(row) > 1).items(),
        key=lambda pair: pair[::-1],
        default=(1, 0),
    )
    cells = [cell.strip() for row in rows if len(row) == width for cell in row]
    n_clean = sum(set(cell).isdisjoint(_DELIMITERS) or is_number(cell) for cell in cells)
    return 2 * n_rows / len(rows) + (n_clean / len(cells) if n_rows else 0), width


def _tokens(lines: list[str]) -> list[list[str]]:
    """The lines' words, if most lines have equally many. Those of titles are left out."""
    rows = list(map(_TOKEN.findall, lines))
    width = Counter(map(len, rows[1:] or rows)).most_common(1)[0][0] if rows else 0
    even = [row for row in rows if len(row) == width]
    has_row_names = even and len(rows[0]) == width - 1 and all(row[0][0] == '"' for row in even)
    is_even = len(even) + bool(has_row_names) >= max(2, _MOST_LINES * len(rows))
    return even if width > 1 and is_even else []


def _is_parted_by_spaces(lines: list[str], rival: str) -> bool:
    """Spaces also stand inside cells, so any other delimiter that fits goes first."""
    rows = _tokens(lines)
    if not rows or all(match_datetime(" ".join(row)) for row in rows[1:]):
        return False
    # Where the header is the odd line, the rows are one column of several words.
    if len(_TOKEN.findall(lines[0])) < len(rows[0]) and lines[0][0] not in '#"':
        return False
    bare = _QUOTED.sub("", "\n".join(lines)).split("\n")
    if rival not in bare[0] or rival not in bare[-1]:
        return rival not in bare[-1] or _count_number_columns(rows) > 1
    is_aligned_by_both = rival == "\t" and len(rows[0]) >= _fit(lines, rival)[1] + 2
    return is_aligned_by_both and _count_number_columns(rows) >= len(rows[0]) - 1


def _count_number_columns(rows: list[list[str]]) -> int:
    return layout.column_kinds(rows[1:]).count("value")


def doubts_about_spaces(data: Content) -> list[WarningItem]:
    """Without quotes or columns of numbers, the file may be one column of several words."""
    lines = _top_lines(data)
    if any('"' in line for line in lines) or _count_number_columns(_tokens(lines)) > 1:
        return []
    message = "the lines were split at their spaces; set `delimiter` to ',' if they are one column"
    return [warn("guessed_delimiter", message)]


def with_tabs_for_spaces(data: Content, limits: Limits) -> Content | None:
    """A table that is aligned by runs of spaces. None where each space ends a cell."""
    if not _tokens(_top_lines(data)):
        return None
    lines = (_PADDING.sub(b"", block) for block in blocks(data, LINE_END))
    return spooled(
        (_QUOTED_OR_SPACES.sub(lambda found: found[1] or b"\t", x) for x in lines), limits
    )


def with_doubled_quotes(data: Content, delimiter: str, limits: Limits) -> Content | None:
    r"""R and MySQL write a quote inside a cell as \", where CSV has two. None for other files."""
    gap = re.escape(delimiter)
    opening = rf'(?<![^{gap}\r\n])"'
    # In ordinary CSV, a quote inside a cell is followed by another, and a closing one by a gap.
    escape = re.compile(
        rf'{opening}(?:[^"\\]|\\[^"])*+\\"(?: *+[^"{gap}\r\n]|"(?:[{gap}\r\n]|\Z))'.encode()
    )
    if not (holds(data, b"\\") and any(map(escape.search, blocks(data, LINE_END)))):
        return None
    cell = re.compile(rf'{opening}(?:[^"\\]|\\.)*+"'.encode(), re.DOTALL)

    def doubled(found: re.Match[bytes]) -> bytes:
        return b"\\".join(each.replace(b'\\"', b'""') for each in found[0].split(b"\\\\"))

    return spooled((cell.sub(doubled, block) for block in blocks(data, LINE_END)), limits)
