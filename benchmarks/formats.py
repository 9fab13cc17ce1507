"""Faults found and false alarms at w8a16 and w4a8, beside int8 with the very same networks and faults.

Every run comes from onnxruntime's quantiser, with weights per tensor and per channel.
"""

import argparse
import itertools
import random
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from benchmarks import faulty_sdk
from benchmarks.planted_faults import FAULTS
from benchmarks.toy_networks import toy_case
from benchmarks.verdicts import Subject
from sdkdiff._cases.case import Case
from sdkdiff._check.checker import Checker, Settings
from sdkdiff._core.cache import Cache
from sdkdiff._core.status import Status
from sdkdiff._graph.model import Model
from sdkdiff._verdict.judge import Judge
from sdkdiff._verdict.layerwise import Layerwise, Tiling
from sdkdiff._verdict.verdict import Policy

_QUANTISERS = (("asymmetric", "per-channel"), ("w8a16", "per-channel-w8a16"), ("w4a8", "per-channel-w4a8"))
_FAULTS_PER_NETWORK = 2
_VISIBLE = 3


@dataclass(frozen=True)
class Run:
    precision: str
    fault: str | None
    whole: Status
    failed: bool
    """Whole, or in one node alone."""
    rms_error: float
    visible: bool = False
    """Its RMS error is over `_VISIBLE` times that of the worst healthy run of the same model and precision."""


def format_runs(judge: Judge, seeds: range) -> Iterator[Run]:
    faults = itertools.cycle(FAULTS)
    for seed in seeds:
        toy = toy_case(seed)
        case = Case(toy.name, Model.from_proto(faulty_sdk.prepared(toy.model.copy())), toy.inputs, toy.calibration)
        subject = Subject(judge, case, fold=False)
        places = list(itertools.islice(subject.places(faults, random.Random(seed)), _FAULTS_PER_NETWORK))
        judged = partial(_judged, judge, subject, case, Tiling(case, judge))
        for quantisers in _QUANTISERS:
            healthy = [judged(quantiser, None, "") for quantiser in quantisers]
            yield from healthy
            for quantiser, place in itertools.product(quantisers, places):
                run = judged(quantiser, *place)
                yield replace(run, visible=run.rms_error > _VISIBLE * max(each.rms_error for each in healthy))


def _judged(
    judge: Judge, subject: Subject, case: Case, tiling: Tiling, quantiser: str, fault: str | None, layer: str
) -> Run:
    compile_and_run = partial(subject.outcome, quantiser=quantiser, fault=fault, layer=layer)
    outcome = compile_and_run(case)
    verdict = judge.judge(case, outcome)
    failed = verdict.status is Status.MISMATCH
    if not failed:
        layers, _ = Layerwise(tiling, outcome, compile_and_run).layers(thorough=False)
        failed = any(subgraph.failure for subgraph in layers.subgraphs)
    return Run(outcome.numerics.precision, fault, verdict.status, failed, verdict.metrics.rms_error)


def print_table(runs: Sequence[Run]) -> None:
    print("| Format | Found whole | And layer-wise | Of the visible faults | False alarms | Healthy, inconclusive |")
    print("|---|---|---|---|---|---|")
    for precision in dict.fromkeys(run.precision for run in runs):
        faulty = [run for run in runs if run.precision == precision and run.fault]
        healthy = [run for run in runs if run.precision == precision and not run.fault]
        columns = (
            [run.whole is Status.MISMATCH for run in faulty],
            [run.failed for run in faulty],
            [run.failed for run in faulty if run.visible],
            [run.failed for run in healthy],
            [run.whole is Status.INCONCLUSIVE for run in healthy],
        )
        print(f"| {precision} | {' | '.join(f'{sum(column)} of {len(column)}' for column in columns)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--toys", type=int, default=50, help="toy networks")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Checker(Settings(use_cache=False)) as checker:
        # A cache of its own, so that the runs of one model share their budgets and nothing outlives the benchmark.
        judge = Judge(checker.runner, Cache(Path(folder, "cache")), Policy())
        first = arguments.seed * 10_000
        print_table(list(format_runs(judge, range(first, first + arguments.toys))))


if __name__ == "__main__":
    main()
