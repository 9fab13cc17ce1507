"""All that a family tells the engine."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from sdkdiff._core.errors import suggest
from sdkdiff._emulator.errata import MECHANISMS, operators_with_errata
from sdkdiff._emulator.features import FEATURES, OperatorTable
from sdkdiff._emulator.graph import Node
from sdkdiff._emulator.scheme import FamilyScheme
from sdkdiff._worker.job import Job


@dataclass(frozen=True, kw_only=True)
class CompileTarget:
    host: str
    accelerator: str
    chip: str = ""
    scheme: FamilyScheme
    operators: OperatorTable
    max_rank: int
    denial: Callable[[Node], str] = lambda node: ""
    """Why the user's options keep a node on the host, or nothing."""
    max_subgraphs: int | None = None
    lone_clip: bool = True
    """A Clip can be a layer of its own, and not only the limits of the layer before it."""
    host_converts_inputs: bool = True
    host_converts_outputs: bool = True
    in_float: bool = False
    """Nodes are placed as usual, but computed in float."""
    frames: int | None = None
    wide_outputs: Collection[str] = ()
    """The names of the layers that get 16-bit outputs and weights."""
    wide_weights: Collection[str] = ()
    latency_factor: float = 0.0
    """Above 1, layers are widened to 16 bits for as long as the estimated latency stays within this factor."""
    errata: Sequence[str] = ()
    """Names of mechanisms in `errata.py`."""


def target_fields(job: Job, chip: str = "") -> dict[str, Any]:
    """Those in every family's `[settings]`. Users can extend a profile, so a slip gets a message, not a traceback."""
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
