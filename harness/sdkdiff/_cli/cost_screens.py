"""What explain, bisect and bundle print about costs."""

import contextlib
import json
from collections.abc import Iterator, Sequence

from rich.console import Console

from sdkdiff._cases.case import Case
from sdkdiff._check.checker import Checker
from sdkdiff._check.costs.limits import CostLimits
from sdkdiff._check.costs.oracle import CostOracle, look_at_costs
from sdkdiff._cli.diagnosis_screens import announce, runs_line
from sdkdiff._core.outdir import OutDir
from sdkdiff._diagnose.costs.explain import CostExplanation
from sdkdiff._diagnose.explanation import NothingFails
from sdkdiff._report.formats import TextTable, command_line, printable
from sdkdiff._report.terminal import console, print_lines, print_table
from sdkdiff._toolchains.sweeps import Variant

_NODES_SHOWN = 6
_OPERATORS_SHOWN = 8


def cost_regression(
    checker: Checker, variants: Sequence[Variant], case: Case, limits: CostLimits | None
) -> CostOracle | None:
    """The one that a command should work on, if there is one. It says what it measured either way."""
    oracle = limits and look_at_costs(checker, variants, case, limits)
    if not oracle:
        return None
    found = oracle.found
    settled = "every cost is within its limit" if found.figures else "; ".join(found.notes)
    announce(f"{case.name} on {oracle.b.label}: {found.reason or settled}")
    return oracle if found.worse else None


@contextlib.contextmanager
def hint_at_measuring(limits: CostLimits | None) -> Iterator[None]:
    try:
        yield
    except NothingFails as error:
        raise NothingFails(f"{error}{'' if limits else ' If B is slower or larger, add --measure.'}") from error


def report_cost(found: CostExplanation, folder: OutDir, file: str, arguments: Sequence[str]) -> None:
    """`arguments` are those that follow the toolchains in the next command."""
    with folder.writing() as staging:
        (staging / file).write_text(json.dumps(found.to_data(), indent=1) + "\n")
    screen = console()
    _print_explanation(screen, found)
    bundle = command_line("bundle", found.a.name, found.b.name, *arguments, "--out", "reproducer.zip")
    print_lines(screen, [runs_line(found.runs, folder.path / file), f"Next: {bundle}"])


def _print_explanation(out: Console, found: CostExplanation) -> None:
    out.print(printable(f"{found.case}: regressed ({'+'.join(found.found.worse)}) on {found.b.label}"), style="bold")
    out.print()
    for heading, text in _answers(found):
        out.print(f"  {heading:<12}", style="dim", end="")
        out.print(printable(text), style="bold" if heading in ("Cause", "Workaround") else "")
    rows = [
        [
            row.operator,
            str(len(row.nodes)),
            *map(row.figure.unit.text, (row.figure.a, row.figure.b)),
            f"{row.figure.ratio:.2f}",
        ]
        for row in found.location.by_operator
    ]
    table = TextTable("Each operator's nodes, cut out together", ("operator", "nodes", "A", "B", "B / A"), rows)
    print_table(out, table, _OPERATORS_SHOWN, "explain.json")
    out.print()
    print_lines(out, [f"Note: {note}" for note in found.found.notes], "dim")


def _answers(found: CostExplanation) -> Iterator[tuple[str, str]]:
    yield "Cost", found.found.reason
    yield "Cause", found.location.cause
    if found.nodes:
        named = ", ".join(f"{node} ({operator})" for node, operator in found.nodes[:_NODES_SHOWN])
        more = len(found.nodes) - _NODES_SHOWN
        yield "Nodes", named + f" and {more} more" * (more > 0)
        yield "", f"they account for about {min(found.location.share or 0, 1):.0%} of the rise"
    if found.passes:
        yield "Pass", f"{' + '.join(found.passes)}: turned off on both sides, B is no dearer than A"
    if workaround := found.workaround:
        yield "Workaround", " ".join(f"{name}={value}" for name, value in workaround.options.items())
        yield "", f"proved by measuring {workaround.toolchain.name}: {workaround.figure.text}"
    else:
        yield "Workaround", "none of the options tried wins it back"
