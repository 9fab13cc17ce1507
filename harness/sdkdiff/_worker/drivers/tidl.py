"""TI's TIDL, through its build of onnxruntime: a compile, then TI's bit-exact emulation on the PC.

Written to the documentation of github.com/TexasInstruments/edgeai-tidl-tools. It has not been run against the SDK.
"""

import glob
import itertools
import json
import os
import re
import sys
from typing import Any, Dict, List, Set

from ..files import read_npz, write_npz
from ..job import Job, JobEnded, Sample

_ENTRY = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "__main__.py")
_NOT_FOR_TIDL = ("python", "image", "mounts", "memory_mb", "soc", "runtime", "optimization")
_MOST_FRAMES = 20


def version(settings: Dict[str, Any]) -> str:
    """The tools do not say which release they are, so the version is whatever the user calls it."""
    import onnxruntime

    if "TIDLExecutionProvider" not in onnxruntime.get_available_providers():
        message = "its onnxruntime has no TIDL provider. Give TI's onnxruntime_tidl with python= or image="
        raise JobEnded("broken", message)
    return ""


def run(job: Job) -> List[Sample]:
    environment = _environment(job)
    options = _provider_options(job, environment["TIDL_TOOLS_PATH"])
    if job.options["runtime"] == "arm":
        job.placement = {node["label"]: ("ARM", "runtime=arm") for node in job.nodes if not node["constant"]}
        outputs = _phase(job, "run", None, job.inputs, environment)
    else:
        os.mkdir(options["artifacts_folder"])
        # With fewer runs than calibration_frames the compile is left unfinished, and nothing says so.
        frames = itertools.islice(itertools.cycle(job.calibration), options["advanced_options:calibration_frames"])
        _phase(job, "compile", options, list(frames), environment)
        _record_placement(job, options["artifacts_folder"])
        outputs = _phase(job, "run", options, job.inputs, environment)
    _declare_numerics(job, options["advanced_options:calibration_frames"])
    return outputs


def _environment(job: Job) -> Dict[str, str]:
    tools = os.path.expanduser(job.options.get("tidl_tools_path") or os.environ.get("TIDL_TOOLS_PATH", ""))
    if not os.path.isdir(tools):
        job.give_up("TI's tools are not at {!r}. Set TIDL_TOOLS_PATH or give tidl_tools_path=".format(tools))
    tools = os.path.abspath(tools)
    libraries = os.pathsep.join(filter(None, [tools, os.environ.get("LD_LIBRARY_PATH")]))
    # Layer traces go to the temporary folder under names that repeat, so each job gets its own.
    environment = dict(os.environ, TIDL_TOOLS_PATH=tools, LD_LIBRARY_PATH=libraries, TMPDIR=job.folder)
    if "soc" in job.options:
        environment.update(SOC=job.options["soc"], DEVICE=job.options["soc"])
    return environment


def _provider_options(job: Job, tools: str) -> Dict[str, Any]:
    given = {name: value for name, value in job.vendor_options.items() if name not in _NOT_FOR_TIDL}
    return {
        "advanced_options:calibration_frames": min(len(job.calibration), _MOST_FRAMES),
        **{name: ", ".join(value) if isinstance(value, list) else value for name, value in given.items()},
        "tidl_tools_path": tools,
        "artifacts_folder": os.path.join(job.folder, "artifacts"),
    }


def _phase(job: Job, stage: str, options: Any, samples: List[Sample], environment: Dict[str, str]) -> List[Sample]:
    """Compiling and inference cannot share a process (TIDL-3845), so each is a program of its own."""
    job.stage(stage)
    folder = os.path.join(job.folder, stage)
    os.mkdir(folder)
    with open(os.path.join(folder, "model.onnx"), "wb") as model:
        model.write(job.deployable_model(inner_shapes=True))
    for number, sample in enumerate(samples):
        write_npz(os.path.join(folder, "input_{}.npz".format(number)), sample)
    task = {"stage": stage, "options": options, "samples": len(samples), "optimization": job.options["optimization"]}
    with open(os.path.join(folder, "task.json"), "w") as file:
        json.dump(dict(task, outputs=job.output_names), file)
    code = job.call([sys.executable, _ENTRY, "drivers._tidl_phase"], cwd=folder, env=environment)
    if not os.path.exists(os.path.join(folder, "result.json")):
        job.fail("TIDL ended its process with exit code {}".format(code))
    with open(os.path.join(folder, "result.json")) as file:
        result = json.load(file)
    if result:
        raise JobEnded(result["status"], result["message"])
    paths = [os.path.join(folder, "output_{}.npz".format(number)) for number in range(len(samples))]
    return list(map(read_npz, paths)) if stage == "run" else []


def _record_placement(job: Job, artifacts: str) -> None:
    """`allowedNode.txt` holds the number of subgraphs, then for each a count and that many node indices."""
    numbers = [int(word) for word in _artifact(artifacts, "allowedNode.txt").split()]
    if not numbers or len(glob.glob(os.path.join(glob.escape(artifacts), "*_tidl_net.bin"))) < numbers[0]:
        job.fail("the compile ended without writing its artifacts")
    offloaded: Set[int] = set()
    rest = iter(numbers[1:])
    for count in rest:
        offloaded.update(itertools.islice(rest, count))
    # The indices are of the graph as onnxruntime presents it, in which Constant nodes have become weights.
    nodes = [node for node in job.nodes if node["op_type"] != "Constant"]
    total = re.search(r"numGraphNodes=(\d+)", _artifact(artifacts, "onnxrtMetaData.txt"))
    if offloaded and (int(total.group(1)) != len(nodes) if total else job.options["optimization"] != "none"):
        note = "{} nodes ran on the DSP; onnxruntime rewrote the graph, so it is not known which"
        job.notes.append(note.format(len(offloaded)))
        return
    job.placement = {
        node["label"]: ("DSP" if position in offloaded else "ARM", "")
        for position, node in enumerate(nodes)
        if not node["constant"]
    }


def _artifact(artifacts: str, name: str) -> str:
    try:
        with open(os.path.join(artifacts, name), errors="replace") as file:
            return file.read()
    except FileNotFoundError:
        return ""


def _declare_numerics(job: Job, frames: int) -> None:
    """A layer on the 16-bit lists is declared at 8 bits still: its inputs may be, and the budget must cover that."""
    on_arm = [label for label, (core, _) in job.placement.items() if core == "ARM"]
    job.numerics.update(node_precisions=dict.fromkeys(on_arm, "float32"), calibration_frames=frames)
    if job.options["tensor_bits"] != 8:
        job.numerics["bias_bits"] = 32
