"""Draws a `TreeView` as SVG. The tree grows from left to right, which leaves room for long names.

Text and lines use `currentColor` and every fill is translucent, so an embedded drawing follows the
page's theme. Its own style sheet applies only when it is opened as a file.
"""

import unicodedata
from html import escape

import numpy as np

from woodlot.base.errors import InputError
from woodlot.explain.tree_view import TreeView, ViewNode, format_percent, printable

DEFAULT_DEPTH, MAX_DEPTH = 4, 8

_CARD_WIDTH, _CARD_HEIGHT, _COLUMN_SPACING, _ROW_SPACING = 208, 68, 40, 10
_MARGIN, _HEADER, _PADDING = 20, 76, 12
_COLOURS = ("#3b82f6", "#f97316", "#10b981", "#a855f7", "#eab308", "#ec4899", "#06b6d4", "#84cc16")
_STANDALONE_STYLE = (
    ".woodlot-tree:root{color:#1f2430;background:#fff}"
    "@media(prefers-color-scheme:dark){.woodlot-tree:root{color:#e6e9ef;background:#14171c}}"
)


def draw(tree: TreeView) -> str:
    """The tree as an SVG document, with one card per node."""
    nodes, deepest = tree.nodes, max(node.depth for node in tree.nodes)
    if deepest > MAX_DEPTH:
        message = f"a drawing shows at most {MAX_DEPTH} levels; set a lower 'depth', or read rules"
        raise InputError("tree_too_large", message)
    lefts = [_MARGIN + node.depth * (_CARD_WIDTH + _COLUMN_SPACING) for node in nodes]
    tops = _card_tops(nodes)
    width = max(max(lefts) + _CARD_WIDTH + _MARGIN + 16, 640)
    height = max(tops) + _CARD_HEIGHT + _MARGIN
    note = f"{tree.caption} Lines are as thick as their share of the training rows."
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" class="woodlot-tree" role="img" width="{width}" '
        f'height="{height:g}" viewBox="0 0 {width} {height:g}" fill="currentColor" '
        'font-family="system-ui, -apple-system, Segoe UI, Roboto, sans-serif">',
        f"<title>{escape(tree.title)}</title><style>{_STANDALONE_STYLE}</style>",
        _text(tree.title, _MARGIN, 34, 17, width - 2 * _MARGIN, 'font-weight="600"'),
        _text(note, _MARGIN, 55, 12, width - 2 * _MARGIN, 'opacity=".7"'),
    ]
    for node, left, top, colour in zip(nodes, lefts, tops, _card_colours(tree), strict=True):
        if node.parent is not None:
            parts.append(_branch(left, tops[node.parent], top, tree.weight_fraction(node)))
        parts.append(f'<g transform="translate({left} {top:g})">{_card(tree, node, *colour)}</g>')
    return "\n".join([*parts, "</svg>\n"])


def _card_tops(nodes: list[ViewNode]) -> list[float]:
    """Each card's y position. A leaf has its own row, and a split is centred on its children."""
    is_leaf = np.array([node.condition is None for node in nodes])
    rows = np.where(is_leaf, np.cumsum(is_leaf) - 1.0, 0.0)
    for position in reversed(range(1, len(nodes))):
        rows[nodes[position].parent] += rows[position] / 2
    tops: list[float] = (_HEADER + rows * (_CARD_HEIGHT + _ROW_SPACING)).round(1).tolist()
    return tops


def _card_colours(tree: TreeView) -> list[tuple[str, float]]:
    """Each node's colour and its strength from 0 to 1. Orange is the positive class, or high."""
    values = np.array([node.values for node in tree.nodes])
    if (n_values := values.shape[1]) == 1:
        offsets = values[:, 0] - (0 if tree.meaning.combination == "sum" else values[0, 0])
        colour_indices = (offsets > 0) * 1
        strengths = np.abs(offsets) / (np.abs(offsets).max() or 1)
    else:
        colour_indices = values.argmax(axis=1) ^ (tree.target.positive_index == 0)
        if tree.meaning.scale == "softmax_score":
            strengths = values.max(axis=1).clip(0) / (np.abs(values).max() or 1)
        else:
            top_fractions = values.max(axis=1) / values.sum(axis=1).clip(1e-300)
            strengths = ((top_fractions * n_values - 1) / (n_values - 1)).clip(0, 1)
    colours = [_COLOURS[index % len(_COLOURS)] for index in colour_indices]
    return list(zip(colours, strengths.tolist(), strict=True))


