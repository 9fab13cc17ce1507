"""`sdkdiff reduce` beside Polygraphy's `debug reduce`: the checks that each takes, and what each leaves.

Both get the 61-node network in which one Conv loses its channels from 32 on. Checks are counted by the faulty program
itself. Then come real faults buried in that network, thread T3, and the same fault in real models.
"""

import argparse
import json
import math
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import onnx

from benchmarks import channel_loss
from benchmarks.networks import PAD_AVGPOOL, PAD_MAXPOOL, as_case, four_branches
from benchmarks.peers import POLYGRAPHY_VERSION, polygraphy_command
from benchmarks.real_models import PPOCR_SIZES, ppocr_case
from sdkdiff._cases.case import Case
from sdkdiff._cases.discover import load_case
from sdkdiff._cases.write import write_case
from sdkdiff._graph.model import Model

PROGRAM = [sys.executable, channel_loss.__file__]
FAULTY = f"command:run={shlex.join(PROGRAM)}"


@dataclass(frozen=True)
class Row:
    fault: str
    tool: str
    before: onnx.ModelProto
    after: onnx.ModelProto
    checks: int
    checks_to_fewest_nodes: int | None

    def __str__(self) -> str:
        elements = sum(_elements(value) for value in self.after.graph.input)
        cells = [self.fault, self.tool, self.checks_to_fewest_nodes or "-", self.checks]
        cells += [f"{len(self.before.graph.node)} to {len(self.after.graph.node)}", f"{self.after.ByteSize():,}"]
        return f"| {' | '.join(map(str, [*cells, f'{elements:,}']))} |"


def ours(fault: str, sides: list[str], case: Case) -> Row:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_case(case, folder / "case")
        command = [sys.executable, "-m", "sdkdiff", "reduce", *sides, "case", "--out", "reduced", "--no-cache"]
        calls = _logged(command, folder)
        after = onnx.load(folder / "reduced/model.onnx")
        checks = json.loads((folder / "reduced/reduce.json").read_text())["checks"]
    if calls and len(calls) != checks:
        raise SystemExit(f"reduce.json reports {checks} checks, and the program was called {len(calls)} times.")
    return Row(fault, "sdkdiff", case.model.proto, after, checks, _calls_until(calls, after))


def polygraphy(fault: str, mode: str, case: Case) -> Row:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # With every shape known it need not run the model to cut it.
        onnx.save(onnx.shape_inference.infer_shapes(case.model.proto), folder / "model.onnx")
        command = [*polygraphy_command(), "debug", "reduce", "model.onnx", "-o", "reduced.onnx", "--mode", mode]
        calls = _logged([*command, "--check", *PROGRAM, "polygraphy_debug.onnx"], folder)
        after = onnx.load(folder / "reduced.onnx")
    tool = f"Polygraphy {POLYGRAPHY_VERSION}, {mode}"
    return Row(fault, tool, case.model.proto, after, len(calls), _calls_until(calls, after))


def with_guilty_conv(case: Case) -> Case:
    """The middle one of the Conv nodes with more than 32 channels gets the name that draws the fault.

    Its weights move from Constant nodes to initializers, where the program looks for them.
    """
    proto = case.model.copy()
    constants = {node.output[0]: node for node in proto.graph.node if node.op_type == "Constant"}
    convs = [node for node in proto.graph.node if node.op_type == "Conv"]
    wide = [node for node in convs if constants[node.input[1]].attribute[0].t.dims[0] > channel_loss.CHANNELS_KEPT]
    guilty = wide[len(wide) // 2]
    guilty.name = channel_loss.GUILTY
    for name in guilty.input[1:]:
        proto.graph.initializer.append(constants[name].attribute[0].t)
        proto.graph.initializer[-1].name = name
        proto.graph.node.remove(constants[name])
    return replace(case, model=Model.from_proto(proto))


def rows(real_models: bool) -> Iterator[Row]:
    network = as_case(four_branches())
    yield ours("lost channels", [FAULTY], network)
    yield from (polygraphy("lost channels", mode, network) for mode in ("bisect", "linear"))
    for fault, body, bad in (("Pad + MaxPool", PAD_MAXPOOL, "1.22.1"), ("Pad + AveragePool", PAD_AVGPOOL, "1.20.1")):
        sides = ["onnxruntime@1.16.3", f"onnxruntime@{bad}"]
        yield ours(f"{fault}, onnxruntime {bad}", sides, as_case(four_branches(body)))
    sides = ["snpe-like@1.61:runtime=cpu", "snpe-like@1.61:runtime=dsp"]
    yield ours("thread T3 (emulated)", sides, load_case("t3-linear-40"))
    for kind in PPOCR_SIZES if real_models else ():
        yield ours(f"lost channels in PP-OCR {kind}", [FAULTY], with_guilty_conv(load_case(str(ppocr_case(kind)))))


def _logged(command: list[str], folder: Path) -> list[str]:
    """One line for each call of the faulty program."""
    log = folder / "calls.log"
    log.touch()
    environment = {**os.environ, "CALL_LOG": str(log), "ORT_DISABLE_TELEMETRY": "1"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.stdout + done.stderr)
    return log.read_text().splitlines()


def _calls_until(calls: list[str], result: onnx.ModelProto) -> int | None:
    """The first call with the guilty node, and as few nodes as the result has."""
    wanted = f"{len(result.graph.node)} True"
    return calls.index(wanted) + 1 if wanted in calls else None


def _elements(value: onnx.ValueInfoProto) -> int:
    return math.prod(dim.dim_value for dim in value.type.tensor_type.shape.dim)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="Leave out the PP-OCR models.")
    print("| fault | tool | checks to fewest nodes | checks | nodes | bytes | input elements |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for row in rows(real_models=not parser.parse_args().quick):
        print(row, flush=True)
