"""A model taken apart into a light graph and its weights, so that simulations can swap weights cheaply."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import onnx
import onnxruntime
from onnx import helper, inliner

from sdkdiff._core.outcome import Array, Sample
from sdkdiff._graph import weights
from sdkdiff._graph.edit import shape_nodes
from sdkdiff._graph.index import GraphIndex, subgraphs
from sdkdiff._graph.model import FIRST_IR_WITH_FREE_INITIALIZERS
from sdkdiff._graph.shapes import inferred
from sdkdiff._verdict.latitude import shortcut_of, take_no_shortcut
from sdkdiff._verdict.operators import signal_tensors
from sdkdiff._worker.drivers._ort_values import array_inference

FLOAT_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE)
CONTRIB_DOMAIN = "com.microsoft"

_FLOAT_PORTS = ("tensor(float)", "tensor(float16)", "tensor(double)")
_LARGEST_EMBEDDED = 256
"""Small constants stay in the graph, where shape inference can read those that are scales or bounds."""
_LOG_FATAL_ONLY = 4


class RunFailed(Exception):
    """onnxruntime's own errors share no base class."""


class Network:
    def __init__(self, proto: onnx.ModelProto, outputs: Sequence[str]) -> None:
        """Only the nodes that `outputs` need. Keeps no reference to `proto`, whose memory is freed only as a whole."""
        if proto.functions:  # Each node of a function has its own rounding.
            proto = inliner.inline_local_functions(proto)
        self.constants: dict[str, Array] = {}
        """The float constants that the file holds."""
        self._fed: dict[str, Array] = {}
        self._shell = _shell_of(proto)
        graph = onnx.GraphProto()
        for tensor in proto.graph.initializer:
            self._add_constant(graph, tensor.name, tensor)
        whole = GraphIndex(proto.graph)
        for node in (whole.nodes[at] for at in whole.ancestors(outputs)):
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self._add_constant(graph, node.output[0], node.attribute[0].t)
            else:
                graph.node.append(node)
        self.shortcuts = {node.output[0]: found for node in graph.node if (found := shortcut_of(node))}
        """By a node's result, the format that it may round its input to. Simulations add that noise themselves."""
        for node in filter(shortcut_of, graph.node):
            take_no_shortcut(node)
        graph.sparse_initializer.extend(proto.graph.sparse_initializer)
        stored = {tensor.name for tensor in proto.graph.initializer}
        graph.input.extend(value for value in proto.graph.input if value.name not in stored)
        self.outputs = list(outputs)
        self.index = GraphIndex(graph)
        self.activations = signal_tensors(self.index)
        typed = inferred(self.assemble(self.index.nodes, {}), through_values=False)
        self.types = dict(_element_types(typed))
        """Of the tensors whose type can be inferred, in the bodies of If, Loop and Scan too. 0 is not a tensor."""

    @property
    def float_types(self) -> dict[str, np.dtype[np.generic]]:
        return {name: helper.tensor_dtype_to_np_dtype(code) for name, code in self.types.items() if code in FLOAT_TYPES}

    def _add_constant(self, graph: onnx.GraphProto, name: str, tensor: onnx.TensorProto) -> None:
        if tensor.data_type in FLOAT_TYPES:
            array = self.constants[name] = weights.as_mapped(tensor)
            if array.size > _LARGEST_EMBEDDED:
                self._fed[name] = array
                return
        graph.initializer.append(tensor)
        graph.initializer[-1].name = name

    def assemble(self, nodes: Iterable[onnx.NodeProto], extra_inputs: Mapping[str, Array]) -> onnx.ModelProto:
        model = onnx.ModelProto()
        model.CopyFrom(self._shell)
        graph, own = model.graph, self.index.graph
        graph.name = "simulated"
        graph.node.extend(nodes)
        graph.initializer.extend(own.initializer)
        graph.sparse_initializer.extend(own.sparse_initializer)
        graph.input.extend(own.input)
        for name, array in {**self._fed, **extra_inputs}.items():
            element = helper.np_dtype_to_tensor_dtype(array.dtype)
            graph.input.append(helper.make_tensor_value_info(name, element, array.shape or None))
        return model

    def with_shapes_of(self, tensors: Iterable[str]) -> onnx.ModelProto:
        """The network, in which each of these has its shape in a tensor whose name ends in SHAPE."""
        return self.assemble([*self.index.nodes, *shape_nodes(tensors)], {})

    def session(self, model: onnx.ModelProto, outputs: Sequence[str]) -> "Session":
        return Session(model, outputs, self._fed)


class _ManyInputs(onnxruntime.InferenceSession):  # type: ignore[misc]
    def _validate_input(self, feed_input_names: Sequence[str]) -> None:
        """The wrapper's own check is quadratic, and there are inputs for every tensor. The runtime checks them too."""


class Session:
    def __init__(self, model: onnx.ModelProto, outputs: Sequence[str], fed: Sample) -> None:
        self._outputs = list(dict.fromkeys(outputs))
        self._weights = fed
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in self._outputs)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED  # It frees each tensor soonest.
        options.enable_mem_pattern = False  # With it, the second run takes room beside that of the first.
        if any(map(weights.span_of, model.graph.initializer)):
            options.add_session_config_entry("session.model_external_initializers_file_folder_path", weights.ROOT)
        options.log_severity_level = _LOG_FATAL_ONLY
        self._session = _ManyInputs(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        self._infer = array_inference(self._session, self._outputs)

    @property
    def float_tensors(self) -> set[str]:
        """Of its inputs and outputs. A sequence, a map or a bfloat16 tensor comes as a float array, and is none."""
        ports = (*self._session.get_inputs(), *self._session.get_outputs())
        return {port.name for port in ports if port.type in _FLOAT_PORTS}

    def run(self, *feeds: Sample) -> dict[str, Array]:
        feed = dict(self._weights)
        for more in feeds:
            feed.update(more)
        try:
            return self._infer(feed)
        except MemoryError:
            raise
        except Exception as error:
            raise RunFailed(str(error)) from error


def _element_types(graph: onnx.GraphProto) -> Iterator[tuple[str, int]]:
    for value in (*graph.input, *graph.value_info, *graph.output):
        kind, code = value.type.WhichOneof("value"), value.type.tensor_type.elem_type
        if kind and (code or kind != "tensor_type"):
            yield value.name, code
    yield from ((tensor.name, tensor.data_type) for tensor in graph.initializer)
    for node in graph.node:
        for body in subgraphs(node):
            yield from _element_types(body)


def _shell_of(proto: onnx.ModelProto) -> onnx.ModelProto:
    shell = onnx.ModelProto(ir_version=max(proto.ir_version, FIRST_IR_WITH_FREE_INITIALIZERS))
    shell.opset_import.extend(proto.opset_import)
    if all(entry.domain != CONTRIB_DOMAIN for entry in proto.opset_import):
        shell.opset_import.add(domain=CONTRIB_DOMAIN, version=1)
    shell.functions.extend(proto.functions)
    return shell
