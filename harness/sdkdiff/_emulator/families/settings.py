"""The parts of a profile's `[settings]` that every family reads."""

from typing import Any

from sdkdiff._core.errors import suggest
from sdkdiff._emulator.errata import MECHANISMS
from sdkdiff._emulator.features import FEATURES
from sdkdiff._worker.job import Job


def target_fields(job: Job) -> dict[str, Any]:
    """Users can extend a profile, so a slip in it gets a message and not a traceback."""
    settings = job.settings
    mechanisms = [erratum.get("mechanism", "") for erratum in settings.get("errata", ())]
    for mechanism in mechanisms:
        if mechanism not in MECHANISMS:
            job.give_up(f"settings.errata: no mechanism is called {mechanism!r}. {suggest(mechanism, MECHANISMS)}")
    features = {name for forms in settings["operators"].values() for form in forms for name in form}
    for name in sorted(features - {*FEATURES, "bits"}):
        job.give_up(f"settings.operators: no feature is called {name!r}. {suggest(name, FEATURES)}")
    return {
        "operators": settings["operators"],
        "max_rank": settings["max_rank"],
        "errata": mechanisms if job.options.get("errata") != "off" else (),
    }
