"""An SDK made of onnxruntime's quantiser and kernels, in which one layer can be given a fault.

Run as a program, it is a `command` toolchain with the options `quantiser`, `store` (a folder that keeps quantised
models), and optionally `fault`, `layer` and `size`. Harmless changes are `widen` (each activation's range grows by a
random share up to this, from `seed`), `samples` (a slice of the calibration samples) and `rounding=twice`. It shares no
code with sdkdiff.
"""

import json
import logging
import os
import sys
import tempfile
import zlib
from collections.abc import Sequence
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

from benchmarks.planted_faults import FAULTS, SIZE, Layer

Sample = dict[str, np.ndarray]

QUANTISERS = {
    "asymmetric": {"precision": "int8", "activations": "QUInt8", "weights": "QInt8"},
    "per-channel": {"precision": "int8", "activations": "QUInt8", "weights": "QInt8", "per_channel": True},
    # What lies between the layers stays in float, as users leave a detector's decoding or a transformer's softmax.
    "layers": {
        "precision": "int8",
        "activations": "QUInt8",
        "weights": "QInt8",
        "per_channel": True,
        "only": ["Conv", "Gemm", "MatMul"],
    },
    "matmul": {
        "precision": "int8",
        "activations": "QUInt8",
        "weights": "QInt8",
        "per_channel": True,
        "only": ["MatMul"],
    },
    "symmetric": {"precision": "int8", "activations": "QInt8", "weights": "QInt8", "symmetric": True},
    "asymmetric-16": {"precision": "int16", "activations": "QUInt16", "weights": "QInt16"},
    "symmetric-16": {"precision": "int16", "activations": "QInt16", "weights": "QInt16", "symmetric": True},
    "w8a16": {"precision": "w8a16", "activations": "QUInt16", "weights": "QInt8"},
    "per-channel-w8a16": {"precision": "w8a16", "activations": "QUInt16", "weights": "QInt8", "per_channel": True},
    "w4a8": {"precision": "w4a8", "activations": "QUInt8", "weights": "QInt4"},
    "per-channel-w4a8": {"precision": "w4a8", "activations": "QUInt8", "weights": "QInt4", "per_channel": True},
    "float": {"precision": "float32"},
}
_OPSET_WITH_AXES = 13
_LEVEL = onnxruntime.GraphOptimizationLevel


def run(model: onnx.ModelProto, samples: Sequence[Sample], *, optimise: bool = False) -> list[Sample]:
    """Unless asked to optimise, it keeps off the fused integer kernels, which saturate on some CPUs."""
    session = _session(model, _LEVEL.ORT_ENABLE_ALL if optimise else _LEVEL.ORT_DISABLE_ALL)
    names = [value.name for value in model.graph.output]
    return [dict(zip(names, session.run(names, sample), strict=True)) for sample in samples]


def prepared(model: onnx.ModelProto) -> onnx.ModelProto:
    """With constants and BatchNormalization folded, as onnxruntime's guide says to do before quantising."""
    if model.opset_import[0].version < _OPSET_WITH_AXES:
        model = onnx.version_converter.convert_version(model, _OPSET_WITH_AXES)
    with tempfile.TemporaryDirectory() as folder:
        _session(model, _LEVEL.ORT_ENABLE_BASIC, save_to=f"{folder}/folded.onnx")
        folded = onnx.load(f"{folder}/folded.onnx")
    del folded.opset_import[1:]
    folded.opset_import[0].CopyFrom(model.opset_import[0])
    return folded


def quantised(model: onnx.ModelProto, calibration: Sequence[Sample], quantiser: str) -> onnx.ModelProto:
    settings = QUANTISERS[quantiser]
    if "activations" not in settings:
        return model
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        samples = iter(calibration)

        def get_next(self) -> Sample | None:
            return next(self.samples, None)

    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, f"{folder}/float.onnx")
        quantization.quantize_static(
            f"{folder}/float.onnx",
            f"{folder}/qdq.onnx",
            Reader(),
            activation_type=quantization.QuantType[settings["activations"]],
            weight_type=quantization.QuantType[settings["weights"]],
            op_types_to_quantize=settings.get("only"),
            per_channel=settings.get("per_channel", False),
            extra_options={"ActivationSymmetric": settings.get("symmetric", False)},
        )
        logging.disable(logging.NOTSET)
        return onnx.load(f"{folder}/qdq.onnx")


def layers(model: onnx.ModelProto) -> list[str]:
    """The names of the layers that have weights."""
    stored = {tensor.name for tensor in model.graph.initializer}
    kinds = ("Conv", "ConvTranspose", "Gemm", "MatMul")
    return [node.name for node in model.graph.node if node.op_type in kinds and node.input[1] in stored]


