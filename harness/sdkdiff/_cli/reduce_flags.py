"""The arguments, flags and first steps that `reduce` and `bundle` share."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from sdkdiff._core.errors import UsageError
from sdkdiff._core.settings import UserSettings

if TYPE_CHECKING:
    from sdkdiff._cases.case import Case
    from sdkdiff._check.checker import Checker
    from sdkdiff._check.oracle import Oracle
    from sdkdiff._reduce.reduce import Reduction
    from sdkdiff._toolchains.toolchain import Toolchain

SidesAndCase = Annotated[
    list[str],
    Argument(
        metavar="[A] B CASE",
        help="The toolchain that passes (default: the reference), the one that fails, and a built-in case, "
        "an .onnx or .tflite file, or a case folder.",
    ),
]


@dataclass(frozen=True)
class BudgetFlags:
    max_checks: Annotated[int, Option(min=1, metavar="N", help="Stop reducing after this many compiles on B.")] = 400
    seconds: Annotated[float | None, Option(min=0, metavar="S", help="Stop reducing after this long.")] = None


def toolchains_in(words: list[str]) -> list["Toolchain"]:
    from sdkdiff._toolchains.toolchain import parse_toolchain

    if len(words) not in (2, 3):
        raise UsageError("give one or two toolchains and then one case, such as: v8.6 v9.1 model.onnx")
    return [parse_toolchain(name) for name in words[:-1]]


def read_arguments(words: list[str], asked: UserSettings) -> tuple[list["Toolchain"], "Case"]:
    from sdkdiff._cases.discover import load_case

    return toolchains_in(words), load_case(words[-1], asked)


def show_target(checker: "Checker", toolchains: list["Toolchain"], case: "Case", variant: str | None) -> "Oracle":
    from sdkdiff._reduce.reduce import find_target

    target = find_target(checker, toolchains, case, variant)
    say(*(f"Note: {note}" for note in case.notes))
    if target.variant.name:
        say(f"Variant: {target.variant.name}{'' if variant else ' (the first that fails; --variant chooses another)'}")
    say(f"{case.name} fails on {target.b.label}: {target.seen.headline}: {target.seen.reason}")
    return target


def reduce_with_progress(target: "Oracle", budget: BudgetFlags) -> "Reduction":
    from sdkdiff._core.progress import activity
    from sdkdiff._reduce.reduce import reduce_case

    with activity("Reducing") as update:
        return reduce_case(
            target,
            max_checks=budget.max_checks,
            seconds=budget.seconds,
            progress=lambda checks, best: update(checks, f"{size_text(best)} after {checks} checks"),
        )


def show_reduction(target: "Oracle", reduction: "Reduction") -> None:
    from sdkdiff._report.formats import counted, shorten

    operators = shorten(", ".join(node.op_type for node in reduction.case.model.index.nodes), 80)
    say(f"Before: {size_text(target.case)}")
    say(f"After:  {size_text(reduction.case)} ({operators}), in {counted(reduction.checks, 'check')}")
    if reduction.stopped:
        more = "" if reduction.interrupted else " Raise --max-checks or --seconds to go further."
        say(f"Stopped early, because {reduction.stopped}: this is the best case so far.{more}")
    say(*(f"Note: {note}" for note in reduction.notes))


def size_text(case: "Case") -> str:
    from sdkdiff._reduce.folder import measurements
    from sdkdiff._report.formats import counted

    sizes = measurements(case)
    units = {"nodes": "node", "model_bytes": "byte", "input_elements": "input element"}
    units["samples"] = "step" if case.sequences else "sample"
    return ", ".join(counted(sizes[key], unit) for key, unit in units.items())


def say(*lines: str) -> None:
    from sdkdiff._report.formats import printable

    for line in lines:
        print(printable(line), flush=True)
