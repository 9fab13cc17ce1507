import json
from typing import Annotated

from typer import Option

from sdkdiff._cli import watchdog
from sdkdiff._cli.flags import Out, Variant, with_flags
from sdkdiff._cli.reduce_flags import SidesAndCase, toolchains_in
from sdkdiff._core.arguments import as_argument
from sdkdiff._core.settings import COSTS, INPUTS, RULES, WORK, UserSettings

_RESULT = "explain.json"


@with_flags(UserSettings.time_limit, INPUTS, RULES, WORK, COSTS)
def explain(
    words: SidesAndCase,
    asked: UserSettings,
    out: Out = None,
    variant: Variant = None,
    also_try: Annotated[
        list[str] | None,
        Option("--try", metavar="KEY=A,B", help="More values of an option of B to try as workarounds."),
    ] = None,
    max_runs: Annotated[int, Option(min=1, help="Stop looking for more nodes after this many runs of B.")] = 60,
    no_repair: Annotated[
        bool, Option("--no-repair", help="Do not try rewrites of the model when no option gets round it for free.")
    ] = False,
) -> None:
    """Name the nodes at fault, the pattern of the error, and the smallest change of options that gets round it.

    For a case that only drifted, name the first layer that differs. Exits 0 with an answer, and 2 if there is
    nothing to explain.
    """
    from sdkdiff._cases.discover import load_case
    from sdkdiff._check.asked import checker_settings, cost_limits
    from sdkdiff._check.checker import Checker
    from sdkdiff._check.oracle import choose_variant
    from sdkdiff._check.root_cause import can_requantise
    from sdkdiff._cli.diagnosis_screens import (
        announce,
        cost_regression,
        hint_at_measuring,
        print_explanation,
        report_cost,
        runs_line,
    )
    from sdkdiff._core.errors import UsageError
    from sdkdiff._core.outdir import OutDir
    from sdkdiff._core.progress import activity
    from sdkdiff._diagnose import explain as diagnosis
    from sdkdiff._diagnose.costs import explain_cost
    from sdkdiff._diagnose.explanation import EXPLAIN_FORMAT
    from sdkdiff._diagnose.option_search import options_to_try
    from sdkdiff._repair.ranking import ranked_repair
    from sdkdiff._report.formats import command_line
    from sdkdiff._report.terminal import console, print_lines
    from sdkdiff._toolchains.pool import PoolClosed
    from sdkdiff._toolchains.sweeps import variants_matching

    toolchains, case = toolchains_in(words), words[-1]
    effort = diagnosis.SearchEffort(most_runs=max_runs, extra_options=options_to_try(toolchains[-1], also_try or ()))
    name, settings, limits = case, checker_settings(asked), cost_limits(asked)
    if limits and len(toolchains) == 1:
        raise UsageError("--measure compares two toolchains. Name A as well.")
    folder = OutDir(out, "explain", [_RESULT])
    learnt: list[str] = []
    found = ranked = None
    stopped = ""

    def say(sentence: str) -> None:
        learnt.append(sentence)
        announce(sentence)

    try:
        with watchdog.time_limit(asked.time_limit):
            loaded = load_case(case, asked)
            name, variants = loaded.name, variants_matching(toolchains, variant, loaded.options)
            if limits:
                with Checker(settings) as checker, activity(f"Measuring {loaded.name}") as update:
                    if dearer := cost_regression(checker, variants, loaded, limits):
                        learnt.append(dearer.seen.costs.reason)
                        trials = f"trials of about {dearer.runs + max_runs}, which --max-runs sets"
                        dearer.progress.on_run = lambda runs: update(runs, f"{runs} {trials}")
                    costly = dearer and explain_cost(dearer, max_runs, effort.extra_options)
                if costly:
                    report_cost(costly, folder, _RESULT, [as_argument(case), *asked.words(INPUTS, RULES, COSTS)])
                    return
            with Checker(settings) as checker, activity(f"Explaining {loaded.name}") as update:
                oracle = choose_variant(checker, variants, loaded)
                oracle.progress.on_run = lambda runs: update(runs, f"{oracle.progress.stage}, after {runs} runs of B")
                if oracle.seen.fails or oracle.seen.b.verdict.lost or oracle.seen.change == "drifted":
                    say(f"{loaded.name} on {oracle.b.label}: {oracle.seen.headline}: {oracle.seen.reason}")
                with hint_at_measuring(limits):
                    found = diagnosis.explain_failure(oracle, effort, lambda sentence: say(f"Found {sentence}"))
                oracle.progress.stage = "looking for a repair"
                ranked = None if no_repair else ranked_repair(oracle, found)
    except KeyboardInterrupt:
        stopped = "it was interrupted"
    except PoolClosed:
        stopped = f"the time limit of {asked.time_limit:g} s was reached"
    finally:
        if not (found or stopped):
            folder.discard_if_empty()

    if not found and folder.holds_results:
        raise UsageError(f"stopped early, as {stopped}. {folder.path} still holds the results of an earlier command.")
    data: dict[str, object] = {"format": EXPLAIN_FORMAT, "case": name, "learnt": learnt}
    if found:
        repair = ranked and {**ranked.repair.to_data(), "comes_first": ranked.comes_first}
        data = {**found.to_data(), "runs": oracle.runs, "repair": repair, "variant": oracle.variant.name}
    with folder.writing() as staging:
        (staging / _RESULT).write_text(json.dumps({**data, "stopped": stopped}, indent=1) + "\n")

    if stopped:
        if found:
            print_explanation(console(), found)
        raise UsageError(f"stopped early, as {stopped}. What was known by then is in {folder.path / _RESULT}.")
    assert found
    screen = console()
    print_explanation(screen, found, ranked)
    if oracle.variant.name and not variant:
        why = "regressed" if oracle.seen.regressed else "drifted" if found.blame == "none" else "fails"
        print_lines(screen, [f"Variant: {oracle.variant.name}, the first that {why}. --variant picks another."], "dim")
    print_lines(screen, [runs_line(oracle.runs, folder.path / _RESULT)])
    words = [*(side.name for side in oracle.variant.sides), as_argument(case), *asked.words(INPUTS, RULES)]
    if ranked:
        print_lines(screen, [f"For the repaired model: {command_line('repair', *words, '--out', 'repaired')}"])
    if found.blame in ("precision", "calibration") and can_requantise(oracle.case, oracle.seen.b):
        print_lines(screen, [f"For the cheapest cure, proved: {command_line('repair', *words, '--out', 'repaired')}"])
    if found.blame == "SDK" and found.status != "flaky":
        print_lines(screen, [f"Next: {command_line('bundle', *words, '--out', 'reproducer.zip')}"])
