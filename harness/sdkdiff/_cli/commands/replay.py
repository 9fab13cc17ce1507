from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from sdkdiff._cli.check_flags import CheckFlags
from sdkdiff._cli.groups import with_flag_groups
from sdkdiff._cli.reduce_flags import say
from sdkdiff._core.errors import UsageError


def register(app: Typer) -> None:
    app.command()(with_flag_groups(replay))


def replay(
    bundle: Annotated[Path, Argument(metavar="X.zip", help="A zip that `sdkdiff bundle` wrote.")],
    *,
    on: Annotated[
        str | None,
        Option(
            metavar="TOOLCHAIN", help="Run it here instead, with those of the bundle's options that you leave open."
        ),
    ] = None,
    checks: CheckFlags,
) -> None:
    """Run a bundle again, on the release that failed or on another.

    Exits 1 if the fault shows, 0 if not, and 2 if that cannot be told. No program, interpreter, image or driver
    that a bundle names is ever run: such a bundle needs --on.
    """
    from sdkdiff._bundle.packing import read_manifest
    from sdkdiff._bundle.replay import own_toolchain, with_bundled_options
    from sdkdiff._cases.archive import load_archive
    from sdkdiff._check.checker import Checker
    from sdkdiff._check.signature import Signature
    from sdkdiff._core.status import Status
    from sdkdiff._report.formats import printable, shorten
    from sdkdiff._toolchains.toolchain import parse_toolchain

    manifest = read_manifest(bundle)
    made_with = manifest.b
    left_out: list[str] = []
    if on is None:
        toolchain = own_toolchain(made_with, bundle)
    else:
        toolchain, left_out = with_bundled_options(parse_toolchain(on), made_with)
    case = load_archive(bundle)
    say(shorten(f"Reported on {made_with.label}: {made_with.status}: {made_with.reason}", 400))
    if left_out:
        say(f"Note: these options of the bundle were not applied: {', '.join(left_out)}.")
    say(*(f"Note: {note}" for note in case.notes))
    with Checker(checks.settings()) as checker:
        checked = checker.check(toolchain, case)
    outcome = f"{toolchain.label}: {checked.status}{': ' * bool(checked.verdict.reason)}{checked.verdict.reason}"
    same = (checked.status, Signature.of(case, checked).kind) == (made_with.status, manifest.kind)
    if not (same or checked.status.passing or checked.status.faulty):
        raise UsageError(printable(f"whether the fault shows cannot be told on {outcome}"))
    say(f"Now on {outcome}")
    if checked.status.passing:
        say("The fault does not show.")
        return
    say("The fault shows." if same or checked.status is Status.FLAKY else "It still fails, but in a different way.")
    raise Exit(1)
