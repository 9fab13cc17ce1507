"""The host processor: onnxruntime on one thread, with no optimisation, running any part of a graph."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from sdkdiff._core.outcome import Array
from sdkdiff._graph.index import GraphIndex
from sdkdiff._graph.model import FIRST_IR_WITH_FREE_INITIALIZERS

_PLAIN_NAMES = (
    *("float", "double", "float16", "bool", "string"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)
_PLAIN_TYPES = {f"tensor({name})": TensorProto.DataType.Value(name.upper()) for name in _PLAIN_NAMES}
_PLAIN_CODES = frozenset(_PLAIN_TYPES.values())
_LARGEST_EMBEDDED_BYTES = 1024
_LOG_FATAL_ONLY = 4
_SESSIONS_KEPT = 32
_LARGEST_KEPT_BYTES = 64 << 10
_RANDOM_OPERATORS = (b"Random", b"Bernoulli", b"Multinomial", b"Dropout")


def is_plain(element_type: int) -> bool:
    """numpy and onnxruntime can hand a tensor of this type to each other."""
    return element_type in _PLAIN_CODES


def load(model: bytes | str) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = _LOG_FATAL_ONLY
    # A graph may need dozens of sessions, and an arena never gives memory back.
    options.enable_cpu_mem_arena = False
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"], enable_fallback=0)


_load_once = functools.lru_cache(maxsize=_SESSIONS_KEPT)(load)


class HostSession:
    def __init__(self, model: onnx.ModelProto, weights: dict[str, Array]) -> None:
        data = model.SerializeToString()
        # A case comes once for each version and variant. Only a session that draws random numbers has any state.
        reusable = len(data) <= _LARGEST_KEPT_BYTES and not any(word in data for word in _RANDOM_OPERATORS)
        self._session = _load_once(data) if reusable else load(data)
        self._weights = weights
        self.reads = [value.name for value in model.graph.input if value.name not in weights]
        self.writes = [value.name for value in model.graph.output]

    def plain_only(self) -> Self:
        """Stop asking for sequences and for types that numpy lacks. A later session computes those again for itself."""
        self.writes = [output.name for output in self._session.get_outputs() if output.type in _PLAIN_TYPES]
        return self

    def output_types(self) -> dict[str, np.dtype[Any]]:
        plain = (output for output in self._session.get_outputs() if output.type in _PLAIN_TYPES)
        return {output.name: helper.tensor_dtype_to_np_dtype(_PLAIN_TYPES[output.type]) for output in plain}

    def __call__(self, values: Mapping[str, Array]) -> dict[str, Array]:
        if not self.writes:
            return {}
        feed = {**self._weights, **{name: values[name] for name in self.reads}}
        return dict(zip(self.writes, self._session.run(self.writes, feed), strict=True))


class HostProcessor:
    def __init__(self, skeleton: onnx.ModelProto, constants: Mapping[str, Array]) -> None:
        self._skeleton = skeleton
        self._constants = constants
        self.index = GraphIndex(skeleton.graph)

    def session(self, outputs: Sequence[str], given: Mapping[str, np.dtype[Any]]) -> HostSession:
        """Computes `outputs` from whichever of the tensors in `given` it needs."""
        positions = self.index.ancestors(outputs, stop_at=[*given, *self._constants])
        made = {name for position in positions for name in self.index.nodes[position].output}
        needed = dict.fromkeys(name for at in positions for name in self.index.reads[at] if name not in made)
        source = self._skeleton
        ir_version = max(source.ir_version, FIRST_IR_WITH_FREE_INITIALIZERS)
        model = onnx.ModelProto(ir_version=ir_version, opset_import=source.opset_import, functions=source.functions)
        graph = model.graph
        graph.name = "host"
        graph.node.extend(self.index.nodes[position] for position in positions)
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(outputs))
        graph.sparse_initializer.extend(item for item in source.graph.sparse_initializer if item.values.name in needed)
        weights = {}
        for name in needed:
            constant = self._constants.get(name)
            if constant is not None and constant.nbytes <= _LARGEST_EMBEDDED_BYTES:
                graph.initializer.append(numpy_helper.from_array(constant, name))
            elif constant is not None:
                # Fed as an input, it is shared with the session and not copied into it.
                weights[name] = constant
                graph.input.append(_declare(name, constant.dtype))
            elif name in given:
                graph.input.append(_declare(name, given[name]))
            elif name in self.index.initializers:
                graph.initializer.append(self.index.initializers[name])
        return HostSession(model, weights)


def _declare(name: str, dtype: np.dtype[Any]) -> onnx.ValueInfoProto:
    element = TensorProto.STRING if dtype.kind in "OUS" else helper.np_dtype_to_tensor_dtype(dtype)
    return helper.make_tensor_value_info(name, element, None)
