"""The pictures that the page has for one comparison, with their captions."""

from collections.abc import Iterator
from dataclasses import dataclass

from markupsafe import Markup

from sdkdiff._check.settle import moved_nodes
from sdkdiff._core.status import Worse
from sdkdiff._report import pictures
from sdkdiff._report.formats import counted, first_and_more
from sdkdiff._report.layer_pictures import layer_plot, placement_strips
from sdkdiff._report.sides import Sides
from sdkdiff._runs.records import Detail, RunRecord
from sdkdiff._runs.steps import Step


@dataclass(frozen=True)
class Figure:
    caption: str
    picture: Markup
    wide: bool = False
    fits_itself: bool = False


def figures_of(step: Step, sides: Sides) -> list[Figure]:
    values = _value_figures(step.detail, step.run.verdict.output) if step.detail and step.detail.expected else ()
    return [*_scene_figures(step, sides), *_layer_figure(step, sides), *_placement_figure(step, sides), *values]


def _scene_figures(step: Step, sides: Sides) -> Iterator[Figure]:
    order = ", ".join(["float", *map(sides.mark, step.sides)])
    for at, scene in enumerate(step.case.scenes):
        found = [scene.boxes, *(run.boxes[at] if at < len(run.boxes) else None for run in step.sides)]
        row = Markup('<div class="scenes">{}</div>').format(
            Markup().join(pictures.boxes_on(scene, each) for each in found)
        )
        yield Figure(f"Boxes in {scene.name}, with class and score: {order}", row, fits_itself=True)


def _layer_figure(step: Step, sides: Sides) -> Iterator[Figure]:
    before, after = _own_errors(step.before), _own_errors(step.run)
    what = "Each layer's own relative error, when it is cut out and fed the reference's activations"
    if step.detail and step.detail.by_layer and not (before and after):
        before, after = dict(step.detail.by_layer_before), dict(step.detail.by_layer)
        what = "Each layer's relative error, with what it inherits"
    if after:
        worse = (step.explained and step.explained.nodes) or step.difference.nodes or step.run.verdict.piece
        dots = f"dots for {sides.mark(step.before)}, " if before and step.before else ""
        caption = f"{what}: {dots}crosses for {sides.mark(step.run)}"
        if any(layer in after for layer in worse):
            caption += ", and a band at the layers at fault"
        if Worse.VALUES in step.difference.worse and not step.difference.nodes:
            caption += ". A fault of fused nodes may not show here"
        yield Figure(caption, layer_plot(before, after, worse), wide=True)


def _own_errors(run: RunRecord | None) -> dict[str, float]:
    if run is None or run.layers is None:
        return {}
    found = {
        each.nodes[0]: max(error.rms for error in each.errors.values())
        for each in run.layers.singly.subgraphs
        if each.errors
    }
    return {node: found[node] for node in run.layers.nodes if node in found}


def _placement_figure(step: Step, sides: Sides) -> Iterator[Figure]:
    placed = {sides.mark(run): run.placement for run in step.sides if run.placement}
    if nodes := [node for node in step.case.operators if any(node in placement for placement in placed.values())]:
        moved = moved_nodes(step.before.placement, step.run.placement) if step.before else []
        caption = f"Placement of the {counted(len(nodes), 'node')}, in order: filled ones are offloaded"
        caption += f". Underlined, these moved: {first_and_more(moved, 5)}" if moved else ""
        yield Figure(caption, placement_strips(placed, nodes, set(moved)), wide=True)


def _value_figures(detail: Detail, output: str) -> Iterator[Figure]:
    shape = "x".join(map(str, detail.shape)) or "a scalar"
    yield Figure(f"Expected (line) and actual (crosses) in {output} ({shape})", pictures.values_plot(detail))
    if detail.channels > 1:
        per_bar = -(-detail.channels // len(detail.by_channel))
        bars = [(f"channel {at * per_bar}", error) for at, error in enumerate(detail.by_channel)]
        ends = "0", str(detail.channels - 1)
        yield Figure("Largest error by channel", pictures.bar_chart("Error by channel", bars, ends))
    if sum(map(len, detail.by_position)) > 1:
        yield Figure("Largest error by position", pictures.position_map(detail.by_position))
