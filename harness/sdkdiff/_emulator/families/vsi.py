"""The VeriSilicon-like family: an NPU that runs what a model has already quantised, and calibrates nothing."""

from dataclasses import dataclass

from sdkdiff._core.outcome import Array
from sdkdiff._emulator.arithmetic import Grid, Limits
from sdkdiff._emulator.calibration import Statistics
from sdkdiff._emulator.graph import Graph
from sdkdiff._emulator.scheme import ChannelGrids, FamilyScheme
from sdkdiff._emulator.target import CompileTarget, target_fields
from sdkdiff._worker.job import Job


@dataclass(frozen=True, kw_only=True)
class GivenScheme(FamilyScheme):
    """Placement offloads only layers whose grids are all in the model, so none is ever asked for."""

    prequantised: bool = True

    def activation_grid(self, seen: Statistics, bits: int, limits: Limits) -> Grid:
        raise AssertionError("a tensor without a grid was offloaded")

    def weight_grids(self, rows: Array, bits: int, *, depthwise: bool) -> ChannelGrids:
        raise AssertionError("weights without a grid were offloaded")


def target(job: Job, graph: Graph) -> CompileTarget:
    on_cpu = job.options["runtime"] == "cpu"
    return CompileTarget(
        host="CPU",
        accelerator="NPU",
        scheme=GivenScheme(),
        denial=lambda node: "runtime=cpu" if on_cpu else "",
        in_float=on_cpu,
        **target_fields(job),
    )
