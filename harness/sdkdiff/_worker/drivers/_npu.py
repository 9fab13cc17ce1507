"""What the drivers of NPU compilers have in common."""

import contextlib
import os
import subprocess
import sys
import tempfile
from typing import Any, Iterator

import numpy as np

from ..job import Job
from ..preprocessing import as_codes
from ..processes import flush_c_streams


def installed_version(distribution: str) -> str:
    from importlib import metadata  # Python 3.8, which every release in the profiles has.

    return metadata.version(distribution)


def work_in_job_folder(job: Job) -> None:
    """These SDKs leave copies of the model in the working folder and, when they abort, in the temporary one."""
    before = tempfile.tempdir
    job.on_exit(lambda: setattr(tempfile, "tempdir", before))
    job.on_exit(lambda: os.chdir(os.path.dirname(job.folder)))
    tempfile.tempdir = job.folder
    os.chdir(job.folder)


@contextlib.contextmanager
def printing_to(path: str, descriptor: int) -> Iterator[None]:
    """Sends the standard output (1) or error (2) to a file, Python's and native code's alike."""
    with open(path, "ab") as file, _redirected(descriptor, file.fileno()):
        yield


@contextlib.contextmanager
def _redirected(descriptor: int, target: int) -> Iterator[None]:
    sys.stdout.flush()
    saved = os.dup(descriptor)
    os.dup2(target, descriptor)
    try:
        yield
    finally:
        sys.stdout.flush()
        flush_c_streams()
        os.dup2(saved, descriptor)
        os.close(saved)


@contextlib.contextmanager
def copying_errors_to(path: str) -> Iterator[None]:
    """Standard error goes to a file as well. Another process copies it, so an abort's last words still arrive."""
    copier = subprocess.Popen(["tee", path], stdin=subprocess.PIPE, stdout=2)
    with copier:
        assert copier.stdin
        with _redirected(2, copier.stdin.fileno()):
            yield


def read_log(path: str) -> str:
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.read()


def as_output(job: Job, name: str, array: Any) -> Any:
    """In the model's own type. Where a `.tflite` model gives codes, an SDK may give what they stand for."""
    array, dtype = np.asarray(array), job.declared_outputs()[name]["dtype"]
    if name in job.codes and array.dtype.kind == "f" and np.isfinite(array).all():
        scale, zero_point = job.codes[name]
        array = as_codes(array, scale, zero_point, dtype)
    return _in_declared_type(array, dtype)


def _in_declared_type(array: Any, dtype: Any) -> Any:
    """An NPU has fewer types than ONNX, so its runtime gives an int64 or a bool in another. No value is changed."""
    if dtype is None or array.dtype == dtype:
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    return converted if converted.dtype.kind == "f" or np.array_equal(converted, array) else array
