"""A DLC's inputs and outputs, and the headerless files that carry them.

SNPE takes the first axis of the first input for the batch. Each line of an input list, and each `Result_N` folder,
holds one element of it. A port has `name` (the DLC's), `shape` (the DLC's, or None) and `channels_last`.
"""

import os
import re
from typing import Any, Dict, List, Mapping, Optional, Sequence

import numpy as np

from .. import layout
from ..job import Job, Sample
from . import _snpe_tools as tools

Ports = Dict[str, Dict[str, Dict[str, Any]]]
"""Under `inputs` and `outputs`, by the model's name for the tensor."""

_TABLE_ROW = re.compile(r"^\|\s*(\S+)\s*\|\s*(\d+(?:\s*[,x]\s*\d+)*)\s*\|\s*[A-Za-z]", re.MULTILINE)


def describe(job: Job, dlc: str, flattened: Mapping[str, str], *, preserved: bool) -> Ports:
    """`flattened` has the DLC's name for each input that was given a batch of one. `preserved` is `--preserve_io`."""
    listed = _listed_shapes(job, dlc)
    inputs = {
        name: [1, array.size] if name in flattened else list(array.shape) for name, array in job.inputs[0].items()
    }
    outputs = {name: tensor["shape"] for name, tensor in job.declared_outputs().items()}
    moved = {} if preserved else layout.moved_to_channels_last(job.nodes, {n: len(s) for n, s in inputs.items()})

    def port(name: str, own_name: str, shape: Optional[List[Any]]) -> Dict[str, Any]:
        """Where the two layouts have the same shape, a wrong guess would give no error."""
        found = listed.get(own_name)
        rank = len(shape or found or ())
        last = rank in layout.IMAGE_RANKS and name in moved and moved[name] in (rank, None)
        if found and shape and rank in layout.IMAGE_RANKS:
            fitting = [layout.fits(found, shape), layout.fits(found, layout.channels_last_shape(shape))]
            last = fitting[1] if fitting[0] != fitting[1] else last
        if "nhwc" in job.options:
            last = name in job.options["nhwc"] and rank in layout.IMAGE_RANKS and own_name == name
        # ONNX's shape inference can be wrong, as it is for some pools, and the DLC says what the files hold.
        is_other_size = found and shape and None not in shape and np.prod(found) != np.prod(shape)
        if is_other_size and name in inputs:
            job.give_up("the DLC takes {} as {}, and the samples have {}".format(name, found, shape))
        if shape is None or shape.count(None) > 1 or is_other_size:
            return {"name": own_name, "shape": found, "channels_last": last}
        return {"name": own_name, "shape": layout.channels_last_shape(shape) if last else shape, "channels_last": last}

    return {
        "inputs": {name: port(name, flattened.get(name, name), inputs[name]) for name in job.input_names},
        "outputs": {name: port(name, name, shape) for name, shape in outputs.items()},
    }


def _listed_shapes(job: Job, dlc: str) -> Dict[str, List[int]]:
    """From the tables of inputs and outputs with which snpe-dlc-info ends, in the releases that print them."""
    if not tools.find(tools.DESCRIBER, job.options):
        return {}
    tables = tools.capture(job, [tools.DESCRIBER, "--input_dlc", dlc])[1].partition("Input Name")[2]
    return {name: [int(size) for size in re.findall(r"\d+", sizes)] for name, sizes in _TABLE_ROW.findall(tables)}


def batch_of(job: Job, ports: Ports) -> int:
    return int((ports["inputs"][job.input_names[0]]["shape"] or [1])[0])


def write_list(job: Job, kind: str, samples: Sequence[Sample], ports: Ports) -> str:
    """Paths are relative, since those in a list cannot hold spaces and the job's folder might."""
    os.mkdir(os.path.join(job.folder, kind))
    # Unless they are named, only the last layer's outputs are saved. A calibration list must not name any.
    lines = ["%" + " ".join(job.output_names)] if kind == "inputs" and len(job.output_names) > 1 else []
    batch = batch_of(job, ports)
    for number, sample in enumerate(samples):
        items: List[List[str]] = [[] for _ in range(batch)]
        for position, name in enumerate(job.input_names):
            port = ports["inputs"][name]
            array = layout.to_channels_last(sample[name]) if port["channels_last"] else sample[name]
            if array.size % batch:
                job.refuse("snpe-net-run cannot divide {} among the {} elements of a batch".format(name, batch))
            for element, values in enumerate(array.astype("<f4").reshape(batch, -1)):
                path = "{}/{}_{}.raw".format(kind, number * batch + element, position)
                values.tofile(os.path.join(job.folder, path))
                items[element].append("{}:={}".format(port["name"], path) if len(job.input_names) > 1 else path)
        lines += map(" ".join, items)
    with open(os.path.join(job.folder, kind + ".txt"), "w", encoding="utf-8") as file:
        file.write("\n".join(lines) + "\n")
    return kind + ".txt"


def read_result(job: Job, number: int, ports: Ports) -> Sample:
    """An output that was not written is left out, and one of the wrong size stays flat: the verdict reports both."""
    batch = batch_of(job, ports)
    folders = [os.path.join(job.folder, "output", "Result_{}".format(number * batch + at)) for at in range(batch)]
    for folder in folders:
        if not os.path.isdir(folder):
            job.fail("snpe-net-run exited with 0 but wrote no {}".format(os.path.basename(folder)))
    outputs = {}
    for name, tensor in job.declared_outputs().items():
        for stem in (name.lstrip("/"), re.sub(r"\W", "_", name)):
            paths = [os.path.join(folder, stem + ".raw") for folder in folders]
            if name not in outputs and all(map(os.path.isfile, paths)):
                values = np.concatenate([np.fromfile(path, "<f4") for path in paths])
                outputs[name] = _shaped(job, values.astype(tensor["dtype"] or "float32"), ports["outputs"][name])
    return outputs


def _shaped(job: Job, values: Any, port: Dict[str, Any]) -> Any:
    if port["shape"] is None:
        job.give_up("a .raw file has no shape, and the model does not declare that of {}".format(port["name"]))
    try:
        shaped = values.reshape([-1 if size is None else size for size in port["shape"]])
    except ValueError:
        return values
    return layout.to_channels_first(shaped) if port["channels_last"] else shaped
