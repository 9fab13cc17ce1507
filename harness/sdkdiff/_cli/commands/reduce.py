from pathlib import Path

from sdkdiff._cli.flags import Out, Variant, with_flags
from sdkdiff._cli.reduce_flags import (
    BudgetFlags,
    SidesAndCase,
    read_arguments,
    reduce_with_progress,
    say,
    show_reduction,
    show_target,
)
from sdkdiff._core.arguments import as_argument
from sdkdiff._core.errors import UsageError
from sdkdiff._core.settings import INPUTS, RULES, WORK, UserSettings


@with_flags(INPUTS, RULES, WORK)
def reduce(
    words: SidesAndCase,
    *,
    out: Out = None,
    variant: Variant = None,
    budget: BudgetFlags,
    asked: UserSettings,
) -> None:
    """Shrink a failing case to a toy model that fails in the same way.

    The folder written is itself a case. After Ctrl-C it holds the best case so far. Exits 2 if nothing fails.
    """
    from sdkdiff._check.asked import checker_settings
    from sdkdiff._check.checker import Checker
    from sdkdiff._core.outdir import OutDir
    from sdkdiff._reduce.folder import FILE_NAMES, OTHERS_FOLDER, write_reduction
    from sdkdiff._report.formats import command_line, counted

    toolchains, case = read_arguments(words, asked)
    if not toolchains[-1].profile.takes_any_model:
        raise UsageError(
            f"{toolchains[-1].profile.name} cannot run the smaller models that reducing makes. "
            "Put the SDK or board behind a `command` toolchain, or use `sdkdiff bundle` on the whole case."
        )
    if out and case.folder and out.resolve() == Path(case.folder).resolve():
        raise UsageError(f"--out {out} is the case itself, which would be lost. Choose another folder.")
    folder = OutDir(out, "reduce", FILE_NAMES)
    try:
        with Checker(checker_settings(asked)) as checker:
            target = show_target(checker, toolchains, case, variant)
            reduction = reduce_with_progress(target, budget)
            with folder.writing() as staging:
                write_reduction(target, reduction, staging)
    finally:
        folder.discard_if_empty()
    show_reduction(target, reduction)
    say(f"It fails with: {target.failure.headline}: {reduction.reason}")
    if reduction.private:
        say(f"Still holds your values: {', '.join(reduction.private[:8])}{', ...' if reduction.private[8:] else ''}")
    if reduction.others:
        met = counted(len(reduction.others), "different failure")
        say(f"Met on the way and not followed: {met}, in {folder.path / OTHERS_FOLDER}")
    say(f"Case: {folder.path}")
    if reduction.interrupted:
        raise KeyboardInterrupt
    sides = [side.name for side in (target.a, target.b) if side]
    words = [*sides, as_argument(folder.path), *asked.words(RULES)]
    say(f"Next: {command_line('bundle', *words, '--out', 'reproducer.zip')}")
