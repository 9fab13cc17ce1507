from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from sdkdiff._cli.flags import Out, Variant, with_flags
from sdkdiff._cli.reduce_flags import read_arguments, say
from sdkdiff._core.errors import UsageError
from sdkdiff._core.settings import INPUTS, RULES, WORK, UserSettings

if TYPE_CHECKING:
    from sdkdiff._cases.case import Case
    from sdkdiff._check.checker import Checker
    from sdkdiff._check.oracle import Oracle
    from sdkdiff._repair.recovery.search import Recoverer
    from sdkdiff._repair.result import Repair
    from sdkdiff._toolchains.toolchain import Toolchain

_RUNS_TO_RECOVER = 30
"""Kept back from a search for rewrites, where the model is lost too."""


@with_flags(INPUTS, RULES, WORK)
def repair(
    words: Annotated[
        list[str],
        Argument(
            metavar="[A] B CASE",
            help="The toolchain that you upgrade from, the one that fails, and a built-in case, a model or a "
            "case folder. With --apply the case alone will do.",
        ),
    ],
    *,
    out: Out = None,
    variant: Variant = None,
    apply: Annotated[
        Path | None, Option(metavar="repair.json", help="Do not search: repeat this repair, on a retrained model.")
    ] = None,
    max_runs: Annotated[int, Option(min=1, metavar="N", help="Give up after this many compiles on B.")] = 100,
    asked: UserSettings,
) -> None:
    """Write a model that computes the same as yours and is right on B, or bring back the accuracy that B loses.

    A fault of the SDK gets a rewrite, with B's options unchanged. What quantisation loses gets the cheapest
    rewrites, calibration options and wider layers that make it healthy, and on labels within --max-score-drop
    (default: 1%) of float.

    Exits 0 with a model, 1 if none was found, and 2 if nothing fails.
    """
    from sdkdiff._cases.discover import load_case
    from sdkdiff._check.asked import checker_settings
    from sdkdiff._check.checker import Checker
    from sdkdiff._cli.repair_screen import print_trail, repair_lines
    from sdkdiff._core.outdir import OutDir
    from sdkdiff._repair.recovery.search import Recoverer
    from sdkdiff._repair.result import FILE_NAMES, write_result

    only_a_case = apply and len(words) == 1
    toolchains, case = ([], load_case(words[0], asked)) if only_a_case else read_arguments(words, asked)
    if toolchains and not toolchains[-1].profile.takes_any_model:
        raise UsageError(
            f"{toolchains[-1].profile.name} cannot run a model that sdkdiff writes, so none can be proved."
        )
    _refuse_to_replace_the_original(out, words[-1])
    say(*(f"Note: {note}" for note in case.notes))
    folder = OutDir(out, "repair", FILE_NAMES)
    try:
        with Checker(checker_settings(asked)) as checker:
            oracle = _oracle(checker, toolchains, case, variant) if toolchains else None
            recoverer = Recoverer(oracle, max_runs) if oracle else None
            if apply:
                found = _apply(checker, recoverer, case, apply)
            else:
                found = _search(recoverer, max_runs) if recoverer else None
        trail = recoverer.trail if recoverer else None
        if trail:
            print_trail(trail, found)
        if found or not folder.holds_results:
            with folder.writing() as staging:
                write_result(staging, folder.path, case, oracle, found, trail)
        else:
            say(f"What {folder.path} holds is from an earlier command, and was left as it was.")
    finally:
        folder.discard_if_empty()
    if found is None:
        raise Exit(1)
    say(*repair_lines(case, found, oracle, folder.path))


def _refuse_to_replace_the_original(out: Path | None, typed: str) -> None:
    """The folder's own guard would let an earlier repair's model go."""
    given = Path(typed).resolve()
    if out and given.exists() and out.resolve() in (given, given.parent if given.stem == "model" else None):
        raise UsageError(f"--out {out} holds the model to be repaired, which is never touched. Choose another folder.")


def _oracle(checker: "Checker", toolchains: list["Toolchain"], case: "Case", variant: str | None) -> "Oracle":
    from sdkdiff._check.oracle import choose_variant
    from sdkdiff._toolchains.sweeps import variants_matching

    oracle = choose_variant(checker, variants_matching(toolchains, variant, case.options), case)
    if oracle.variant.name:
        say(f"Variant: {oracle.variant.name}{'' if variant else ' (--variant chooses another)'}")
    return oracle


