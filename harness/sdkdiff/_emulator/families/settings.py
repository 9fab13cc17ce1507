"""The parts of a profile's `[settings]` that every family reads."""

from typing import Any

from sdkdiff._core.errors import suggest
from sdkdiff._emulator.errata import MECHANISMS, operators_with_errata
from sdkdiff._emulator.features import FEATURES
from sdkdiff._worker.job import Job


def target_fields(job: Job, chip: str = "") -> dict[str, Any]:
    """Users can extend a profile, so a slip in it gets a message and not a traceback."""
    settings = job.settings
    errata = settings.get("errata", ())
    for mechanism in (erratum.get("mechanism", "") for erratum in errata):
        if mechanism not in MECHANISMS:
            job.give_up(f"settings.errata: no mechanism is called {mechanism!r}. {suggest(mechanism, MECHANISMS)}")
    features = {name for forms in settings["operators"].values() for form in forms for name in form}
    for name in sorted(features - {*FEATURES, "bits"}):
        job.give_up(f"settings.operators: no feature is called {name!r}. {suggest(name, FEATURES)}")
    switched_on = errata if job.options.get("errata") != "off" else ()
    firing = [erratum["mechanism"] for erratum in switched_on if _fires(erratum, settings.get("release", ""), chip)]
    return {
        "chip": chip,
        "operators": operators_with_errata(settings["operators"], firing),
        "max_rank": settings["max_rank"],
        "errata": firing,
    }


def _fires(erratum: dict[str, Any], release: str, chip: str) -> bool:
    return release in erratum.get("releases", [release]) and chip in erratum.get("socs", [chip])
