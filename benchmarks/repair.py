"""`sdkdiff repair` on every fault of a real SDK that the corpus lists, and on a few larger networks.

The faults come from the corpus's known issues. Each is tried on the newest of a few releases that has it. It is a
regression if an older one of them does not, or if the case is tagged as one. The unseen faults were found after the
library was written, and are tried where they were found.
"""

import argparse
import shlex
import statistics
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import onnx
from packaging.specifiers import SpecifierSet

from benchmarks import dilation_loss
from benchmarks.bare_faults import on_the_bare_sdk
from benchmarks.networks import PAD_AVGPOOL, as_case, four_branches
from benchmarks.real_models import ppocr_case
from sdkdiff._cases.case import Case
from sdkdiff._cases.corpus import builtin_cases
from sdkdiff._cases.discover import find_cases, load_case
from sdkdiff._check.checker import Checker
from sdkdiff._check.oracle import Oracle
from sdkdiff._repair.search import can_be_repaired, find_repair
from sdkdiff._runs.known import builtin_path, read_known_file
from sdkdiff._toolchains.runner import DEFAULT_TIMEOUT
from sdkdiff._toolchains.toolchain import parse_toolchain

RELEASES = {
    "onnxruntime": ("1.16.3", "1.18.0", "1.20.1", "1.21.1", "1.22.1", "1.32.0"),
    "openvino": ("2025.4.1", "2026.5.1"),
    "qnn": ("2.3.0", "2.4.0"),
    "rknn": ("2.3.2", "2.5.0"),
    "nncase": ("2.4.0", "2.11.0"),
}
FUZZED = {
    "rknn": "rknn@2.5.0:precision=float16",
    "acuity": "acuity@6.57.1:precision=float16,inference=host",
    "openvino": "openvino@2026.5.1:precision=float32",
    "nncase": "nncase@2.11.0:precision=float32",
    "qnn": "qnn@2.7.0:precision=float16,soc_model=57",
}
GROUPS = ("regressions", "other faults", "networks", "unseen")
_TOY_TIMEOUT = 10.0
"""RKNN never finishes some models of a few nodes, and is done with the others in a second."""


@dataclass(frozen=True)
class Fault:
    group: str
    name: str
    load: Callable[[], Case]
    a: str | None
    b: str


def corpus_faults() -> Iterator[Fault]:
    cases = [ref for ref in builtin_cases() if GROUPS[3] not in ref.tags]
    for issue in read_known_file(builtin_path()).issue:
        base, _, pinned = issue.toolchain.partition(":")
        family, _, versions = base.partition("@")
        affected = SpecifierSet(f"=={versions}" if versions[:1].isdigit() else versions)
        releases = RELEASES.get(family, ())
        bad = [release for release in releases if release in affected]
        good = [release for release in releases[: releases.index(bad[-1])] if release not in bad] if bad else []
        options = ",".join(filter(None, (pinned, issue.variant)))
        a, b = (f"{family}@{side[-1]}{':' * bool(options)}{options}" if side else None for side in (good, bad))
        patterns = [issue.case] if isinstance(issue.case, str) else issue.case
        for ref in cases if b else ():
            if any(fnmatchcase(ref.name, pattern) for pattern in patterns):
                yield Fault(GROUPS[0] if a or "regression" in ref.tags else GROUPS[1], ref.name, ref.load, a, b)


def unseen_faults() -> Iterator[Fault]:
    for ref in find_cases([f"tag:{GROUPS[3]}", str(Path(__file__).with_name("rknn_hang.toml"))]):
        sdk = ref.load().description.removeprefix("In ").partition(":")[0]
        yield Fault(GROUPS[3], ref.name, ref.load, None, FUZZED[sdk])


def with_a_dilated_conv() -> Case:
    proto = four_branches()
    (node,) = (node for node in proto.graph.node if node.name == "b2_conv4")
    node.CopyFrom(onnx.helper.make_node("Conv", node.input, node.output, node.name, dilations=[2, 2], pads=[2] * 4))
    return as_case(proto)


def network_faults() -> Iterator[Fault]:
    command = f"command:run={shlex.join([sys.executable, dilation_loss.__file__])}"
    for name, load, a, b in (
        ("PP-OCR classifier", lambda: load_case(str(ppocr_case("cls"))), "qnn@2.4.0:runtime=cpu", "qnn@2.4.0"),
        ("thread T3", lambda: load_case("t3-linear-40"), "snpe-like@1.61:runtime=cpu", "snpe-like@1.61:runtime=dsp"),
        ("buried Pad + pool", lambda: as_case(four_branches(PAD_AVGPOOL)), "onnxruntime@1.18.0", "onnxruntime@1.20.1"),
        ("buried dilated Conv", with_a_dilated_conv, "onnxruntime@1.22.1", command),
    ):
        yield Fault(GROUPS[2], name, load, a, b)


def attempt(checker: Checker, fault: Fault) -> tuple[bool, int] | None:
    """Prints a row. Returns whether it was repaired and the runs; None if it does not fail on this machine."""
    b = parse_toolchain(fault.b)
    oracle = Oracle.about(checker, parse_toolchain(fault.a) if fault.a else None, b, fault.load())
    failed = oracle.seen.regressed or not oracle.seen.b.status.passing
    repair = find_repair(oracle) if failed and can_be_repaired(oracle) else None
    result = " + ".join(repair.rewrites) if repair else "NOT REPAIRED" if failed else "does not fail here"
    offloaded = f"{repair.offloaded:.0%}" if repair and repair.offloaded is not None else ""
    label = b.label if len(b.label) < 60 else b.base
    print(f"| {fault.name} | {label} | {oracle.seen.headline} | {result} | {oracle.runs} | {offloaded} |", flush=True)
    return (repair is not None, oracle.runs) if failed else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="*", metavar="GLOB", help="Of 'GROUP/CASE on TOOLCHAIN'.")
    parser.add_argument("--bare", action="store_true", help="Only run the unseen faults on the bare SDKs.")
    arguments = parser.parse_args()
    only = arguments.only
    if arguments.bare:
        for fault in unseen_faults():
            print(f"| {fault.name} | {on_the_bare_sdk(fault.load(), parse_toolchain(fault.b)) or 'NOT CONFIRMED'} |")
        return
    faults = {
        (fault.name, fault.b): fault for fault in (*corpus_faults(), *network_faults(), *unseen_faults())
    }.values()
    summary = []
    with Checker() as checker:
        for group in GROUPS:
            checker.runner.timeout = DEFAULT_TIMEOUT if group == GROUPS[2] else _TOY_TIMEOUT
            chosen = [
                one for one in faults if one.group == group and fnmatchcase(f"{group}/{one.name} on {one.b}", only)
            ]
            if chosen:
                print(
                    f"\n### {group}\n\n| Case | B | Fails as | Rewrites | Runs | Offloaded |\n|---|---|---|---|--:|--:|"
                )
            if results := list(filter(None, [attempt(checker, fault) for fault in chosen])):
                repaired, runs = zip(*results, strict=True)
                share = f"{sum(repaired)} ({sum(repaired) / len(results):.0%})"
                summary.append(f"| {group} | {len(results)} | {share} | {statistics.median(runs):g} | {max(runs)} |")
    print("\n| | Faults | Repaired | Median runs | Most runs |\n|---|--:|--:|--:|--:|", *summary, sep="\n")


if __name__ == "__main__":
    main()
