"""An SDK whose faults are set off by a node's name, attributes or neighbours, in whatever model it is handed.

It is a driver, and run as a program it is a `command` toolchain. The option `faults` holds JSON: a list of Trigger.
"""

import json
import os
import shlex
import signal
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import onnx

from benchmarks import faulty_sdk
from benchmarks.planted_faults import FAULTS, SIZE, Layer, NotApplicable

ROOT = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Trigger:
    effect: str
    """One of planted_faults.FAULTS, or `crash` or `error`."""
    name: str = ""
    dilation: int = 0
    """Any Conv with this dilation."""
    after: str = ""
    """Any Conv that is fed by this operator, and can be fused with it: the tensor between them is not an output."""

    def matches(self, graph: onnx.GraphProto) -> list[list[str]]:
        """The names of the nodes that set it off, for each place where they do. The last node gets the fault."""
        outputs = {value.name for value in graph.output}
        fusable = {node.output[0]: node for node in graph.node if node.output[0] not in outputs}
        found = []
        for node in graph.node:
            dilations = next((list(item.ints) for item in node.attribute if item.name == "dilations"), [])
            source = fusable.get(node.input[0]) if node.op_type == "Conv" else None
            if (self.name and node.name == self.name) or (node.op_type == "Conv" and self.dilation in dilations):
                found.append([node.name])
            elif source and source.op_type == self.after:
                found.append([source.name, node.name])
        return found


def as_option(triggers: Sequence[Trigger]) -> str:
    return json.dumps([asdict(trigger) for trigger in triggers])


def write_profile(path: Path, *, as_command: bool = False) -> Path:
    """A driver stays loaded between runs, so it is much quicker than a command."""
    how = f'driver = {json.dumps(__file__)}\noptions.faults = {{}}\noptions.precision = {{ default = "float32" }}'
    if as_command:
        how = f'extends = "command"\nset.run = {json.dumps(shlex.join([sys.executable, "-m", __name__]))}'
    environment = f"environment.PYTHONPATH = {json.dumps(str(ROOT))}"
    path.write_text(f'format = 1\nname = "hidden"\ncacheable = false\nopen_options = true\n{how}\n{environment}\n')
    return path


def compute(model: onnx.ModelProto, inputs: list, calibration: list, options: dict) -> list:
    triggers = [Trigger(**fields) for fields in json.loads(options.get("faults", "[]"))]
    hits = [(names[-1], trigger.effect) for trigger in triggers for names in trigger.matches(model.graph)]
    for _, effect in hits:
        if effect == "crash":
            os.kill(os.getpid(), signal.SIGSEGV)
        if effect == "error":
            raise RuntimeError("internal compiler error")
    if options.get("precision") == "int8":
        model = faulty_sdk.prepared(model)
    healthy = {name: _healthy(model, name, inputs[0]) for name, _ in hits}
    if options.get("precision") == "int8":
        model = faulty_sdk.quantised(model, calibration, "per-channel")
    for number, (name, effect) in enumerate(hits):
        layer = Layer(model, name, *healthy[name])
        layer._names = 100 * number
        try:
            FAULTS[effect](layer, SIZE)
        except NotApplicable:
            continue
    return faulty_sdk.run(model, inputs)


def _healthy(model: onnx.ModelProto, name: str, sample: dict) -> tuple[np.ndarray, np.ndarray]:
    probe = onnx.ModelProto.FromString(model.SerializeToString())
    node = next(node for node in probe.graph.node if node.name == name)
    del probe.graph.output[:]
    probe.graph.output.extend(onnx.ValueInfoProto(name=tensor) for tensor in (node.output[0], node.input[1]))
    (values,) = faulty_sdk.run(probe, [sample])
    return values[node.output[0]], values[node.input[1]]


def version(settings: dict) -> str:
    return "1"


def run(job) -> list:
    return compute(onnx.ModelProto.FromString(job.model_bytes()), job.inputs, job.calibration, job.options)


def main(job: Path) -> None:
    inputs, calibration = (
        [dict(np.load(path)) for path in sorted((job / name).iterdir())] for name in ("inputs", "calibration")
    )
    options = json.loads((job / "options.json").read_text())
    for number, outputs in enumerate(compute(onnx.load(job / "model.onnx"), inputs, calibration, options)):
        np.savez(job / "outputs" / f"{number}.npz", **outputs)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
