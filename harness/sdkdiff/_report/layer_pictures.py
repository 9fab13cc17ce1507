"""A model from its first node to its last, on A and on B: each layer's error, and where it ran."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence

from markupsafe import Markup

from sdkdiff._core.outcome import NodePlacement
from sdkdiff._report.formats import number, printable, shorten

_WIDTH, _HEIGHT = 1000, 150
_LEFT, _TOP, _BOTTOM = 66, 18, 20
_WIDEST_NODE = 130
_ROW, _ROW_GAP = 22, 4
_LETTER = 6.5
"""The width of one, near enough."""
_DECADES = 3
"""Below a thousandth of the largest error, a layer is as good as exact, and a longer scale would hide a doubling."""
_LABEL = Markup('<text x="{:.0f}" y="{:.0f}" text-anchor="{}">{}</text>')


def layer_plot(before: Mapping[str, float], after: Mapping[str, float], worse: Sequence[str]) -> Markup:
    """On a logarithmic scale: dots for A, crosses for B, and a band behind the layers that are `worse`."""
    layers = list(dict.fromkeys((*after, *before)))
    finite = [error for error in (*before.values(), *after.values()) if 0 < error < math.inf] or [1.0]
    top = math.floor(math.log10(max(finite))) + 1
    bottom = max(top - _DECADES, math.floor(math.log10(min(finite))))
    step = min(_WIDTH / len(layers), _WIDEST_NODE)
    width, middle = step * len(layers), {layer: _LEFT + (at + 0.5) * step for at, layer in enumerate(layers)}

    def height(error: float) -> float:
        decade = top if not math.isfinite(error) else math.log10(error) if error > 0 else bottom
        return _TOP + _HEIGHT * min((top - decade) / (top - bottom), 1)

    def marks(errors: Mapping[str, float], shape: str) -> str:
        return "".join(f"M{middle[layer]:.1f} {height(error):.1f}{shape}" for layer, error in errors.items())

    band = Markup('<rect class="{}" x="{:.1f}" y="{}" width="{:.1f}" height="{}"><title>{}</title></rect>')
    parts = [
        band.format(
            *("worse-layer" if layer in worse else "layer", middle[layer] - step / 2, _TOP, step, _HEIGHT),
            f"{printable(layer)}: {f'{number(before.get(layer))} → ' if before else ''}{number(after.get(layer))}",
        )
        for layer in layers
    ]
    for decade in range(bottom, top + 1):
        y, below = height(10.0**decade), "≤" if decade == bottom else ""
        parts.append(Markup('<path class="rule" d="M{} {:.0f}h{:.0f}"/>').format(_LEFT, y, width))
        parts.append(_LABEL.format(_LEFT - 6, y + 4, "end", f"{below}{10.0**decade * 100:g}%"))
    parts.append(Markup('<path class="on-a" d="{}"/>').format(marks(before, "h0")))
    parts.append(Markup('<path class="actual" d="{}"/>').format(marks(after, "m-3 -3l6 6m0 -6l-6 6")))
    for layer in [layer for layer in worse if layer in middle][:1]:
        anchor = "start" if middle[layer] < _LEFT + _WIDTH / 2 else "end"
        parts.append(_LABEL.format(middle[layer], _TOP - 5, anchor, shorten(printable(layer), 60)))
    return _svg("Error by layer", _TOP + _HEIGHT + _BOTTOM, [*parts, *_names(layers, step, _TOP + _HEIGHT + 15)])


def placement_strips(
    sides: Mapping[str, Mapping[str, NodePlacement]], nodes: Sequence[str], moved: Collection[str]
) -> Markup:
    """A row for each side. Offloaded nodes are filled, the host's are hollow, and those that moved are underlined."""
    step, parts = min(_WIDTH / len(nodes), _WIDEST_NODE), []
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
    ends = ((_LEFT, "start", nodes[0]), (_LEFT + _WIDTH, "end", nodes[-1]))
    return [_LABEL.format(x, y, anchor, shorten(printable(node), 60)) for x, anchor, node in ends]


def _svg(title: str, height: float, parts: Sequence[Markup]) -> Markup:
    frame = Markup('<svg role="img" aria-label="{}" viewBox="0 0 {} {:.0f}">{}</svg>')
    return frame.format(title, _LEFT + _WIDTH + 4, height, Markup().join(parts))
