"""A program for an SDK's own Python, like `sign_offs/bare_sdk.py`, with two more SDKs and none of their drivers."""

import json
import os
import sys
import sysconfig
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).with_name("sign_offs")))
import bare_sdk


def nncase(job: bare_sdk.Job) -> bare_sdk.Infer:
    os.environ["PATH"] += os.pathsep + sysconfig.get_path("platlib")
    import nncase as sdk

    options = sdk.CompileOptions()
    options.target, options.dump_ir, options.dump_asm = "k230", False, False
    compiler = sdk.Compiler(options)
    compiler.import_onnx(Path(job["model"]).read_bytes(), sdk.ImportOptions())
    if job["precision"] == "int8":
        samples, ptq = bare_sdk._samples(Path("calibration")), sdk.PTQTensorOptions()
        ptq.samples_count, ptq.calibrate_method = len(samples), "NoClip"
        ptq.set_tensor_data([[sample[name] for sample in samples] for name in job["inputs"]])
        compiler.use_ptq(ptq)
    compiler.compile()
    simulator, kmodel = sdk.Simulator(), compiler.gencode_tobytes()

    def infer(sample: bare_sdk.Sample) -> list[np.ndarray]:
        simulator.load_model(kmodel)
        for position, name in enumerate(job["inputs"]):
            simulator.set_input_tensor(position, sdk.RuntimeTensor.from_numpy(sample[name]))
        simulator.run()
        return [np.array(simulator.get_output_tensor(at).to_numpy()) for at in range(simulator.outputs_size)]

    return infer


def acuity(job: bare_sdk.Job) -> bare_sdk.Infer:
    # acuitylite imports torch for PyTorch models, and its environment has none.
    sys.path.append(str(Path(__file__).parents[1] / "harness" / "sdkdiff"))
    from _worker.drivers._no_torch import stand_in_for_torch

    stand_in_for_torch()
    from acuitylib.interface import importer, inference

    shapes = [list(bare_sdk._samples(Path("inputs"))[0][name].shape) for name in job["inputs"]]
    network = importer.OnnxLoader(job["model"]).load(
        inputs=job["inputs"], input_size_list=shapes, outputs=job["outputs"]
    )
    session = inference.Inference(network)
    session.build_session()
    return lambda sample: session.run_session([sample[name] for name in job["inputs"]])[1]


def main(folder: Path) -> None:
    os.chdir(folder)
    job = json.loads(Path("job.json").read_text())
    if job["sdk"] not in ("nncase", "acuity"):
        bare_sdk.main(folder)
        return
    infer = (nncase if job["sdk"] == "nncase" else acuity)(job)
    for number, sample in enumerate(bare_sdk._samples(Path("inputs"))):
        np.savez(f"{number}.npz", **dict(zip(job["outputs"], infer(sample), strict=True)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
