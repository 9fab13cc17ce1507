"""Rockchip's rknn-toolkit2. Its simulator runs the optimised and quantised graph, and not the `.rknn` file."""

import contextlib
import importlib.util
import inspect
import itertools
import os
import re
import sys
from typing import Any, Dict, Iterator, Mapping, Optional, Sequence, Set

import numpy as np

from .. import layout
from ..job import NOT_USED, Infer, Job, OptionDoesNotFit, Sample, is_quantised_op
from ..messages import one_line
from ..placement import place_nodes
from ..preprocessing import BuiltIn, as_taken, built_in, rows_of
from . import _no_torch, _npu, _rknn_hybrid, _rknn_log

_no_torch.stand_in_for_torch()

import onnxruntime  # noqa: E402, F401  The simulator's engine, which each fork would otherwise import anew.
from rknn.api import RKNN  # type: ignore[import-not-found]  # noqa: E402

if os.environ.get("SDKDIFF_IMPORTER"):  # Likewise.
    with contextlib.suppress(ImportError):
        importlib.import_module(os.environ["SDKDIFF_IMPORTER"])

_PASSED_ON = ("target_platform", "quantized_algorithm", "quantized_method", "optimization_level", "disable_rules")
_REFUSAL = re.compile(
    r"not support|unsupport|only support|No Op registered|No opset import|Invalid \w+ '\w+', expect", re.IGNORECASE
)
_TRACEBACK = re.compile(r"\A.*^  File [^\n]*\n(?:    [^\n]*\n)*", re.DOTALL | re.MULTILINE)
_VALID_KEYS = re.compile(r"Valid input is \[([^\]]*)\]")
_NO_SUCH_TARGET = re.compile(r"Invalid key of .* in 'op_target'")
_CLIPPING = ("mmse", "kl_divergence")
_HYBRID_FILES = ("model.model", "model.data", "model.quantization.cfg")
_PICTURE_RANK = 4
_RULES_LOG = "rules.log"
_LOG = "compiler.log"
_WARNINGS_LOG = "warnings.log"


def version(settings: Dict[str, Any]) -> str:
    return _npu.installed_version("rknn-toolkit2")


def compile(job: Job) -> str:
    _npu.work_in_job_folder(job)
    quantises = job.options["precision"] != "float16" and not job.is_quantised
    if job.is_quantised:
        job.notes.append("the model is quantised already, so it ran as it is")
        rounds_activations = job.is_tflite or any(
            node["op_type"] != "DequantizeLinear" and is_quantised_op(node["op_type"]) for node in job.nodes
        )
        job.numerics["precision"] = "int8" if rounds_activations else "float16"
    elif not quantises and job.keyword_arguments("config").get("quantize_weight"):
        job.numerics["precision"] = "w8afp16"
    if quantises and job.options["quantized_algorithm"] in _CLIPPING:
        job.numerics["ranges"] = ["percentile"]  # The nearest rule that the budget has.
    steps = built_in(job, "rknn", channels_last=_is_nhwc(job))
    try:
        with _reporting_failures(job), _npu.copying_errors_to(_WARNINGS_LOG):
            sdk = _new_sdk(job, _RULES_LOG)
            _configure(job, sdk, steps)
            _import(job, sdk)
            sdk = _build(job, sdk, _dataset(job, steps) if quantises else None)
            job.compiled = sdk, steps
            if job.exports:
                _check(job, "export_rknn", sdk.export_rknn(os.path.join(job.artefact_folder, "model.rknn")))
    finally:
        _report_build(job, _npu.read_log(_RULES_LOG) + _npu.read_log(_LOG))
    # The simulator does not run the generated code, so its outputs would not show the damage.
    has_fallback = any(core == "CPU" for core, _ in job.placement.values())
    for error in _rknn_log.errors(_npu.read_log(_WARNINGS_LOG)):
        if not (has_fallback and _REFUSAL.search(error)):  # It also says so of a layer that it leaves to the CPU.
            job.fail("the compiler only logged this error, and returned success: " + error)
    return job.artefact_folder


def load(job: Job, artefact: str) -> Infer:
    (sdk, steps), batch = job.compiled, job.keyword_arguments("build").get("rknn_batch_size") or 1
    places = itertools.cycle(range(batch))  # Each place of a batch is looked at in turn.
    with _reporting_failures(job):
        _check(job, "init_runtime", sdk.init_runtime())
    dropped = _rknn_log.dropped_outputs(_npu.read_log(_WARNINGS_LOG))
    names = [name for name in job.output_names if name not in dropped]
    if dropped:
        job.notes.append("RKNN leaves out the outputs that are constant: " + ", ".join(dropped))

    def infer(sample: Sample) -> Sample:
        inputs = [as_taken(steps, sample, name) for name in job.input_names]
        inputs = [np.concatenate([array] * batch) for array in inputs] if batch > 1 else inputs
        with _reporting_failures(job):
            outputs = sdk.inference(inputs, data_format=[_layout(job, array) for array in inputs])
        if outputs is None:
            job.fail("inference returned nothing")
        if len(outputs) != len(names):
            job.fail("inference returned {} outputs for the model's {}".format(len(outputs), len(names)))
        if batch > 1:
            place = next(places)
            outputs = [np.array_split(array, batch)[place] for array in outputs]
        return {name: _npu.as_output(job, name, array) for name, array in zip(names, outputs)}

    return infer


