"""One TIDL session, as a program of its own. It reads `task.json` in its folder and writes `result.json`."""

import json
import traceback
from typing import Any, Dict

import onnxruntime

from ..files import read_npz, write_npz
from ..messages import one_line
from . import _ort

_PROVIDERS = {"compile": "TIDLCompilationProvider", "run": "TIDLExecutionProvider"}
# TI's onnxruntime 1.23 otherwise refuses a model whose detection head is offloaded. Older ones ignore these keys.
_CHECKS_OFF = ("session.disable_input_validation", "session.disable_output_validation")


def main() -> None:
    with open("task.json") as file:
        task = json.load(file)
    try:
        result = _perform(task)
    except Exception as error:
        traceback.print_exc()
        result = {"status": _ort.status_of(error), "message": one_line(error)}
    with open("result.json", "w") as file:
        json.dump(result, file)


def _perform(task: Dict[str, Any]) -> Dict[str, str]:
    providers: Dict[str, Any] = {_ort.CPU_PROVIDER: {}}
    options = _ort.options_at(task["optimization"])
    if task["options"]:
        providers = {_PROVIDERS[task["stage"]]: task["options"], **providers}
        for check in _CHECKS_OFF:
            options.add_session_config_entry(check, "1")
    session = onnxruntime.InferenceSession(
        "model.onnx",
        sess_options=options,
        providers=list(providers),
        provider_options=list(providers.values()),
    )
    if task["options"] and not any("TIDL" in provider for provider in session.get_providers()):
        return {"status": "error", "message": "TIDL's provider failed, and onnxruntime fell back to the CPU"}
    session.disable_fallback()
    for number in range(task["samples"]):
        values = session.run(task["outputs"], read_npz("input_{}.npz".format(number)))
        if task["stage"] == "run":
            write_npz("output_{}.npz".format(number), dict(zip(task["outputs"], values)))
    return {}
