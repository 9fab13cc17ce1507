"""False alarms of `--measure`, and the slowdowns that it finds, while another process keeps a core busy."""

import argparse
import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.toy_networks import toy_case
from sdkdiff._cases.case import Case
from sdkdiff._check.costs.limits import CostLimits
from sdkdiff._check.costs.measure import measure
from sdkdiff._check.costs.records import Cost, CostComparison, Unit
from sdkdiff._core.cache import Cache
from sdkdiff._graph.model import Model
from sdkdiff._toolchains.runner import Runner
from sdkdiff._toolchains.toolchain import parse_toolchain

_SHAPES_BY_RANK = {2: {0: 1024}, 3: {1: 128}, 4: {2: 48, 3: 48}}
_PROFILE = """
driver = '{driver}'
form = "onnx"
options.slowdown = {{ type = "float", default = 0.0 }}
"""


def enlarged_case(seed: int) -> Case:
    """A toy network on a larger input, so that the allowance for very small models plays no part."""
    case = toy_case(seed)
    proto = case.onnx.in_memory().copy()
    del proto.graph.value_info[:]
    for output in proto.graph.output:
        output.type.tensor_type.ClearField("shape")
    dims = proto.graph.input[0].type.tensor_type.shape.dim
    for axis, size in _SHAPES_BY_RANK[len(dims)].items():
        dims[axis].dim_value = size
    sample = np.random.default_rng(seed).standard_normal([dim.dim_value for dim in dims]).astype(np.float32)
    return Case(case.name, Model.from_proto(proto), ({"x": sample},))


@contextlib.contextmanager
def busy_core() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def one_run(a: str, b: str, cases: list[Case], cases_in_run: int) -> list[CostComparison]:
    with Runner(cache=Cache.in_home()) as runner:  # It keeps artefacts, and never a time.
        sides = parse_toolchain(a), parse_toolchain(b)
        results = [measure(runner, *sides, case, CostLimits(), cases_in_run) for case in cases]
    if failures := [result.failure for result in results if result.failure]:
        sys.exit(failures[0])
    return results


def describe(results: list[CostComparison], seconds: float) -> str:
    latencies = [result.figure(Cost.LATENCY) for result in results]
    low, middle, high = np.quantile([figure.ratio for figure in latencies], [0.01, 0.5, 0.99])
    fastest, slowest = (Unit.SECONDS.text(pick(figure.a for figure in latencies)) for pick in (min, max))
    trials = statistics.mean(max(figure.trials for figure in result.figures) for result in results)
    unresolved = Counter(cost.value for result in results for cost in result.unresolved)
    return (
        f"  latency {fastest} to {slowest}; ratio {middle:.3f}, 98% within {low:.2f} to {high:.2f}\n"
        f"  unresolved: {dict(unresolved) or 'none'}; {trials:.2f} trials and {seconds / len(results):.2f} s a case"
    )


def against_itself(toolchain: str, cases: int, runs: int) -> bool:
    corpus, started = [enlarged_case(seed) for seed in range(cases)], time.monotonic()
    results = [one_run(toolchain, toolchain, corpus, cases) for _ in range(runs)]
    clean = sum(not any(result.worse for result in run) for run in results)
    print(f"{toolchain} against itself on {cases} cases: no cost regression in {clean} of {runs} runs")
    print(describe([result for run in results for result in run], time.monotonic() - started), flush=True)
    return clean == runs


def planted(slowdown: float, cases: int, runs: int) -> bool:
    """Each run has another slowed case, judged as one among `cases`."""
    with tempfile.TemporaryDirectory() as folder:
        profile, started = Path(folder, "slowed.toml"), time.monotonic()
        profile.write_text(_PROFILE.format(driver=Path(__file__).with_name("slowed_driver.py")))
        corpus = [enlarged_case(seed) for seed in range(runs)]
        results = one_run(str(profile), f"{profile}:slowdown={slowdown}", corpus, cases)
    found = sum(Cost.LATENCY in result.worse for result in results)
    print(f"A slowdown of {slowdown:.0%} in one case among {cases}: found in {found} of {runs} runs")
    print(describe(results, time.monotonic() - started))
    return found >= 0.95 * runs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--toolchain", default="onnxruntime@1.22.1")
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument("--runs", type=int, default=10, help="Of the toolchain against itself.")
    parser.add_argument("--planted", type=int, default=40, help="Runs with a slowdown.")
    parser.add_argument("--slowdown", type=float, default=0.3)
    flags = parser.parse_args()
    with busy_core():
        quiet = not flags.runs or against_itself(flags.toolchain, flags.cases, flags.runs)
        sharp = not flags.planted or planted(flags.slowdown, flags.cases, flags.planted)
    return int(not (quiet and sharp))


if __name__ == "__main__":
    sys.exit(main())
