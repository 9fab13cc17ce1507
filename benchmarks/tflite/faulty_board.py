"""A board for `command` that runs LiteRT, and whose first operator of one kind, with weights of one shape, is wrong.

It runs where LiteRT is:  faulty_board.py [OPERATOR SHAPE GAIN] JOB,  as in  CONV_2D 48x1x1x42 1.1
Like a real kernel's fault, it goes by what the operator is and not by its name. It multiplies the weights by GAIN.
"""

import sys
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import interpreter as litert
from ai_edge_litert import schema_py_generated as schema


def with_fault(content, operator, shape, gain):
    model = schema.ModelT.InitFromPackedBuf(content)
    graph, sizes = model.subgraphs[0], [int(size) for size in shape.split("x")]
    made_of = {each.outputs[0]: each.inputs[0] for each in graph.operators}
    for each in graph.operators:
        code = model.operatorCodes[each.opcodeIndex]
        is_that_kind = max(code.builtinCode, code.deprecatedBuiltinCode) == getattr(schema.BuiltinOperator, operator)
        if is_that_kind and list(graph.tensors[each.inputs[1]].shape) == sizes:
            weights = graph.tensors[made_of.get(each.inputs[1], each.inputs[1])]
            if weights.quantization and weights.quantization.scale is not None:
                for tensor in (weights, graph.tensors[each.inputs[2]]):
                    tensor.quantization.scale = tensor.quantization.scale * np.float32(gain)
            else:
                buffer = model.buffers[weights.buffer]
                dtype = np.float16 if weights.type == schema.TensorType.FLOAT16 else np.float32
                buffer.data = (buffer.data.view(dtype) * dtype(gain)).view(np.uint8)
            break
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


*fault, job = sys.argv[1:]
content = Path(job, "model.tflite").read_bytes()
board = litert.Interpreter(model_content=with_fault(content, *fault) if fault else content)
board.allocate_tensors()
for path in Path(job, "inputs").glob("*.npz"):
    sample = np.load(path)
    for tensor in board.get_input_details():
        board.set_tensor(tensor["index"], sample[tensor["name"]])
    board.invoke()
    outputs = {tensor["name"]: board.get_tensor(tensor["index"]) for tensor in board.get_output_details()}
    np.savez(Path(job, "outputs", path.name), **outputs)
