"""What `explain` and `bisect` print: the answer first, then the evidence, in one screen."""

import contextlib
import itertools
import json
import math
import sys
from collections.abc import Iterator, Sequence

from rich.console import Console

from sdkdiff._cases.case import Case
from sdkdiff._check.checker import Checker
from sdkdiff._check.costs.limits import CostLimits
from sdkdiff._check.observation import LOST
from sdkdiff._check.oracle import Oracle, choose_by_cost
from sdkdiff._cli.repair_screen import repair_answers
from sdkdiff._core.outdir import OutDir
from sdkdiff._core.status import Status
from sdkdiff._diagnose.bisect import Bisection, Mark, Release, sdk_label
from sdkdiff._diagnose.causes import first_few
from sdkdiff._diagnose.costs import CostExplanation
from sdkdiff._diagnose.explanation import Blame, Explanation, NamedFault, NothingFails
from sdkdiff._diagnose.layers import LayerError
from sdkdiff._diagnose.trials import Knob, Trial
from sdkdiff._repair.ranking import RankedRepair
from sdkdiff._report.formats import TextTable, command_line, counted, printable, shorten
from sdkdiff._report.terminal import console, print_lines, print_table
from sdkdiff._toolchains.sweeps import Variant

_FAULTS_SHOWN = 6
_LAYERS_SHOWN = 8
_TRIALS_SHOWN = 16
_WIDEST_OPTIONS = 90
_LONGEST_ANNOUNCEMENT = 240
_BORDERS = {
    "input": "on the way in, not in a node: whichever node comes first goes wrong",
    "output": "on the way out, not in a node: whichever node comes last goes wrong",
    "inner": "on the border between two cores, not in a node: each of these is right by itself",
}
_BLAME = {
    Blame.SDK: "the SDK",
    Blame.MODEL: "the model",
    Blame.CALIBRATION: "the calibration",
    Blame.PRECISION: "the precision",
    Blame.NONE: "nobody, as B is no worse than A",
}
_NODES_SHOWN = 6
_OPERATORS_SHOWN = 8


def announce(sentence: str) -> None:
    """On standard error, so that the answer on standard output stays one screen."""
    print(printable(shorten(sentence, _LONGEST_ANNOUNCEMENT)), file=sys.stderr, flush=True)


def print_explanation(out: Console, found: Explanation, ranked: RankedRepair | None = None) -> None:
    advice = "Repair" if ranked and ranked.comes_first else "Workaround"
    _print_answers(
        out, f"{found.case}: {found.headline} on {found.b.label}", _answers(found, ranked), ("Blame", advice)
    )
    table = _growth_table(found) if found.differences else _layer_table(found)
    print_table(out, table, _LAYERS_SHOWN, "explain.json")
    if len(found.trials) > 1:
        print_table(out, _trial_table(found), _TRIALS_SHOWN, "explain.json")
    _print_notes(out, found.notes)


def _print_answers(out: Console, title: str, answers: Iterator[tuple[str, str]], in_bold: Sequence[str]) -> None:
    out.print(printable(title), style="bold")
    out.print()
    previous = ""
    for heading, text in answers:
        out.print(f"  {heading if heading != previous else '':<12}", style="dim", end="")
        out.print(printable(text), style="bold" if heading in in_bold else "")
        previous = heading


def _print_notes(out: Console, notes: Sequence[str]) -> None:
    out.print()
    print_lines(out, [f"Note: {note}" for note in notes], "dim")


def _answers(found: Explanation, ranked: RankedRepair | None) -> Iterator[tuple[str, str]]:
    yield "Blame", f"{_BLAME[found.blame]}: {found.cause}"
    if found.border:
        yield "Where", _BORDERS[found.border]
    for fault in found.faults[:_FAULTS_SHOWN]:
        yield "Shows at" if found.border else "Starts at" if found.differences else "Nodes", _fault_line(fault, found)
    if len(found.faults) > _FAULTS_SHOWN:
        yield "Nodes", f"... and {len(found.faults) - _FAULTS_SHOWN} more in explain.json"
    if found.widen:
        yield "To 16 bits", ", ".join(found.widen)
    if len({fault.pattern.text for fault in found.faults}) <= 1:
        yield "Pattern", found.pattern
    if found.blame is Blame.NONE:
        yield "Ends as", found.reason
        return
    if (found.blame is not Blame.SDK or found.headline != found.status) and found.reason != found.pattern:
        yield "Fails as", found.reason
    if ranked and ranked.comes_first:
        yield from repair_answers(ranked.repair)
    if workaround := found.best_trial:
        yield "Workaround", _options(workaround)
        yield "", f"proved by a run of {workaround.toolchain.name}"
        yield "Cost", _cost(found.trials[0], workaround)
    else:
        yield "Workaround", "none of the options tried gets round it" if len(found.trials) > 1 else "none"
    if ranked and not ranked.comes_first:
        yield from repair_answers(ranked.repair)


