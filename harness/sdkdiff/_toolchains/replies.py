"""A worker's reply as an outcome."""

from sdkdiff._core.numerics import numerics_from_data
from sdkdiff._core.outcome import Failure, NodePlacement, Outcome
from sdkdiff._core.status import Status
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._toolchains.worker import Reply


def outcome_of(reply: Reply, toolchain: Toolchain, sdk_version: str) -> Outcome:
    body, failure = reply.body, reply.failure
    if toolchain.emulated and failure and failure.status in (Status.ERROR, Status.CRASH):
        # No erratum raises or crashes, so this is our fault and no finding against the version emulated.
        failure = Failure(Status.BROKEN, failure.stage, f"sdkdiff's emulator failed: {failure.message}", transient=True)
    try:
        numerics = numerics_from_data(body.get("numerics", {}), toolchain.numerics)
    except (TypeError, ValueError) as error:
        numerics = toolchain.numerics
        failure = Failure(Status.BROKEN, "run", f"the driver's job.numerics: {error}", transient=True)
    return Outcome(
        outputs=() if failure else tuple(body.get("outputs", ())),
        failure=failure,
        numerics=numerics,
        placement={node: NodePlacement(*place) for node, place in body.get("placement", {}).items()},
        facts=tuple(body.get("facts", ())),
        notes=(*body.get("notes", ()), *_unknown_options(toolchain)),
        log=reply.log,
        sdk_version=sdk_version,
        fresh=reply.fresh or toolchain.profile.isolated,
        estimates=body.get("estimates", {}),
        passes=tuple(body.get("passes", ())),
        compile_only=toolchain.profile.compile_only,
    )


def _unknown_options(toolchain: Toolchain) -> list[str]:
    return [
        f"warning: {name} is not an option that sdkdiff knows for this version. "
        "It was passed on as typed, and the SDK may ignore it"
        for name in toolchain.pinned
        if toolchain.profile.open_options == "warn" and name not in toolchain.profile.options
    ]
