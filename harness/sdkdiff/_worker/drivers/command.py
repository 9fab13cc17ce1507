"""Any SDK or board behind a program that is called with a job folder."""

import json
import os
import zipfile
from typing import Any, Dict, List

from ..files import read_npz, write_npz
from ..job import Job, Sample
from ..placement import place_nodes

_EXIT_UNSUPPORTED = 3
_EXITS_UNREACHABLE = (75, 255)
"""EX_TEMPFAIL of sysexits.h, and what ssh exits with when it cannot connect."""
_OTHER_NODES = "*"
_KEPT_FOLDER = "SDKDIFF_KEPT"
"""Names a folder that lasts from one batch to the next, so that the program need compile only once."""


def run(job: Job) -> List[Sample]:
    command = job.words("run")
    if not command:
        job.give_up("run= names no program")
    _write_job(job)
    job.stage("run")
    kept = {_KEPT_FOLDER: job.artefact_folder} if job.streaming else {}
    code = job.call([*command, job.folder], env={**os.environ, **kept})
    if code == _EXIT_UNSUPPORTED:
        job.refuse("the program exited with 3 (unsupported)")
    if code in _EXITS_UNREACHABLE:
        job.give_up("the program exited with {}: the board could not be reached, or is not ready".format(code))
    if code:
        job.fail("the program exited with {}".format(code))
    _read_placement(job)
    if job.measuring:
        _read_costs(job)
    return [_read_outputs(job, number) for number in range(len(job.inputs))]


def _write_job(job: Job) -> None:
    job.model_file()
    if job.tflite_beside:
        with open(os.path.join(job.folder, "model.tflite"), "wb") as file:
            file.write(job.tflite_beside)
    for name, samples in (("inputs", job.inputs), ("calibration", job.calibration), ("outputs", [])):
        os.mkdir(os.path.join(job.folder, name))
        for number, sample in enumerate(samples):
            write_npz(os.path.join(job.folder, name, "{}.npz".format(number)), sample)
    if job.measuring:
        open(os.path.join(job.folder, "measure"), "w").close()
    names = {"precision", *job.pinned} - {"run"}
    with open(os.path.join(job.folder, "options.json"), "w") as text:
        json.dump({name: _as_text(job.options[name]) for name in sorted(names)}, text)


def _as_text(value: Any) -> str:
    return "+".join(value) if isinstance(value, list) else str(value)


def _read_outputs(job: Job, number: int) -> Sample:
    name = "outputs/{}.npz".format(number)
    try:
        return read_npz(os.path.join(job.folder, name))
    except FileNotFoundError:
        job.give_up("the program exited with 0 but did not write " + name)
    except (OSError, EOFError, zipfile.BadZipFile) as error:
        job.give_up("the program exited with 0 but its {} is empty, cut short or unreadable: {}".format(name, error))
    except (ValueError, TypeError, AttributeError) as error:
        job.fail("the program's {} is not an .npz file of plain arrays: {}".format(name, error))


def _read_placement(job: Job) -> None:
    try:
        cores = _read_object(job, "placement.json")
        if not all(isinstance(core, str) and core.strip() for core in cores.values()):
            raise ValueError
    except ValueError:
        job.notes.append("placement.json was ignored: it must be a JSON object from node name to core")
        return
    if _OTHER_NODES in cores:
        job.placement = dict(place_nodes(job.nodes, cores.items(), unnamed=cores[_OTHER_NODES]))
    else:
        job.placement = {node: (core, "") for node, core in cores.items()}


def _read_costs(job: Job) -> None:
    # Never left empty, or the program's own wall time, which is mostly its connection's, would pass for latency.
    job.measurements["latency_seconds"] = None
    try:
        job.measurements.update(_read_object(job, "costs.json"))
    except ValueError as error:
        job.give_up("the program's costs.json must be a JSON object from cost to number: {}".format(error))


def _read_object(job: Job, name: str) -> Dict[str, Any]:
    """Empty if the file is not there. Raises ValueError."""
    try:
        with open(os.path.join(job.folder, name), "rb") as file:
            found = json.loads(file.read())
    except FileNotFoundError:
        return {}
    if not isinstance(found, dict):
        raise ValueError("it holds a " + type(found).__name__)
    return found
