import json
from typing import Annotated

from typer import Option, Typer

from sdkdiff._cli.check_flags import CheckFlags, OneCase, Out, ToolchainA, ToolchainB, Variant
from sdkdiff._cli.groups import with_flag_groups
from sdkdiff._cli.input_flags import InputFlags
from sdkdiff._cli.repeated_flags import repeated_flags

_RESULT = "explain.json"


def register(app: Typer) -> None:
    app.command()(with_flag_groups(explain))


def explain(
    a: ToolchainA,
    b: ToolchainB,
    case: OneCase,
    inputs: InputFlags,
    checks: CheckFlags,
    out: Out = None,
    variant: Variant = None,
    also_try: Annotated[
        list[str] | None, Option("--try", metavar="KEY=A,B", help="More values of an option of B to try as cures.")
    ] = None,
    max_runs: Annotated[int, Option(min=1, help="Stop looking for more nodes after this many runs of B.")] = 60,
) -> None:
    """Name the nodes at fault, the pattern of the error, and the smallest change of options that cures it.

    Exits 0 with an answer, and 2 if nothing fails.
    """
    import dataclasses

    from sdkdiff._cases.discover import load_case
    from sdkdiff._check.checker import Checker
    from sdkdiff._check.pair import chosen, survey
    from sdkdiff._cli.diagnosis_screens import print_explanation, runs_line
    from sdkdiff._core.outdir import OutDir
    from sdkdiff._core.progress import activity
    from sdkdiff._diagnose import explain as diagnosis
    from sdkdiff._diagnose.cures import options_to_try
    from sdkdiff._report.formats import command_line
    from sdkdiff._report.terminal import console, print_lines
    from sdkdiff._toolchains.toolchain import parse_toolchain

    toolchains = [parse_toolchain(a), parse_toolchain(b)]
    effort = diagnosis.Effort(most_runs=max_runs, extra_options=options_to_try(toolchains[1], also_try or ()))
    loaded, settings = load_case(case, inputs.options()), checks.settings()
    folder = OutDir(out, "explain", [_RESULT])
    try:
        with Checker(settings) as checker, activity(f"Explaining {loaded.name}", max_runs) as update:
            surveyed = survey(checker, toolchains, loaded, variant)
            pair = chosen(surveyed) or surveyed[0]
            failed = dataclasses.replace(pair.sides[-1], runs=sum(item.sides[-1].runs for item in surveyed))
            side_a, side_b = pair.variant.sides
            found = diagnosis.explain(
                checker, side_a, side_b, loaded, effort, failed=failed, trusted=pair.sides[0], on_run=update
            )
        with folder.writing() as staging:
            (staging / _RESULT).write_text(
                json.dumps({**found.to_data(), "variant": pair.variant.name}, indent=1) + "\n"
            )
    finally:
        folder.discard_if_empty()
    screen = console()
    print_explanation(screen, found)
    if pair.variant.name and not variant:
        why = "regressed" if pair.regressed else "fails"
        print_lines(screen, [f"Variant: {pair.variant.name}, the first that {why}. --variant picks another."], "dim")
    print_lines(screen, [runs_line(found.runs, folder.path / _RESULT)])
    if found.blame == "SDK":
        words = [side_a.name, side_b.name, case, *repeated_flags(checks, inputs), "--out", "reproducer.zip"]
        print_lines(screen, [f"Next: {command_line('bundle', *words)}"])
