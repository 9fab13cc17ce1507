"""The board's half of on-board.sh. It runs in the job folder; replace onnxruntime with whatever your board has."""

import json
import resource
import sys
import time
from pathlib import Path

UNSUPPORTED = 3
NOT_READY = 75
CPU = "CPUExecutionProvider"
SECONDS_TO_TIME = 0.2
FEWEST_TIMINGS = 5

try:
    import numpy as np
    import onnxruntime
except ImportError as error:
    print(error)
    sys.exit(NOT_READY)

provider = json.loads(Path("options.json").read_text()).get("provider", CPU)
measuring = Path("measure").exists()
settings = onnxruntime.SessionOptions()
settings.enable_profiling = not measuring  # The profile says where each node ran, and slows it down.

started = time.perf_counter()
try:
    session = onnxruntime.InferenceSession("model.onnx", settings, providers=[provider])
except Exception as error:
    print(error)
    sys.exit(UNSUPPORTED if "NOT_IMPLEMENTED" in str(error) else 1)
compile_seconds = time.perf_counter() - started
if provider not in session.get_providers():
    print(f"{provider} did not start, so the CPU would have run everything")
    sys.exit(NOT_READY)
session.disable_fallback()

names = [output.name for output in session.get_outputs()]
samples = {path.name: dict(np.load(path)) for path in Path("inputs").glob("*.npz")}
for file, sample in samples.items():
    results = session.run(names, sample)
    np.savez(Path("outputs", file), **{name: results[position] for position, name in enumerate(names)})

if measuring:
    latencies = []
    while len(latencies) < FEWEST_TIMINGS or sum(latencies) * len(samples) < SECONDS_TO_TIME:
        started = time.perf_counter()
        for sample in samples.values():
            session.run(names, sample)
        latencies.append((time.perf_counter() - started) / len(samples))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    costs = {"latency_seconds": latencies, "memory_bytes": peak, "compile_seconds": compile_seconds}
    Path("costs.json").write_text(json.dumps(costs))
else:
    events = json.loads(Path(session.end_profiling()).read_text())
    providers = {event["name"]: (event.get("args") or {}).get("provider") for event in events}
    placement = {kernel: "CPU" for kernel, ran_on in providers.items() if ran_on == CPU}
    # A provider runs its share as one kernel, which names none of its nodes.
    placement["*"] = provider.replace("ExecutionProvider", "") if provider in providers.values() else "CPU"
    Path("placement.json").write_text(json.dumps(placement))
