"""The driver that calls a user's post-processing function, in a worker, so that it can hang or crash harmlessly."""

import os
import runpy
import sys
from collections.abc import Mapping
from typing import Any

from sdkdiff._worker.job import Job


def version(settings: dict[str, Any]) -> str:
    return ""


def run(job: Job) -> list[dict[str, Any]]:
    path, name = job.options["file"], job.options["function"]
    sys.dont_write_bytecode = True
    sys.path.insert(0, os.path.dirname(path))
    function = runpy.run_path(path).get(name)
    if not callable(function):
        job.fail(f"it defines no function called {name}")
    results = [function({output: array.copy() for output, array in sample.items()}) for sample in job.inputs]
    return [dict(result) if isinstance(result, Mapping) else {"result": result} for result in results]
