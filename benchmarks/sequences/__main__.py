"""Faults that show only over steps, harmless upgrades, and what signing off a language model costs."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import tomli_w

from benchmarks import timed
from benchmarks.recording import python_of
from benchmarks.sequences import bare_generation, cases, looping_driver
from sdkdiff._cases.discover import load_case
from sdkdiff._check.checker import Checker, Settings
from sdkdiff._check.observation import observe
from sdkdiff._core.settings import UserSettings
from sdkdiff._toolchains.toolchain import Toolchain, parse_toolchain

_OLD, _NEW = "onnxruntime@1.22.1", "onnxruntime@1.32.0"
_REAL_UPGRADES = (
    (_OLD, _NEW),
    ("onnxruntime@1.20.1", _OLD),
    ("openvino@2024.6.0", "openvino@2026.5.1"),
    ("openvino@2024.6.0:precision=bfloat16", "openvino@2026.5.1:precision=bfloat16"),
)


class Network(NamedTuple):
    case: Callable[[], Path]
    formats: tuple[str, ...]
    faults: tuple[Mapping[str, object], ...]
    other_roundings: int
    real_upgrades: int
    new_tokens: int | None = None


def _of_a_cache(*lengths: int) -> tuple[dict[str, object], ...]:
    beyond = [{"fault": fault, "length": length} for fault in ("wrap", "position") for length in lengths]
    return {"fault": "drift", "size": 0.003}, *beyond


_OF_SILERO = (
    *({"fault": "drift", "size": size} for size in (0.003, -0.003, 0.01)),
    *({"fault": "clip", "size": size} for size in (8, 16)),
)
NETWORKS = {
    "silero": Network(cases.silero, ("float32", "float16", "bfloat16"), _OF_SILERO, 45, 4),
    "whisper": Network(cases.whisper_decoder, ("float32", "bfloat16"), _of_a_cache(9, 13), 3, 2),
    "smollm": Network(lambda: cases.smollm(1), ("float32",), _of_a_cache(16, 24), 0, 2, new_tokens=32),
}


def _planted(folder: Path, number_format: str, **settings: object) -> Toolchain:
    profile = {
        "name": "looping",
        "driver": looping_driver.__file__,
        "form": "onnx",
        "numerics": {"precision": number_format},
        "settings": {"format": number_format, "ties": 0, **settings},
    }
    (path := folder / f"{len(os.listdir(folder))}.toml").write_text(tomli_w.dumps(profile))
    return parse_toolchain(str(path))


def _upgrades(network: Network, folder: Path) -> Iterator[tuple[bool, str, Toolchain, Toolchain]]:
    for number_format in network.formats:
        a = _planted(folder, number_format)
        for fault in network.faults:
            yield (
                True,
                f"{number_format}, {' '.join(map(str, fault.values()))}",
                a,
                _planted(folder, number_format, **fault),
            )
        for ties in range(1, network.other_roundings + 1 if number_format != "float32" else 0):
            yield False, f"{number_format}, rounding {ties}", a, _planted(folder, number_format, ties=ties)
    for old, new in _REAL_UPGRADES[: network.real_upgrades]:
        yield False, f"{old} to {new}", parse_toolchain(old), parse_toolchain(new)


def verdicts(name: str) -> None:
    network, counts = NETWORKS[name], Counter[str]()
    case = load_case(str(network.case()), UserSettings.of(new_tokens=network.new_tokens))
    with Checker(Settings(use_cache=False)) as checker, tempfile.TemporaryDirectory() as folder:
        for is_fault, title, a, b in _upgrades(network, Path(folder)):
            seen = observe(checker, a, b, case, confirm=False, layerwise=a.profile.name != "looping")
            reason = seen.difference.reason if seen.difference else seen.reason
            found = seen.regressed and (not is_fault or bool(re.search(r"\bstep \d+ of", reason)))
            counts.update({"faults": is_fault, "found": is_fault and found})
            counts.update({"harmless": not is_fault, "alarms": not is_fault and (found or not seen.b.verdict.is_right)})
            if is_fault or "rounding" not in title or found:
                print(f"  {title}: {seen.change}: {(reason or seen.b.verdict.problem)[:150]}", flush=True)
    print("{}: {found} of {faults} faults found with a step, {alarms} alarms in {harmless}".format(name, **counts))


def _cost(*command: object) -> tuple[float, float]:
    """CPU-seconds and megabytes."""
    words = [sys.executable, timed.__file__, *map(str, command)]
    _, seconds, kilobytes = map(float, subprocess.run(words, capture_output=True, check=True).stdout.split())
    return seconds, kilobytes / 1024


def language_model() -> None:
    case = cases.smollm()
    with tempfile.TemporaryDirectory() as scratch:
        compare = (sys.executable, "-m", "sdkdiff", "compare", _OLD, _NEW, "--no-cache", "--out", f"{scratch}/run")
        bare_generation.save_prompts(case, Path(scratch))
        sides = {"a": _OLD, "b": _NEW}
        bare = sum(
            _cost(python_of(it)[0], bare_generation.__file__, case, scratch, name)[0] for name, it in sides.items()
        )
        seconds, megabytes = _cost(*compare, "--cases", case)
        row = pd.read_csv(f"{scratch}/run/changes.csv").iloc[0]
        print(f"SmolLM2, {_OLD} to {_NEW}: {row.change}, in {seconds / bare:.1f} x the two bare generations")
        print(f"  sdkdiff: KL {row.kl_a:.4g} to {row.kl_b:.4g}, and {row.changed_texts:.0f} texts change")
        subprocess.run([python_of(_NEW)[0], bare_generation.__file__, case, scratch, "b", "forced"], check=True)
        print(f"  a script: {bare_generation.divergences(case, Path(scratch))}")
        longer = _cost(*compare, "--cases", cases.smollm(1), "--new-tokens", 400)[1]
        print(f"  {megabytes:.0f} MB for 48 tokens after each prompt, and {longer:.0f} MB for 400")


if __name__ == "__main__":
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"Any of {', '.join(NETWORKS)}, cost.")
    for part in parser.parse_args().parts or [*NETWORKS, "cost"]:
        language_model() if part == "cost" else verdicts(part)
