"""Pretrained .tflite models on the vendors' importers, and behind a board that is wrong in one operator."""

import argparse
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np

import sdkdiff
from benchmarks.recording import python_of
from benchmarks.tflite.board import board_in
from benchmarks.tflite.cases import NETWORKS
from sdkdiff._cases.discover import load_case
from sdkdiff._check.checker import Checker
from sdkdiff._core.settings import UserSettings
from sdkdiff._graph.tflite.model import TfliteModel
from sdkdiff._report.formats import counted
from sdkdiff._toolchains.toolchain import parse_toolchain

_UPGRADES = {
    "rknn": ("rknn@2.3.2", "rknn@2.5.0"),
    "acuity": ("acuity@6.27.0:inference=host", "acuity@6.57.1:inference=host"),
}
_KINDS, _GAIN = ("CONV_2D", "DEPTHWISE_CONV_2D"), "1.05"


def upgrades(networks: list[str], sdks: list[str]) -> None:
    print("| Network | SDK | Answer | SQNR, A and B | Equal to the bare SDK, A and B |\n|---|---|---|--:|---|")
    for network in networks:
        for sdk in sdks:
            folder, sides = NETWORKS[network](), _UPGRADES[sdk]
            found = sdkdiff.compare(*sides, cases=str(folder))
            decibels = ", ".join("none" if np.isnan(each) else f"{each:.1f}" for each in found.runs["sqnr_db"])
            agreement = ", ".join(_beside_the_bare_sdk(sdk, side, folder) for side in sides)
            print(
                f"| {network} | {sdk} | {found.conclusion.partition(':')[0]} | {decibels} | {agreement} |", flush=True
            )


def _beside_the_bare_sdk(sdk: str, toolchain: str, folder: Path) -> str:
    python, variables = python_of(toolchain, "tflite")
    case = load_case(str(folder), UserSettings())
    with Checker() as checker, tempfile.TemporaryDirectory() as scratch:
        ours, out = checker.whole(parse_toolchain(toolchain), case).outcome, Path(scratch, "outputs.npz")
        command = [python, Path(__file__).with_name("bare_sdk.py"), sdk, folder, out]
        bare = subprocess.run(command, env={**os.environ, **variables}, capture_output=True, text=True, check=False)
        if ours.failure or bare.returncode:
            return "fails alike" if ours.failure and bare.returncode else "**no**"
        theirs = list(np.load(out).values())
    for name, array in zip(case.model.output_names, theirs, strict=True):
        own = case.model.real_values(name, np.stack([sample[name] for sample in ours.outputs]))
        if not np.allclose(own, case.model.real_values(name, array).reshape(own.shape), rtol=1e-6, atol=0):
            return "**no**"
    return "yes"


def planted(networks: list[str]) -> None:
    print("| Network | Operator made 5% too large | Named | Its bundle |\n|---|---|---|---|")
    for network in networks:
        folder = NETWORKS[network]()
        model = TfliteModel.of_file((folder / "model.tflite").read_bytes())
        for kind in _KINDS:
            # The board goes by the shape of the weights, and takes the first operator that has it.
            firsts = {model.shapes[node.input[1]]: node for node in model.index.nodes[::-1] if node.op_type == kind}
            shape, node = list(firsts.items())[len(firsts) // 2]
            with tempfile.TemporaryDirectory() as scratch:
                board = board_in(Path(scratch))
                faulty = f"{board} {kind} {'x'.join(map(str, shape))} {_GAIN}"
                (change,) = sdkdiff.compare(board, faulty, cases=str(folder)).changes.itertuples()
                is_named = change.change == "regressed" and change.nodes == node.output[0]
                bundle = _bundle(board, faulty, folder, Path(scratch, "fault.zip"))
            print(f"| {network} | {kind} | {'yes' if is_named else '**no**'} | {bundle} |", flush=True)


def _bundle(board: str, faulty: str, folder: Path, path: Path) -> str:
    def exit_code(*arguments: object) -> int:
        command = [sys.executable, "-m", "sdkdiff", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, cwd=path.parent, check=False).returncode

    if exit_code("bundle", board, faulty, folder, "--out", path):
        return "**none**"
    with zipfile.ZipFile(path) as bundle:
        count = len(TfliteModel.of_file(bundle.read("case/model.tflite")).index.nodes)
    replays = [exit_code("replay", path, "--on", side) for side in (faulty, board)] == [1, 0]
    return f"{counted(count, 'operator')}, {'replays' if replays else '**does not replay**'}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=[*_UPGRADES, "planted"])
    parser.add_argument("--network", action="append", choices=list(NETWORKS))
    arguments = parser.parse_args()
    networks = arguments.network or list(NETWORKS)
    if arguments.only != "planted":
        upgrades(networks, [arguments.only] if arguments.only else list(_UPGRADES))
    if arguments.only in (None, "planted"):
        planted(networks)


if __name__ == "__main__":
    main()
