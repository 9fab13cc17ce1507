"""Canaan's nncase, for the K230. Its simulator runs the compiled `.kmodel`."""

import contextlib
import functools
import glob
import json
import os
import re
import sysconfig
from typing import Any, Callable, Dict, Iterator, List, Optional, Sequence, Set, Tuple

import numpy as np

from ..job import Infer, Job, JobEnded, Sample
from ..placement import Node, Place, place_nodes
from ..preprocessing import as_taken, built_in, nncase_output
from . import _child, _npu

_KMODEL = "model.kmodel"
_FIRST_DUMP, _SCHEME = "first-dump", "QuantScheme.json"
_DUMP = "dump"
_QUANT_TYPES = {"int8": "uint8", "w8a16": "int16"}
_PTQ_OPTIONS = ("quant_type", "w_quant_type", "calibrate_method", "finetune_weights_method")
_PREPROCESSING = (
    *("preprocess", "swapRB", "input_type", "input_shape", "input_range", "mean", "std"),
    *("input_layout", "output_layout", "letterbox_value"),
)
# How .NET and C++ name an exception. The innermost is named last.
_EXCEPTION = re.compile(r"(?:Unhandled exception\.| --->) (?:[\w`]+\.)*(\w+: .*)|what\(\): +(.*)")
_ASSERTION = re.compile(r"Process terminated\..*?^ +at (Nncase[^(]+)", re.DOTALL | re.MULTILINE)
_REFUSAL = re.compile(r"NotSupported|NotImplemented|not (yet )?support|unsupport|only support", re.IGNORECASE)
_LONGEST_MESSAGE = 300
# A call in the main function, with its result's shape. A callee that starts with % is a function for the KPU.
_CALL = re.compile(r"^  %\d+ = (%?\w+)\(.*: // \(?\w+(?:\[([\d,]*)\])?", re.MULTILINE)
_KINDS_FOR_THE_KPU = {
    "Conv2D": "Conv CONV_2D DEPTHWISE_CONV_2D",
    "Conv2DTranspose": "ConvTranspose TRANSPOSE_CONV",
    "MatMul": "MatMul Gemm BATCH_MATMUL FULLY_CONNECTED",
    "ReduceWindow2D": "AveragePool MaxPool AVERAGE_POOL_2D MAX_POOL_2D",
    "Reduce": "GlobalAveragePool GlobalMaxPool ReduceMean ReduceMax ReduceMin ReduceSum ReduceProd MEAN SUM",
    "Binary": "Add Sub Mul Div Max Min Pow Sum ADD SUB MUL DIV MAXIMUM MINIMUM POW",
    "LSTM": "LSTM",
}
_OTHER_KINDS = {
    "Unary": "Abs Acos Acosh Asin Asinh Ceil Cos Cosh Exp Floor Log Neg Not Round Sign Sin Sinh Sqrt Tanh "
    "ABS EXP LOG NEG RSQRT SQRT TANH",
    "Clamp": "Clip",
    "ReduceArg": "ArgMax ArgMin",
    "ResizeImage": "Resize Upsample RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR",
    "Compare": "Equal Greater GreaterOrEqual Less LessOrEqual",
    "Quantize": "QuantizeLinear",
    "Dequantize": "DequantizeLinear",
    "LayerNorm": "LayerNormalization",
    "Concat": "CONCATENATION",
    "Sigmoid": "LOGISTIC",
    "Slice": "STRIDED_SLICE",
}
_KIND = {op_type: kind for kind, types in {**_KINDS_FOR_THE_KPU, **_OTHER_KINDS}.items() for op_type in types.split()}


class _Ignored(Exception):
    """The SDK would take a field, and do nothing with it."""


def version(settings: Dict[str, Any]) -> str:
    return _npu.installed_version("nncase")


