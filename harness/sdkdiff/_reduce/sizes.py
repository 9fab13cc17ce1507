"""The pass that shrinks batch, channels and spatial size."""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from sdkdiff._cases.case import Case
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array
from sdkdiff._core.search import powers_of_two
from sdkdiff._graph.edit import all_graphs, attribute, attribute_message, keep_only
from sdkdiff._graph.weights import to_array
from sdkdiff._reduce.axes import CONVOLUTIONS, Axis, Shapes, reshape_ties, tied_axes
from sdkdiff._reduce.draft import Draft, inferred_types, shape_of
from sdkdiff._reduce.operands import structural_tensors
from sdkdiff._reduce.search import Search
from sdkdiff._verdict.reference import Reference
from sdkdiff._verdict.verdict import Symptom

_SMALL_SIZES = range(1, 13)
_SMALL_SIZES_TRIED = 2
_TINY = 48
_FEWEST_OUTPUT_ELEMENTS = 4
_SHAPE_INPUTS = {"ConstantOfShape": 0, "Expand": 1, "Reshape": 1, "Resize": 3}
"""By operator, the position of the input that lists the sizes of its output."""
_MOST_REFITS = 12
_Sizes = dict[Axis, int]


def shrink_axes(search: Search) -> None:
    with contextlib.suppress(CaseError):
        shrinker = _Shrinker(search)
        # Most axes do not matter. Cutting those first makes each step of the longer searches cheap.
        needed = [axis for axis in shrinker.resizer.free_axes() if not shrinker.to_smallest([axis])]
        # Some faults need two sizes to be equal, as in a square matrix.
        equal = [list(axes) for _, axes in itertools.groupby(needed, shrinker.resizer.size)]
        for axes in equal:
            if len(axes) > 1 and not shrinker.to_smallest(axes):
                shrinker.by_steps(axes)
        for axis in needed:
            shrinker.by_steps([axis])


class _Shrinker:
    """Each method takes axes that have one size, and keeps them so."""

    def __init__(self, search: Search) -> None:
        self._search = search
        self.resizer = _Resizer(search.best, search.reference)

    def to_smallest(self, axes: Sequence[Axis]) -> bool:
        """Whether they now have the smallest size, or the next, for which the model is valid."""
        tried = 0
        for size in _SMALL_SIZES:
            if size >= self.resizer.size(axes[0]):
                return tried == 0
            if self._search.is_valid(self.resizer.resized(axes, size)):
                if self._attempt(axes, size):
                    return True
                tried += 1
                if tried == _SMALL_SIZES_TRIED:
                    break
        return False

    def by_steps(self, axes: Sequence[Axis]) -> None:
        """Take off descending powers of two. That finds a threshold, and keeps the remainders that faults hang on."""
        for step in powers_of_two(self.resizer.size(axes[0]) - 1):
            if (size := min(map(self.resizer.size, axes)) - step) > 0:
                self._attempt(axes, size)

    def _attempt(self, axes: Sequence[Axis], size: int) -> bool:
        search, resizer = self._search, self.resizer
        # If made-up values would not do, the fault hangs on certain values, and they may lie at either end.
        ends = (False, True) if search.real & resizer.tensors(axes) else (False,)
        candidates = (resizer.resized(axes, size, from_end=from_end) for from_end in ends)
        if not any(search.attempt(case) for case in candidates if not self._says_too_little(case)):
            return False
        self.resizer = _Resizer(search.best, search.reference)
        return True

    def _says_too_little(self, candidate: Case) -> bool:
        """One wrong number shows no pattern, so a case that is tiny already keeps a few."""
        best = self._search.best
        stored = sum(array.size for array in best.inputs[0].values())
        stored += sum(math.prod(tensor.dims) for tensor in best.model.index.initializers.values())
        before, after = map(_output_elements, (best, candidate))
        is_numerical = self._search.checked.verdict.symptom is Symptom.VALUES
        return is_numerical and stored <= _TINY and after < min(before, _FEWEST_OUTPUT_ELEMENTS)


def _output_elements(case: Case) -> float:
    shapes = [shape_of(value) for value in case.onnx.proto.graph.output]
    return sum(math.inf if shape is None else math.prod(size or math.inf for size in shape) for shape in shapes)


