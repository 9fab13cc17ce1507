"""Taking a driver through a job: compile, load, and infer on each sample.

A driver has `compile(job) -> folder`, unless the model itself is the artefact, and then `load(job, artefact) ->
infer(sample)` or `run_batch(job, artefact)`, or neither if it only compiles. Or it has `run(job)`, which does it all.
"""

import contextlib
import errno
import os
import tempfile
import time
import traceback
from typing import Any, Callable, Dict, Iterator, List, Mapping, Optional

import numpy as np

from . import values
from .files import write_folder
from .job import Infer, Job, JobEnded, OptionDoesNotFit, Sample
from .processes import busy_clock
from .races import least_usual

Keep = Callable[[Any], Any]

STEPS = ("compile", "load", "run_batch", "run")
_MACHINE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.EROFS, errno.EIO, errno.ESTALE)
_NETWORK_ERRORS = (errno.EHOSTUNREACH, errno.EHOSTDOWN, errno.ENETUNREACH, errno.ENETDOWN)


def steps_of(driver: Any) -> List[str]:
    return [step for step in STEPS if hasattr(driver, step)]


def first_stage(steps: List[str], request: Mapping[str, Any]) -> str:
    """Both ends know where a job starts, so that needs no message."""
    return "load" if "run" in steps or "artefact" in request else "compile"


def convert_inputs(job: Job) -> None:
    """From the named arrays that were sent to the lists and dicts that runtimes take."""
    try:
        job.inputs = [values.to_values(sample, job.input_types) for sample in job.inputs]
        job.calibration = [values.to_values(sample, job.input_types) for sample in job.calibration]
    except ValueError as error:
        job.give_up(str(error))


def compile_model(driver: Any, job: Job) -> str:
    """The artefact's folder. Without a `compile`, it holds the model."""
    if "compile" in steps_of(driver):
        folder = driver.compile(job)
        if not folder and job.compiled is not None and not job.exports:
            return ""  # It is all in memory, and making a folder takes as long as running a small model.
        return str(folder or job.artefact_folder)
    job.write_model(job.artefact_folder)
    return job.artefact_folder


class Loaded:
    """A model that is ready to run. `files` are those of an artefact that was made elsewhere."""

    def __init__(self, driver: Any, job: Job, files: Optional[Dict[str, bytes]] = None) -> None:
        self.job = job
        self.artefact: Optional[str] = None
        self.infer: Optional[Infer] = None
        """None for a driver that takes all its samples at once."""
        self.carried: Any = None
        """The state of the sequences that are being run."""
        self._driver = driver
        self._steps = steps_of(driver)
        self._before_first_run: Optional[List[str]] = None
        clock = busy_clock if job.measuring else time.perf_counter
        start = clock()
        if files is not None:
            self.artefact = write_folder(job.artefact_folder, files)
        elif "run" not in self._steps:
            self.artefact = compile_model(driver, job)
        compiled = clock()
        self.load()
        self.compile_seconds = compiled - start if files is None else None
        self.load_seconds = clock() - compiled

    def load(self) -> None:
        """Doing it again resets the state that a runtime keeps."""
        if "load" in self._steps:
            self.infer = self._driver.load(self.job, self.artefact)
            if not callable(self.infer):
                self.job.give_up("the driver's load() must return a function from one sample to its outputs")

    def run_all(self, keep: Keep = np.ndarray.copy) -> List[Sample]:
        """`keep` takes each output, since an SDK may reuse or free the buffers that it returns."""
        job = self.job
        if (job.measuring or job.streaming) and self.infer is None:
            self._clear_last_run()
        if "run" in self._steps:
            return _as_samples(job, self._driver.run(job), "run()", keep)
        if self.infer is not None:
            job.stage("run")
            if job.may_race and not job.measuring:
                job.may_race = False  # The first batch is enough.
                return least_usual(self._outputs, job.inputs)
            return [self._outputs(sample, keep) for sample in job.inputs]
        if "run_batch" in self._steps:
            job.stage("run")
            return _as_samples(job, self._driver.run_batch(job, self.artefact), "run_batch()", keep)
        return []

    def _outputs(self, sample: Sample, keep: Keep = np.ndarray.copy) -> Sample:
        assert self.infer is not None
        return _as_arrays(self.job, self.infer(sample), keep)

    def _clear_last_run(self) -> None:
        """A batch driver expects to find in its folder only what the compile left there."""
        present = os.listdir(self.job.folder)
        if self._before_first_run is None:
            self._before_first_run = present
        with tempfile.TemporaryDirectory(dir=self.job.folder) as spent:
            for name in set(present).difference(self._before_first_run):
                os.rename(os.path.join(self.job.folder, name), os.path.join(spent, name))


def run_samples(loaded: Loaded, inputs: List[Sample]) -> List[Sample]:
    """Another batch."""
    job = loaded.job
    job.inputs = [values.to_values(sample, job.input_types) for sample in inputs]
    try:
        return loaded.run_all()
    finally:
        job.inputs = []


@contextlib.contextmanager
def ending_as_data(reply: Dict[str, Any]) -> Iterator[None]:
    """Sets the reply's `failure`, to None or to how the block ended."""
    reply["failure"] = None
    try:
        yield
    except OptionDoesNotFit as misfit:
        reply["failure"] = {"status": misfit.status, "message": str(misfit), "transient": False}
    except JobEnded as ended:
        reply["failure"] = {"status": ended.status, "message": str(ended)}
    except MemoryError:
        reply["failure"] = {"status": "crash", "message": "ran out of memory", "transient": True}
    except SystemExit as quitting:
        reply["failure"] = {"status": "error", "message": "the SDK called exit({!r})".format(quitting.code)}
    except Exception as error:
        traceback.print_exc()
        message = "{}: {}".format(type(error).__name__, str(error).strip())
        reply["failure"] = {"status": "broken" if _is_outage(error) else "error", "message": message}


def _is_outage(error: Exception) -> bool:
    """A full disk, or a board or licence server that cannot be reached, says nothing about the SDK."""
    if isinstance(error, ConnectionRefusedError) or type(error).__name__ == "gaierror":
        return True
    return isinstance(error, OSError) and error.errno in (*_MACHINE_ERRORS, *_NETWORK_ERRORS, errno.ETIMEDOUT)


def _as_samples(job: Job, rows: Any, step: str, keep: Keep) -> List[Sample]:
    if not isinstance(rows, (list, tuple)) or not all(isinstance(row, dict) for row in rows):
        job.give_up("the driver's {} must return a list with one dict of outputs for each input sample".format(step))
    return [_as_arrays(job, row, keep) for row in rows]


def _as_arrays(job: Job, row: Any, keep: Keep) -> Sample:
    if not isinstance(row, dict):
        job.give_up("the function that the driver's load() returns must give a dict of outputs")
    try:
        return {name: keep(array) for name, array in values.to_arrays(row).items()}
    except (TypeError, ValueError) as error:
        job.fail("an output is not a tensor, sequence, map or optional: {}".format(error))
