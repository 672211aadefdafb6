"""A tree as SVG. It grows from left to right, which leaves room for long names.

Text and lines are `currentColor` and every fill is translucent, so inside a page the drawing takes
on the page's theme. Its only style sheet applies when it stands alone.
"""

import unicodedata
from html import escape

import numpy as np

from woodlot.base.errors import InputError
from woodlot.explain.conditions import printable
from woodlot.explain.tree_view import Node, TreeView, percent

DEFAULT_DEPTH, MAX_DEPTH = 4, 8

_WIDTH, _HEIGHT, _GAP_ACROSS, _GAP_DOWN = 208, 68, 40, 10
_MARGIN, _HEADER, _PADDING = 20, 76, 12
_COLOURS = ("#3b82f6", "#f97316", "#10b981", "#a855f7", "#eab308", "#ec4899", "#06b6d4", "#84cc16")
_STANDALONE_STYLE = (
    ".woodlot-tree:root{color:#1f2430;background:#fff}"
    "@media(prefers-color-scheme:dark){.woodlot-tree:root{color:#e6e9ef;background:#14171c}}"
)


def draw(tree: TreeView) -> str:
    nodes, deepest = tree.nodes, max(node.depth for node in tree.nodes)
    if deepest > MAX_DEPTH:
        message = f"a drawing shows at most {MAX_DEPTH} levels; set a lower 'depth', or read rules"
        raise InputError("tree_too_large", message)
    lefts = [_MARGIN + node.depth * (_WIDTH + _GAP_ACROSS) for node in nodes]
    tops = _tops(nodes)
    width, height = max(max(lefts) + _WIDTH + _MARGIN + 16, 640), max(tops) + _HEIGHT + _MARGIN
    note = f"{tree.caption} Lines are as thick as their share of the training rows."
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" class="woodlot-tree" role="img" width="{width}" '
        f'height="{height:g}" viewBox="0 0 {width} {height:g}" fill="currentColor" '
        'font-family="system-ui, -apple-system, Segoe UI, Roboto, sans-serif">',
        f"<title>{escape(tree.title)}</title><style>{_STANDALONE_STYLE}</style>",
        _text(tree.title, _MARGIN, 34, 17, width - 2 * _MARGIN, 'font-weight="600"'),
        _text(note, _MARGIN, 55, 12, width - 2 * _MARGIN, 'opacity=".7"'),
    ]
    for node, left, top, tint in zip(nodes, lefts, tops, _tints(tree), strict=True):
        if node.parent is not None:
            parts.append(_branch(left, tops[node.parent], top, tree.share(node)))
        parts.append(f'<g transform="translate({left} {top:g})">{_card(tree, node, *tint)}</g>')
    return "\n".join([*parts, "</svg>\n"])


def _tops(nodes: list[Node]) -> list[float]:
    """Each end has a row to itself, and a split stands midway between its children."""
    is_end = np.array([node.question is None for node in nodes])
    rows = np.where(is_end, np.cumsum(is_end) - 1.0, 0.0)
    for position in reversed(range(1, len(nodes))):
        rows[nodes[position].parent] += rows[position] / 2
    tops: list[float] = (_HEADER + rows * (_HEIGHT + _GAP_DOWN)).round(1).tolist()
    return tops


def _tints(tree: TreeView) -> list[tuple[str, float]]:
    """Each node's colour, and its strength from 0 to 1. Orange is positive, or high."""
    values = np.array([node.values for node in tree.nodes])
    if (n_values := values.shape[1]) == 1:
        offsets = values[:, 0] - (0 if tree.meaning.combination == "sum" else values[0, 0])
        kinds, strengths = (offsets > 0) * 1, np.abs(offsets) / (np.abs(offsets).max() or 1)
    else:
        kinds = values.argmax(axis=1) ^ (tree.target.positive_index == 0)
        shares = values.max(axis=1) / values.sum(axis=1).clip(1e-300)
        strengths = ((shares * n_values - 1) / (n_values - 1)).clip(0, 1)
    colours = [_COLOURS[kind % len(_COLOURS)] for kind in kinds]
    return list(zip(colours, strengths.tolist(), strict=True))


def _branch(left: int, parent_top: float, top: float, share: float) -> str:
    start, middle = left - _GAP_ACROSS, left - _GAP_ACROSS // 2
    source, end = parent_top + _HEIGHT / 2, top + _HEIGHT / 2
    return (
        f'<path d="M{start} {source:g}C{middle} {source:g} {middle} {end:g} {left} {end:g}" '
        f'fill="none" stroke="currentColor" opacity=".25" stroke-width="{1 + 9 * share:.1f}"/>'
    )


def _card(tree: TreeView, node: Node, colour: str, strength: float) -> str:
    name, answer, exact = "Start", "All rows", "All rows"
    if question := tree.asked(node):
        name = printable(question.feature.name)
        answer = question.answer(left=node.is_left, brief=True)
        exact = f"{name} {question.answer(left=node.is_left)}"
    share, room = f"{percent(tree.share(node))} of rows", _WIDTH - 2 * _PADDING
    is_end = node.question is None
    outline = 'stroke-width="1.5"' if is_end else 'stroke-opacity=".4"'
    outline += ' stroke-dasharray="5 3"' if node.is_truncated else ""
    more = ", splits further" if node.is_truncated else ""
    parts = [
        f"<title>{escape(f'{exact}: {tree.outcome(node, 6)} ({share}{more})')}</title>",
        f'<rect width="{_WIDTH}" height="{_HEIGHT}" rx="8" fill="{colour}" stroke="{colour}" '
        f'fill-opacity="{0.04 + strength * (0.3 if is_end else 0.14):.2f}" {outline}/>',
        _text(name, _PADDING, 19, 12, room, 'opacity=".8"'),
        _text(answer, _PADDING, 37, 12, room, 'font-weight="600"'),
        _text(share, _PADDING, 57, 11, room, 'opacity=".7"'),
        _text(tree.outcome(node, 4), _WIDTH - _PADDING, 57, 12, room - 78, 'text-anchor="end"'),
    ]
    if node.is_truncated:
        parts.append(_text("…", _WIDTH + 6, _HEIGHT // 2 + 1, 14, room, 'opacity=".7"'))
    return "".join(parts)


def _text(text: str, x: int, y: int, size: int, room: int, attributes: str) -> str:
    """Shortened in the middle to fit `room`, since a line's end often matters most."""
    widths = np.array([_width(character) * size for character in text])
    if widths.sum() > room:
        head = np.searchsorted(np.cumsum(widths), 0.62 * (room - size))
        tail = np.searchsorted(np.cumsum(widths[::-1]), 0.38 * (room - size))
        text = f"{text[:head].rstrip()}…{text[len(text) - tail :].lstrip()}"
    return f'<text x="{x}" y="{y}" font-size="{size}" {attributes}>{escape(text)}</text>'


def _width(character: str) -> float:
    """In ems. A generous guess, since the reader's font is not known."""
    if unicodedata.east_asian_width(character) in ("W", "F") or character in "MWmw%@":
        return 1.0
    if character in " .,:;'\"!|()fijlrtI-":
        return 0.36
    return 0.72 if character.isupper() else 0.6
