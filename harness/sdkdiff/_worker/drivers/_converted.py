"""Which inputs and outputs of a file that onnx2tf wrote are channels last, where their shapes do not tell."""

import re
from typing import Any, Dict

import numpy as np

from .. import layout
from ..job import Job

_SETS_A_LAYOUT = re.compile(r"TRANSPOSE|RESHAPE|CONV|POOL|RESIZE")


def is_turned(job: Job, interpreter: Any, name: str, tensor: Dict[str, Any]) -> bool:
    """An output is channels last unless the converter has turned it back, which it does after most operators."""
    if name in job.input_names:
        return takes_turned(job, name)
    if not layout.is_channels_first(job.nodes, name, [each for each in job.input_names if takes_turned(job, each)]):
        return False
    operators = [each for each in interpreter._get_ops_details() if each["op_name"] != "DELEGATE"]
    writers = {index: each for each in operators for index in each["outputs"]}
    index = tensor["index"]
    while index in writers and not _SETS_A_LAYOUT.search(writers[index]["op_name"]):
        index = next((each for each in writers[index]["inputs"] if each in writers), -1)
    return index not in writers or writers[index]["op_name"] not in ("TRANSPOSE", "RESHAPE")


def takes_turned(job: Job, name: str) -> bool:
    rank = np.ndim(job.calibration[0][name])
    return rank in layout.IMAGE_RANKS and (rank > layout.IMAGE_RANKS[0] or layout.is_channels_first(job.nodes, name))
