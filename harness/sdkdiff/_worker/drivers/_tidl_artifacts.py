"""Reading TIDL's artifacts folder: whether the compile finished, and which nodes it offloaded."""

import glob
import itertools
import os
import re
from typing import Set

from ..job import Job


def text(folder: str, name: str) -> str:
    """Empty if there is no such file."""
    try:
        with open(os.path.join(folder, name), errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def offloaded_positions(job: Job, artifacts: str) -> Set[int]:
    """`allowedNode.txt` holds the number of subgraphs, then for each a count and that many node indices."""
    numbers = [int(word) for word in text(artifacts, "allowedNode.txt").split()]
    if not numbers or len(glob.glob(os.path.join(glob.escape(artifacts), "*_tidl_net.bin"))) < numbers[0]:
        job.fail("the compile ended without writing its artifacts")
    offloaded: Set[int] = set()
    rest = iter(numbers[1:])
    for count in rest:
        offloaded.update(itertools.islice(rest, count))
    return offloaded


def record_placement(job: Job, artifacts: str) -> None:
    offloaded = offloaded_positions(job, artifacts)
    # The indices are of the graph as onnxruntime presents it, in which Constant nodes have become weights.
    nodes = [node for node in job.nodes if node["op_type"] != "Constant"]
    total = re.search(r"numGraphNodes=(\d+)", text(artifacts, "onnxrtMetaData.txt"))
    if offloaded and (int(total.group(1)) != len(nodes) if total else job.options["optimization"] != "none"):
        note = "{} nodes ran on the DSP; onnxruntime rewrote the graph, so it is not known which"
        job.notes.append(note.format(len(offloaded)))
        return
    job.placement = {
        node["label"]: ("DSP" if position in offloaded else "ARM", "")
        for position, node in enumerate(nodes)
        if not node["constant"]
    }
