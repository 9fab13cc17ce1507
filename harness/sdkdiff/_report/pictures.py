"""Small SVG pictures of a failure. Shape and lightness carry the meaning, so they read without colour vision."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence

from markupsafe import Markup

from sdkdiff._check.difference import OverSteps
from sdkdiff._core.outcome import NodePlacement
from sdkdiff._report.formats import number, printable, shorten
from sdkdiff._runs.records import Box, Detail, Scene

_WIDTH, _HEIGHT = 340, 120
_LEFT, _TOP, _BOTTOM = 66, 8, 20
_SHADES = 8
_SCENE_SIDE = 190
_FULL_WIDTH, _PLOT_HEIGHT, _PLOT_TOP = 1000, 150, 18
"""Of the pictures of a whole model, from its first node to its last."""
_WIDEST_NODE = 130
_ROW, _ROW_GAP = 22, 4
_LETTER = 6.5
"""The width of one, near enough."""
_DECADES = 3
"""Below a thousandth of the largest error, a layer is as good as exact, and a longer scale would hide a doubling."""
_LABEL = Markup('<text x="{:.0f}" y="{:.0f}" text-anchor="{}">{}</text>')


def values_plot(detail: Detail) -> Markup:
    """Expected values as a line, and actual ones as crosses."""
    finite = [value for value in (*detail.expected, *detail.actual) if math.isfinite(value)] or [0.0]
    low, high = min(finite), max(finite)

    def points(values: Sequence[float]) -> list[tuple[float, float]]:
        return [
            (_LEFT + (at + 0.5) * _WIDTH / len(values), _TOP + _HEIGHT * (1 - _share(value - low, high - low)))
            for at, value in enumerate(values)
            if math.isfinite(value)
        ]

    line = " ".join(f"{x:.1f},{y:.1f}" for x, y in points(detail.expected))
    dots = "".join(f"M{x:.1f} {y:.1f}h0" for x, y in points(detail.expected))
    crosses = "".join(f"M{x - 2.5:.1f} {y - 2.5:.1f}l5 5m0 -5l-5 5" for x, y in points(detail.actual))
    body = Markup('<polyline class="expected" points="{}"/><path class="dots" d="{}"/><path class="actual" d="{}"/>')
    ends = str(detail.start), str(detail.start + len(detail.expected) - 1)
    return _chart("Expected against actual values", body.format(line, dots, crosses), (low, high), ends)


def ratio_plot(title: str, points: Sequence[tuple[str, float, bool]]) -> Markup:
    """Named ratios in order, against a line at 1. Those marked true are crosses, and a NaN leaves a gap."""
    finite = [1.0, *(ratio for _, ratio, _ in points if math.isfinite(ratio))]
    low, high = min(finite) * 0.95, max(finite) * 1.05

    def height(ratio: float) -> float:
        return _TOP + _HEIGHT * (1 - _share(ratio - low, high - low))

    placed = [
        (_LEFT + (at + 0.5) * _WIDTH / len(points), height(ratio), f"{printable(name)}: {ratio:.2f}", marked)
        for at, (name, ratio, marked) in enumerate(points)
        if math.isfinite(ratio)
    ]
    dot = Markup('<path class="dots" d="M{:.1f} {:.1f}h0"><title>{}</title></path>')
    cross = Markup('<path class="actual" d="M{:.1f} {:.1f}m-4 -4l8 8m0 -8l-8 8"><title>{}</title></path>')
    body = Markup('<path class="edge" stroke-dasharray="3" d="M{} {:.1f}h{}"/><polyline class="expected" points="{}"/>')
    body = body.format(_LEFT, height(1), _WIDTH, " ".join(f"{x:.1f},{y:.1f}" for x, y, _, _ in placed))
    marks = Markup().join((cross if marked else dot).format(x, y, name) for x, y, name, marked in placed)
    return _chart(title, body + marks, (low, high), (points[0][0], points[-1][0]))


def bar_chart(title: str, bars: Sequence[tuple[str, float]], ends: tuple[str, str]) -> Markup:
    top, width = _largest([value for _, value in bars]), _WIDTH / len(bars)
    bar = Markup('<rect class="bar" x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}"><title>{}: {}</title></rect>')
    body = Markup().join(
        bar.format(
            _LEFT + (at + 0.1) * width, _TOP + _HEIGHT - height, 0.8 * width, height, printable(name), number(value)
        )
        for at, (name, value) in enumerate(bars)
        for height in [_HEIGHT * _share(value, top)]
    )
    return _chart(title, body, (0, top), ends)


def position_map(rows: Sequence[Sequence[float]]) -> Markup:
    """The darker, the larger the error."""
    top = _largest([value for row in rows for value in row])
    size = min(_HEIGHT / len(rows), _WIDTH / len(rows[0]), 24)
    cells: dict[int, list[str]] = {}
    for y, row in enumerate(rows):
        for x, value in enumerate(row):
            cells.setdefault(round(_SHADES * _share(value, top)), []).append(f"M{x} {y}h1v1h-1z")
    shaded = Markup('<path class="bar" opacity="{:.2f}" d="{}"/>')
    body = Markup().join(shaded.format(shade / _SHADES, "".join(paths)) for shade, paths in cells.items() if shade)
    return Markup(
        '<svg role="img" aria-label="Error by position" class="map" width="{:.0f}" height="{:.0f}" '
        'viewBox="0 0 {} {}" shape-rendering="crispEdges">{}</svg>'
    ).format(size * len(rows[0]), size * len(rows), len(rows[0]), len(rows), body)


def boxes_on(scene: Scene, boxes: Sequence[Box] | None) -> Markup:
    """Each with its class and score. None stands for a run that gave no outputs."""
    width, height = _SCENE_SIDE * min(scene.aspect, 1), _SCENE_SIDE / max(scene.aspect, 1)
    frame = Markup('<rect class="{}" x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}"/>')
    label = Markup('<text x="{:.1f}" y="{:.1f}">{}</text>')
    marks = []
    for box in boxes or ():
        left, top = box.left * width, box.top * height
        size = (box.right - box.left) * width, (box.bottom - box.top) * height
        marks += [frame.format(kind, left, top, *size) for kind in ("halo", "box")]
        marks.append(label.format(max(left, 0) + 2, max(top - 3, 11), f"{box.label:.0f}: {box.score:.2f}"))
    if not boxes:
        marks.append(label.format(4, 14, "no outputs" if boxes is None else "nothing found"))
    return Markup(
        '<svg role="img" aria-label="Boxes found" class="scene" width="{0:.0f}" height="{1:.0f}">'
        '<image href="data:image/jpeg;base64,{2}" width="{0:.0f}" height="{1:.0f}"/>{3}</svg>'
    ).format(width, height, scene.picture, Markup().join(marks))


def _chart(title: str, body: Markup, limits: tuple[float, float], ends: tuple[str, str]) -> Markup:
    base = _TOP + _HEIGHT
    labels = [
        _LABEL.format(_LEFT - 4, _TOP + 8, "end", number(limits[1])),
        _LABEL.format(_LEFT - 4, base, "end", number(limits[0])),
        _LABEL.format(_LEFT, base + 14, "start", shorten(printable(ends[0]), 26)),
        _LABEL.format(_LEFT + _WIDTH, base + 14, "end", shorten(printable(ends[1]), 26)),
    ]
    return Markup(
        '<svg role="img" aria-label="{}" width="{}" height="{}"><path class="edge" d="M{} {}v{}h{}"/>{}{}</svg>'
    ).format(title, _LEFT + _WIDTH + 4, base + _BOTTOM, _LEFT, _TOP, _HEIGHT, _WIDTH, body, Markup().join(labels))


def _largest(values: Sequence[float]) -> float:
    return max((value for value in values if math.isfinite(value)), default=0.0)


def _share(value: float, whole: float) -> float:
    """What is not finite fills the scale."""
    return 1.0 if not math.isfinite(value) else value / whole if whole else 0.0


class _ErrorScale:
    """Logarithmic, from the decade above the largest error down."""

    def __init__(self, errors: Sequence[float], decades: int) -> None:
        finite = [error for error in errors if 0 < error < math.inf] or [1.0]
        self._top = math.floor(math.log10(max(finite))) + 1
        self._bottom = max(self._top - decades, math.floor(math.log10(min(finite))))

    def height(self, error: float) -> float:
        decade = self._top if not math.isfinite(error) else math.log10(error) if error > 0 else self._bottom
        return _PLOT_TOP + _PLOT_HEIGHT * min((self._top - decade) / (self._top - self._bottom), 1)

    def rules(self, width: float) -> Iterator[Markup]:
        for decade in range(self._bottom, self._top + 1):
            y, below = self.height(10.0**decade), "≤" if decade == self._bottom else ""
            yield Markup('<path class="rule" d="M{} {:.0f}h{:.0f}"/>').format(_LEFT, y, width)
            yield _LABEL.format(_LEFT - 6, y + 4, "end", f"{below}{10.0**decade * 100:g}%")


def steps_plot(steps: OverSteps) -> Markup:
    """A thick line for A, a thin one for B, and a band from the step at which B is worse."""
    scale, base = _ErrorScale((*steps.a, *steps.b), 2 * _DECADES), _PLOT_TOP + _PLOT_HEIGHT
    parts = []
    if steps.worse_from is not None:
        x = _LEFT + _FULL_WIDTH * steps.worse_from / steps.length
        band = Markup('<rect class="worse-layer" x="{:.1f}" y="{}" width="{:.1f}" height="{}"/>')
        parts.append(band.format(x, _PLOT_TOP, _LEFT + _FULL_WIDTH - x, _PLOT_HEIGHT))
        anchor = "start" if x < _LEFT + _FULL_WIDTH / 2 else "end"
        parts.append(_LABEL.format(x, _PLOT_TOP - 5, anchor, f"worse from step {steps.worse_from}"))
    parts += scale.rules(_FULL_WIDTH)
    for kind, errors in (("curve-of-a", steps.a), ("actual", steps.b)):
        places = ((_LEFT + _FULL_WIDTH * (at + 0.5) / len(errors), scale.height(it)) for at, it in enumerate(errors))
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in places)
        parts.append(Markup('<polyline class="{}" points="{}"/>').format(kind, points))
    ends = ((_LEFT, "start", 0), (_LEFT + _FULL_WIDTH, "end", steps.length - 1))
    parts += [_LABEL.format(x, base + 15, anchor, f"step {number}") for x, anchor, number in ends]
    return _svg("Error by step", base + _BOTTOM, parts)


def layer_plot(before: Mapping[str, float], after: Mapping[str, float], worse: Sequence[str]) -> Markup:
    """On a logarithmic scale: dots for A, crosses for B, and a band behind the layers that are `worse`."""
    layers = list(dict.fromkeys((*after, *before)))
    scale = _ErrorScale((*before.values(), *after.values()), _DECADES)
    step = min(_FULL_WIDTH / len(layers), _WIDEST_NODE)
    width, middle = step * len(layers), {layer: _LEFT + (at + 0.5) * step for at, layer in enumerate(layers)}

    def marks(errors: Mapping[str, float], shape: str) -> str:
        return "".join(f"M{middle[layer]:.1f} {scale.height(error):.1f}{shape}" for layer, error in errors.items())

    band = Markup('<rect class="{}" x="{:.1f}" y="{}" width="{:.1f}" height="{}"><title>{}</title></rect>')
    parts = [
        band.format(
            *("worse-layer" if layer in worse else "layer", middle[layer] - step / 2, _PLOT_TOP, step, _PLOT_HEIGHT),
            f"{printable(layer)}: {f'{number(before.get(layer))} → ' if before else ''}{number(after.get(layer))}",
        )
        for layer in layers
    ]
    parts += scale.rules(width)
    parts.append(Markup('<path class="on-a" d="{}"/>').format(marks(before, "h0")))
    parts.append(Markup('<path class="actual" d="{}"/>').format(marks(after, "m-3 -3l6 6m0 -6l-6 6")))
    for layer in [layer for layer in worse if layer in middle][:1]:
        anchor = "start" if middle[layer] < _LEFT + _FULL_WIDTH / 2 else "end"
        parts.append(_LABEL.format(middle[layer], _PLOT_TOP - 5, anchor, shorten(printable(layer), 60)))
    return _svg(
        "Error by layer",
        _PLOT_TOP + _PLOT_HEIGHT + _BOTTOM,
        [*parts, *_names(layers, step, _PLOT_TOP + _PLOT_HEIGHT + 15)],
    )


def placement_strips(
    sides: Mapping[str, Mapping[str, NodePlacement]], nodes: Sequence[str], moved: Collection[str]
) -> Markup:
    """A row for each side. Offloaded nodes are filled, the host's are hollow, and those that moved are underlined."""
    step, parts = min(_FULL_WIDTH / len(nodes), _WIDEST_NODE), []
    box = Markup('<g class="{}"><title>{}</title><rect x="{:.1f}" y="{}" width="{:.1f}" height="{}"/>{}</g>')
    for row, (mark, placement) in enumerate(sides.items()):
        x, y = float(_LEFT), 1 + row * (_ROW + _ROW_GAP)
        parts.append(_LABEL.format(_LEFT - 6, y + 15, "end", mark))
        places = {node: _stretch(place) for node, place in placement.items()}
        for place, group in itertools.groupby(nodes, places.get):
            run = list(group)
            width = step * len(run)
            if place:
                span = f"{run[0]} to {run[-1]}" if len(run) > 1 else run[0]
                tip = printable(f"{span}: {place.core}" + (f" ({place.reason})" if place.reason else ""))
                name = _LABEL.format(x + 5, y + 15, "start", printable(place.core))
                name = name if width > _LETTER * (len(place.core) + 2) else Markup()
                parts.append(box.format("offloaded" if place.offloaded else "host", tip, x, y, width, _ROW, name))
            x += width
    y = 2 + len(sides) * (_ROW + _ROW_GAP)
    lines = "".join(f"M{_LEFT + at * step:.1f} {y}h{step:.1f}" for at, node in enumerate(nodes) if node in moved)
    parts.append(Markup('<path class="moved" d="{}"/>').format(lines))
    return _svg("Placement by node", y + _BOTTOM, [*parts, *_names(nodes, step, y + 15)])


def _stretch(place: NodePlacement | None) -> NodePlacement | None:
    """Only the host's nodes need a reason, so the offloaded ones of a core run together."""
    return NodePlacement(place.core) if place and place.offloaded else place


def _names(nodes: Sequence[str], step: float, y: float) -> list[Markup]:
    """Of every node if there is room, and else of the two ends."""
    if (room := int(step / _LETTER)) >= 10:
        names = (shorten(printable(node), room) for node in nodes)
        return [_LABEL.format(_LEFT + (at + 0.5) * step, y, "middle", name) for at, name in enumerate(names)]
    ends = ((_LEFT, "start", nodes[0]), (_LEFT + _FULL_WIDTH, "end", nodes[-1]))
    return [_LABEL.format(x, y, anchor, shorten(printable(node), 60)) for x, anchor, node in ends]


def _svg(title: str, height: float, parts: Sequence[Markup]) -> Markup:
    frame = Markup('<svg role="img" aria-label="{}" viewBox="0 0 {} {:.0f}">{}</svg>')
    return frame.format(title, _LEFT + _FULL_WIDTH + 4, height, Markup().join(parts))
