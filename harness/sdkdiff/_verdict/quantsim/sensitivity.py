"""The driver that measures, in a worker, how much of the outputs' error comes from each place where a model rounds.

Only some places round at a time. The group that does most harm is halved first, so a few bad places are found in a few
runs, and the many mild ones share their group's error.
"""

import heapq
import json
from collections.abc import Callable, Sequence

import numpy as np
import onnx

from sdkdiff._core.numerics import Numerics, numerics_from_data
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._graph.edit import attribute
from sdkdiff._verdict.operators import DOT_PRODUCTS, read_instead
from sdkdiff._verdict.precisions import format_of_constants
from sdkdiff._verdict.quantsim.builder import NoiseBuilder
from sdkdiff._verdict.quantsim.calibration import FloatPass
from sdkdiff._verdict.quantsim.driver import version  # noqa: F401  A driver must have it.
from sdkdiff._verdict.quantsim.network import Network, RunFailed
from sdkdiff._verdict.quantsim.schemes import Scheme
from sdkdiff._verdict.quantsim.weights import Weights, stored_slots
from sdkdiff._worker.job import Job
from sdkdiff._worker.values import to_arrays

_RUINED = 100.0
"""The squared error of an output that is NaN, or of another shape."""
_LARGEST_SCALE = 1e36


def run(job: Job) -> list[Sample]:
    places = [tuple(place) for place in json.loads(job.options["places"])]
    with np.errstate(all="ignore"):
        model = _PartlyRounded(job)
        errors = share_out(len(places), lambda group: model.error([places[at] for at in group]), job.options["runs"])
    return [{"errors": errors}]


def share_out(count: int, error_of: Callable[[range], float], most_runs: int) -> Array:
    errors = np.zeros(count)
    pending = [(-np.inf, 0, count)]
    for _ in range(most_runs // 2):
        if not pending:
            break
        _, start, stop = heapq.heappop(pending)
        middle = (start + stop) // 2
        for group in filter(None, (range(start, middle), range(middle, stop))):
            error = error_of(group)
            errors[group.start : group.stop] = error / len(group)
            if len(group) > 1 and error:
                heapq.heappush(pending, (-error, group.start, group.stop))
    return errors


class _PartlyRounded:
    def __init__(self, job: Job) -> None:
        """Beside its inputs, a sample has what each output's errors are multiplied by, under a prefixed name."""
        samples, prefix = list(map(to_arrays, job.inputs)), job.options["prefix"]
        self._inputs = [{name: sample[name] for name in sample if not name.startswith(prefix)} for sample in samples]
        self._outputs = [name for name in job.output_names if prefix + name in samples[0]]
        self._importance = [{name: sample[prefix + name] for name in self._outputs} for sample in samples]
        self._numerics = numerics_from_data(json.loads(job.options["numerics"]), Numerics())
        self._per_channel = bool(job.options["per_channel"])
        self._scheme = Scheme(symmetric=False, folds=bool(job.options["folds"]))
        self._network = Network(onnx.ModelProto.FromString(job.model_bytes()), self._outputs)
        self._seen = FloatPass(self._network, self._inputs, list(map(to_arrays, job.calibration)), self._numerics)
        self._weights = Weights(self._network.index, self._seen.constants, self._numerics, {})

    def error(self, places: Sequence[tuple[str, bool]]) -> float:
        """The weighted sum of squares, when only these tensors, and the constants of these nodes, are rounded."""
        tensors = {name for name, is_constants in places if not is_constants}.intersection(self._seen.ranges)
        layers = {name for name, is_constants in places if is_constants}
        build, index = NoiseBuilder(), self._network.index
        rounded = {value.name: self._rounded(build, value.name) for value in index.inputs if value.name in tensors}
        for original, reads in zip(index.nodes, index.reads, strict=True):
            node = onnx.NodeProto()
            node.CopyFrom(original)
            for name in rounded.keys() & reads:
                read_instead(node, name, rounded[name])
            for slot, values in self._constants(original).items() if original.output[0] in layers else ():
                node.input[slot] = build.input(values.astype(self._seen.constants[original.input[slot]].dtype))
            build.nodes.append(node)
            rounded.update({name: self._rounded(build, name) for name in original.output if name in tensors})
        names = {name: rounded.get(name, name) for name in self._outputs}
        session = self._network.session(self._network.assemble(build.nodes, build.inputs), list(names.values()))
        try:
            results = [session.run(build.inputs, sample) for sample in self._inputs]
        except RunFailed:
            return _RUINED
        return sum(
            _squared_error(result[own], right[name], importance[name])
            for result, right, importance in zip(results, self._seen.outputs, self._importance, strict=True)
            for name, own in names.items()
        )

    def _rounded(self, build: NoiseBuilder, tensor: str) -> str:
        bits, dtype = self._numerics.precision.activations.bits, self._seen.dtypes[tensor]
        quantiser = self._scheme.for_range(*self._seen.ranges[tensor], bits)
        scale = build.input(np.array(min(quantiser.scale, _LARGEST_SCALE), np.float32))
        zero_point = build.input(np.array(quantiser.zero_point, np.uint16 if bits > 8 else np.uint8))
        codes = build.to_fixed_point(build.cast(tensor, dtype, np.float32), scale, zero_point)
        return build.cast(codes, np.float32, dtype)

    def _constants(self, node: onnx.NodeProto) -> dict[int, Array]:
        stored_in, slots = format_of_constants(node, self._numerics.precision), stored_slots(node, self._seen.constants)
        if not (self._per_channel and node.op_type in DOT_PRODUCTS and 1 in slots):
            return self._weights.rounded(node, self._scheme, stored_in, 0.0) if slots else {}
        weights = self._seen.constants[node.input[1]].astype(np.float32)
        axis = 0 if node.op_type == "Conv" or attribute(node, "transB") else 1 if "Conv" in node.op_type else -1
        channels = [self._scheme.for_values(each, stored_in.bits).snap(each) for each in np.moveaxis(weights, axis, 0)]
        return {1: np.stack(channels, axis)}


def _squared_error(got: Array, right: Array, importance: Array) -> float:
    if got.shape != right.shape or importance.size != right.size:
        return _RUINED
    errors = np.where(got == right, 0, got.astype(np.float64) - right) * importance.reshape(right.shape)
    total = float(np.square(errors[np.isfinite(right)]).sum())
    return total if np.isfinite(total) else _RUINED
