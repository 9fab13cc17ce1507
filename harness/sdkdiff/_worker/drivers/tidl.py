"""TI's TIDL, through its build of onnxruntime: a compile, then TI's bit-exact emulation on the PC.

Written to the documentation of github.com/TexasInstruments/edgeai-tidl-tools. It has not been run against the SDK.
"""

import glob
import itertools
import json
import os
import re
import shutil
import sys
from typing import Any, Dict, List, Mapping, Optional, Set, Tuple

from ..advisories import note_advisories
from ..files import read_npz, write_npz
from ..job import Job, JobEnded, Sample
from . import _tidl_options as rules
from ._fingerprint import fingerprint

_ENTRY = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "__main__.py")
_NOT_FOR_TIDL = ("python", "image", "mounts", "memory_mb", "compiled_by", "artefact", "soc", "runtime", "optimization")
# Other options are passed only if the user set them. TI's 50 iterations on 20 frames would outlast the time limit.
_ALWAYS_PASSED = ("tensor_bits", "calibration_iterations")
FILE_OPTIONS = ("meta_layers_names_list", "quant_params_proto_path")
_FIRST_LEVEL_WITH_TRACES = 3
# After these, TI's runtime may go on and return whatever its buffers held.
_RUN_FAILED = re.compile(r"Network version - \w+, Expected version - \w+|Verifying TIDL graph \.\.\. Failed")


def version(settings: Dict[str, Any]) -> str:
    import onnxruntime

    if "TIDLExecutionProvider" not in onnxruntime.get_available_providers():
        message = "its onnxruntime has no TIDL provider. Give TI's onnxruntime_tidl with python= or image="
        raise JobEnded("broken", message)
    return ""


def identify(options: Mapping[str, Any]) -> Tuple[str, str]:
    """The release that the tools' folder says it holds, and a fingerprint of it. The tools differ by chip, too."""
    tools = _tools(options)
    files = [_path(options[name]) for name in FILE_OPTIONS if options.get(name)]
    return release_in(tools), fingerprint([tools, *files], _soc(options))


def release_in(tools: str) -> str:
    texts = [_text(tools, name) for name in ("versions.txt", "version.txt")]
    release = re.search(r"(\d\d)_(\d\d)_(\d\d)_(\d\d)", "".join(texts))
    return ".".join(str(int(part)) for part in release.groups()) if release else ""


def compile(job: Job) -> str:
    artifacts = os.path.join(job.artefact_folder, "artifacts")
    os.mkdir(artifacts)
    if job.options["runtime"] == "dsp":
        rules.check(job, _soc(job.options))
        if job.options.get("partial_init_during_compile"):
            job.override_option("partial_init_during_compile", 0, "the PC cannot run what is compiled with 1")
        # With fewer runs than calibration_frames the compile is left unfinished, and nothing says so.
        _phase(job, "compile", artifacts, list(itertools.islice(itertools.cycle(job.calibration), rules.frames(job))))
        _offloaded_positions(job, artifacts)
        shutil.rmtree(os.path.join(artifacts, "tempDir"), ignore_errors=True)
    return job.artefact_folder


def run_batch(job: Job, artefact: str) -> List[Sample]:
    if job.options["runtime"] == "arm":
        job.placement = {node["label"]: ("ARM", "runtime=arm") for node in job.nodes if not node["constant"]}
        job.numerics["precision"] = "float32"
        return _phase(job, "run", None, job.inputs)
    artifacts = os.path.join(artefact, "artifacts")
    _record_placement(job, artifacts)
    _declare(job)
    return _phase(job, "run", artifacts, job.inputs)


def _path(given: str) -> str:
    """TIDL runs in another folder, so it needs absolute paths."""
    return os.path.abspath(os.path.expanduser(given)) if given else ""


def _tools(options: Mapping[str, Any]) -> str:
    return _path(options.get("tidl_tools_path") or os.environ.get("TIDL_TOOLS_PATH", ""))


def _soc(options: Mapping[str, Any]) -> str:
    """As TI's scripts spell it."""
    chip = rules.chip(options.get("soc") or os.environ.get("SOC") or "am68a")
    return "am68pa" if chip == rules.J721E else chip


def _environment(job: Job) -> Dict[str, str]:
    tools, soc = _tools(job.options), _soc(job.options)
    if not os.path.isdir(tools):
        given = job.options.get("tidl_tools_path", tools)
        job.give_up("TI's tools are not at {!r}. Set TIDL_TOOLS_PATH or give tidl_tools_path=".format(given))
    libraries = os.pathsep.join(filter(None, [tools, os.environ.get("LD_LIBRARY_PATH")]))
    # Without VARDIM a subgraph's outputs keep TIDL's six axes, and the ARM nodes after it get the wrong rank.
    own = {"TIDL_TOOLS_PATH": tools, "LD_LIBRARY_PATH": libraries, "TIDL_RT_ONNX_VARDIM": "1"}
    return dict(os.environ, SOC=soc, DEVICE=soc, **own)


