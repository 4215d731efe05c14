"""Draws how many tasks each way finishes as the kills come more often, in SVG."""

from collections.abc import Iterator

from benchmarks.horizon.report import TITLES, Results, Row

_WIDTH, _HEIGHT, _LEFT, _TOP, _PLOT_WIDTH, _PLOT_HEIGHT = 760, 360, 60, 70, 480, 220
_LINE_GAP = 4  # between lines that have the same value, so that none hides another
_COLOURS = {
    "restart": "#cf222e",
    "transcript": "#bf8700",
    "pause": "#1a7f37",
    "slow-pause": "#8250df",
    "outlast": "#0969da",
}
_STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 } .head { font-size: 16px; font-weight: 600 }
.middle { text-anchor: middle } .end { text-anchor: end } .grid { stroke: #d1d9e0 }
polyline { fill: none; stroke-width: 2.5 }
"""


def chart(results: Results) -> str:
    rows = [row for row in results.rows() if row.every]
    rates = [*dict.fromkeys(row.every for row in rows)]
    columns = {every: _LEFT + _PLOT_WIDTH * (n + 0.5) / len(rates) for n, every in enumerate(rates)}
    ways = [way for way in reversed(TITLES) if any(row.way == way for row in rows)]
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img">',
        f"<title>Tasks finished</title><style>{_STYLE}</style>",
        f'<rect width="{_WIDTH}" height="{_HEIGHT}" rx="8" fill="#fff"/>',
        _text(20, 32, f"Tasks finished, of {rows[0].tasks}, as the kills come more often", "head"),
        *_axes(columns, rows[0].tasks),
    ]
    for place, way in enumerate(ways):
        shift = _LINE_GAP * (place - (len(ways) - 1) / 2)
        parts += _line([row for row in rows if row.way == way], columns, shift)
        x, y = _LEFT + _PLOT_WIDTH + 20, _TOP + 24 * place
        parts.append(f'<rect x="{x}" y="{y - 6}" width="18" height="3" fill="{_COLOURS[way]}"/>')
        parts.append(_text(x + 26, y, TITLES[way]))
    return "\n".join([*parts, "</svg>\n"])


def _axes(columns: dict[int, float], tasks: int) -> Iterator[str]:
    for count in range(tasks + 1):
        y = _height(count / tasks)
        yield f'<path class="grid" d="M{_LEFT} {y:.0f}h{_PLOT_WIDTH}"/>'
        yield _text(_LEFT - 10, y + 4, str(count), "end")
    for every, x in columns.items():
        yield _text(x, _height(0) + 28, str(every), "middle")
    yield _text(_LEFT + _PLOT_WIDTH / 2, _height(0) + 52, "mean turns between kills", "middle")


def _line(rows: list[Row], columns: dict[int, float], shift: float) -> Iterator[str]:
    colour = _COLOURS[rows[0].way]
    points = [(columns[row.every], _height(row.finished / row.tasks) + shift) for row in rows]
    path = " ".join(f"{x:.0f},{y:.0f}" for x, y in points)
    yield f'<polyline stroke="{colour}" points="{path}"/>'
    for x, y in points:
        yield f'<circle cx="{x:.0f}" cy="{y:.0f}" r="3" fill="{colour}"/>'


def _height(share: float) -> float:
    return _TOP + _PLOT_HEIGHT * (1 - share)


def _text(x: float, y: float, words: str, kind: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" class="{kind}">{words}</text>'
