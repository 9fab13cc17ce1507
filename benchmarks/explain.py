"""How often `explain` blames the right nodes, and in how many runs, for faults that are planted and so known.

Right means: every guilty node is named, and at most three nodes are named for each place with a fault.
"""

import argparse
import statistics
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import networks, real_models
from benchmarks.hidden_faults import Trigger, as_option, write_profile
from benchmarks.planted_faults import FAULTS
from sdkdiff._cases.case import Case
from sdkdiff._cases.discover import load_case
from sdkdiff._check.checker import Checker, Settings
from sdkdiff._check.observation import looked_into, observe
from sdkdiff._check.oracle import Oracle
from sdkdiff._diagnose.explain import explain_failure
from sdkdiff._diagnose.explanation import NothingFails
from sdkdiff._toolchains.toolchain import Toolchain, parse_toolchain

_SIGMOID = "{ [gate] y = Sigmoid (x) }"
_EFFECTS = [name for name in FAULTS if name != "stray-relu"]  # A Relu follows every Conv, so that is no fault here.
_FOR_ANY_LAYER = ("wrong-scale", "wrong-zero-point", "zeroed-channels", "early-saturation", "lost-low-bits")
_MOST_NODES = 3


@dataclass(frozen=True)
class Trial:
    group: str
    case: Case
    a: Toolchain
    b: Toolchain
    guilty: list[list[str]]


class Planter:
    def __init__(self, folder: Path, seed: int) -> None:
        self._random = np.random.default_rng(seed)
        self._driver = parse_toolchain(str(write_profile(folder / "driver.toml")))
        self._command = parse_toolchain(str(write_profile(folder / "command.toml", as_command=True)))

    def _pick(self, choices) -> str:
        return str(self._random.choice(list(choices)))

    def _network(self, buried: str | None = None, dilated: int = 0) -> Case:
        branch, depth, seed = map(int, self._random.integers([networks.BRANCHES, networks.DEPTH - 1, 1000]))
        proto = networks.four_branches(buried, branch=branch, depth=depth, seed=seed)
        convs = [node for node in proto.graph.node if node.name.startswith("b") and node.op_type == "Conv"]
        for at in self._random.choice(len(convs), dilated, replace=False):
            next(item for item in convs[at].attribute if item.name == "pads").ints[:] = [2] * 4
            convs[at].attribute.add(name="dilations", type="INTS", ints=[2, 2])
        return networks.as_case(proto, seed=seed)

    def _layer(self, case: Case) -> str:
        return self._pick(node.name for node in case.model.index.nodes if node.op_type in ("Conv", "MatMul"))

    def _trial(self, group: str, case: Case, *triggers: Trigger, precision="float32", command=False) -> Trial:
        a = (self._command if command else self._driver).with_options({"precision": precision})
        guilty = [names for trigger in triggers for names in trigger.matches(case.model.proto.graph)]
        return Trial(f"{group}, {precision}", case, a, a.with_options({"faults": as_option(triggers)}), guilty)

    def synthetic(self) -> Iterator[Trial]:
        for precision in ("float32", "int8"):
            for effect in _EFFECTS:
                case = self._network()
                named = Trigger(effect, name=f"b{self._random.integers(4)}_conv{self._random.integers(7)}")
                yield self._trial("one layer, by name", case, named, precision=precision)
            for count in (1, 2, 4):
                dilated = Trigger(self._pick(_EFFECTS), dilation=2)
                yield self._trial(
                    "1 to 4 layers, by attribute", self._network(dilated=count), dilated, precision=precision
                )
            for _ in range(4):
                fused = Trigger(self._pick(_EFFECTS), after="Sigmoid")
                yield self._trial("a fused pair", self._network(_SIGMOID), fused, precision=precision)
            for _ in range(2):
                both = (
                    Trigger(self._pick(_EFFECTS), after="Sigmoid"),
                    Trigger(self._pick(_FOR_ANY_LAYER), name="stem_conv"),
                )
                yield self._trial("a fused pair and a layer", self._network(_SIGMOID), *both, precision=precision)
        for effect in ("crash", "error"):
            case = self._network(_SIGMOID, dilated=2)
            for trigger in (
                Trigger(effect, self._layer(case)),
                Trigger(effect, dilation=2),
                Trigger(effect, after="Sigmoid"),
            ):
                yield self._trial("crash or error", case, trigger)

    def behind_a_command(self) -> Iterator[Trial]:
        for effect in ("zeroed-channels", "crash"):
            yield self._trial("behind command", self._network(_SIGMOID), Trigger(effect, after="Sigmoid"), command=True)

    def onnxruntime(self) -> Iterator[Trial]:
        for buried, good, bad in (
            (networks.PAD_AVGPOOL, "1.18.1", "1.19.0"),
            (networks.PAD_MAXPOOL, "1.16.3", "1.22.1"),
        ):
            for _ in range(2):
                a, b = (parse_toolchain(f"onnxruntime@{version}") for version in (good, bad))
                yield Trial("real Pad fusions, with the workaround", self._network(buried), a, b, [["pad", "pool"]])

    def real_networks(self) -> Iterator[Trial]:
        for name, folder, precision, count in (
            ("PP-OCR classifier", real_models.ppocr_case("cls"), "float32", 3),
            ("PP-OCR classifier", real_models.ppocr_case("cls"), "int8", 3),
            ("PP-OCR detector", real_models.ppocr_case("det"), "float32", 2),
            ("MiniLM", real_models.minilm_case(), "float32", 2),
        ):
            case = load_case(str(folder))
            for _ in range(count):
                yield self._trial(
                    name, case, Trigger(self._pick(_FOR_ANY_LAYER), self._layer(case)), precision=precision
                )


def _result(checker: Checker, trial: Trial) -> tuple[bool, int] | None:
    """None if the case passes, so that there is nothing to explain."""
    try:
        seen = looked_into(checker, observe(checker, trial.a, trial.b, trial.case))
        found = explain_failure(Oracle(checker, seen))
    except NothingFails:
        print(f"{trial.group}: passes despite {trial.b.options.get('faults')}", flush=True)
        return None
    guilty = {name for names in trial.guilty for name in names}
    right = guilty <= set(found.nodes) and len(found.nodes) <= _MOST_NODES * len(trial.guilty)
    verdict = "right" if right else f"WRONG, for {sorted(guilty)} and {trial.b.options.get('faults')}"
    print(f"{trial.group}: {verdict}, {found.runs} runs: {', '.join(found.nodes)}: {found.pattern}", flush=True)
    return right, found.runs


def main() -> None:
    sets = ("synthetic", "behind_a_command", "onnxruntime", "real_networks")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=sets, action="append")
    arguments = parser.parse_args()
    results: dict[str, list[tuple[bool, int] | None]] = {}
    with tempfile.TemporaryDirectory() as folder, Checker(Settings(use_cache=False)) as checker:
        planter = Planter(Path(folder), arguments.seed)
        for name in arguments.only or sets:
            for trial in getattr(planter, name)():
                results.setdefault(trial.group, []).append(_result(checker, trial))
    results["all"] = [result for group in results.values() for result in group]
    print("\n| Faults | Planted | Case fails | Blamed rightly | Median runs | Most runs |\n|---|---|---|---|---|---|")
    for group, found in results.items():
        failing = [result for result in found if result]
        runs = [count for _, count in failing] or [0]
        right = sum(is_right for is_right, _ in failing)
        print(f"| {group} | {len(found)} | {len(failing)} | {right} | {statistics.median(runs):g} | {max(runs)} |")


if __name__ == "__main__":
    main()