def _provider_options(job: Job, artifacts: str) -> Dict[str, Any]:
    chosen = {}
    # The two tables are in the same order.
    for name, spelling in zip(job.options, job.vendor_options):
        if name not in _NOT_FOR_TIDL and (name in job.pinned or name in _ALWAYS_PASSED):
            value = job.options[name]
            if name in FILE_OPTIONS and value:
                value = _path(value)
                # TIDL would write missing scales for the first case, and read them for all the others.
                if not os.path.isfile(value):
                    job.give_up("{}={} is not a file".format(name, value))
            chosen[spelling] = ", ".join(value) if isinstance(value, list) else value
    chosen["advanced_options:calibration_frames"] = rules.frames(job)
    return dict(chosen, tidl_tools_path=_tools(job.options), artifacts_folder=artifacts)


def _phase(job: Job, stage: str, artifacts: Optional[str], samples: List[Sample]) -> List[Sample]:
    """Compiling and inference cannot share a process (TIDL-3845), so each is a program of its own."""
    folder = os.path.join(job.folder, stage)
    os.mkdir(folder)
    with open(os.path.join(folder, "model.onnx"), "wb") as model:
        model.write(job.model_bytes())
    for number, sample in enumerate(samples):
        write_npz(os.path.join(folder, "input_{}.npz".format(number)), sample)
    task = {"stage": stage, "samples": len(samples), "optimization": job.options["optimization"]}
    with open(os.path.join(folder, "task.json"), "w") as file:
        json.dump(dict(task, outputs=job.output_names, options=artifacts and _provider_options(job, artifacts)), file)
    code, printed = job.capture([sys.executable, _ENTRY, "drivers._tidl_phase"], cwd=folder, env=_environment(job))
    failed = _RUN_FAILED.search(printed)
    if failed:
        job.fail("TIDL cannot load the artifacts: " + failed.group())
    if not os.path.exists(os.path.join(folder, "result.json")):
        job.fail("TIDL ended its process with exit code {}".format(code))
    with open(os.path.join(folder, "result.json")) as file:
        result = json.load(file)
    if result:
        raise JobEnded(result["status"], result["message"])
    paths = [os.path.join(folder, "output_{}.npz".format(number)) for number in range(len(samples))]
    return list(map(read_npz, paths)) if stage == "run" else []


def _declare(job: Job) -> None:
    """A layer on the 16-bit lists is declared at 8 bits still: its inputs may be, and the budget must cover that."""
    options = job.options
    on_arm = {label for label, (core, _) in job.placement.items() if core == "ARM"}
    job.numerics.update(rules.calibration_numerics(options), calibration_frames=rules.frames(job))
    job.numerics["node_precisions"] = dict.fromkeys(sorted(on_arm), "float32")
    has_narrow_bias = options["quantization_scale_type"] != rules.ASYMMETRIC_SCALES and options["tensor_bits"] == 8
    job.numerics["bias_bits"] = 16 if has_narrow_bias and not rules.is_prequantised(options) else 32
    job.notes.extend(rules.warnings(job, {}))
    if options.get("debug_level", 0) >= _FIRST_LEVEL_WITH_TRACES:
        job.notes.append("TIDL writes layer traces to /tmp/tidl_trace*, where each case overwrites those of the last")
    note_advisories(job, [node for node in job.nodes if node["label"] not in on_arm], rules.chip(_soc(options)))


def _text(folder: str, name: str) -> str:
    """Empty if there is no such file."""
    try:
        with open(os.path.join(folder, name), errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def _offloaded_positions(job: Job, artifacts: str) -> Set[int]:
    """`allowedNode.txt` holds the number of subgraphs, then for each a count and that many node indices."""
    numbers = [int(word) for word in _text(artifacts, "allowedNode.txt").split()]
    if not numbers or len(glob.glob(os.path.join(glob.escape(artifacts), "*_tidl_net.bin"))) < numbers[0]:
        job.fail("the compile ended without writing its artifacts")
    offloaded: Set[int] = set()
    rest = iter(numbers[1:])
    for count in rest:
        offloaded.update(itertools.islice(rest, count))
    return offloaded


def _record_placement(job: Job, artifacts: str) -> None:
    offloaded = _offloaded_positions(job, artifacts)
    # The indices are of the graph as onnxruntime presents it, in which Constant nodes have become weights.
    nodes = [node for node in job.nodes if node["op_type"] != "Constant"]
    total = re.search(r"numGraphNodes=(\d+)", _text(artifacts, "onnxrtMetaData.txt"))
    if offloaded and (int(total.group(1)) != len(nodes) if total else job.options["optimization"] != "none"):
        note = "{} nodes ran on the DSP; onnxruntime rewrote the graph, so it is not known which"
        job.notes.append(note.format(len(offloaded)))
        return
    job.placement = {
        node["label"]: ("DSP" if position in offloaded else "ARM", "")
        for position, node in enumerate(nodes)
        if not node["constant"]
    }
