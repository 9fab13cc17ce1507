"""Outcomes as plain data and arrays, for the cache, run folders and the wire."""

from collections.abc import Mapping
from typing import Any

from sdkdiff._core.numerics import Numerics, numerics_from_data
from sdkdiff._core.outcome import Failure, NodePlacement, Outcome
from sdkdiff._core.status import Status


def outcome_to_data(outcome: Outcome) -> dict[str, Any]:
    return {
        **{name: getattr(outcome, name) for name in outcome.__dataclass_fields__},
        "outputs": [dict(sample) for sample in outcome.outputs],
        "failure": vars(outcome.failure) if outcome.failure else None,
        "numerics": vars(outcome.numerics),
        "placement": {node: (place.core, place.reason) for node, place in outcome.placement.items()},
    }


def outcome_from_data(data: Mapping[str, Any]) -> Outcome:
    failure = data["failure"]
    return Outcome(
        outputs=tuple(data["outputs"]),
        failure=Failure(**{**failure, "status": Status(failure["status"])}) if failure else None,
        numerics=numerics_from_data(data["numerics"], Numerics()),
        placement={node: NodePlacement(*place) for node, place in data["placement"].items()},
        facts=tuple(data["facts"]),
        notes=tuple(data["notes"]),
        log=data["log"],
        sdk_version=data["sdk_version"],
        fresh=data["fresh"],
        estimates=data.get("estimates", {}),
        passes=tuple(data.get("passes", ())),
        compile_only=data.get("compile_only", False),
    )
