"""The peers of `benchmarks.speed`. Each runs in the interpreter of one onnxruntime release: `MODE CASES ARGUMENT`."""

import sys
from pathlib import Path

import numpy as np


def bare(cases: list[Path], level: str) -> None:
    """Load and run every model, and nothing else."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    if level == "none":
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    for case in cases:
        session = onnxruntime.InferenceSession(str(case / "model.onnx"), options, providers=["CPUExecutionProvider"])
        for path in (case / "inputs").iterdir():
            session.run(None, dict(np.load(path)) if path.suffix == ".npz" else {"x": np.load(path)})


def pictures(files: list[Path], model: str) -> None:
    """Read each, and run it through one session."""
    import onnxruntime
    from PIL import Image

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    for file in files:
        pixels = np.asarray(Image.open(file).convert("RGB").resize((224, 224), Image.Resampling.BILINEAR), np.float32)
        values = (pixels - np.float32([123.7, 116.3, 103.5])) * np.float32(1 / 58)
        session.run(None, {"image": np.ascontiguousarray(values.transpose(2, 0, 1)[None])})[0].argmax()


def polygraphy(cases: list[Path], results: Path, check: bool) -> None:
    """Polygraphy's way across two environments: save one's outputs, then load them in the other and compare."""
    from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
    from polygraphy.comparator import Comparator, RunResults
    from polygraphy.logger import G_LOGGER

    G_LOGGER.module_severity = G_LOGGER.CRITICAL
    for case in cases:
        runner = OnnxrtRunner(SessionFromOnnx(str(case / "model.onnx")), name=str(check))
        outputs = Comparator.run([runner], data_loader=[{"x": np.load(case / "inputs" / "0.npy")}])
        saved = str(results / f"{case.name}.json")
        if check:
            outputs.extend(RunResults.load(saved))
            Comparator.compare_accuracy(outputs)
        else:
            outputs.save(saved)


if __name__ == "__main__":
    mode, folder, argument = sys.argv[1:]
    folders = sorted(Path(folder).iterdir())
    if mode in ("bare", "one"):
        bare(folders if mode == "bare" else [Path(folder)], argument)
    elif mode == "pictures":
        pictures(folders, argument)
    else:
        polygraphy(folders, Path(argument), check=mode == "check")
