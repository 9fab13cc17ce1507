"""Time and memory on real networks, each as a ratio to the SDK's own in the same run, with an empty cache."""

import json
import shutil
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from onnx import helper
from PIL import Image

from benchmarks import real_models
from benchmarks.sign_offs import hub_cases
from benchmarks.sign_offs.samples import load_samples
from benchmarks.speed import (
    LOOPS,
    NEWEST,
    A,
    B,
    Cost,
    cost_of,
    empty_home,
    first_release,
    pythons,
    run_parts,
    save_case,
)
from sdkdiff._toolchains.runner import Runner
from sdkdiff._toolchains.toolchain import parse_toolchain

_SDK = (sys.executable, "-m", "benchmarks.faulty_sdk")
_PICTURE_FLAGS = ("--mean", "123.7,116.3,103.5", "--scale", "1/58")
_QNN_UPGRADES = (("qnn@2.7.0", "identical", 2), ("qnn@2.4.0", "changed", 2), ("qnn@2.4.0", "changed", 16))
"""From 2.3.0: the release, what it does to the classifier's outputs, and the number of inputs."""


def sdkdiff(scratch: Path, *arguments: object, **how: Any) -> Cost:
    flags = ("--jobs", 2, "--out", tempfile.mkdtemp(dir=scratch))
    return cost_of(sys.executable, "-m", "sdkdiff", *arguments, *flags, home=empty_home(scratch), **how)


def quantising_sdk(scratch: Path, **options: str) -> dict[str, str]:
    """With a store of its own, so that it really quantises."""
    return {"precision": "int8", "quantiser": "per-channel", "store": tempfile.mkdtemp(dir=scratch), **options}


def behind_command(options: dict[str, str]) -> str:
    return f"command:run={' '.join(_SDK)}," + ",".join(f"{key}={value}" for key, value in options.items())


def bare_sdk_run(scratch: Path, case: Path, options: dict[str, str]) -> Cost:
    job = Path(tempfile.mkdtemp(dir=scratch))
    shutil.copyfile(case / "model.onnx", job / "model.onnx")
    name = "image" if (case / "calibration").is_dir() else "x"
    for folder in ("inputs", "calibration", "outputs"):
        (job / folder).mkdir()
        for path in (case / (folder if (case / folder).is_dir() else "inputs")).iterdir():
            np.savez(job / folder / path.stem, **{name: np.load(path)})
    (job / "options.json").write_text(json.dumps(options))
    return cost_of(*_SDK, job)


def quantised(scratch: Path) -> Iterator[str]:
    """The median of a few rounds, in which the bare SDK and sdkdiff take turns."""
    case = real_models.resnet18_case()

    def one_round(change: dict[str, str]) -> tuple[float, float]:
        bare = sum(bare_sdk_run(scratch, case, quantising_sdk(scratch, **each)).cpu_seconds for each in ({}, change))
        sides = [behind_command(quantising_sdk(scratch, **each)) for each in ({}, change)]
        seconds = sdkdiff(scratch, "compare", *sides, "--cases", case).cpu_seconds
        return seconds / bare, seconds

    for outputs, change in (("identical", {}), ("changed", {"widen": "0.03"})):
        (least, _), (ratio, seconds), (most, _) = sorted(one_round(change) for _ in range(3))
        yield f"ResNet-18 at int8, {outputs} outputs: {seconds:.1f} CPU-seconds"
        yield f"  {ratio:.2f} x the two bare SDK runs ({least:.2f} to {most:.2f})"


def whisper(scratch: Path) -> Iterator[str]:
    for file in ("encoder_model_quantized", "encoder_model"):
        yield from _beside_bare_runs(scratch, f"Whisper-tiny's {file}", hub_cases.whole_whisper_encoder_case(file))


def language_model(scratch: Path) -> Iterator[str]:
    """The last two of the six samples are the first two prompts backwards."""
    case = Path(shutil.copytree(hub_cases.smollm_case(), scratch / "smollm"))
    for number, sample in enumerate(load_samples(case / "inputs")[:2], start=4):
        np.savez(case / "inputs" / f"{number}.npz", **{**sample, "input_ids": sample["input_ids"][:, ::-1]})
    yield from _beside_bare_runs(scratch, "SmolLM2-135M at int4", case)


def _beside_bare_runs(scratch: Path, title: str, case: Path) -> Iterator[str]:
    for pair in ((A, B), (B, NEWEST)):
        bare = sum(cost_of(python, LOOPS, "one", case, "all").cpu_seconds for python in pythons(pair))
        cost = sdkdiff(scratch, "compare", *pair, "--cases", case)
        yield f"{title}, {pair[0]} against {pair[1]}: {cost.peak_megabytes:.0f} MB, {cost.cpu_seconds:.1f} CPU-seconds"
        yield f"  {cost.cpu_seconds / bare:.1f} x the two bare runs"


