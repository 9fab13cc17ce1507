"""Parts of onnxruntime's quantiser that search the whole graph for each tensor, here with an index instead.

They give the same bytes. A network of a few hundred nodes would otherwise take longer to quantise than to compile.
"""

from collections import defaultdict
from typing import Collection, Dict, Iterable, List, Optional

import numpy as np
import onnx
import onnxruntime
from onnx import helper
from onnxruntime.quantization.calibrate import MinMaxCalibrater
from onnxruntime.quantization.onnx_model import ONNXModel

from . import _ort


class Calibrator(MinMaxCalibrater):  # type: ignore[misc]
    def augment_graph(self) -> None:
        """Each tensor is reduced right after its node, so that it need not be kept."""
        tensors, values = self.select_tensors_to_calibrate(self.model)
        graph, flat = self.model.graph, "sdkdiff_flat_shape"
        graph.initializer.append(onnx.numpy_helper.from_array(np.array([-1], np.int64), flat))

        def extremes(names: Iterable[str]) -> Iterable[onnx.NodeProto]:
            for tensor in filter(tensors.__contains__, names):
                for operator in ("ReduceMin", "ReduceMax"):
                    name = "{}_{}".format(tensor, operator)
                    yield helper.make_node(operator, [tensor], [name + "_Reshape"], keepdims=1)
                    yield helper.make_node("Reshape", [name + "_Reshape", flat], [name])
                    element = values[tensor].type.tensor_type.elem_type
                    graph.output.append(helper.make_tensor_value_info(name, element, [None]))

        nodes = list(extremes(value.name for value in graph.input))
        for node in graph.node:
            nodes += [node, *extremes(node.output)]
        graph.ClearField("node")
        graph.node.extend(nodes)

    def create_inference_session(self) -> None:
        self.infer_session = onnxruntime.InferenceSession(
            self.model.SerializeToString(), _ort.options_at("none"), providers=[_ort.CPU_PROVIDER]
        )


class IndexedModel(ONNXModel):  # type: ignore[misc]
    """`_users` may list a node that no longer has the tensor, but never lacks one that does."""

    def __init__(self, model: onnx.ModelProto) -> None:
        super().__init__(model)
        self._users: Dict[str, List[onnx.NodeProto]] = defaultdict(list)
        self._initializers = {tensor.name: tensor for tensor in model.graph.initializer}
        for node in model.graph.node:
            self._index(node)

    def add_node(self, node: onnx.NodeProto) -> None:
        super().add_node(node)
        self._index(self.model.graph.node[-1])

    def get_initializer(self, name: str) -> Optional[onnx.TensorProto]:
        return self._initializers.get(name)

    def add_initializer(self, tensor: onnx.TensorProto) -> None:
        if tensor.name not in self._initializers:
            self.initializer_extend([tensor])

    def initializer_extend(self, tensors: List[onnx.TensorProto]) -> None:
        for tensor in tensors:
            self.model.graph.initializer.append(tensor)
            self._initializers.setdefault(tensor.name, self.model.graph.initializer[-1])

    def remove_initializer(self, tensor: onnx.TensorProto) -> None:
        self._initializers.pop(tensor.name, None)
        super().remove_initializer(tensor)

    def replace_input_of_all_nodes(self, old: str, new: str) -> None:
        self.replace_input_of_nodes(old, new, None)

    def replace_input_of_nodes(self, old: str, new: str, names: Optional[Collection[str]]) -> None:
        for node in [node for node in self._users[old] if names is None or node.name in names]:
            self.replace_node_input(node, old, new)
            self._users[new].append(node)

    def replace_output_of_all_nodes(self, old: str, new: str) -> None:
        for node in list(self._users[old]):
            self.replace_node_output(node, old, new)
            self._users[new].append(node)

    def _index(self, node: onnx.NodeProto) -> None:
        for name in {*node.input, *node.output}:
            self._users[name].append(node)