def _fault_line(fault: NamedFault, found: Explanation) -> str:
    text = " + ".join(f"{node} ({operator})" for node, operator in zip(fault.nodes, fault.operators, strict=True))
    if len({other.pattern.text for other in found.faults}) > 1:
        text += f": {fault.pattern.text}"
    return text if fault.confirmed or found.border or found.differences else f"{text}, judged in place and not cut out"


def _options(trial: Trial) -> str:
    return " ".join(f"{name}={value}" for name, value in trial.vendor_options.items())


def _cost(start: Trial, workaround: Trial) -> str:
    precision = (
        f"stays at {workaround.precision}"
        if workaround.precision is start.precision
        else f"runs at {workaround.precision}"
    )
    if start.offloaded is None or workaround.offloaded is None:
        if workaround.knob is Knob.HOST_ONLY:
            return f"{precision}, and nothing is offloaded"
        return (
            f"{precision}, with {workaround.offloaded:.0%} of the nodes offloaded"
            if workaround.offloaded
            else precision
        )
    if start.offloaded == workaround.offloaded:
        return (
            f"{precision}, and {workaround.offloaded:.0%} of the nodes stay offloaded"
            if workaround.offloaded
            else precision
        )
    return f"{precision}, and the offloaded share goes from {start.offloaded:.0%} to {workaround.offloaded:.0%}"