def write_pictures(folder: Path, count: int) -> Path:
    """Random parts of a few photographs, at ImageNet's usual size. Their labels are made up: only time is measured."""
    random, photographs = np.random.default_rng(0), real_models.photographs()
    folder.mkdir()
    for number in range(count):
        whole = photographs[number % len(photographs)]
        corners = random.uniform([0, 0, 0.7, 0.7], [0.3, 0.3, 1, 1]) * (whole.size * 2)
        whole.resize((500, 375), Image.Resampling.BILINEAR, tuple(corners)).save(folder / f"{number}.jpg")
    labels = folder.with_suffix(".csv")
    labels.write_text("file,label\n" + "".join(f"{number}.jpg,{random.integers(1000)}\n" for number in range(count)))
    return labels


def labelled(scratch: Path) -> Iterator[str]:
    model, costs = real_models.resnet18_case() / "model.onnx", {}
    for count in (500, 5000):
        labels = write_pictures(pictures := scratch / str(count), count)
        flags = ("--inputs", pictures, "--labels", labels, *_PICTURE_FLAGS)
        # Made-up labels are no evidence, so the answer is "Cannot tell".
        costs[count] = sdkdiff(scratch, "compare", A, B, "--cases", shutil.copy(model, scratch), *flags, exit_code=2)
    # The releases' environments have no Pillow, so it is lent from this one.
    (lent := scratch / "pillow").mkdir()
    for path in Path(Image.__file__).parents[1].glob("[Pp][Ii][Ll]*"):
        (lent / path.name).symlink_to(path)
    with ThreadPoolExecutor() as both:  # Side by side, as sdkdiff runs them.
        loops = both.map(lambda python: cost_of(python, LOOPS, "pictures", pictures, model, source=lent), pythons())
    bare = sum(loop.cpu_seconds for loop in loops)
    few, many = costs.values()
    yield f"5,000 labelled pictures through ResNet-18: {many.cpu_seconds:.0f} CPU-seconds, in {many.seconds:.0f} s"
    yield f"  {many.cpu_seconds / bare:.2f} x a bare loop on each release ({bare:.0f})"
    growth = many.peak_megabytes / few.peak_megabytes
    yield f"  peak {many.peak_megabytes:.0f} MB, {growth:.2f} x that of 500"


def large_output(scratch: Path) -> Iterator[str]:
    random, case = np.random.default_rng(0), scratch / "wide"
    weights = {"w": random.standard_normal((49, 3, 3, 3), np.float32)}
    conv = helper.make_node("Conv", ["x", "w"], ["y"], pads=[1] * 4)
    save_case(case, [conv], weights, random.standard_normal((1, 3, 512, 512), np.float32), 4)
    int8 = [behind_command(quantising_sdk(scratch, **change)) for change in ({}, {"widen": "0.03"})]
    for title, sides, bare in (
        ("float32", (A, B), cost_of(pythons()[0], LOOPS, "one", case, "all")),
        ("int8, changed", int8, bare_sdk_run(scratch, case, quantising_sdk(scratch))),
    ):
        peak = sdkdiff(scratch, "compare", *sides, "--cases", case).peak_megabytes
        yield f"A 49 MB output, {title}: {peak:.0f} MB"
        own = bare.peak_megabytes
        yield f"  {(peak - own) / 49:.1f} x the output, beyond the SDK's own {own:.0f} MB"


def explain(scratch: Path) -> Iterator[str]:
    source = first_release(scratch)
    for b, outputs, inputs in _QNN_UPGRADES:
        with Runner() as runner:
            for name in (pair := ("qnn@2.3.0", b)):
                runner.prepare(parse_toolchain(name))
        arguments = ("explain", *pair, real_models.ppocr_case("cls", inputs))
        before = source and sdkdiff(scratch, *arguments, source=source)
        yield f"explain of PP-OCR's classifier, {inputs} inputs, {outputs} outputs"
        for flags in (["--no-repair"], []):  # The first release tried no repair.
            cost = sdkdiff(scratch, *arguments, *flags)
            yield f"  {'no' if flags else 'with'} repair: {cost.cpu_seconds:.0f} CPU-seconds, in {cost.seconds:.0f} s"
            if before:
                cpu, clock = cost.cpu_seconds / before.cpu_seconds, cost.seconds / before.seconds
                yield f"    {cpu:.2f} x the first release's {before.cpu_seconds:.0f}, and {clock:.2f} x by the clock"


if __name__ == "__main__":
    run_parts(__doc__, quantised, whisper, language_model, labelled, large_output, explain)
