"""Faults found and false alarms: the noise budget beside allclose, cosine and SQNR thresholds.

Every quantised run comes from onnxruntime's quantiser, and every label is true by construction.
"""

import argparse
import itertools
import random
import shlex
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx

from benchmarks import faulty_sdk, real_models
from benchmarks.planted_faults import FAULTS, SIZE, NotApplicable
from benchmarks.toy_networks import toy_case
from sdkdiff._cases.case import Case
from sdkdiff._cases.discover import load_case
from sdkdiff._check.checker import Checker, Settings
from sdkdiff._check.observation import observe
from sdkdiff._core.cache import Cache
from sdkdiff._core.numerics import Numerics, Precision
from sdkdiff._core.outcome import Outcome, Sample
from sdkdiff._core.status import Status
from sdkdiff._toolchains.toolchain import parse_toolchain
from sdkdiff._verdict.judge import Judge
from sdkdiff._verdict.verdict import Policy, Verdict

_VISIBLE = 3
_FAULTS_PER_RUN = 2
_TOY_QUANTISERS = ("asymmetric", "per-channel", "symmetric", "asymmetric-16", "symmetric-16", "float")
_SIZES = [2.0**-power for power in range(1, 21)]


@dataclass(frozen=True)
class Run:
    group: str
    fault: str | None
    verdict: Verdict
    allclose: bool
    visible: bool = True
    """Its RMS error is over `_VISIBLE` times that of the worst healthy run of the same model and precision."""


class Subject:
    """One model, run in this process by `faulty_sdk` and judged whole, as a `recorded` toolchain would be."""

    def __init__(self, judge: Judge, case: Case, group: str = "", *, fold: bool = True) -> None:
        self._judge, self._case, self._group = judge, case, group
        self._float = faulty_sdk.prepared(case.onnx.in_memory().copy()) if fold else case.onnx.in_memory().copy()
        self._compiled: dict[tuple[str, str], onnx.ModelProto] = {}
        self._layers: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self.layers = faulty_sdk.layers(self._float)

    def run(self, quantiser: str, fault: str | None = None, layer: str = "", size: float = SIZE) -> Run:
        outcome = self.outcome(self._case, quantiser, fault, layer, size)
        verdict = self._judge.judge(self._case, outcome)
        return Run(f"{self._group}, {outcome.numerics.precision}", fault, verdict, self.allclose(outcome.outputs))

    def outcome(self, case: Case, quantiser: str, fault: str | None, layer: str, size: float = SIZE) -> Outcome:
        """`case` is the subject's own, or subgraphs of it."""
        key = (quantiser, "" if case is self._case else case.run_digest)
        if key not in self._compiled:
            model = self._float if case is self._case else case.onnx.in_memory().copy()
            self._compiled[key] = faulty_sdk.quantised(model, case.calibration_samples, quantiser)
        model = self.planted(self._compiled[key], fault, layer, size) if fault else self._compiled[key]
        precision = Precision(faulty_sdk.QUANTISERS[quantiser]["precision"])
        outputs = faulty_sdk.run(model, case.inputs, optimise=precision is Precision.FLOAT32 and not fault)
        return Outcome(tuple(outputs), numerics=Numerics(precision))

    def allclose(self, outputs: Sequence[Sample]) -> bool:
        pairs = zip(outputs, self._judge.reference.outputs(self._case), strict=True)
        return all(np.allclose(got[name], want[name], rtol=1e-5, atol=1e-5) for got, want in pairs for name in want)

    def planted(self, model: onnx.ModelProto, fault: str, layer: str, size: float = SIZE) -> onnx.ModelProto:
        if layer not in self._layers:
            self._layers[layer] = faulty_sdk.healthy_layer(self._float, layer, self._case.inputs[0])
        return faulty_sdk.with_fault(model, layer, self._layers[layer], fault, size)

    def places(self, faults: Iterator[str], draw: random.Random) -> Iterator[tuple[str, str]]:
        """Each fault with a random layer that can have it. The result of the fault plays no part in the choice."""
        for fault in faults:
            for layer in draw.sample(self.layers, min(len(self.layers), 12)):
                try:
                    self.planted(self._float, fault, layer)
                except NotApplicable:
                    continue
                yield fault, layer
                break


def toy_runs(judge: Judge, seeds: range) -> Iterator[Run]:
    faults = itertools.cycle(FAULTS)
    for seed in seeds:
        subject = Subject(judge, toy_case(seed), "toy networks")
        places = subject.places(faults, random.Random(seed))
        healthy = {quantiser: subject.run(quantiser) for quantiser in _TOY_QUANTISERS}
        yield from healthy.values()
        for quantiser in _TOY_QUANTISERS:
            for fault, layer in itertools.islice(places, _FAULTS_PER_RUN):
                run = subject.run(quantiser, fault, layer)
                noise = max(other.verdict.metrics.rms_error for other in healthy.values() if other.group == run.group)
                visible = run.verdict.metrics.rms_error > _VISIBLE * noise
                yield replace(run, visible=visible)


def minilm_runs(judge: Judge, seed: int) -> Iterator[Run]:
    subject = _minilm(judge)
    yield subject.run("float")
    for fault, layer in subject.places(iter(FAULTS), random.Random(seed)):
        yield subject.run("float", fault, layer)