def compile(job: Job) -> str:
    _npu.work_in_job_folder(job)
    ptq = _ptq_options(job)
    options = {"target": job.options["target"], "dump_ir": bool(job.options["dump_ir"]), "dump_dir": _DUMP}
    options.update(dump_asm=False, **job.keyword_arguments("compile_options"))
    if options.get("preprocess") and not options.get("input_range"):
        job.give_up("preprocess needs input_range too, such as [0,1]: without it the compiler aborts on any model")
    steps = built_in(job, "nncase", job.is_tflite)
    for name in steps:
        taken = list(as_taken(steps, job.inputs[0], name).shape)
        if list(options.setdefault("input_shape", taken)) != taken and not job.is_part:
            job.give_up("input_shape is not {}, and no sample can be taken back through a letterbox".format(taken))
        options["input_shape"] = taken
    if job.is_part and options.get("preprocess"):
        left_out = ["output_layout"] if steps else _PREPROCESSING
        options = {key: value for key, value in options.items() if key not in left_out}
    calibration = [[as_taken(steps, sample, name) for sample in job.calibration] for name in job.input_names]
    if ptq and job.options.get("int16_tensors"):
        ptq["quant_scheme"] = _widened_scheme(job, options, ptq, calibration)
    kmodel = _compiled(job, options, ptq, calibration if ptq else [])
    with open(os.path.join(job.artefact_folder, _KMODEL), "wb") as file:
        file.write(kmodel)
    ir = _final_ir(_DUMP) if ptq and options["target"] != "cpu" else ""
    if ir is not None:
        job.placement = dict(_placement(job.nodes, ir))
    return job.artefact_folder


def load(job: Job, artefact: str) -> Infer:
    _npu.work_in_job_folder(job)
    with open(os.path.join(artefact, _KMODEL), "rb") as file:
        _in_child(job, _load, file.read())
    steps, options = (
        built_in(job, "nncase", job.is_tflite),
        {} if job.is_part else job.keyword_arguments("compile_options"),
    )

    def infer(sample: Sample) -> Sample:
        outputs = _in_child(job, _simulate, [as_taken(steps, sample, name) for name in job.input_names])
        return {name: nncase_output(options, array, job.is_tflite) for name, array in zip(job.output_names, outputs)}

    return infer


def _compiled(job: Job, options: Dict[str, Any], *quantisation: Any) -> Any:
    """The dump that tells the placement aborts on some models that compile without it, such as any with an Erf."""
    try:
        return _in_child(job, _compile, job.model_bytes(), options, *quantisation)
    except JobEnded as ended:
        if not (options["dump_ir"] and ended.status == "crash"):
            raise
    return _in_child(job, _compile, job.model_bytes(), {**options, "dump_ir": False}, *quantisation)


def _widened_scheme(job: Job, options: Dict[str, Any], ptq: Dict[str, Any], calibration: Any) -> str:
    """Mixed quantisation takes two compiles: one writes each tensor's range and type, and one reads them."""
    _compiled(job, {**options, "dump_dir": _FIRST_DUMP}, {**ptq, "export_quant_scheme": True}, calibration)
    found = glob.glob(os.path.join(_FIRST_DUMP, "**", _SCHEME), recursive=True)
    if not found:
        job.give_up("int16_tensors needs the {} of export_quant_scheme, and none was written".format(_SCHEME))
    scheme = json.loads(_npu.read_log(found[0]))
    for tensor in scheme["Outputs"] or ():
        if tensor["Name"] in job.options["int16_tensors"]:
            tensor["DataType"] = "i16"
            job.widened_as.append(tensor["Name"])
    with open(_SCHEME, "w", encoding="utf-8") as file:
        json.dump(scheme, file)
    return os.path.abspath(_SCHEME)


def _ptq_options(job: Job) -> Optional[Dict[str, Any]]:
    """None if nothing is to be quantised."""
    if job.is_quantised:
        job.notes.append("the model is quantised already, so it ran as it is")
    if job.is_quantised or job.options["precision"] == "float32":
        job.numerics["precision"] = "int8" if job.is_tflite and job.is_quantised else "float32"
        return None
    chosen = {"quant_type": _QUANT_TYPES[job.options["precision"]], "samples_count": len(job.calibration)}
    chosen.update({name: job.options[name] for name in _PTQ_OPTIONS if name in job.options})
    job.numerics["precision"] = "w8a16" if chosen["quant_type"] == "int16" else "int8"
    if chosen["calibrate_method"] == "Kld":
        job.numerics["ranges"] = ["percentile"]  # The nearest rule that the budget has: both cut off the tails.
    return {**chosen, **job.keyword_arguments("ptq_options")}


@functools.lru_cache(maxsize=None)
def _started_child() -> _child.Child:
    child = _child.Child()
    try:
        child.call(_start)
    except (_child.Died, RuntimeError) as error:
        reason = " ".join(getattr(error, "printed", str(error)).split())[:_LONGEST_MESSAGE]
        raise JobEnded("broken", "nncase needs .NET 7 at DOTNET_ROOT, and cannot start: " + reason) from None
    return child


