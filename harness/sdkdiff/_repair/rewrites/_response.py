"""Asking the reference what a node does with chosen operands, so that no rewrite has to recode an operator's modes."""

from collections.abc import Collection, Mapping

import numpy as np
import onnx
from onnx import numpy_helper

from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array
from sdkdiff._graph.cut import describe
from sdkdiff._graph.edit import make_model
from sdkdiff._graph.model import Model
from sdkdiff._repair.rewrite import NotApplicable, Site


def response(site: Site, operands: Mapping[int, Array], *, without: Collection[str] = ()) -> list[Array]:
    """The outputs of the site's node for these inputs, by slot, and `without` some attributes."""
    names = [f"y{at}" for at in range(len(site.node.output))]
    kept = [item for item in site.node.attribute if item.name not in without]
    node = onnx.NodeProto(op_type=site.node.op_type, output=names, attribute=kept)
    node.input[:] = [f"x{at}" if at in operands else "" for at in range(max(operands) + 1)]
    weights = [numpy_helper.from_array(values, f"x{at}") for at, values in operands.items() if at]
    x, results = np.array(operands[0], order="C"), [onnx.ValueInfoProto(name=name) for name in names]
    model = make_model(
        site.graph.opset, "probe", node=[node], input=[describe("x0", [x])], output=results, initializer=weights
    )
    try:
        (outputs,) = site.graph.reference.run(Model.from_proto(model), [{"x0": x}])
    except CaseError as error:
        raise NotApplicable from error
    return [outputs[name] for name in names]
