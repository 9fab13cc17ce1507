"""Orders and neighbourhoods of a graph's nodes. Nodes that only compute constants are left out."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from sdkdiff._graph.index import GraphIndex


def producers(index: GraphIndex, node: int) -> list[int]:
    return [
        index.producer[name] for name in index.reads[node] if name in index.producer and name not in index.constants
    ]


def consumers(index: GraphIndex, node: int) -> list[int]:
    return [reader for name in index.nodes[node].output for reader in index.consumers.get(name, ())]


def branch_by_branch(index: GraphIndex) -> list[int]:
    """The nodes that the outputs need, in an order that can be run and that keeps each chain together."""
    order: dict[int, None] = {}
    ends = [value.name for value in index.graph.output if value.name in index.producer]
    pending = [index.producer[name] for name in reversed(ends) if name not in index.constants]
    while pending:
        waiting = [node for node in producers(index, pending[-1]) if node not in order]
        if waiting:
            pending.extend(reversed(waiting))
        else:
            order[pending.pop()] = None
    return list(order)


def nearest_first(index: GraphIndex, centre: Sequence[int], others: Collection[int]) -> list[int]:
    """`others` by their distance from `centre`, going through `others` only; those out of reach come last."""
    allowed = set(others)
    reached = dict.fromkeys(centre)
    queue = list(centre)
    for node in queue:
        for neighbour in (*producers(index, node), *consumers(index, node)):
            if neighbour in allowed and neighbour not in reached:
                reached[neighbour] = None
                queue.append(neighbour)
    return queue[len(centre) :] + [node for node in others if node not in reached]


def windows(order: Sequence[int], size: int, offset: int) -> list[list[int]]:
    starts = range(offset - size if offset else 0, len(order), size)
    return [list(order[max(start, 0) : start + size]) for start in starts]


def pairs_apart(index: GraphIndex, nodes: Sequence[int], groups: Iterable[Sequence[int]]) -> list[list[int]]:
    """Each producer and consumer among `nodes` that no group holds together."""
    together = {(first, second) for group in groups for first in group for second in group}
    among = set(nodes)
    return [
        [source, node]
        for node in nodes
        for source in dict.fromkeys(producers(index, node))
        if source in among and (source, node) not in together
    ]


def lookalikes(index: GraphIndex, group: Sequence[int], among: Sequence[int]) -> Iterator[list[int]]:
    """Other chains of the same operators with the same attributes, if `group` is a chain."""

    def alike(node: int, model: int) -> bool:
        first, second = index.nodes[node], index.nodes[model]
        return first.op_type == second.op_type and first.attribute == second.attribute

    free = set(among)
    for start in among:
        chain: list[int] = []
        for model in sorted(group):
            options = consumers(index, chain[-1]) if chain else [start]
            chain += [node for node in options if node in free and alike(node, model)][:1] or [-1]
            if chain[-1] < 0:
                break
        else:
            free.difference_update(chain)
            yield chain
