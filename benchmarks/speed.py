"""Speed and memory of whole runs, each as a ratio to a peer measured in the same run. Environments are built first."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.peers import polygraphy_python
from sdkdiff._core.machine import cpu_description
from sdkdiff._core.paths import PACKAGE_DIR, home_dir
from sdkdiff._toolchains.environments import Environment
from sdkdiff._toolchains.runner import Runner
from sdkdiff._toolchains.toolchain import parse_toolchain

A, B = "onnxruntime@1.20.1", "onnxruntime@1.22.1"
NEWEST = "onnxruntime@1.32.0"
LOOPS = Path(__file__).with_name("speed_loops.py")
_TIMED = LOOPS.with_name("timed.py")
_REPEATS = 3
_FIRST_RELEASE = "c3763f2"


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    peak_megabytes: float
    """Of all its processes together."""


def cost_of(*command: object, home: Path | None = None, source: Path | None = None, exit_code: int = 0) -> Cost:
    """`source` is a folder to import from first."""
    variables = {"ORT_DISABLE_TELEMETRY": "1", "SDKDIFF_HOME": home, "PYTHONPATH": source}
    environment = {**os.environ, **{name: str(value) for name, value in variables.items() if value}}
    timed = [sys.executable, "-I", _TIMED, *map(str, command)]
    result = subprocess.run(timed, env=environment, stdout=subprocess.PIPE, check=False)
    if result.returncode != exit_code:
        raise SystemExit(f"{command} exited with {result.returncode}")
    seconds, cpu_seconds, kilobytes = map(float, result.stdout.split())
    return Cost(seconds, cpu_seconds, kilobytes / 1024)


def empty_home(scratch: Path) -> Path:
    """The machine's environments, and no cached result."""
    home = Path(tempfile.mkdtemp(dir=scratch))
    (home / "envs").symlink_to(home_dir() / "envs")
    return home


def compare(scratch: Path, home: Path, *arguments: object, source: Path | None = None) -> Cost:
    flags = ("--jobs", 2, "--out", tempfile.mkdtemp(dir=scratch))
    return cost_of(sys.executable, "-m", "sdkdiff", "compare", *arguments, *flags, home=home, source=source)


def pythons(names: Sequence[str] = (A, B)) -> list[Path]:
    return [environment.python for name in names if (environment := Environment.of(parse_toolchain(name).profile))]


def first_release(scratch: Path) -> Path | None:
    """The folder to import it from. None outside a clone that has its commit."""
    folder, archive = Path(tempfile.mkdtemp(dir=scratch)), scratch / "first.tar"
    if subprocess.run(["git", "archive", "-o", archive, _FIRST_RELEASE], cwd=LOOPS.parents[1], check=False).returncode:
        return None
    subprocess.run(["tar", "-xf", archive, "-C", folder], check=True)
    compile_bytecode(folder / "harness")
    return folder / "harness"


def compile_bytecode(folder: Path) -> None:
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)


def save_case(
    folder: Path, nodes: Sequence[onnx.NodeProto], weights: dict[str, np.ndarray], x: np.ndarray, rank: int
) -> None:
    graph = helper.make_graph(
        nodes,
        "g",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, x.shape)],
        [helper.make_tensor_value_info(nodes[-1].output[0], onnx.TensorProto.FLOAT, [None] * rank)],
        [numpy_helper.from_array(value, name) for name, value in weights.items()],
    )
    (folder / "inputs").mkdir(parents=True)
    onnx.save(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]), folder / "model.onnx"
    )
    np.save(folder / "inputs" / "0.npy", x)


def small_cases(folder: Path, count: int) -> Path:
    """Conv, an activation, Conv and a pool, all of different sizes and weights."""
    for number in range(count):
        random = np.random.default_rng(number)
        first, second, third = map(int, random.integers(3, 17, 3))
        nodes = [
            helper.make_node("Conv", ["x", "w1"], ["a"], pads=[1] * 4),
            helper.make_node(str(random.choice(["Relu", "Sigmoid", "Tanh"])), ["a"], ["b"]),
            helper.make_node("Conv", ["b", "w2"], ["c"]),
            helper.make_node("MaxPool", ["c"], ["y"], kernel_shape=[2, 2], strides=[2, 2]),
        ]
        shapes = {"w1": (second, first, 3, 3), "w2": (third, second, 1, 1)}
        weights = {name: random.standard_normal(shape, np.float32) / 4 for name, shape in shapes.items()}
        save_case(folder / f"net{number}", nodes, weights, random.standard_normal((1, first, 16, 16), np.float32), 4)
    return folder


def many_models(scratch: Path) -> Iterator[str]:
    cases = small_cases(scratch / "thousand", 1000)
    peers = [polygraphy_python(name.partition("@")[2]) for name in (A, B)]
    bare, polygraphy, cold, warm = [], [], [], []
    for _ in range(_REPEATS):
        loops = [*((python, "all") for python in pythons()), (sys.executable, "none")]
        bare.append(sum(cost_of(python, LOOPS, "bare", cases, level).seconds for python, level in loops))
        steps = zip(peers, ("save", "check"), strict=True)
        polygraphy.append(sum(cost_of(python, LOOPS, step, cases, scratch).seconds for python, step in steps))
        home = empty_home(scratch)
        cold.append(compare(scratch, home, A, B, "--cases", cases).seconds)
        warm.append(compare(scratch, home, A, B, "--cases", cases).seconds)
    bare_s, peer_s, cold_s, warm_s = map(statistics.median, (bare, polygraphy, cold, warm))
    yield f"1,000 models, empty cache: {cold_s:.1f} s"
    yield f"  {cold_s / peer_s:.2f} x Polygraphy's API ({peer_s:.1f} s)"
    yield f"  {cold_s / bare_s:.2f} x a bare loop ({bare_s:.1f} s)"
    yield f"  unchanged rerun: {warm_s:.1f} s, {warm_s / cold_s:.2f} of the first"