def _import(job: Job, sdk: Any) -> None:
    if not job.is_tflite:
        _check(job, "load_onnx", sdk.load_onnx(job.model_file()))
    elif importlib.util.find_spec("tensorflow"):
        _check(job, "load_tflite", sdk.load_tflite(job.model_file(), input_is_nchw=not _is_nhwc(job)))
    else:
        job.give_up("RKNN's load_tflite needs TensorFlow, which this environment lacks. Install tensorflow-cpu in it")


def _is_nhwc(job: Job) -> bool:
    return job.is_tflite and not job.options["input_is_nchw"]


def _layout(job: Job, array: Any) -> str:
    return "nhwc" if _is_nhwc(job) and array.ndim == _PICTURE_RANK else "nchw"


def _new_sdk(job: Job, log: str) -> Any:
    sdk = RKNN(verbose=True, verbose_file=log)
    job.on_exit(sdk.release)
    return sdk


def _configure(job: Job, sdk: Any, steps: Mapping[str, BuiltIn]) -> None:
    """The SDK has not seen the model yet, so what it refuses here is the set-up."""
    configuration = {**_configuration(job), **_normalisation(job, steps)}
    _note_unknown_rules(job)
    try:
        code = sdk.config(**configuration)
    except ValueError as error:
        valid = _VALID_KEYS.search(str(error))
        unknown = [key for key in configuration if valid and repr(key) not in valid.group(1)]
        why = "this release has no " + ", ".join(unknown) if unknown else _reason(error)
        job.give_up("RKNN.config does not take its options: " + why)
    if code:
        job.give_up("RKNN.config does not take its options: it returned {}".format(code))


def _note_unknown_rules(job: Job) -> None:
    """The SDK passes over them in silence."""
    module = vars(sys.modules.get("rknn.api.fuse_rules", object))
    known = {rule for name, rules in module.items() if isinstance(rules, dict) and name[0] != "_" for rule in rules}
    for name in job.options.get("disable_rules", ()):
        if known and name not in known:
            job.notes.append("{}{} in disable_rules. This release has no such rule.".format(NOT_USED, name))


def _configuration(job: Job) -> Dict[str, Any]:
    configuration = {name: job.options[name] for name in _PASSED_ON if name in job.options}
    if job.options["precision"] not in ("int8", "float16"):
        configuration["quantized_dtype"] = job.options["precision"]
    if job.options.get("op_target"):
        first_output = {node[key]: node["outputs"][0] for node in job.nodes for key in ("name", "label")}
        tensors = [first_output.get(item, item) for item in job.options["op_target"]]
        kept = set(tensors).intersection(_tensors(job)) if job.is_part else tensors
        configuration["op_target"] = dict.fromkeys(sorted(kept), "cpu") or None
    others = job.keyword_arguments("config")
    if others.get("inputs_yuv_fmt"):
        job.give_up("inputs_yuv_fmt makes the compiled model take YUV, which no sample can be turned into")
    shapes = [list(job.inputs[0][name].shape) for name in job.input_names]
    if job.is_part and shapes not in (others.get("dynamic_input") or [shapes]):
        del others["dynamic_input"]
    return {**configuration, **others}


def _normalisation(job: Job, steps: Mapping[str, BuiltIn]) -> Dict[str, Any]:
    """With a value for each channel, as the SDK wants it. It checks those of other inputs too, but applies none."""
    arguments, found = job.keyword_arguments("config"), {}
    for key in {"mean_values", "std_values"}.intersection(arguments):
        rows = rows_of(arguments[key])
        if len(rows) > len(job.input_names) and not job.is_part:
            job.give_up("{} has {} lists, for {} input(s)".format(key, len(rows), len(job.input_names)))
        for position, name in enumerate(job.input_names[: len(rows)]):
            if name in steps and len(rows[position]) == 1:
                rows[position] *= job.inputs[0][name].shape[steps[name].channel_axis]
            elif job.is_part and name not in steps:
                rows[position] = None
        found[key] = rows[: len(job.input_names)] if any(rows[: len(job.input_names)]) else None
    return found


