"""Layers in stages that alternate between the host and the accelerator. Each offloaded stage is one subgraph."""

from collections import defaultdict
from collections.abc import Sequence

from sdkdiff._emulator.layers import Layer


def partition(layers: Sequence[Layer], max_subgraphs: int | None) -> list[list[Layer]]:
    """If there are too many subgraphs, those with the fewest layers of weights go to the host."""
    stages = _stages(layers)
    subgraphs = [stage for stage in stages if not stage[0].on_host]
    if max_subgraphs is None or len(subgraphs) <= max_subgraphs:
        return stages
    for subgraph in sorted(subgraphs, key=_worth, reverse=True)[max_subgraphs:]:
        for layer in subgraph:
            layer.on_host = f"its subgraph is over the limit of {max_subgraphs}"
    return _stages(layers)


def _worth(subgraph: Sequence[Layer]) -> tuple[int, int]:
    return sum(bool(layer.kind and layer.kind.has_weights) for layer in subgraph), len(subgraph)


def _stages(layers: Sequence[Layer]) -> list[list[Layer]]:
    """Each layer joins the earliest stage on its core at which its inputs are ready. Odd stages are offloaded."""
    ready: dict[str, int] = {}
    stages = defaultdict(list)
    for layer in layers:
        number = max((ready.get(name, 0) for name in layer.reads), default=0)
        number += number % 2 == bool(layer.on_host)
        stages[number].append(layer)
        ready.update(dict.fromkeys(layer.outputs, number))
    return [stages[number] for number in sorted(stages)]