def healthy_layer(model: onnx.ModelProto, name: str, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """The output and the weights of a layer of a float model."""
    node = next(node for node in model.graph.node if node.name == name)
    model.graph.output.add(name=node.output[0])
    try:
        (right,) = _session(model, _LEVEL.ORT_DISABLE_ALL).run([node.output[0]], sample)
    finally:
        model.graph.output.pop()
    return right, numpy_helper.to_array(
        next(tensor for tensor in model.graph.initializer if tensor.name == node.input[1])
    )


def with_fault(
    model: onnx.ModelProto, name: str, healthy: tuple[np.ndarray, np.ndarray], fault: str, size: float = SIZE
) -> onnx.ModelProto:
    """Raises NotApplicable."""
    faulty = onnx.ModelProto()
    faulty.CopyFrom(model)
    FAULTS[fault](Layer(faulty, name, *healthy), size)
    return faulty


def _session(model: onnx.ModelProto, level: object, save_to: str = "") -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level
    options.optimized_model_filepath = save_to
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def compiled(
    source: bytes, calibration: Sequence[Sample], inputs: Sequence[Sample], options: dict[str, str]
) -> tuple[onnx.ModelProto, onnx.ModelProto]:
    """The float and the quantised model. Quantising takes seconds and is the same for every fault, so it is kept."""
    calibration = calibration[slice(*(int(end) if end else None for end in options.get("samples", ":").split(":")))]
    # Ranges come from the extremes, so neither the order of the samples nor a repeat matters.
    distinct = {zlib.crc32(b"".join(array.tobytes() for array in sample.values())): sample for sample in calibration}
    key = zlib.crc32(source)
    folded_path = Path(options["store"], f"{key}-{len(source)}.onnx")
    path = folded_path.with_suffix(f".{sum(distinct)}-{options['quantiser']}.onnx")
    if not folded_path.exists():
        onnx.save(prepared(onnx.ModelProto.FromString(source)), folded_path)
    folded = onnx.load(folded_path)
    if not path.exists():
        onnx.save(quantised(onnx.load(folded_path), list(distinct.values()), options["quantiser"]), path)
    model = onnx.load(path)
    _change_harmlessly(model, folded, options)
    if options.get("layer") in layers(folded):
        healthy = healthy_layer(folded, options["layer"], inputs[0])
        model = with_fault(model, options["layer"], healthy, options["fault"], float(options.get("size", SIZE)))
    return folded, model


def _change_harmlessly(model: onnx.ModelProto, folded: onnx.ModelProto, options: dict[str, str]) -> None:
    graph = model.graph
    stored = {tensor.name: tensor for tensor in graph.initializer}
    quantisers = [(at, node) for at, node in enumerate(graph.node) if node.op_type == "QuantizeLinear"]
    # The quantiser drops a Clip and lets the range do its work, so that range may not grow.
    clipped = {node.output[0] + "_scale" for node in folded.graph.node if node.op_type == "Clip"}
    for name in {node.input[1] for _, node in quantisers} - clipped if "widen" in options else ():
        share = np.random.default_rng([int(options.get("seed", 0)), *name.encode()]).uniform(0, float(options["widen"]))
        wider = np.asarray(numpy_helper.to_array(stored[name]) * (1 + share), np.float32)
        stored[name].CopyFrom(numpy_helper.from_array(wider, name))
    for at, node in reversed(quantisers) if options.get("rounding") == "twice" else ():
        # Rounding halves upwards to three more bits first comes to adding a sixteenth of a step.
        nudge, nudged = f"nudge_{at}", f"nudged_{at}"
        step = numpy_helper.to_array(stored[node.input[1]])
        graph.initializer.append(numpy_helper.from_array(np.asarray(step / 16, np.float32), nudge))
        source, node.input[0] = node.input[0], nudged
        graph.node.insert(at, onnx.helper.make_node("Add", [source, nudge], [nudged]))


def _samples(folder: Path) -> list[Sample]:
    return [dict(np.load(path)) for path in sorted(folder.iterdir(), key=lambda path: int(path.stem))]


def main(job: Path) -> None:
    options = json.loads((job / "options.json").read_text())
    inputs = _samples(job / "inputs")
    _, model = compiled((job / "model.onnx").read_bytes(), _samples(job / "calibration"), inputs, options)
    for number, outputs in enumerate(run(model, inputs)):
        np.savez(job / "outputs" / f"{number}.npz", **outputs)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
