"""SNPE's three tools, chosen by the first argument, failing wherever the documented protocol is not kept.

The values are onnxruntime's. Source: the tools reference in Qualcomm's document 80-63442-2.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime


def arguments(required, optional=(), switches=()):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for flag in (*required, *optional):
        parser.add_argument(flag, required=flag in required)
    for flag in switches:
        parser.add_argument(flag, action="store_true")
    return parser.parse_args(sys.argv[2:])


def convert():
    given = arguments(["--input_network", "--output_path"], ["--quantization_overrides"])
    for node in onnx.load(given.input_network).graph.node:
        if node.domain:
            sys.exit(f"ERROR - No translation registered for op type onnx_{node.op_type.lower()}.")
    overrides = json.loads(Path(given.quantization_overrides).read_text()) if given.quantization_overrides else None
    assert overrides is None or set(overrides) == {"activation_encodings", "param_encodings"}
    Path(given.output_path).write_text(json.dumps({"model": given.input_network, "overrides": overrides}))


def quantise():
    widths = ["--act_bitwidth", "--weights_bitwidth", "--bias_bitwidth"]
    given = arguments(["--input_dlc", "--input_list", "--output_dlc"], widths, ["--override_params"])
    dlc = json.loads(Path(given.input_dlc).read_text())
    lines = Path(given.input_list).read_text().splitlines()
    assert not any(line.startswith(("#", "%")) for line in lines), "a calibration list names no outputs"
    samples = [read_sample(session_of(dlc), line) for line in lines]
    overrides = dlc["overrides"] if given.override_params else None
    print("quantised", json.dumps({"samples": len(samples), "bits": given.act_bitwidth or "8", "overrides": overrides}))
    Path(given.output_dlc).write_text(json.dumps(dlc))


def net_run():
    given = arguments(["--container", "--input_list"], ["--output_dir"], ["--use_dsp"])
    if given.use_dsp:
        sys.exit("The selected runtime is not available on this platform.")
    session = session_of(json.loads(Path(given.container).read_text()))
    lines = Path(given.input_list).read_text().splitlines()
    names = lines.pop(0)[1:].split() if lines[0].startswith("%") else [session.get_outputs()[-1].name]
    for number, line in enumerate(lines):
        for name, array in zip(names, session.run(names, read_sample(session, line)), strict=True):
            path = Path(given.output_dir or "output", f"Result_{number}", f"{name}.raw")
            path.parent.mkdir(parents=True, exist_ok=True)
            (array.transpose(0, 2, 3, 1) if array.ndim == 4 else array).astype("<f4").tofile(path)


def session_of(dlc):
    return onnxruntime.InferenceSession(dlc["model"])


def read_sample(session, line):
    inputs = session.get_inputs()
    paths = dict(item.split(":=") for item in line.split()) if len(inputs) > 1 else {inputs[0].name: line}
    return {value.name: read_tensor(paths[value.name], value.shape) for value in inputs}


def read_tensor(path, shape):
    values = np.fromfile(path, "<f4")
    if len(shape) != 4:
        return values.reshape(shape)
    return values.reshape(shape[0], *shape[2:], shape[1]).transpose(0, 3, 1, 2).copy()


{"snpe-onnx-to-dlc": convert, "snpe-dlc-quantize": quantise, "snpe-net-run": net_run}[sys.argv[1]]()
