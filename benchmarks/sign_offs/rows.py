"""The kinds of row. Each knows its two toolchains, as a user would name them, and how to establish its truth."""

import dataclasses
import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
import tomli_w

from benchmarks.faulty_sdk import Sample
from benchmarks.real_models import _once
from benchmarks.sign_offs import bare_runs, layer_faults, planted_driver, truth
from benchmarks.sign_offs.bare_runs import Release
from benchmarks.sign_offs.measures import Measure
from benchmarks.sign_offs.part_faults import PART_FAULTS
from benchmarks.sign_offs.samples import load_samples, save_samples
from benchmarks.sign_offs.truth import Truth

TUNING, HELD_OUT = "tuning", "held-out"
KINDS = ("real", "layer", "part", "harmless")


@dataclass(frozen=True)
class Network:
    name: str
    half: str
    case: Callable[[], Path]
    measure: Measure
    quantiser: str = "layers"
    """What its planted rows use at int8."""


@dataclass(frozen=True)
class RealUpgrade:
    network: Network
    a: Release
    b: Release
    kind: ClassVar[str] = "real"

    @property
    def name(self) -> str:
        return f"{self.a.sdk} {self.a.version} to {self.b.version} {self.b.precision}".strip()

    def truth(self, store: Path) -> Truth:
        case = self.network.case()
        a, b = (bare_runs.on_release(case, release) for release in (self.a, self.b))
        return truth.measured(self.network.measure, a, b, bare_runs.in_float(case))

    def toolchains(self, store: Path) -> tuple[str, str]:
        return str(self.a), str(self.b)


@dataclass(frozen=True)
class SpoiltUpgrade:
    """The outputs of a real upgrade, as if brought back from a board, with a fault in those of B."""

    upgrade: RealUpgrade
    part: str
    kind: ClassVar[str] = "part"

    @property
    def network(self) -> Network:
        return self.upgrade.network

    @property
    def name(self) -> str:
        return f"{self.upgrade.name}, {self.part}"

    def truth(self, store: Path) -> Truth:
        return _with_fault(self.network, *self._outputs(), self.part)

    def toolchains(self, store: Path) -> tuple[str, str]:
        for side, outputs in zip("ab", self._outputs(), strict=True):
            shutil.rmtree(store / side, ignore_errors=True)
            for number, sample in enumerate(outputs):
                folder = store / side / self.network.case().name / f"Result_{number}"
                folder.mkdir(parents=True)
                for name, array in sample.items():
                    np.save(folder / f"{name}.npy", array)
        a, b = (f"recorded:dir={store / side},precision={self.upgrade.b.precision}" for side in "ab")
        return a, b

    def _outputs(self) -> tuple[list[Sample], list[Sample]]:
        a, b = (bare_runs.on_release(self.network.case(), each) for each in (self.upgrade.a, self.upgrade.b))
        return a, list(map(PART_FAULTS[self.part].applied_to, b))


@dataclass(frozen=True)
class PlantedUpgrade:
    """Both sides are `planted_driver`, and B has one change."""

    network: Network
    kind: str
    precision: str
    which: str = "1"
    """A part fault's name, or what tells one draw of a layer fault or of new ranges from another."""

    @property
    def name(self) -> str:
        return f"{self.precision}, {self.which if self.kind == 'part' else f'{self.kind} {self.which}'}"

    def truth(self, store: Path) -> Truth:
        change = self._change(store)
        a, b = self._outputs("healthy", {}, store), self._outputs(f"{self.kind}-{self.which}", change, store)
        if self.kind != "harmless":
            return _with_fault(self.network, a, b, " ".join(change.values()))
        found = truth.measured(self.network.measure, a, b, bare_runs.in_float(self.network.case()))
        verdict = truth.ALREADY_WRONG if truth.unusable(found.a) and truth.unusable(found.b) else truth.OK
        return dataclasses.replace(found, verdict=verdict)

    def toolchains(self, store: Path) -> tuple[str, str]:
        for side, change in (("a", {}), ("b", self._change(store))):
            options = {"quantiser": self._quantiser, **change}
            profile = {
                "format": 1,
                "name": f"planted-{side}",
                "driver": planted_driver.__file__,
                "form": "onnx",
                "cacheable": True,
                "environment": {"PYTHONPATH": str(Path(__file__).parents[2])},
                "numerics": {"precision": self.precision},
                # Settings and not options, so that sdkdiff has no name of a layer to go by.
                "settings": {"store": str(store), **options},
            }
            (store / f"{side}.toml").write_text(tomli_w.dumps(profile))
        return str(store / "a.toml"), str(store / "b.toml")

    @property
    def _quantiser(self) -> str:
        untouched = self.network.quantiser == planted_driver.UNTOUCHED
        return self.network.quantiser if untouched or self.precision == "int8" else "float"

    def _change(self, store: Path) -> dict[str, str]:
        if self.kind == "part":
            return {"part": self.which}
        if self.kind == "harmless":
            return {"widen": "0.06", "seed": self.which}
        case, seed = self.network.case(), f"{self.precision}-{self.which}"

        def draw(folder: Path) -> None:
            (folder / "fault.json").write_text(json.dumps(layer_faults.drawn(case, f"{case.name}-{seed}", store)))

        return json.loads((_once(f"bare/{case.name}/fault-{seed}", draw) / "fault.json").read_text())

    def _outputs(self, name: str, change: dict[str, str], store: Path) -> list[Sample]:
        case, options = self.network.case(), {"quantiser": self._quantiser, "store": str(store), **change}

        def build(folder: Path) -> None:
            calibration, inputs = load_samples(case / "calibration"), load_samples(case / "inputs")
            source = (case / "model.onnx").read_bytes()
            save_samples(folder / "outputs", planted_driver.outputs(source, calibration, inputs, options))

        return load_samples(_once(f"bare/{case.name}/planted-{self._quantiser}-{name}", build) / "outputs")


Row = RealUpgrade | SpoiltUpgrade | PlantedUpgrade


def _with_fault(network: Network, a: list[Sample], b: list[Sample], fault: str) -> Truth:
    if all(np.array_equal(old[name], new[name]) for old, new in zip(a, b, strict=True) for name in old):
        raise RuntimeError(f"{fault} changes no output of {network.name}, so it is no fault")
    found = truth.measured(network.measure, a, b, bare_runs.in_float(network.case()))
    return dataclasses.replace(found, verdict=truth.WORSE, planted=fault)
