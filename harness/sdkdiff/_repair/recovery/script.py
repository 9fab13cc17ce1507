"""A recovery's options as lines of Python for the user's own script, in the vendor's API."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from sdkdiff._check.checked import Checked
from sdkdiff._toolchains.options import OptionValue

_Options = dict[str, OptionValue]


def script_lines(run: Checked, options: Mapping[str, OptionValue]) -> list[str]:
    """`run` is B's, with those options."""
    write = _WRITERS.get(run.toolchain.profile.known_as[0], _as_keywords)
    return list(write(run, dict(options))) if options else []


def _rknn(run: Checked, options: _Options) -> Iterator[str]:
    is_hybrid, precision = options.pop("float16_tensors", None), options.pop("precision", None)
    if precision == "float16":
        yield "rknn.build(do_quantization=False)"
    elif precision:
        options["quantized_dtype"] = precision
    if options:
        yield f"rknn.config(..., {_keywords(options)})"
    if not is_hybrid:
        return
    layers = (item.partition("=") for item in run.outcome.widened_as)
    yield "# In place of rknn.build(). NAME is that of your model's file, without its ending."
    yield "# DATASET is the path of your dataset.txt. A listed output leaves the board's runtime as float16."
    yield "rknn.hybrid_quantization_step1(dataset=DATASET)"
    yield from _listed("layers", (f"{_as_yaml(name)}: {dtype or 'float16'}" for name, _, dtype in layers))
    yield 'with open(NAME + ".quantization.cfg") as file:'
    yield '    scales = file.read().partition("quantize_parameters:")[2]  # As text: RKNN refuses respelt scales.'
    yield 'with open(NAME + ".quantization.cfg", "w") as file:'
    yield '    file.write("\\n    ".join(["custom_quantize_layers:", *layers]) + "\\nquantize_parameters:" + scales)'
    yield "rknn = RKNN()"
    yield 'rknn.hybrid_quantization_step2(NAME + ".model", NAME + ".data", NAME + ".quantization.cfg")'


def _qnn(run: Checked, options: _Options) -> Iterator[str]:
    arguments = ["per_channel=True"] if options.get("per_channel") else []
    if "precision" in options and not run.toolchain.numerics.precision.is_fixed_point:
        yield "# Give the QNN provider the float model: do not quantise it."
        return
    if "precision" in options:
        precision = run.toolchain.numerics.precision
        arguments.append(f"activation_type=QuantType.QUInt{precision.activations.bits}")
        arguments.append(f"weight_type=QuantType.QInt{precision.weights.bits}")
    if isinstance(tensors := options.get("tensors_16bit"), tuple):
        yield from _listed("tensors", tensors)
        yield 'overrides = {name: [{"quant_type": QuantType.QUInt16}] for name in tensors}'
        arguments.append("init_overrides=overrides")
    yield f"config = get_qnn_qdq_config(model, reader, {', '.join(arguments)})"


def _tidl(run: Checked, options: _Options) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, tuple):
            yield from _listed("layers", value)
        text = '", ".join(layers)' if isinstance(value, tuple) else repr(value)
        yield f"compile_options[{run.toolchain.vendor_spelling(name)!r}] = {text}"


def _nncase(run: Checked, options: _Options) -> Iterator[str]:
    is_mixed = options.pop("int16_tensors", None)
    if options.pop("precision", None):
        options["quant_type"] = "int16"
    yield from (f"ptq_options.{line}" for line in _as_keywords(run, options))
    if is_mixed:
        yield "# Compile once with ptq_options.export_quant_scheme = True and dump_ir = True. Then, to compile again:"
        yield from _listed("tensors", run.outcome.widened_as)
        yield 'with open(compile_options.dump_dir + "/QuantScheme.json") as file:'
        yield "    scheme = json.load(file)"
        yield 'for tensor in scheme["Outputs"]:'
        yield '    tensor["DataType"] = "i16" if tensor["Name"] in tensors else tensor["DataType"]'
        yield 'with open("mixed.json", "w") as file:'
        yield "    json.dump(scheme, file)"
        yield 'ptq_options.export_quant_scheme, ptq_options.quant_scheme = False, "mixed.json"'


def _acuity(run: Checked, options: _Options) -> Iterator[str]:
    precision = options.pop("precision", None)
    if precision == "float16":
        yield "# Export the network as it was loaded: leave out Quantization(network).quantize()."
        return
    implied: _Options = {"quantizer": "dynamic_fixed_point", "qtype": "int16"} if precision == "int16" else {}
    yield f"Quantization(network).quantize(..., {_keywords({**implied, **options})})"


def _as_keywords(run: Checked, options: _Options) -> Iterator[str]:
    for name, value in options.items():
        yield f"{run.toolchain.vendor_spelling(name)} = {list(value) if isinstance(value, tuple) else value!r}"


def _keywords(options: _Options) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in options.items())


def _as_yaml(name: str) -> str:
    return "'" + name.replace("'", "''") + "'"


def _listed(variable: str, items: Iterable[str]) -> Iterator[str]:
    yield f"{variable} = ["
    yield from (f"    {item!r}," for item in items)
    yield "]"


_WRITERS: dict[str, Callable[[Checked, _Options], Iterator[str]]] = {
    "rknn": _rknn,
    "qnn": _qnn,
    "tidl": _tidl,
    "nncase": _nncase,
    "acuity": _acuity,
}