def _in_child(job: Job, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return _started_child().call(function, *arguments)
    except _Ignored as error:
        job.give_up(str(error))
    except _child.Died as death:
        _started_child.cache_clear()
        reason = _last_words(death.printed)
        if function is _compile and _REFUSAL.search(reason):
            job.refuse(reason)  # It has no other way to say so than to abort.
        status = "broken" if str(death).endswith("SIGKILL") else "crash"
        raise JobEnded(status, ": ".join(filter(None, (str(death), reason)))) from None


def _last_words(printed: str) -> str:
    exceptions = ["".join(groups).strip() for groups in _EXCEPTION.findall(printed)]
    assertions = ["an assertion failed in " + function for function in _ASSERTION.findall(printed)]
    return ["", *exceptions, *assertions][-1][:_LONGEST_MESSAGE]


# The rest runs in the child. Importing nncase starts .NET's threads, after which a process cannot fork.
_loaded: Dict[str, Any] = {}


def _start() -> None:
    # The simulator starts a program that the wheel puts beside its modules.
    os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("platlib"), os.environ.get("PATH", os.defpath)])
    import nncase  # type: ignore[import-not-found]

    _loaded["sdk"] = nncase


def _compile(model: bytes, options: Dict[str, Any], ptq: Optional[Dict[str, Any]], calibration: Any) -> Any:
    sdk = _loaded["sdk"]
    with _fields(sdk.CompileOptions, options) as compilation:
        compiler = sdk.Compiler(compilation)
    (compiler.import_tflite if model[4:8] == b"TFL3" else compiler.import_onnx)(model, sdk.ImportOptions())
    if ptq:
        with _fields(sdk.PTQTensorOptions, ptq) as quantisation:
            quantisation.set_tensor_data(calibration)
            compiler.use_ptq(quantisation)
    compiler.compile()
    return compiler.gencode_tobytes()


@contextlib.contextmanager
def _fields(kind: Any, values: Dict[str, Any]) -> Iterator[Any]:
    """Options for the block to hand over. Any field can be set, but the SDK reads some only with others, or never."""
    read: Set[str] = set()

    def noting(self: Any, name: str) -> Any:
        read.add(name)
        return kind.__getattribute__(self, name)

    defaults, options = kind(), type(kind.__name__, (kind,), {"__getattribute__": noting})()
    for name, value in values.items():
        if not hasattr(defaults, name):
            raise _Ignored("this release's {} has no {}".format(kind.__name__, name))
        setattr(options, name, value)
    yield options
    unread = [name for name, value in values.items() if name not in read and value != getattr(defaults, name)]
    if unread:
        raise _Ignored("with these options, this release never reads {} of {}".format(", ".join(unread), kind.__name__))


def _load(kmodel: bytes) -> None:
    _loaded.update(simulator=_loaded["sdk"].Simulator(), kmodel=kmodel)  # The simulator keeps no copy of the bytes.
    _loaded["simulator"].load_model(kmodel)


def _simulate(inputs: List[Any]) -> List[Any]:
    simulator = _loaded["simulator"]
    for position, array in enumerate(inputs):
        simulator.set_input_tensor(position, _loaded["sdk"].RuntimeTensor.from_numpy(array))
    simulator.run()
    return [np.array(simulator.get_output_tensor(position).to_numpy()) for position in range(simulator.outputs_size)]


def _final_ir(dump_folder: str) -> Optional[str]:
    """The main function once the KPU's functions are cut out, if this release and target have that pass."""
    for path in glob.glob(os.path.join(glob.escape(dump_folder), "*", "*_FusionToTirPass", "End", "main*.il")):
        return _npu.read_log(path)
    return None


def _placement(nodes: List[Node], ir: str) -> Dict[str, Place]:
    """The IR keeps no names, so its host operators are matched by kind and size."""
    calls = [(callee, _size(shape.split(",") if shape else ())) for callee, shape in _CALL.findall(ir)]
    if not any(callee.startswith("%") for callee, _ in calls):
        return place_nodes(nodes, (), unnamed="CPU")
    cores: List[Tuple[str, str]] = []
    for node in nodes:
        kind = str(_KIND.get(node["op_type"], node["op_type"]))
        size = _size(node.get("shape"))
        on_host = next(
            (call for call in calls if call[0].upper() == kind.upper().replace("_", "") and size in (None, call[1])),
            None,
        )
        if on_host and not node["constant"]:
            calls.remove(on_host)
            cores.append((node["name"], "CPU"))
        elif kind in _KINDS_FOR_THE_KPU:
            cores.append((node["name"], "KPU"))
    return place_nodes(nodes, cores, unnamed=None if cores else "KPU")


def _size(shape: Optional[Sequence[Any]]) -> Optional[int]:
    return None if shape is None or None in shape else int(np.prod([int(size) for size in shape]))
