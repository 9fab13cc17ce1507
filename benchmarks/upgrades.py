"""Planted upgrades of pretrained networks at int8, behind `command`: faults found and false alarms, beside two peers.

A and B are both `faulty_sdk`, which is onnxruntime's quantiser. Every label is true by construction, and whether a
fault doubles its layer's own error is measured here, with no code of sdkdiff's.
"""

import argparse
import dataclasses
import itertools
import pickle
import random
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx

from benchmarks import faulty_sdk, peers, real_models
from benchmarks.planted_faults import FAULTS, NotApplicable
from sdkdiff._cases.discover import load_case
from sdkdiff._check.checker import Checker, Settings
from sdkdiff._check.pair import CaseRuns
from sdkdiff._core.status import Worse
from sdkdiff._toolchains.toolchain import Toolchain, parse_toolchain

Options = dict[str, str]

_NETWORKS = {
    "resnet": ("ResNet-18", lambda: real_models.resnet18_case(size=128), "per-channel", 18, 10),
    "cls": ("PP-OCR classifier", lambda: real_models.ppocr_case("cls"), "asymmetric", 24, 16),
    "det": ("PP-OCR detector", lambda: real_models.ppocr_case("det"), "per-channel", 18, 10),
    "minilm": ("MiniLM", real_models.minilm_case, "matmul", 12, 5),
}
"""With A's quantiser, and the numbers of faulty and harmless upgrades. Those of MiniLM take the longest.

Only its MatMuls are quantised, as is usual: a quantised attention mask would leave no step for the scores.
"""
_FINER = {"asymmetric": ["per-channel"], "per-channel": [], "matmul": []}
_FAULT_SIZES = ("0.02", "0.05", "0.1", "0.25")
_FIVE_PERCENT = {"fault": "wrong-scale", "size": "-0.05"}
_POLYGRAPHY = """
import pickle, sys
from polygraphy.comparator import Comparator, IterationResult, RunResults
from polygraphy.logger import G_LOGGER
G_LOGGER.module_severity = G_LOGGER.CRITICAL
for path in sys.stdin:
    results = RunResults()
    for name, layers in zip("ab", pickle.load(open(path.strip(), "rb"))):
        results.add([layers], runner_name=name)
    print(int(not Comparator.compare_accuracy(results)), flush=True)
"""


@dataclasses.dataclass(frozen=True)
class Upgrade:
    network: str
    kind: str
    """`harmless`, `5%`, `doubling`, or `slight` for a fault that does not double its layer's error."""
    regressed: bool
    named: bool
    polygraphy: bool
    lowest_sqnr: float


class Network:
    def __init__(self, checker: Checker, store: Path, folder: Path, quantiser: str) -> None:
        self._checker, self._store, self._quantiser = checker, store, quantiser
        self._case = load_case(str(folder))
        self._runs = CaseRuns(checker, self._case)
        self._a = checker.whole(self._toolchain({}), self._case)
        self._float = self._compiled({})[0]
        self.layers = faulty_sdk.layers(self._float)
        self._nodes = {node.name: node for node in self._float.graph.node if node.name in self.layers}
        # The quantiser folds a Relu into the layer before it, which then writes the Relu's output.
        written = [
            node.output[0] for node in self._float.graph.node if node.name in self._nodes or node.op_type == "Relu"
        ]
        self._right = self._exposed(self._float, written)
        self._fed = self._exposed(self._float, [node.input[0] for node in self._nodes.values()])
        self._layers_on_a = self._exposed(self._compiled({})[1], list(self._right))

    def upgrade(self, name: str, kind: str, options: Options, polygraphy: Callable[[object], bool]) -> Upgrade:
        whole = self._checker.whole(self._toolchain(options), self._case, confirm=False)
        assert not whole.outcome.failure, whole.outcome.log
        found = self._runs.settled([self._a, whole])[1].difference
        print(f"{name}, {kind}, {' '.join(options.values())}: {found.reason or 'no worse'}", file=sys.stderr)
        layers = self._exposed(self._compiled(options)[1], list(self._layers_on_a))
        sqnr = min(-20 * np.log10(_error(values, self._right[tensor])) for tensor, values in layers.items())
        named = found.nodes == (options.get("layer"),)
        return Upgrade(name, kind, Worse.VALUES in found.worse, named, polygraphy((self._layers_on_a, layers)), sqnr)

    def growth(self, options: Options) -> float:
        """Of the error of the faulty layer, alone and fed float activations. Raises NotApplicable."""
        node = self._nodes[options["layer"]]
        sample = {node.input[0]: self._fed[node.input[0]]}
        ends = [onnx.helper.make_tensor_value_info(name, 1, None) for name in (node.input[0], node.output[0])]
        stored = [tensor for tensor in self._float.graph.initializer if tensor.name in node.input]
        graph = onnx.helper.make_graph([node], "alone", ends[:1], ends[1:], stored)
        alone = onnx.helper.make_model(graph, ir_version=8, opset_imports=self._float.opset_import)
        healthy = faulty_sdk.healthy_layer(alone, node.name, sample)
        faulty_sdk.with_fault(alone, node.name, healthy, options["fault"], float(options["size"]))
        good = faulty_sdk.quantised(alone, [sample], self._quantiser)
        bad = faulty_sdk.with_fault(good, node.name, healthy, options["fault"], float(options["size"]))
        before, after = (_error(faulty_sdk.run(each, [sample])[0][node.output[0]], healthy[0]) for each in (good, bad))
        return after / before

    def _toolchain(self, options: Options) -> Toolchain:
        program = {"run": f"{shlex.quote(sys.executable)} -m benchmarks.faulty_sdk"}
        return parse_toolchain("command:precision=int8,run=true").with_options(program | self._options(options))

    def _options(self, options: Options) -> Options:
        return {"store": str(self._store), "quantiser": self._quantiser, **options}

    def _compiled(self, options: Options) -> tuple[onnx.ModelProto, onnx.ModelProto]:
        case = self._case
        return faulty_sdk.compiled(case.model.to_bytes(), case.calibration_samples, case.inputs, self._options(options))

    def _exposed(self, model: onnx.ModelProto, tensors: Sequence[str]) -> dict[str, np.ndarray]:
        kept, written = list(model.graph.output), {name for node in model.graph.node for name in node.output}
        del model.graph.output[:]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(tensors) if name in written)
        (values,) = faulty_sdk.run(model, self._case.inputs[:1])
        del model.graph.output[:]
        model.graph.output.extend(kept)
        return {**{name: array for name, array in self._case.inputs[0].items() if name in tensors}, **values}