def _search(recoverer: "Recoverer", max_runs: int) -> "Repair | None":
    from sdkdiff._core.status import Status
    from sdkdiff._report.formats import shorten

    oracle = recoverer.oracle
    seen, name, label = oracle.seen, oracle.case.name, oracle.b.label
    shortfall = recoverer.shortfall
    fails = seen.regressed or not seen.b.verdict.is_right
    if not (fails or shortfall):
        raise UsageError(f"{name} does not fail on {label}. There is nothing to repair.")
    if seen.b.status is Status.BROKEN and not seen.regressed:
        raise UsageError(f"{name} cannot be judged on {label}: {seen.reason.rstrip('.')}.")
    how = f"fails on {label}: {seen.headline}: {seen.reason}" if fails else f"loses accuracy on {label}: {shortfall}"
    say(shorten(f"{name} {how}", 400))
    if not shortfall:
        return _rewrite(oracle, max_runs)
    if not recoverer.comes_first:
        return _rewrite(oracle, max(max_runs - _RUNS_TO_RECOVER, max_runs // 2)) or _recover(recoverer, max_runs)
    return _recover(recoverer, max_runs) or (_rewrite(oracle, max_runs) if seen.fails else None)


def _recover(recoverer: "Recoverer", max_runs: int) -> "Repair | None":
    from sdkdiff._core.progress import activity
    from sdkdiff._report.formats import counted, shorten

    oracle = recoverer.oracle
    if oracle.runs >= max_runs:
        say("No runs are left to try calibration and wider layers. Raise --max-runs.")
        return None
    with activity(f"Recovering {oracle.case.name}", max_runs) as update:
        oracle.progress.on_run = lambda runs: None
        found = recoverer.run(lambda change: update(oracle.runs, shorten(f"trying {change}", 60)))
    if found is None:
        more = " Raise --max-runs to try more." if oracle.runs >= max_runs else ""
        say(f"No calibration or wider layers met the goal in {counted(oracle.runs, 'run')} of B.{more}")
    return found


def _rewrite(oracle: "Oracle", max_runs: int) -> "Repair | None":
    from sdkdiff._core.progress import activity
    from sdkdiff._repair.search import can_be_repaired, find_repair
    from sdkdiff._report.formats import counted

    if not oracle.case.has_onnx:
        say("No repair: only an ONNX model can be rewritten. `sdkdiff explain` looks for an option instead.")
        return None
    if not can_be_repaired(oracle):
        say("No repair: a rewrite cannot be proved to mend a failure that comes and goes.")
        return None
    tried: dict[str, None] = {}
    formless: list[str] = []
    with activity(f"Repairing {oracle.case.name}", max_runs) as update:
        oracle.progress.on_run = lambda runs: update(
            runs, f"trying {next(reversed(tried))}" if tried else "finding nodes"
        )
        found = find_repair(oracle, most_runs=max_runs, on_trial=tried.setdefault, on_no_form=formless.append)
    if found is None:
        say(f"No repair was found in {counted(oracle.runs, 'run')} of B. Tried: {', '.join(tried) or 'nothing'}.")
        if formless:
            say(f"No rewrite gives another form of {' or '.join(formless)}, as this model has it.")
        say(
            "Raise --max-runs to try more."
            if oracle.runs >= max_runs
            else "`sdkdiff explain` looks for an option instead."
        )
        if oracle.case.dynamic_inputs:
            say("A repair keeps the model's dynamic axes. More rewrites apply to a model exported at one size.")
    return found


def _apply(checker: "Checker", recoverer: "Recoverer | None", case: "Case", path: Path) -> "Repair | None":
    from sdkdiff._repair.proof import Proof, is_mended, sign_off
    from sdkdiff._repair.recovery.record import Recovery
    from sdkdiff._repair.recovery.trials import RecoveryPlan, with_options
    from sdkdiff._repair.result import Repair, read_recipe, with_steps

    recipe, proof, oracle = read_recipe(path), Proof(checker, case), recoverer and recoverer.oracle
    steps, nodes = recipe.steps, tuple(dict.fromkeys(place.node for step in recipe.steps for place in step.at))
    try:
        rewritten = with_steps(case, steps, checker.reference)
    except UsageError as error:
        raise UsageError(f"{path} does not fit {case.name}: {error}. Run it without --apply to search anew.") from error
    if steps and (objection := proof.objection(rewritten.onnx)):
        say(f"No repair: with these rewrites the model computes something else: {objection}")
        return None
    if recipe.options_of and not recoverer:
        rewritten = with_options(rewritten, recipe.options_of, recipe.options)
        return Repair(rewritten, steps, nodes, proof.samples, None, Recovery(recipe.options, recipe.options_of, None))
    if recipe.options_of and recoverer:
        if recipe.options_of not in (b := recoverer.oracle.b).profile.known_as:
            raise UsageError(f"{path} is for {recipe.options_of}, not {b.base}. Run it without --apply to search anew.")
        if not (found := recoverer.prove(RecoveryPlan(rewritten, steps, recipe.options))):
            say("No repair: it no longer meets the goal. Run it without --apply to search anew.")
        return found
    answer = sign_off(oracle, rewritten) if oracle else None
    if answer and not is_mended(answer):
        say(f"No repair: it still fails on {answer.b.toolchain.label}: {answer.headline}: {answer.reason}")
        say("Run it without --apply to search anew.")
        return None
    return Repair(rewritten, steps, nodes, proof.samples, answer.b if answer else None)
