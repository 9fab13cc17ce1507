"""Which operators of a TFLite model a delegate took. LiteRT runs the rest on the CPU, and says nothing."""

from typing import Any, Dict, List, Set

from ..job import Job

Operator = Dict[str, Any]


def record_delegation(job: Job, details: List[Operator]) -> None:
    """`details` lists the model's operators, then one `DELEGATE` for each subgraph that replaces some of them."""
    operators = [each for each in details if each["op_name"] != "DELEGATE"]
    taken = _taken(operators, [each for each in details if each["op_name"] == "DELEGATE"])
    job.notes.append("the delegate took {} of {} operators".format(len(taken), len(operators)))
    # An ONNX model's nodes are not the file's operators, so of those only all or none can be placed.
    same_nodes = [node["op_type"] for node in job.nodes] == [each["op_name"] for each in operators]
    if same_nodes or len(taken) in (0, len(operators)):
        for position, node in enumerate(job.nodes):
            if not node["constant"]:
                is_taken = position in taken if same_nodes else bool(taken)
                job.placement[node["label"]] = ("delegate" if is_taken else "CPU", "")


def _taken(operators: List[Operator], subgraphs: List[Operator]) -> Set[int]:
    """The positions of the operators that lie between a subgraph's inputs and its outputs."""
    producers = {tensor: position for position, each in enumerate(operators) for tensor in each["outputs"]}
    taken: Set[int] = set()
    for subgraph in subgraphs:
        pending, border = list(subgraph["outputs"]), set(subgraph["inputs"])
        while pending:
            tensor = pending.pop()
            if tensor in producers and tensor not in border and producers[tensor] not in taken:
                taken.add(producers[tensor])
                pending.extend(operators[producers[tensor]]["inputs"])
    return taken