def _error(values: np.ndarray, right: np.ndarray) -> float:
    return float(np.linalg.norm(values - right) / np.linalg.norm(right)) or 1e-12


def harmless(quantiser: str, draw: random.Random) -> Iterator[Options]:
    def ranges() -> Options:
        return {"widen": str(draw.choice([0.01, 0.03, 0.06, 0.1])), "seed": str(draw.randrange(1000))}

    others = [{}, {"samples": "1:"}, {"rounding": "twice"}, *({"quantiser": name} for name in _FINER[quantiser])]
    others.append({"samples": ":-1"})
    yield from others[1:]
    for other in itertools.cycle(others):
        yield other | ranges()


def planted(network: Network, count: int, draw: random.Random) -> Iterator[tuple[str, Options]]:
    """A third are 5% too large. Every other one is in an SDK that also calibrates a little differently everywhere."""
    faults = itertools.cycle(draw.sample(list(FAULTS), len(FAULTS)))
    number = 0
    while number < count:
        options = _FIVE_PERCENT if number % 3 == 0 else {"fault": next(faults), "size": draw.choice(_FAULT_SIZES)}
        options = {**options, "layer": draw.choice(network.layers)}
        options |= {"widen": "0.06", "seed": str(number)} if number % 2 else {}
        try:
            yield "5%" if number % 3 == 0 else "doubling" if network.growth(options) >= 2 else "slight", options
        except NotApplicable:
            continue
        number += 1


def print_table(upgrades: Sequence[Upgrade]) -> None:
    """The SQNR limit is tuned for each network with the answers known: the strictest with no false alarm."""
    limits = {
        network: min(each.lowest_sqnr for each in upgrades if each.network == network and each.kind == "harmless")
        for network in {each.network for each in upgrades}
    }
    print("| Network | Upgrade | Count | sdkdiff | Names just that layer | Polygraphy per layer | Tuned SQNR |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for network in (*dict.fromkeys(each.network for each in upgrades), "All"):
        for kind in ("5%", "doubling", "slight", "harmless"):
            rows = [each for each in upgrades if network in (each.network, "All") and each.kind == kind]
            flags = [(e.regressed, e.named, e.polygraphy, e.lowest_sqnr < limits[e.network]) for e in rows]
            if rows:
                print(f"| {network} | {kind} | {len(rows)} | {' | '.join(map(str, np.sum(flags, axis=0)))} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", nargs="+", choices=_NETWORKS, default=list(_NETWORKS))
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of upgrades")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    upgrades = []
    with (
        tempfile.TemporaryDirectory() as folder,
        Checker(Settings(use_cache=False, timeout=3600)) as checker,
        subprocess.Popen([peers.polygraphy_python(), "-c", _POLYGRAPHY], **pipes) as peer,
    ):

        def polygraphy(layers: object) -> bool:
            Path(folder, "layers").write_bytes(pickle.dumps(layers))
            print(Path(folder, "layers"), file=peer.stdin, flush=True)
            return bool(int(peer.stdout.readline()))

        for key in arguments.networks:
            name, case, quantiser, *counts = _NETWORKS[key]
            faults, others = (round(count * arguments.scale) for count in counts)
            network, draw = Network(checker, Path(folder), case(), quantiser), random.Random(arguments.seed)
            healthy = (("harmless", each) for each in itertools.islice(harmless(quantiser, draw), others))
            for kind, options in itertools.chain(healthy, planted(network, faults, draw)):
                upgrades.append(network.upgrade(name, kind, options, polygraphy))
    print_table(upgrades)


if __name__ == "__main__":
    main()
