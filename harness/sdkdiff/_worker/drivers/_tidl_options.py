"""What TI's compile options mean in combination. The real driver and the emulator both go by it."""

from typing import Any, Dict, Iterator, Mapping, Tuple

from ..job import NOT_USED, Job

J721E = "j721e"
TFLITE_SCALES, ASYMMETRIC_SCALES = 3, 4
WIDENING = ("output_feature_16bit_names_list", "params_16bit_names_list", "mixed_precision_factor")
DENYING = ("deny_list", "deny_list_layer_type", "deny_list_layer_name")

_USUAL_FRAMES = 20
_CUSTOM_LEVEL = 9
_CUSTOM_SWITCHES = ("activation_clipping", "weight_clipping", "bias_calibration", "channel_wise_quantization")
_CALIBRATING = ("accuracy_level", "calibration_frames", "calibration_iterations", *_CUSTOM_SWITCHES, *WIDENING)
# TI sells each chip under several names.
_SAME_CHIP = {"am68pa": J721E, "tda4vm": J721E, "j721s2": "am68a", "j722s": "am67a", "j784s4": "am69a"}


def chip(soc: str) -> str:
    return _SAME_CHIP.get(soc.lower(), soc.lower())


def is_prequantised(options: Mapping[str, Any]) -> bool:
    return bool(options.get("prequantized_model")) and options["tensor_bits"] == 8


def is_on(options: Mapping[str, Any], switch: str) -> bool:
    """Whether one of the four calibration switches takes effect. Only `accuracy_level=9` reads them."""
    level = options["accuracy_level"]
    wanted = options[switch] if level == _CUSTOM_LEVEL else level and switch != "channel_wise_quantization"
    return bool(wanted) and not is_prequantised(options)


def frames(job: Job) -> int:
    """How many samples calibrate: by default all, up to TI's own default."""
    return int(job.options.get("calibration_frames", min(len(job.calibration), _USUAL_FRAMES)))


def bias_passes(options: Mapping[str, Any]) -> int:
    calibrates = is_on(options, "bias_calibration") and options["tensor_bits"] == 8
    return int(options["calibration_iterations"]) if calibrates else 0


def calibration_numerics(options: Mapping[str, Any]) -> Dict[str, Any]:
    ranges = ["percentile", "mean-of-extremes"] if is_on(options, "activation_clipping") else ["minmax"]
    return {"ranges": ranges, "weight_clipping": is_on(options, "weight_clipping")}


def check(job: Job, soc: str) -> None:
    """Ends the job on options that TI documents as not going together."""
    options = job.options
    if options.get("allow_list_layer_name") and any(options.get(name) for name in DENYING):
        job.give_up("allow_list:layer_name cannot be combined with a deny list. Give one or the other.")
    if options["quantization_scale_type"] == TFLITE_SCALES:
        job.refuse("quantization_scale_type=3 is for pre-quantised TFLite models, and this one is ONNX")
    if options["quantization_scale_type"] == ASYMMETRIC_SCALES and chip(soc) == J721E:
        job.refuse("quantization_scale_type=4 is asymmetric, which {} cannot compute".format(soc))


def warnings(job: Job, also_ignored: Mapping[str, Tuple[str, ...]]) -> Iterator[str]:
    """One for each reason why options that the user set have no effect. `also_ignored` adds reasons."""
    for reason, names in {**also_ignored, **_ignored(job.options)}.items():
        pinned = [name for name in names if name in job.pinned and job.options[name] not in ("", [], ())]
        if pinned:
            yield "{}{} {} ignored {}".format(NOT_USED, ", ".join(pinned), "are" if len(pinned) > 1 else "is", reason)


def _ignored(options: Mapping[str, Any]) -> Dict[str, Tuple[str, ...]]:
    if options["tensor_bits"] == 32:
        return {"with tensor_bits=32": (*_CALIBRATING, "quantization_scale_type", "prequantized_model")}
    if is_prequantised(options):
        return {"with prequantized_model=1": (*_CALIBRATING, "quantization_scale_type")}
    ignored: Dict[str, Tuple[str, ...]] = {}
    if options["accuracy_level"] != _CUSTOM_LEVEL:
        ignored["unless accuracy_level=9"] = _CUSTOM_SWITCHES
    if options["tensor_bits"] == 16:
        ignored["unless tensor_bits=8"] = (*WIDENING, "prequantized_model")
    if not bias_passes(options):
        ignored["without 8-bit bias calibration"] = ("calibration_iterations",)
    return ignored
