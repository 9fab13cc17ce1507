"""`sdkdiff record` on scripts as users have them: what it costs, and whether the case is the script's build."""

import argparse
import functools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.real_models import _once, _unpack, photographs, render_text
from benchmarks.sequences.cases import whisper_decoder
from benchmarks.sign_offs import hub_cases, samples, tools
from benchmarks.sign_offs.yolo_cases import NUDENET
from sdkdiff._toolchains.environments import Environment
from sdkdiff._toolchains.options import Form
from sdkdiff._toolchains.runner import Runner
from sdkdiff._toolchains.toolchain import parse_toolchain

SCRIPTS = Path(__file__).parent / "user_scripts"
_RKNN, _ONNXRUNTIME = ("rknn@2.3.2", "rknn@2.5.0"), ("onnxruntime@1.22.1", "onnxruntime@1.32.0")
JOBS = {
    "plain": (_RKNN, "convert_detector.py", "plain"),
    "cut": (_RKNN, "convert_detector.py", "cut"),
    "hybrid": (_RKNN, "convert_detector.py", "hybrid"),
    "rapidocr": (_ONNXRUNTIME, "read_text.py"),
    "magika": (_ONNXRUNTIME, "identify_files.py"),
    "whisper": (_ONNXRUNTIME, "transcribe.py"),
}
_SDKDIFF = (sys.executable, "-m", "sdkdiff")


@functools.cache
def python_of(name: str, form: Form = "onnx") -> tuple[str, dict[str, str]]:
    """A toolchain's interpreter, and the variables that a user of its SDK would have set."""
    toolchain = parse_toolchain(name).with_importer(form)
    with Runner() as runner:
        runner.prepare(toolchain)
    environment = Environment.of(toolchain.profile, toolchain.pinned)
    assert environment
    variables = {**environment.variables(), **toolchain.profile.environment}
    if toolchain.profile.name in ("rknn", "acuity"):
        variables["PYTHONPATH"] = str(SCRIPTS / "without_torch")
    if toolchain.profile.name == "nncase":
        variables["PATH"] = os.pathsep.join([*map(str, environment.folder.glob("lib/*/site-packages")), os.defpath])
    return str(environment.python), variables


def _fill(folder: Path) -> None:
    wheel = _once("nudenet", functools.partial(_unpack, NUDENET))
    shutil.copyfile(next(wheel.rglob("320n.onnx")), folder / "yolov8n.onnx")
    encoder = hub_cases.whole_whisper_encoder_case("encoder_model")
    (folder / "encoder_model.onnx").symlink_to(encoder / "model.onnx")
    (folder / "decoder_model_merged.onnx").symlink_to(whisper_decoder() / "model.onnx")
    (folder / "clips").symlink_to(encoder / "inputs")
    pictures = [*samples.portraits(480, (1.7, 2.3, 3.0, 3.6)), *photographs()]
    for number, picture in enumerate(pictures):
        picture.convert("RGB").save(folder / f"calibration{number}.jpg")
    (folder / "dataset.txt").write_text("".join(f"calibration{number}.jpg\n" for number in range(len(pictures))))
    for number, picture in enumerate(samples.portraits(400, (2.0,))):
        picture.convert("RGB").save(folder / f"test{number}.jpg")
    for number in range(8):
        render_text(f"Platform {number}: " + "the train is late " * (1 + number % 2), 120, 900).save(
            folder / f"text{number}.png"
        )


def _run(folder: Path, job: str, side: int, *recording: str) -> tuple[float, list[str]]:
    """The seconds, and the results that the script prints."""
    releases, script, *arguments = JOBS[job]
    python, variables = python_of(releases[side])
    if releases == _ONNXRUNTIME:
        python = str(tools.environment("applications") / "bin" / "python")
    command = [*((*_SDKDIFF, "record", "--out", *recording, "--") if recording else ()), python, SCRIPTS / script]
    start, environment = time.perf_counter(), {**os.environ, **variables}
    done = subprocess.run(
        [*command, *arguments], cwd=folder, env=environment, capture_output=True, text=True, check=True
    )
    return time.perf_counter() - start, [line for line in done.stdout.splitlines() if line.startswith("RESULT")]


def _compare(folder: Path, job: str, cases: str) -> tuple[str, str]:
    """The first line, and the one on the recording."""
    command = [*_SDKDIFF, "compare", *JOBS[job][0], "--cases", cases, "--out", f"{cases}-run"]
    lines = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False).stdout.splitlines()
    return lines[0], next((line.removeprefix("Recording: ") for line in lines if line.startswith("Recording")), "-")


def _held_to_bare_b(folder: Path, job: str) -> str:
    """The case that was recorded on A, held to the outputs that the script itself gets on B."""
    _run(folder, job, 1, "on-b")
    shutil.copytree(folder / job, folder / "held")
    for case in (folder / "held").iterdir():
        shutil.copytree(folder / "on-b" / case.name / "recorded", case / "recorded", dirs_exist_ok=True)
        (case / "case.toml").write_text((case / "case.toml").read_text().replace(*JOBS[job][0]))
    return _compare(folder, job, "held")[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    print("| Script | Alone | Recorded, as a ratio | Same results | Answer | On A | On B |\n" + "|---" * 7 + "|")
    for job in arguments.only:
        with tempfile.TemporaryDirectory() as scratch:
            _fill(folder := Path(scratch))
            rounds = [(_run(folder, job, 0), _run(folder, job, 0, job)) for _ in range(arguments.rounds)]
            alone = statistics.median(bare[0] for bare, _ in rounds)
            ratio = statistics.median(recorded[0] / bare[0] for bare, recorded in rounds)
            is_same = all(bare[1] == recorded[1] != [] for bare, recorded in rounds)
            on_b = _held_to_bare_b(folder, job) if JOBS[job][0] == _RKNN else "-"
            cells = [
                job,
                f"{alone:.1f} s",
                f"{ratio:.2f}",
                "yes" if is_same else "NO",
                *_compare(folder, job, job),
                on_b,
            ]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