class _Resizer:
    """Gives one group of tied axes a smaller size, and makes the rest of the case fit.

    Raises CaseError if the reference cannot give the shapes of the case's tensors.
    """

    def __init__(self, case: Case, reference: Reference) -> None:
        self.case = case
        index = case.model.index
        structural = structural_tensors(index.graph)
        computed = reference.activations(case.onnx, list(index.producer), case.inputs[:1])[0]
        shapes = {name: np.shape(array) for name, array in {**case.inputs[0], **computed}.items()}
        shapes.update({name: tuple(tensor.dims) for name, tensor in index.initializers.items()})
        self._shapes: Shapes = {name: shape for name, shape in shapes.items() if name not in structural}
        self._stored = [name for name in self._shapes if name not in computed]
        self._groups = {axis: group for group in tied_axes(index.graph, self._shapes) for axis in group}

    def free_axes(self) -> list[Axis]:
        """One axis of each group whose size can be chosen, largest first. Kernels are left to their own pass."""
        nodes = self.case.model.index.nodes
        weights = [node.input[CONVOLUTIONS[node.op_type]] for node in nodes if node.op_type in CONVOLUTIONS]
        taken = {self._groups[name, axis][0] for name in weights for axis in range(2, len(self._shapes.get(name, ())))}
        listed = [node.output[0] for node in nodes if node.op_type in _SHAPE_INPUTS and node.output[0] in self._shapes]
        axes = [(name, axis) for name in (*self._stored, *listed) for axis in range(len(self._shapes[name]))]
        one_each = {self._groups[axis][0]: axis for axis in reversed(axes) if self.size(axis) > 1}
        chosen = [axis for leader, axis in one_each.items() if leader not in taken]
        return sorted(chosen, key=lambda axis: (-self.size(axis), axes.index(axis)))

    def size(self, axis: Axis) -> int:
        return self._shapes[axis[0]][axis[1]]

    def tensors(self, axes: Sequence[Axis]) -> set[str]:
        return {name for axis in axes for name, _ in self._groups[axis]}

    def resized(self, axes: Sequence[Axis], size: int, *, from_end: bool = False) -> Case:
        """Tensors keep their first elements and their extremes, or with `from_end` their last elements."""
        sizes = self._fitted({tied: size for axis in axes for tied in self._groups[axis]})
        draft = Draft(self.case)
        for name in self._stored:
            if (shape := self._shape(name, sizes)) != self._shapes[name]:
                changes = {at: new for at, new in enumerate(shape) if new != self._shapes[name][at]}
                draft.edit(name, functools.partial(cropped, sizes=changes, from_end=from_end))
                _crop_encoding(draft, name, self._shapes[name], shape)
        for value in draft.graph.input:
            for at, dim in enumerate(value.type.tensor_type.shape.dim):
                if dim.dim_value > 0 and (value.name, at) in sizes:
                    dim.dim_value = sizes[value.name, at]
        for name, listed in self._refit_nodes(draft.graph, sizes, chosen=None).items():
            draft.set_constant(name, listed)
        for node in draft.graph.node:
            if node.op_type == "Gather" and node.input[1] in self._stored and node.input[0] in self._shapes:
                rows = self._shape(node.input[0], sizes)[attribute(node, "axis", 0)]
                draft.edit(node.input[1], functools.partial(_wrapped, rows=rows))
        return draft.finish()

    def _shape(self, name: str, sizes: _Sizes) -> tuple[int, ...]:
        return tuple(sizes.get((name, axis), size) for axis, size in enumerate(self._shapes[name]))

    def _fitted(self, chosen: _Sizes) -> _Sizes:
        """With the sizes that follow from `chosen`, such as that of a flattened tensor and of the weights after it."""
        sizes = dict(chosen)
        for node in self.case.model.index.nodes:
            weights = node.input[CONVOLUTIONS[node.op_type]] if node.op_type in CONVOLUTIONS else ""
            if (weights, 1) in chosen and (groups := attribute(node, "group", 1)) > 1:
                side = node.output[0] if node.op_type == "ConvTranspose" else node.input[0]
                sizes.update(dict.fromkeys(self._groups.get((side, 1), ()), chosen[weights, 1] * groups))
        for _ in range(_MOST_REFITS):
            follow: _Sizes = {}
            types = inferred_types(self._skeleton(sizes, chosen))
            for name in self.case.model.index.producer:
                for at, size in enumerate(shape_of(types.get(name)) or ()):
                    axis = (name, at)
                    if size and axis in self._groups and axis not in chosen and axis not in follow:
                        follow.update(dict.fromkeys(self._groups[axis], size))
            if all(size == sizes.get(axis, self.size(axis)) for axis, size in follow.items()):
                break
            sizes.update(follow)
        return sizes

    def _skeleton(self, sizes: _Sizes, chosen: _Sizes) -> onnx.ModelProto:
        """The graph with the new sizes and without weights, for shape inference."""
        source = self.case.onnx.proto
        proto = onnx.ModelProto(ir_version=source.ir_version, opset_import=source.opset_import)
        proto.functions.extend(source.functions)
        proto.graph.node.extend(source.graph.node)
        listed = self._refit_nodes(proto.graph, sizes, chosen)
        elements = {value.name: value.type.tensor_type.elem_type for value in source.graph.input}
        for tensor in source.graph.initializer:
            elements[tensor.name] = tensor.data_type
            if tensor.name in listed:
                proto.graph.initializer.append(numpy_helper.from_array(listed[tensor.name], tensor.name))
            elif tensor.name not in self._shapes:
                proto.graph.initializer.append(tensor)
        for name in self._stored:
            proto.graph.input.append(helper.make_tensor_value_info(name, elements[name], self._shape(name, sizes)))
        return proto

    def _refit_nodes(self, graph: onnx.GraphProto, sizes: _Sizes, chosen: _Sizes | None) -> dict[str, Array]:
        """Correct the attributes that repeat a size, and return the new values of the operands that list sizes.

        While sizes are being worked out (`chosen` is given), a Reshape leaves one of its own to be inferred.
        """
        initializers, listed = self.case.model.index.initializers, {}
        for node in graph.node:
            position, output = _SHAPE_INPUTS.get(node.op_type, len(node.input)), node.output[0]
            name = node.input[position] if position < len(node.input) else ""
            if name in initializers and output in self._shapes:
                old, new = to_array(initializers[name]), self._shape(output, sizes)
                if old.ndim == 1 and 0 < len(old) <= len(new):
                    listed[name] = np.where(old > 1, new[-len(old) :], old)
                    if chosen is not None and node.op_type == "Reshape" and -1 not in old:
                        listed[name][self._inferable(node, chosen)] = -1
            elif node.op_type in CONVOLUTIONS and (group := attribute_message(node, "group")) and group.i > 1:
                side = output if node.op_type == "ConvTranspose" else node.input[0]
                weights = node.input[CONVOLUTIONS[node.op_type]]
                if side in self._shapes and weights in self._shapes:
                    group.i = max(self._shape(side, sizes)[1] // self._shape(weights, sizes)[1], 1)
            elif node.op_type == "Split" and len(node.input) > 1 and node.input[1] in initializers:
                listed[node.input[1]] = self._split_sizes(node, sizes)
        for inner in list(all_graphs(graph))[1:]:
            for value in (*inner.input, *inner.output):
                for dim in value.type.tensor_type.shape.dim:
                    dim.Clear()
            keep_only(inner.value_info, lambda value: False)
        return listed

    def _inferable(self, reshape: onnx.NodeProto, chosen: _Sizes) -> list[int]:
        """The largest output axis that is neither an input axis nor chosen, if there is one."""
        name = reshape.output[0]
        after = self._shapes[name]
        kept = {new for _, new in reshape_ties(self._shapes.get(reshape.input[0], ()), after)}
        others = [
            axis for axis, size in enumerate(after) if size > 1 and axis not in kept and (name, axis) not in chosen
        ]
        return sorted(others, key=lambda axis: after[axis])[-1:]

    def _split_sizes(self, split: onnx.NodeProto, sizes: _Sizes) -> Array:
        old = to_array(self.case.model.index.initializers[split.input[1]])
        if split.input[0] not in self._shapes:
            return old
        total = self._shape(split.input[0], sizes)[attribute(split, "axis", 0)]
        parts = np.maximum(old * total // max(old.sum(), 1), 1)
        parts[parts.argmax()] += total - parts.sum()
        return np.asarray(parts)


def cropped(array: Array, sizes: dict[int, int], from_end: bool = False) -> Array:
    """The start of each axis in `sizes`, or its end.

    The start keeps the array's extremes too: they set its quantisation scale, and trip faults that need big values.
    """
    part = array
    for axis, size in sizes.items():
        first = array.shape[axis] - size if from_end else 0
        part = np.take(part, np.arange(first, first + size), axis=axis, mode="wrap")
    if from_end or array.dtype.kind not in "fiu" or not part.size:
        return part
    part = np.array(part, order="C")
    flat, low, high = part.reshape(-1), array.min(), array.max()
    if flat.size == 1:
        flat[0] = low if -float(low) > float(high) else high
    else:
        lowest = int(flat.argmin())
        flat[lowest] = low
        flat[int(flat.argmax()) if flat.argmax() != lowest else lowest - 1] = high
    return part


def _wrapped(indices: Array, rows: int) -> Array:
    return np.where((indices >= rows) | (indices < -rows), indices % rows, indices).astype(indices.dtype)


def _crop_encoding(draft: Draft, name: str, before: Sequence[int], after: Sequence[int]) -> None:
    encoding = draft.encodings.get(name)
    if encoding and len(encoding.scales) > 1 and len(encoding.scales) in before:
        count = after[list(before).index(len(encoding.scales))]
        draft.encodings[name] = dataclasses.replace(
            encoding, scales=encoding.scales[:count], zero_points=encoding.zero_points[:count]
        )