def _layer_table(found: Explanation) -> TextTable:
    """The layers at fault with the one before and after each, or else the noisiest."""
    layers = found.layers
    marked = [at for at, layer in enumerate(layers) if layer.suspect and layer.node in found.nodes]
    if found.blame is not Blame.SDK:
        shown = sorted(range(len(layers)), key=lambda at: -(layers[at].own or 0))[: _LAYERS_SHOWN // 2]
    else:
        near = {at + step for at in marked for step in ((-1, 0, 1) if len(marked) < 3 else (0,))}
        shown = sorted(at for at in near | {len(layers) - 1} if marked and 0 <= at < len(layers))
    rows = [_layer_row(layers[at]) for at in shown if layers[at].accumulated or found.blame is Blame.SDK]
    headings = ("layer", "operator", "core", "own", "accumulated", "own / budget")
    return TextTable(f"Error by layer, as a share of the signal ({len(rows)} of {len(layers)})", headings, rows, 3)


def _growth_table(found: Explanation) -> TextTable:
    """The last layer that agrees, the first that does not, those at which the difference grows most, and the last."""
    rows = found.differences
    first = next((at for at, row in enumerate(rows) if row.node in found.nodes), 0)
    peaks = list(itertools.accumulate((row.difference for row in rows), max))
    growing = [at for at in range(first + 1, len(rows)) if peaks[at] > peaks[at - 1] > 0]
    steepest = sorted(growing, key=lambda at: peaks[at - 1] / peaks[at])[: _LAYERS_SHOWN - 3]
    shown = sorted({max(first - 1, 0), first, *steepest, len(rows) - 1})
    cells = [[rows[at].node, rows[at].operator, f"{rows[at].difference:.2g}"] for at in shown]
    title = f"B against A by layer, as a share of the signal ({len(cells)} of {len(rows)})"
    return TextTable(title, ("layer", "operator", "difference"), cells, 2)


def _layer_row(layer: LayerError) -> list[str]:
    ratio = layer.own_ratio
    times = "-" if ratio is None else "beyond" if math.isinf(ratio) else f"{ratio:,.1f}" if ratio < 1e4 else ">10,000"
    return [layer.node, layer.operator, layer.core or "-", _share(layer.own), _share(layer.accumulated), times]


def _share(error: float | None) -> str:
    return "-" if error is None else "wrong" if math.isinf(error) else f"{error:.2%}"


def _trial_table(found: Explanation) -> TextTable:
    # A model that is lost passes on both sides, so A's status would say nothing.
    is_lost = found.headline == LOST
    with_a, unmended = found.a is not None and not is_lost, LOST if is_lost else "regressed"
    rows = [
        [
            "*" if found.best_trial and trial.changes == found.best_trial.changes else "",
            trial.knob,
            shorten(_options(trial), _WIDEST_OPTIONS),
            *([trial.status_a or "-"] if with_a else []),
            unmended if trial.status.passing and not trial.works_around else trial.status,
            "-" if trial.offloaded is None else f"{trial.offloaded:.0%}",
        ]
        for trial in found.trials
    ]
    sides = [side.base for side in (found.a if with_a else None, found.b) if side]
    headings = ["", "change", "options", *(["A", "B"] if len(set(sides)) < len(sides) else sides), "offloaded"]
    if not any(trial.offloaded for trial in found.trials):
        headings, rows = headings[:-1], [row[:-1] for row in rows]
    if any(trial.score is not None for trial in found.trials):
        headings.append("score on labels")
        rows = [[*row, _share(trial.score)] for row, trial in zip(rows, found.trials, strict=True)]
    return TextTable("Version by option", headings, rows, 5 if with_a else 4)


def print_bisection(out: Console, found: Bisection) -> None:
    b, timeline = found.variant.sides[-1], found.timeline
    if len(timeline.broken_in_one_of) > 1:
        first, *_, last = timeline.broken_in_one_of
        broken = f"broke in one of {first} to {last} (only the last could be judged); {timeline.last_good} is good"
    elif timeline.last_good:
        broken = f"broke in {timeline.first_bad}; {timeline.last_good} is the last good release"
    else:
        broken = f"already fails in {timeline.first_bad}, the first release judged"
    out.print(printable(f"{found.case} on {sdk_label(b)}: {broken}"), style="bold")
    if fixes := timeline.fixed_in_one_of:
        fixed = f"one of {fixes[0]} to {fixes[-1]}" if len(fixes) > 1 else fixes[0]
        out.print(printable(f"Fixed in {fixed}"), style="bold")
    stretches = [list(group) for _, group in itertools.groupby(timeline.releases, _result)]
    table = TextTable("Timeline", ("releases", "result", "why"), list(map(_stretch_row, stretches)), 3, wraps=True)
    print_table(out, table, len(stretches), "bisect.json")
    out.print()
    if any(release.status is None for release in timeline.releases):
        out.print("Note: a fault may come and go among the releases not run. --all runs every one.", style="dim")


def _stretch_row(stretch: list[Release]) -> list[str]:
    first, last = stretch[0], stretch[-1]
    span = first.version if first is last else f"{first.version} to {last.version}"
    return [span, _result(first), "" if first.mark is Mark.GOOD else first.reason]


def _result(release: Release) -> str:
    status = release.status
    if release.mark is Mark.BAD and status and not status.faulty and status is not Status.UNSUPPORTED:
        return "regressed"
    return "skipped" if release.mark is Mark.SKIPPED else status or "not run"


def runs_line(runs: int, where: object) -> str:
    return f"{counted(runs, 'run')} of B. Details: {where}"


def cost_regression(
    checker: Checker, variants: Sequence[Variant], case: Case, limits: CostLimits | None
) -> Oracle | None:
    """The one that a command should work on, if there is one. It says what it measured either way."""
    oracle = limits and choose_by_cost(checker, variants, case, limits)
    if not oracle:
        return None
    found = oracle.seen.costs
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
    screen, oracle = console(), found.oracle
    title = f"{oracle.case.name}: regressed ({'+'.join(oracle.seen.costs.worse)}) on {oracle.b.label}"
    _print_answers(screen, title, _cost_answers(found), ("Cause", "Workaround"))
    print_table(screen, _operator_table(found), _OPERATORS_SHOWN, "explain.json")
    _print_notes(screen, oracle.seen.costs.notes)
    bundle = command_line(
        "bundle", *(side.name for side in oracle.variant.sides), *arguments, "--out", "reproducer.zip"
    )
    print_lines(screen, [runs_line(oracle.runs, folder.path / file), f"Next: {bundle}"])


def _operator_table(found: CostExplanation) -> TextTable:
    rows = [
        [
            row.operator,
            str(len(row.nodes)),
            *map(row.figure.unit.text, (row.figure.a, row.figure.b)),
            f"{row.figure.ratio:.2f}",
        ]
        for row in found.location.by_operator
    ]
    return TextTable("Each operator's nodes, cut out together", ("operator", "nodes", "A", "B", "B / A"), rows)


def _cost_answers(found: CostExplanation) -> Iterator[tuple[str, str]]:
    yield "Cost", found.oracle.seen.costs.reason
    yield "Cause", found.location.cause
    if found.nodes:
        yield "Nodes", first_few([f"{node} ({operator})" for node, operator in found.nodes], _NODES_SHOWN)
        yield "", f"they account for about {min(found.location.share or 0, 1):.0%} of the rise"
    if found.passes:
        yield "Pass", f"{' + '.join(found.passes)}: turned off on both sides, B is no dearer than A"
    if workaround := found.workaround:
        yield "Workaround", " ".join(f"{name}={value}" for name, value in workaround.options.items())
        yield "", f"proved by measuring {workaround.toolchain.name}: {workaround.figure.text}"
    else:
        yield "Workaround", "none of the options tried wins it back"
