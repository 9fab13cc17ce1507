from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from sdkdiff._cli.flags import Variant, with_flags
from sdkdiff._cli.reduce_flags import (
    BudgetFlags,
    SidesAndCase,
    read_arguments,
    reduce_with_progress,
    say,
    show_reduction,
    show_target,
)
from sdkdiff._core.errors import UsageError
from sdkdiff._core.settings import COSTS, INPUTS, RULES, WORK, UserSettings

if TYPE_CHECKING:
    from sdkdiff._bundle.contents import Contents


@with_flags(INPUTS, RULES, WORK, COSTS)
def bundle(
    words: SidesAndCase,
    *,
    out: Annotated[
        Path | None, Option(metavar="X.zip", help="Where to write. Default: bundle.zip in a new folder in reports/.")
    ] = None,
    variant: Variant = None,
    no_reduce: Annotated[bool, Option("--no-reduce", help="Pack the whole case. Needs --keep-values.")] = False,
    keep_values: Annotated[
        bool, Option("--keep-values", help="Include real weights and inputs, where the fault needs them.")
    ] = False,
    keep_names: Annotated[
        bool, Option("--keep-names", help="Include real node and tensor names, where the fault needs them.")
    ] = False,
    bisect: Annotated[
        bool, Option("--bisect", help="Find the first bad release from A to B, installing releases on the way.")
    ] = False,
    budget: BudgetFlags,
    asked: UserSettings,
) -> None:
    """Reduce a failure and pack it for the vendor, without your weights, inputs, names or paths.

    The zip holds REPORT.md, a repro.py that needs only numpy and the SDK, the case, outputs and logs.
    Exits 2 if nothing fails, or if the fault needs something of yours that no flag allows.
    """
    from sdkdiff._bundle.bundle import make_bundle, make_cost_bundle
    from sdkdiff._bundle.consent import Consent, require_consent_for_whole
    from sdkdiff._bundle.packing import check_destination
    from sdkdiff._check.asked import checker_settings, cost_limits
    from sdkdiff._check.checker import Checker
    from sdkdiff._cli.diagnosis_screens import cost_regression
    from sdkdiff._core.outdir import OutDir
    from sdkdiff._core.progress import activity
    from sdkdiff._reduce.reduce import keep_whole
    from sdkdiff._toolchains.forms import why_only_whole
    from sdkdiff._toolchains.sweeps import variants_matching

    toolchains, case = read_arguments(words, asked)
    consent, limits = Consent(keep_values, keep_names), cost_limits(asked)
    if limits and len(toolchains) == 1:
        raise UsageError("--measure compares two toolchains. Name A as well.")
    whole = no_reduce or bool(why_only_whole(toolchains[-1], case))
    if whole:
        require_consent_for_whole(case, toolchains[-1], consent)
    folder = None if out else OutDir(None, "bundle")
    path = out or (folder.path if folder else Path()) / "bundle.zip"
    try:
        check_destination(path)
        with Checker(checker_settings(asked)) as checker:
            variants = variants_matching(toolchains, variant, case.options)
            if limits and (dearer := cost_regression(checker, variants, case, limits)):
                if budget.seconds is not None:
                    say("Note: --seconds does not limit the search for a cost; --max-checks does.")
                runs = 0 if whole else budget.max_checks
                with activity("Reducing, anonymising and measuring"):
                    contents = make_cost_bundle(checker, dearer, consent, path, most_runs=runs, search_releases=bisect)
                _show(contents, path)
                return
            target = show_target(checker, toolchains, case, variant)
            if whole:
                reduction = keep_whole(target)
            else:
                reduction = reduce_with_progress(target, budget)
                if reduction.interrupted:
                    say("Interrupted: no bundle was written. `sdkdiff reduce` keeps its best case when interrupted.")
                    raise KeyboardInterrupt
                show_reduction(target, reduction)
            with activity("Anonymising, diagnosing and checking"):
                contents = make_bundle(checker, target, reduction, consent, path, search_releases=bisect)
    finally:
        if folder:
            folder.discard_if_empty()
    _show(contents, path)


def _show(contents: "Contents", path: Path) -> None:
    from sdkdiff._bundle.report import workaround_text

    manifest = contents.manifest
    if manifest.emulated:
        say("Emulated: the bundle says so. Check the fault on the real SDK before you report it.")
    if manifest.verified:
        say(
            "Checked: read back from the zip, the case "
            + ("is worse on B" if manifest.worse else "fails on B")
            + " in the same way."
        )
    else:
        say("Unverified: recorded outputs cannot be run again, and the bundle says so.")
    if manifest.workaround:
        say(f"Workaround: {workaround_text(manifest)}.")
    say(f"repro.py {contents.script_check}.")
    real = [
        what for what, held in (("weights or inputs", manifest.real_values), ("names", manifest.real_names)) if held
    ]
    say(f"It holds real {' and real '.join(real)}." if real else "It holds none of your weights, inputs or names.")
    if manifest.b.withheld:
        say(f"Left out of B's name: {', '.join(manifest.b.withheld)}. Replaying it needs --on.")
    if manifest.worse and manifest.a and manifest.a.withheld:
        say(f"Left out of A's name: {', '.join(manifest.a.withheld)}. Replaying it needs --against.")
    say(f"Bundle: {path} ({path.stat().st_size:,} bytes). Read its REPORT.md and logs before you send it.")
