"""onnxruntime as an SDK that stores its results in a narrower format, with a fault in its state.

Settings: `format`, `ties` (a seed, for another rounding that is as good), `fault`, and its `size` or `length`.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnxruntime

Sample = dict[str, np.ndarray]
_FRACTION_BITS = {"bfloat16": 7, "float16": 10}
_STATE = ("present", "state", "next")
_CACHE_RANK = 4
_ODD_NUMBER = 2654435761


def load(job: Any, artefact: str) -> Callable[[Sample], Sample]:
    settings, options = job.settings, onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(job.model, options)
    names, fault = job.output_names, settings.get("fault")

    def infer(sample: Sample) -> Sample:
        past = next((array.shape[2] for name, array in sample.items() if _is_cache(name, array)), 0)
        is_shifted = fault == "position" and past > settings["length"]
        outputs = dict(zip(names, session.run(names, _one_longer(sample) if is_shifted else sample), strict=True))
        for name, array in outputs.items():
            if is_shifted and name.startswith("decoder_attentions"):
                outputs[name] = np.delete(array, past, axis=-1)
            elif not name.startswith(_STATE):
                continue
            elif is_shifted and _is_cache(name, array):
                outputs[name] = np.delete(array, past, axis=2)
            elif fault == "drift":
                outputs[name] = array * np.float32(1 + settings["size"])
            elif fault == "clip":
                outputs[name] = np.clip(array, -settings["size"], settings["size"])
            elif fault == "wrap" and _is_cache(name, array) and array.shape[2] > settings["length"]:
                array[:, :, (array.shape[2] - 1) % settings["length"]] = array[:, :, -1]
        return {name: _rounded(array, settings) for name, array in outputs.items()}

    return infer


def _is_cache(name: str, array: np.ndarray) -> bool:
    return array.ndim == _CACHE_RANK and name.startswith(("past", "present")) and "encoder" not in name


def _one_longer(sample: Sample) -> Sample:
    """With its last entry twice, so that the new token is taken to be one further on."""
    longer = [name for name, array in sample.items() if _is_cache(name, array)]
    caches = {name: np.concatenate([sample[name], sample[name][:, :, -1:]], axis=2) for name in longer}
    masks = {name: np.pad(array, [(0, 0), (0, 1)], "edge") for name, array in sample.items() if "mask" in name}
    return {**sample, **caches, **masks}


def _rounded(array: np.ndarray, settings: Mapping[str, Any]) -> np.ndarray:
    if settings["format"] not in _FRACTION_BITS or array.dtype != np.float32:
        return array
    dropped = 23 - _FRACTION_BITS[settings["format"]]
    bits = np.array(array).view(np.uint32)
    # A value within an eighth of a step of a tie goes either way, as after sums in another order.
    nudges = (bits * np.uint32(2 * settings["ties"] * _ODD_NUMBER % 2**32 + 1)) >> 34 - dropped
    half = (3 << dropped - 3) + nudges if settings["ties"] else 1 << dropped - 1
    return np.asarray((bits + half) >> dropped << dropped).view(np.float32)
