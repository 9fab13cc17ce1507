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
        session.run(None, {"x": np.load(case / "inputs" / "0.npy")})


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
    if mode == "bare":
        bare(folders, argument)
    else:
        polygraphy(folders, Path(argument), check=mode == "check")