def _branch(left: int, parent_top: float, top: float, weight_fraction: float) -> str:
    """The curve from a parent's card to a child's."""
    start, middle = left - _COLUMN_SPACING, left - _COLUMN_SPACING // 2
    source, end = parent_top + _CARD_HEIGHT / 2, top + _CARD_HEIGHT / 2
    width = 1 + 9 * weight_fraction
    return (
        f'<path d="M{start} {source:g}C{middle} {source:g} {middle} {end:g} {left} {end:g}" '
        f'fill="none" stroke="currentColor" opacity=".25" stroke-width="{width:.1f}"/>'
    )


def _card(tree: TreeView, node: ViewNode, colour: str, strength: float) -> str:
    """One node: the condition that leads to it, its fraction of the rows, and its value."""
    name, description, tooltip = "Start", "All rows", "All rows"
    if condition := tree.incoming_condition(node):
        name = printable(condition.feature.name)
        description = condition.describe(left=node.is_left, brief=True)
        tooltip = f"{name} {condition.describe(left=node.is_left)}"
    rows = f"{format_percent(tree.weight_fraction(node))} of rows"
    max_width = _CARD_WIDTH - 2 * _PADDING
    is_leaf = node.condition is None
    outline = 'stroke-width="1.5"' if is_leaf else 'stroke-opacity=".4"'
    outline += ' stroke-dasharray="5 3"' if node.is_truncated else ""
    more = ", splits further" if node.is_truncated else ""
    parts = [
        f"<title>{escape(f'{tooltip}: {tree.format_value(node, 6)} ({rows}{more})')}</title>",
        f'<rect width="{_CARD_WIDTH}" height="{_CARD_HEIGHT}" rx="8" '
        f'fill="{colour}" stroke="{colour}" '
        f'fill-opacity="{0.04 + strength * (0.3 if is_leaf else 0.14):.2f}" {outline}/>',
        _text(name, _PADDING, 19, 12, max_width, 'opacity=".8"'),
        _text(description, _PADDING, 37, 12, max_width, 'font-weight="600"'),
        _text(rows, _PADDING, 57, 11, max_width, 'opacity=".7"'),
        _text(
            tree.format_value(node, 4),
            _CARD_WIDTH - _PADDING,
            57,
            12,
            max_width - 78,
            'text-anchor="end"',
        ),
    ]
    if node.is_truncated:
        parts.append(
            _text("…", _CARD_WIDTH + 6, _CARD_HEIGHT // 2 + 1, 14, max_width, 'opacity=".7"')
        )
    return "".join(parts)


def _text(text: str, x: int, y: int, size: int, max_width: int, attributes: str) -> str:
    """A text element, shortened in the middle to fit, since the end often matters most."""
    widths = np.array([_character_width(character) * size for character in text])
    if widths.sum() > max_width:
        head = np.searchsorted(np.cumsum(widths), 0.62 * (max_width - size))
        tail = np.searchsorted(np.cumsum(widths[::-1]), 0.38 * (max_width - size))
        text = f"{text[:head].rstrip()}…{text[len(text) - tail :].lstrip()}"
    return f'<text x="{x}" y="{y}" font-size="{size}" {attributes}>{escape(text)}</text>'


def _character_width(character: str) -> float:
    """A generous estimate in ems, because the viewer's font is unknown."""
    if unicodedata.east_asian_width(character) in ("W", "F") or character in "MWmw%@":
        return 1.0
    if character in " .,:;'\"!|()fijlrtI-":
        return 0.36
    return 0.72 if character.isupper() else 0.6
