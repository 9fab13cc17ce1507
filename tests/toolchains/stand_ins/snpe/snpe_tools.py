"""SNPE's command-line tools, failing wherever the documented protocol is not kept.

Source: the tools reference and the pages on input formats in Qualcomm's document 80-63442-2. Release 2.5 has neither
`--preserve_io` nor `--enable_cpu_fxp`; 2.25 has both; 1.61 prints no table of inputs and outputs either.
"""

import argparse
import json
import os
import pickle
import sys
from pathlib import Path

WIDTHS = ("--act_bitwidth", "--weights_bitwidth", "--bias_bitwidth")


def main(tool, release):
    if sys.argv[1:] == ["--version"]:
        print(f"SNPE v{release}.0")
    else:
        tools = {"snpe-onnx-to-dlc": convert, "snpe-dlc-info": info, "snpe-dlc-quantize": quantise}
        tools.get(tool, net_run)(release)


def arguments(required, optional=(), switches=(), lists=()):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for flag in (*required, *optional):
        parser.add_argument(flag, required=flag in required)
    for flag in switches:
        parser.add_argument(flag, action="store_true")
    for flag in lists:
        parser.add_argument(flag, nargs="*")
    return parser.parse_args()


def opened(path, release):
    dlc = pickle.loads(Path(path).read_bytes())
    if dlc["release"][0] != release[0]:
        sys.exit("error_code=312; error_message=Unknown model format version.")
    return dlc


def convert(release):
    flags = ["--input_network", "--output_path"], ["--quantization_overrides"], ["--keep_quant_nodes"]
    given = arguments(*flags, ["--preserve_io"] * (release == "2.25"))
    from snpe_runtime import converted

    overrides = json.loads(Path(given.quantization_overrides).read_text()) if given.quantization_overrides else None
    assert overrides is None or set(overrides) == {"activation_encodings", "param_encodings"}
    dlc = converted(given.input_network, preserve=getattr(given, "preserve_io", None) in ([], ["layout"]))
    dlc.update(release=release, overrides=overrides, keeps_quant_nodes=given.keep_quant_nodes, quantised=None)
    Path(given.output_path).write_bytes(pickle.dumps(dlc))


def info(release):
    dlc = opened(arguments(["--input_dlc"]).input_dlc, release)
    print("| Id | Name | Type | Inputs | Outputs | Out Dims |\n| 0 | first | Conv2d | x | y | 1x2x3x4 |")
    for title, ports in (("Input", dlc["inputs"]), ("Output", dlc["outputs"])) if release != "1.61" else ():
        print(f"{'-' * 60}\n| {title} Name  | Dimensions  | Type      | Encoding Info |\n{'-' * 60}")
        for name, (shape, _) in ports.items():
            print(f"| {name}  | {','.join(map(str, shape))}  | Float_32  | No encoding info for this tensor |")


def quantise(release):
    given = arguments(["--input_dlc", "--input_list", "--output_dlc"], WIDTHS, ["--override_params"])
    from snpe_runtime import read_batch

    dlc = opened(given.input_dlc, release)
    if any(shape[0] != 1 for shape, _ in dlc["inputs"].values()):
        sys.exit("[ERROR] The batch dimension of the input DLC must be 1.")
    lines = Path(given.input_list).read_text().splitlines()
    assert not any(line.startswith(("#", "%")) for line in lines), "a calibration list names no outputs"
    widths = {flag[2:]: int(getattr(given, flag[2:]) or 8) for flag in WIDTHS}
    overrides = dlc["overrides"] if given.override_params else None
    print("quantised", json.dumps({"samples": len(lines), **widths, "overrides": overrides}))
    samples = [read_batch(dlc, [line]) for line in lines]
    dlc["quantised"] = {"samples": samples, "widths": widths, "override_params": given.override_params}
    Path(given.output_dlc).write_bytes(pickle.dumps(dlc))


def net_run(release):
    switches = ["--use_dsp", "--use_gpu", "--enable_cpu_fallback", *["--enable_cpu_fxp"] * (release == "2.25")]
    given = arguments(["--container", "--input_list"], ["--output_dir"], switches)
    from snpe_runtime import read_batch, runner, write_batch

    runtime = "gpu" if given.use_gpu else "fixed" if given.use_dsp or getattr(given, "enable_cpu_fxp", 0) else "cpu"
    if (given.use_dsp or given.use_gpu) and not os.environ.get("STAND_IN_DEVICE"):
        sys.exit("The selected runtime is not available on this platform.")
    dlc = opened(given.container, release)
    lines = Path(given.input_list).read_text().splitlines()
    names = lines.pop(0)[1:].split() if lines[0].startswith("%") else list(dlc["outputs"])[-1:]
    size = next(iter(dlc["inputs"].values()))[0][0]
    batches = [read_batch(dlc, lines[start : start + size]) for start in range(0, len(lines), size)]
    infer = runner(dlc, runtime, batches)
    for number, batch in enumerate(batches):
        folders = [Path(given.output_dir or "output", f"Result_{number * size + at}") for at in range(size)]
        outputs = infer(batch)
        write_batch(dlc, {name: outputs[name] for name in names}, folders)