def unchanged_night(scratch: Path) -> Iterator[str]:
    """In CPU time, which a busy machine disturbs less. The two versions take turns."""
    arguments = (A, B, "--cases", small_cases(scratch / "thousand", 1000))
    sources = [PACKAGE_DIR.parent, *filter(None, [first_release(scratch)])]

    def two_nights(source: Path) -> list[float]:
        home = empty_home(scratch)
        return [compare(scratch, home, *arguments, source=source).cpu_seconds for _ in range(2)]

    (first, second), *earlier = np.median([list(map(two_nights, sources)) for _ in range(_REPEATS)], axis=0)
    yield f"1,000 models: {first:.1f} CPU-seconds, and {second:.1f} unchanged: {second / first:.2f} of that"
    for before in earlier:
        yield f"  {first / before[0]:.2f} and {second / before[1]:.2f} x the first release's"


def corpus(scratch: Path) -> Iterator[str]:
    imports = [cost_of(sys.executable, "-c", "import pandas, onnx, onnxruntime").seconds for _ in range(5)]
    seconds = compare(scratch, empty_home(scratch), "v8.6", "v9.1").seconds
    yardstick = statistics.median(imports)
    yield f"v8.6 against v9.1 on the corpus: {seconds:.1f} s"
    yield f"  {seconds / yardstick:.0f} x the imports ({yardstick:.2f} s)"


def scaling(scratch: Path) -> Iterator[str]:
    few, many = (
        compare(scratch, empty_home(scratch), A, B, "--cases", small_cases(scratch / str(count), count))
        for count in (1000, 10_000)
    )
    yield f"10,000 models: {many.seconds / few.seconds:.1f} x the time of 1,000"
    yield f"  peak {many.peak_megabytes:.0f} MB"


def heavy_case(folder: Path) -> None:
    random, width, layers = np.random.default_rng(0), 4096, 8
    nodes = [helper.make_node("MatMul", [f"t{at}" if at else "x", f"w{at}"], [f"t{at + 1}"]) for at in range(layers)]
    weights = {f"w{at}": random.standard_normal((width, width), np.float32) / 64 for at in range(layers)}
    save_case(folder, nodes, weights, random.standard_normal((1, width), np.float32), 2)


def external_data(scratch: Path) -> Iterator[str]:
    """Twelve matrices of 256 MB, in one file beside the model."""
    random, width, layers, case = np.random.default_rng(0), 8192, 12, scratch / "huge"
    nodes = [helper.make_node("MatMul", [f"t{at}" if at else "x", f"w{at}"], [f"t{at + 1}"]) for at in range(layers)]
    save_case(case, nodes, {}, random.standard_normal((1, width), np.float32), 2)
    model = onnx.load(case / "model.onnx")
    with (case / "model.onnx.data").open("wb") as file:
        for at in range(layers):
            tensor = model.graph.initializer.add(name=f"w{at}", data_type=onnx.TensorProto.FLOAT, dims=[width] * 2)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {"location": "model.onnx.data", "offset": file.tell(), "length": 4 * width**2}.items():
                tensor.external_data.add(key=key, value=str(value))
            (random.standard_normal((width, width), np.float32) / np.float32(width**0.5)).tofile(file)
        megabytes = file.tell() / 2**20
    (case / "model.onnx").write_bytes(model.SerializeToString())
    cost = compare(scratch, empty_home(scratch), B, NEWEST, "--cases", case)
    yield f"{megabytes:.0f} MB of external data: {cost.peak_megabytes / megabytes:.2f} x that, in {cost.seconds:.0f} s"


def big_models(scratch: Path) -> Iterator[str]:
    heavy_case(scratch / "heavy")
    megabytes = (scratch / "heavy" / "model.onnx").stat().st_size / 2**20
    for a, b in ((A, B), ("v9.2:tensor_bits=16,add_data_ops=1", "v9.2:tensor_bits=8,add_data_ops=1")):
        peak = compare(scratch, empty_home(scratch), a, b, "--cases", scratch / "heavy").peak_megabytes
        yield f"{megabytes:.0f} MB, {a} against {b}: {peak / megabytes:.1f} x that"
    operators = ["Add", "Tanh"]
    nodes = [
        helper.make_node(operators[at % 2], [f"t{at}" if at else "x", "x"][: 2 - at % 2], [f"t{at + 1}"])
        for at in range(5000)
    ]
    save_case(scratch / "deep", nodes, {}, np.random.default_rng(0).standard_normal((1, 8, 8, 8), np.float32), 4)
    for a, b in ((A, B), ("v8.6", "v9.2")):
        seconds = compare(scratch, empty_home(scratch), a, b, "--cases", scratch / "deep").seconds
        yield f"5,000 nodes, {a} against {b}: {seconds:.1f} s"


def run_parts(description: str | None, *each: Callable[[Path], Iterator[str]]) -> None:
    parts = {part.__name__: part for part in each}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", choices=parts, action="append")
    chosen = parser.parse_args().only or parts
    compile_bytecode(PACKAGE_DIR)
    with Runner() as runner:
        for name in (A, B, NEWEST):
            runner.prepare(parse_toolchain(name))
    print(f"{cpu_description()}, {os.cpu_count()} cores")
    for name in chosen:
        with tempfile.TemporaryDirectory() as scratch:
            for line in parts[name](Path(scratch)):
                print(line, flush=True)


if __name__ == "__main__":
    run_parts(__doc__, many_models, unchanged_night, corpus, scaling, big_models, external_data)
