import json
from typing import Annotated

from typer import Option

from sdkdiff._cli.flags import OneCase, Out, ToolchainA, ToolchainB, Variant, with_flags
from sdkdiff._core.arguments import as_argument
from sdkdiff._core.settings import COSTS, INPUTS, RULES, WORK, UserSettings

_RESULT = "bisect.json"


@with_flags(INPUTS, RULES, WORK, COSTS)
def bisect(
    a: ToolchainA,
    b: ToolchainB,
    case: OneCase,
    asked: UserSettings,
    out: Out = None,
    variant: Variant = None,
    scan: Annotated[bool, Option("--all", help="Run every release from A to B, since faults come and go.")] = False,
) -> None:
    """Find the release between A and B that broke a case, and the one that fixed it.

    Exits 0 with an answer, and 2 if no release fails.
    """
    from sdkdiff._cases.discover import load_case
    from sdkdiff._check.asked import checker_settings, cost_limits
    from sdkdiff._check.checker import Checker
    from sdkdiff._cli.diagnosis_screens import cost_regression, hint_at_measuring, print_bisection
    from sdkdiff._core.outdir import OutDir
    from sdkdiff._core.progress import activity
    from sdkdiff._diagnose import bisect as releases
    from sdkdiff._diagnose.bisect import bisect_cost
    from sdkdiff._report.formats import command_line, counted
    from sdkdiff._report.terminal import console, print_lines
    from sdkdiff._toolchains.sweeps import variants_matching
    from sdkdiff._toolchains.toolchain import parse_toolchain

    ends = [parse_toolchain(a), parse_toolchain(b)]
    versions = releases.versions_between(*ends)
    loaded, settings, limits = load_case(case, asked), checker_settings(asked), cost_limits(asked)
    variants = variants_matching(ends, variant, loaded.options)
    folder = OutDir(out, "bisect", [_RESULT])
    try:
        with Checker(settings) as checker, activity(f"Bisecting {loaded.name}", len(versions)) as update:
            if dearer := cost_regression(checker, variants, loaded, limits):
                found = bisect_cost(dearer, scan=scan, on_run=update)
            else:
                with hint_at_measuring(limits):
                    found = releases.bisect(checker, variants, loaded, scan=scan, on_run=update)
        with folder.writing() as staging:
            (staging / _RESULT).write_text(json.dumps(found.to_data(), indent=1) + "\n")
    finally:
        folder.discard_if_empty()
    screen, (side_a, side_b), timeline = console(), found.variant.sides, found.timeline
    print_bisection(screen, found)
    if found.variant.name and not variant:
        print_lines(
            screen, [f"Variant: {found.variant.name}, the first that regressed. --variant picks another."], "dim"
        )
    if side_a.typed != side_b.typed:
        print_lines(screen, ["Note: A's options differ from B's. Each release that has B's was run with them."], "dim")
    print_lines(screen, [f"{counted(found.runs, 'run')}. Details: {folder.path / _RESULT}"])
    if (good := timeline.last_good or timeline.fixed_in) and timeline.first_bad:
        names = [releases.toolchain_at(found.variant, version).name for version in (good, timeline.first_bad)]
        flags = asked.words(INPUTS, RULES, COSTS)
        print_lines(screen, [f"Next: {command_line('explain', *names, as_argument(case), *flags)}"])