def _build(job: Job, sdk: Any, dataset: Optional[str]) -> Any:
    """Returns the `RKNN` that holds the result."""
    arguments, first_step = job.keyword_arguments("build"), job.keyword_arguments("hybrid")
    layers = _rknn_hybrid.from_items(job.options.get("custom_quantize_layers", ()))
    listed = job.options.get("float16_tensors", ()) if dataset else ()
    if listed and arguments.pop("auto_hybrid", False) and not job.is_part:
        job.notes.append("auto_hybrid is left out, since RKNN cannot combine it with a list of layers")
    if not (dataset and (first_step or layers or listed)):
        _call(job, sdk.build, do_quantization=bool(dataset), dataset=dataset, **arguments)
        return sdk
    if listed and job.is_part:  # It holds what these two came to in the whole model.
        first_step = {}
    ranges = [list(map(str, ends)) for ends in first_step.pop("custom_hybrid", None) or ()]
    if job.is_part:  # The SDK refuses a range with an end missing.
        layers.update(dict.fromkeys((ends[-1] for ends in ranges), _rknn_hybrid.WIDE))
        ranges = [ends for ends in ranges if _tensors(job).issuperset(ends)]
    first_step.update({"custom_hybrid": ranges} if ranges else {}, **arguments)
    _call(job, sdk.hybrid_quantization_step1, dataset=dataset, **first_step)
    text = _npu.read_log(_HYBRID_FILES[-1])
    if job.is_part:
        layers = _rknn_hybrid.in_a_part(layers, _tensors(job), _rknn_hybrid.tensors(text))
    layers = {**_rknn_hybrid.widened(text), **_after_optimisation(job, listed, text), **layers}
    job.widened_as = _rknn_hybrid.as_items(layers)
    with open(_HYBRID_FILES[-1], "w", encoding="utf-8") as file:
        file.write(_rknn_hybrid.with_widened(text, layers))
    sdk = sdk if job.options.get("hybrid_on_one_object") else _new_sdk(job, "second-step.log")
    _check(job, "hybrid_quantization_step2", sdk.hybrid_quantization_step2(*_HYBRID_FILES))
    return sdk


def _after_optimisation(job: Job, listed: Sequence[str], settings: str) -> Dict[str, str]:
    """The SDK refuses an input of the model in the list."""
    known = _rknn_hybrid.shortened([*job.input_names, *(name for node in job.nodes for name in node["outputs"])])
    unknown = [name for name in listed if name not in known]
    if unknown and not job.is_part:
        raise OptionDoesNotFit("float16_tensors names no tensor of the model: " + ", ".join(unknown[:3]))
    wanted = {known[name]: _rknn_hybrid.WIDE for name in listed if name in known and name not in job.input_names}
    return _rknn_hybrid.in_a_part(wanted, known.values(), _rknn_hybrid.tensors(settings))


def _call(job: Job, method: Any, **arguments: Any) -> None:
    unknown = sorted(set(arguments).difference(inspect.signature(method).parameters))
    if unknown:
        job.give_up("this release's {} takes no {}".format(method.__name__, ", ".join(unknown)))
    _check(job, method.__name__, method(**arguments))


def _tensors(job: Job) -> Set[str]:
    return {name for node in job.nodes for name in node["outputs"]}.union(job.input_names)


def _dataset(job: Job, steps: Mapping[str, BuiltIn]) -> str:
    """A line for each sample, with a file for each input."""
    with open("dataset.txt", "w") as listing:
        for number, sample in enumerate(job.calibration):
            files = ["sample{}_{}.npy".format(number, position) for position in range(len(job.input_names))]
            for file, name in zip(files, job.input_names):
                array = as_taken(steps, sample, name)
                np.save(file, layout.to_channels_first(array) if _layout(job, array) == "nhwc" else array)
            print(*files, file=listing)
    return listing.name


def _report_build(job: Job, log: str) -> None:
    job.passes = _rknn_log.fired_rules(log)
    layers = _rknn_log.layer_of_each_node(log)
    if not layers:
        return
    job.placement = dict(place_nodes(job.nodes, ((name, layer.core) for name, layer in layers.items())))
    is_hybrid = job.widened_as or job.keyword_arguments("build").get("auto_hybrid")
    if is_hybrid and job.options["precision"] != "float16":
        widths = place_nodes(job.nodes, ((name, "wide" if layer.is_wide else "") for name, layer in layers.items()))
        job.widened = [label for label, (width, _) in widths.items() if width]
    job.estimates["cycles"] = sum(layer.cycles for layer in _rknn_log.layers(log))
    job.estimates["memory_bytes"] = _rknn_log.memory_bytes(log)


def _check(job: Job, call: str, code: int) -> None:
    if code:
        complaints = _rknn_log.complaints(_npu.read_log(_WARNINGS_LOG) + _npu.read_log(_RULES_LOG))
        job.fail(": ".join(["{} returned {}".format(call, code), *complaints[-1:]]))


def _reason(error: ValueError) -> str:
    """Every exception arrives as a ValueError that holds the traceback of the first, perhaps several deep."""
    return one_line(ValueError(_TRACEBACK.sub("", str(error))))


@contextlib.contextmanager
def _reporting_failures(job: Job) -> Iterator[None]:
    start = len(_npu.read_log(_LOG)) if os.path.exists(_LOG) else 0
    try:
        with _no_torch.without_calling_torch(job), _npu.printing_to(_LOG, 1):
            yield
    except ValueError as error:
        message = _reason(error)
        if _NO_SUCH_TARGET.search(message):
            raise OptionDoesNotFit("op_target names no node of the optimised graph: " + message) from None
        (job.refuse if _REFUSAL.search(message) else job.fail)(message)
    finally:
        sys.stderr.write(_rknn_log.without_noise(_npu.read_log(_LOG)[start:]))
