"""Notes on faults that a vendor has put on record with too little detail to emulate or to test for.

Each entry of a profile's `[settings.advisories]` has a `text`, a `source` and its conditions: an `operator`, with
`attributes`, `grouped` or `followed_by`; `socs`; `precisions`; and `encoded`, for a case with encodings.
"""

from typing import Any, Dict, List

from .job import Job

Node = Dict[str, Any]


def note_advisories(job: Job, nodes: List[Node], chip: str = "") -> None:
    """`nodes` are those that the vendor's code computes, in the form of `job.nodes`."""
    for advisory in job.settings.get("advisories", {}).values():
        if _concerns_run(advisory, job, chip) and any(_concerns_node(advisory, node, nodes) for node in nodes):
            subject = "the model has a {} node, and ".format(advisory["operator"]) if "operator" in advisory else ""
            job.notes.append("{}the vendor reports that {} ({})".format(subject, advisory["text"], advisory["source"]))


def _concerns_run(advisory: Dict[str, Any], job: Job, chip: str) -> bool:
    precision = job.numerics.get("precision")
    return (
        chip in advisory.get("socs", [chip])
        and precision in advisory.get("precisions", [precision])
        and bool(job.encodings or not advisory.get("encoded"))
    )


def _concerns_node(advisory: Dict[str, Any], node: Node, nodes: List[Node]) -> bool:
    attributes = node["attributes"]
    return (
        node["op_type"] == advisory.get("operator", node["op_type"])
        and all(attributes.get(name) == value for name, value in advisory.get("attributes", {}).items())
        and (attributes.get("group", 1) > 1 or not advisory.get("grouped"))
        and _is_followed_by(node, advisory.get("followed_by", []), nodes)
    )


def _is_followed_by(node: Node, operators: List[str], nodes: List[Node]) -> bool:
    return not operators or any(
        _is_followed_by(other, operators[1:], nodes)
        for other in nodes
        if other["op_type"] == operators[0] and not set(node["outputs"]).isdisjoint(other["inputs"])
    )