def _minilm(judge: Judge) -> Subject:
    case = load_case(str(real_models.minilm_case()))
    # With stored outputs there is no second opinion to wait for, which would add nothing but minutes here.
    stored = Case(case.name, case.model, case.inputs, expected=judge.reference.outputs(case))
    return Subject(judge, stored, "MiniLM", fold=False)


def ppocr_runs(checker: Checker, store: Path, seed: int, count: int) -> Iterator[Run]:
    """Behind a `command` toolchain, and so layer-wise too. Each model has its faults under one of the quantisers."""
    quantisers = ("asymmetric", "per-channel", "symmetric")
    faults = itertools.cycle(FAULTS)
    for kind, faulty_quantiser in zip(real_models.PPOCR_SIZES, quantisers, strict=True):
        loaded = load_case(str(real_models.ppocr_case(kind)))
        case = Case(kind, loaded.model, loaded.inputs, loaded.calibration, checker.reference.outputs(loaded))
        subject = Subject(checker.judge, case)
        planted = itertools.islice(subject.places(faults, random.Random(seed)), count)
        settings = [{"quantiser": quantiser} for quantiser in quantisers]
        settings += [{"quantiser": faulty_quantiser, "fault": fault, "layer": layer} for fault, layer in planted]
        for options in settings:
            program = f"{shlex.quote(sys.executable)} -m benchmarks.faulty_sdk"
            toolchain = parse_toolchain("command:precision=int8,run=true").with_options(
                {"run": program, "store": str(store), **options}
            )
            checked = observe(checker, None, toolchain, case, confirm=False).b
            assert not checked.outcome.failure, checked.outcome.log
            print(f"{kind} {' '.join(options.values())}: {checked.status}, {checked.verdict.reason}", file=sys.stderr)
            yield Run("PP-OCR, int8", options.get("fault"), checked.verdict, subject.allclose(checked.outcome.outputs))


def smallest_found(subject: Subject, quantiser: str, layer: str) -> float:
    """The smallest error of one layer's scale that is found, halving from 50% until one is missed."""
    found = itertools.takewhile(
        lambda size: subject.run(quantiser, "wrong-scale", layer, size).verdict.status is Status.MISMATCH, _SIZES
    )
    return min(found, default=1.0)


def print_sensitivity(judge: Judge, seeds: range) -> None:
    print("\n| Model | Precision | Smallest wrong scale found in one layer (median) |\n|---|---|---|")
    subjects = [Subject(judge, toy_case(seed)) for seed in seeds]
    for quantiser in ("asymmetric", "asymmetric-16", "float"):
        sizes = [smallest_found(each, quantiser, each.layers[len(each.layers) // 2]) for each in subjects]
        precision = faulty_sdk.QUANTISERS[quantiser]["precision"]
        print(f"| {len(sizes)} toy networks | {precision} | {100 * np.median(sizes):.2g}% |")
    subject = _minilm(judge)
    size = smallest_found(subject, "float", subject.layers[len(subject.layers) // 2])
    print(f"| MiniLM | float32 | {100 * size:.2g}% |")


def print_rules(runs: Sequence[Run]) -> None:
    print("| Set | Rule | Faults found | Of the visible ones | False alarms |\n|---|---|---|---|---|")
    for group in dict.fromkeys(run.group for run in runs):
        faulty = [run for run in runs if run.group == group and run.fault]
        healthy = [run for run in runs if run.group == group and not run.fault]
        for name, rule in _rules(healthy).items():
            visible = _share(rule, [run for run in faulty if run.visible]) if group.startswith("toy") else ""
            print(f"| {group} | {name} | {_share(rule, faulty)} | {visible} | {_share(rule, healthy)} |")


def _rules(healthy: Sequence[Run]) -> dict[str, Callable[[Run], bool]]:
    """The SQNR limit is tuned with the answers known: the strictest that fails at most 1% of the healthy runs."""
    limit = sorted(run.verdict.metrics.sqnr_db for run in healthy)[len(healthy) // 100]
    return {
        "**sdkdiff**": lambda run: run.verdict.status is Status.MISMATCH,
        "allclose, 1e-5": lambda run: not run.allclose,
        "cosine under 0.99": lambda run: not run.verdict.metrics.cosine >= 0.99,
        f"SQNR under {limit:.0f} dB (tuned)": lambda run: not run.verdict.metrics.sqnr_db >= limit,
    }


def _share(rule: Callable[[Run], bool], runs: Sequence[Run]) -> str:
    count = sum(map(rule, runs))
    return f"{count} of {len(runs)} ({count / len(runs):.1%})" if runs else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ("toy", "minilm", "ppocr", "sensitivity")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--toys", type=int, default=100, help="toy networks")
    parser.add_argument("--ppocr-faults", type=int, default=16, help="faults in each PP-OCR model")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Checker(Settings(use_cache=False, timeout=3600)) as checker:
        # A cache of its own, so that the subgraphs of one model share their budgets and nothing outlives the run.
        checker.judge = judge = Judge(checker.runner, Cache(Path(folder, "cache")), Policy())
        seeds = range(arguments.seed * 10_000, arguments.seed * 10_000 + arguments.toys)
        sets = {
            "toy": toy_runs(judge, seeds),
            "minilm": minilm_runs(judge, arguments.seed),
            "ppocr": ppocr_runs(checker, Path(folder), arguments.seed, arguments.ppocr_faults),
        }
        print_rules([run for part, runs in sets.items() if part in arguments.parts for run in runs])
        if "sensitivity" in arguments.parts:
            print_sensitivity(judge, seeds[:15])


if __name__ == "__main__":
    main()
