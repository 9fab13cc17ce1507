from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from sdkdiff._cli.flags import with_flags
from sdkdiff._cli.reduce_flags import say
from sdkdiff._core.errors import UsageError
from sdkdiff._core.settings import RULES, WORK, UserSettings

if TYPE_CHECKING:
    from sdkdiff._bundle.packing import Side
    from sdkdiff._check.observation import Observation
    from sdkdiff._toolchains.toolchain import Toolchain


@with_flags(RULES, WORK)
def replay(
    bundle: Annotated[Path, Argument(metavar="X.zip", help="A zip that `sdkdiff bundle` wrote.")],
    *,
    on: Annotated[
        str | None,
        Option(
            metavar="TOOLCHAIN", help="Run it here instead, with those of the bundle's options that you leave open."
        ),
    ] = None,
    against: Annotated[
        str | None,
        Option(
            metavar="TOOLCHAIN", help="For a fault that shows only beside another release: that release, as for --on."
        ),
    ] = None,
    asked: UserSettings,
) -> None:
    """Run a bundle again, on the release that failed or on another.

    Exits 1 if the fault shows, 0 if not, and 2 if that cannot be told. No program, interpreter, image or driver
    that a bundle names is ever run: such a bundle needs --on.
    """
    from sdkdiff._bundle.packing import read_manifest
    from sdkdiff._bundle.replay import replayed, shows_fault
    from sdkdiff._cases.archive import load_archive
    from sdkdiff._check.asked import checker_settings
    from sdkdiff._check.checker import Checker
    from sdkdiff._core.status import Change, Status
    from sdkdiff._report.formats import printable, shorten

    manifest = read_manifest(bundle)
    if against and not manifest.worse:
        raise UsageError(
            f"{bundle}: its fault shows on one release alone, so --against would do nothing. Leave it out."
        )
    if manifest.worse and not manifest.a:
        raise UsageError(f"{bundle}: is damaged: it does not say what B is worse than. Ask for the bundle again.")
    b = _toolchain(manifest.b, on, bundle, "--on")
    a = _toolchain(manifest.a, against, bundle, "--against") if manifest.worse and manifest.a else None
    case = load_archive(bundle)
    say(shorten(f"Reported on {manifest.b.label}: {manifest.headline}: {manifest.b.reason}", 400))
    say(*(f"Note: {note}" for note in case.notes))
    with Checker(checker_settings(asked)) as checker:
        seen = replayed(checker, manifest, a, b, case)
    if manifest.dearer and not seen.fails:
        say(_cost_within_limit(seen))
    outcome = f"{b.label}{f' beside {a.label}' if a else ''}: {seen.headline}{seen.reason and ': '}{seen.reason}"
    same = shows_fault(manifest, seen)
    if seen.a and (failure := seen.a.outcome.failure):
        raise UsageError(
            printable(f"whether the fault shows cannot be told, as {seen.a.toolchain.label} gave {failure.status}")
        )
    no_worse = (
        seen.change in (Change.SAME, Change.DRIFTED, Change.FIXED, Change.STILL_FAILING) if a else seen.b.status.passing
    )
    if not (same or no_worse or seen.fails):
        raise UsageError(printable(f"whether the fault shows cannot be told on {outcome}"))
    if no_worse and "offload" in manifest.worse and not all(side and side.placement for side in (seen.a, seen.b)):
        raise UsageError("whether the fault shows cannot be told: one of the two does not say where nodes run.")
    say(f"Now on {outcome}")
    if no_worse:
        say("The fault does not show.")
        return
    say("The fault shows." if same or seen.b.status is Status.FLAKY else "It still fails, but in a different way.")
    raise Exit(1)


def _cost_within_limit(seen: "Observation") -> str:
    """Raises UsageError unless it was shown to be."""
    costs = seen.costs
    if not costs.figures or costs.reason:
        why = costs.reason or "; ".join(costs.notes) or "one of the two does not run the model"
        raise UsageError(f"whether the fault shows cannot be told: {why}.")
    return f"Measured: {costs.figures[0].text}"


def _toolchain(side: "Side", typed: str | None, bundle: Path, flag: str) -> "Toolchain":
    from sdkdiff._bundle.replay import own_toolchain, with_bundled_options
    from sdkdiff._toolchains.toolchain import parse_toolchain

    if typed is None:
        return own_toolchain(side, bundle, flag)
    toolchain, left_out = with_bundled_options(parse_toolchain(typed), side)
    if left_out:
        say(f"Note: these options of the bundle were not applied: {', '.join(left_out)}.")
    return toolchain
