"""The answer to "can I ship?" in words: one for each model, the first line, the counts, and what was not checked."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

from sdkdiff._cases.case import MADE_UP_INPUTS, NOT_CHECKED
from sdkdiff._check.costs.records import Cost
from sdkdiff._check.settle import moved_nodes
from sdkdiff._core.status import Change, Status
from sdkdiff._core.textfiles import first_and_more
from sdkdiff._report.formats import Sides, counted
from sdkdiff._runs.causes import urgency
from sdkdiff._runs.decision import Decision, Rating, RunStep, case_names
from sdkdiff._runs.records import EvidenceGap
from sdkdiff._runs.run import Run, ShipAnswer

_WORDS = {
    Rating.WORSE: ("worse", "fails"),
    Rating.UNTOLD: ("not compared", "not checked"),
    Rating.WRONG: ("already wrong", "lost"),
    Rating.KNOWN_WORSE: ("worse (known)", "fails (known)"),
    Rating.KNOWN_UNTOLD: ("not compared (known)", "not checked (known)"),
    Rating.KNOWN_WRONG: ("already wrong (known)", "lost (known)"),
    Rating.FIXED: ("fixed", ""),
    Rating.CHANGED: ("changed", ""),
    Rating.IDENTICAL: ("identical", "passes"),
    Rating.APART: ("beyond both", "beyond it"),
}
"""In a pair, and for a toolchain that stands alone."""
_MOST_FALLBACKS = 4
_GAPS = {
    EvidenceGap.RESULT: "could not be judged",
    EvidenceGap.OFFLOAD: "ran next to nothing on the accelerator",
    EvidenceGap.PLACEMENT: "had their placement on one side only",
    EvidenceGap.LABELS: "had labels that could not have failed",
    EvidenceGap.COST: "had a cost that could not be settled",
    EvidenceGap.RECORDING: "may not be the builds that were recorded",
}


@dataclass(frozen=True, slots=True)
class Rated:
    """Some steps of one case, rated as the least reassuring of them."""

    lead: RunStep
    decision: Decision
    """The lead's."""
    decided: tuple[tuple[RunStep, Decision], ...]

    @property
    def rating(self) -> Rating:
        return self.decision.rating

    @property
    def word(self) -> str:
        return rating_word(self.rating, self.lead)


def rating_word(rating: Rating, step: RunStep) -> str:
    return _WORDS[rating][step.before is None]


def rated_models(run: Run) -> list[Rated]:
    """The least reassuring first, and among equals the one whose outputs moved furthest."""
    return sorted(_rated_by(run, lambda step: step.case.position), key=lambda each: _order(each.lead, each.decision))


def rated_pairs(run: Run) -> list[Rated]:
    """One for each model and pair of toolchains, or toolchain that stands alone."""
    return _rated_by(run, lambda step: (step.case.position, step.run.side))


def _rated_by(run: Run, key: Callable[[RunStep], Hashable]) -> list[Rated]:
    groups: dict[Hashable, list[tuple[RunStep, Decision]]] = defaultdict(list)
    for step, decision in run.decided:
        groups[key(step)].append((step, decision))
    return [Rated(*min(group, key=lambda item: _order(*item)), tuple(group)) for group in groups.values()]


def _order(step: RunStep, decision: Decision) -> tuple[object, ...]:
    return decision.rating, urgency(step) if step.trouble else (), 0 if step.trouble else -(step.difference.size or 0)


def conclusion(run: Run, models: Sequence[Rated]) -> str:
    """It never counts a model that was not compared among those that are no worse."""
    header, answer, counts = run.header, run.answer, Counter(model.rating for model in models)
    total = len(models) - counts[Rating.APART]
    everything = counted(total, "model")
    paired = {step.before is not None for step, _ in run.decided} or {len(header.sides) > 1}
    compared = "compared" if True in paired else "checked"

    def share(rating: Rating, in_a_pair: tuple[str, str], alone: tuple[str, str]) -> str:
        verbs = (in_a_pair if kind else alone for kind in sorted(paired))
        return (
            f"{counts[rating]:,} of {everything} {' or '.join(dict.fromkeys(it[counts[rating] != 1] for it in verbs))}"
        )

    worse = ("is worse", "are worse"), ("fails", "fail")
    untold = ("was not compared", "were not compared"), ("was not checked", "were not checked")
    wrong = ("is wrong on both sides", "are wrong on both sides"), ("is lost", "are lost")
    if header.stopped:
        done = total - counts[Rating.UNTOLD]
        so_far = f"{done:,} of {everything} compared, {counts[Rating.WORSE]:,} newly worse"
        return f"{answer.words}. Stopped early, as {header.stopped}: {so_far}."
    match answer:
        case ShipAnswer.AWAITS_MERGE if header.only is not None:
            ran = f"{counted(len(models), 'model')} on {header.sides[header.only].label}"
            return f"Ran {ran}; `sdkdiff merge` compares it with the others."
        case ShipAnswer.AWAITS_MERGE:
            shard = f"shard {header.shard[0]}/{header.shard[1]}"
            return f"Nothing new in {shard}, which has {counted(len(models), 'model')}; `sdkdiff merge` decides."
        case ShipAnswer.DO_NOT_SHIP:
            known = counts[Rating.KNOWN_WORSE]
            why = share(Rating.WORSE, *worse) + (f", besides {known:,} with a known issue" if known else "")
        case ShipAnswer.CANNOT_TELL if counts[Rating.UNTOLD]:
            why = share(Rating.UNTOLD, *untold)
        case ShipAnswer.CANNOT_TELL:
            gave_any = any(step.gave_outputs for step, _ in run.decided)
            why = "no model ran on the accelerator" if gave_any else "no model gave outputs"
            why += " on both sides" if True in paired and not gave_any else ""
            why += " in one of the matrices" if len(header.variants) > 1 else ""
        case ShipAnswer.ALREADY_WRONG:
            why = ("B is no worse, but " if True in paired else "") + share(Rating.WRONG, *wrong)
        case ShipAnswer.KNOWN_ISSUES:
            issues = {each.listing.reason for _, each in run.decided if each.rating.is_known and each.listing}
            kinds = {Rating.KNOWN_WORSE: worse, Rating.KNOWN_UNTOLD: untold, Rating.KNOWN_WRONG: wrong}
            shares = (share(rating, *verbs) for rating, verbs in kinds.items() if counts[rating])
            return f"{answer.words} {counted(len(issues), 'known issue')}: {', and '.join(shares)}."
        case ShipAnswer.OK if not total:
            why = "none is worse, though every case is a built-in one that is beyond both sides"
        case ShipAnswer.OK:
            why = f"{everything} {compared}, and {'none is worse' if True in paired else 'none fails'}"
    return f"{answer.words}: {why}."


def tallies(pairs: Sequence[Rated], sides: Sides) -> list[str]:
    """One line for each pair of toolchains."""
    by_side = defaultdict(list)
    for each in pairs:
        by_side[each.lead.run.side].append(each)
    lines = []
    for _, same in sorted(by_side.items()):
        who = sides.pair(same[0].lead) or counted(sum(each.rating is not Rating.APART for each in same), "model")
        lines.append(f"{who}: {', '.join(text for _, text in tally(same))}")
    return lines


def tally(models: Sequence[Rated]) -> list[tuple[Rating, str]]:
    """Of models that all have two sides, or all have one."""
    counts = Counter(model.rating for model in models)

    def some(main: Rating, words: str, also: Rating | None = None, aside: str = "known") -> tuple[Rating, str]:
        part = counts[also] if also else 0
        of_them = f"{part:,} " if counts[main] else "all " if part > 1 else ""
        return main, f"{counts[main] + part:,} {words}" + (f" ({of_them}{aside})" if part else "")

    alone = models[0].lead.before is None
    rows = [some(Rating.IDENTICAL, "passed" if alone else "identical")]
    if not alone:
        rows.append(some(Rating.CHANGED, "changed but no worse", Rating.FIXED, "fixed"))
    rows.append(some(Rating.WORSE, "failed" if alone else "worse", Rating.KNOWN_WORSE))
    if counts[Rating.WRONG] or counts[Rating.KNOWN_WRONG]:
        rows.append(some(Rating.WRONG, "lost" if alone else "already wrong", Rating.KNOWN_WRONG))
    return [*rows, some(Rating.UNTOLD, "not checked" if alone else "not compared", Rating.KNOWN_UNTOLD)]


def counted_apart(models: Sequence[Rated], sides: Sides) -> list[str]:
    """A line on the built-in cases that no side takes, if there are any."""
    apart = [model for model in models if model.rating is Rating.APART and not model.lead.awaits_merge]
    kinds = Counter(_why_apart(model.lead, model.decision) for model in apart)
    if not kinds:
        return []
    whom = "these toolchains" if len(sides.marks) > 1 else "this toolchain"
    ways = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())
    return [f"The corpus is wider than {whom}, so {counted(len(apart), 'case')} did not count: {ways}."]


def _why_apart(step: RunStep, decision: Decision) -> str:
    if step.run.status is Status.UNSUPPORTED:
        return "refused"
    if decision.gap:
        return "left to the host" if decision.gap is EvidenceGap.OFFLOAD else "with no verdict"
    return "beyond the precision" if step.run.status.passing else "failing alike"


def precisions(run: Run, sides: Sides) -> list[str]:
    """What each side really computed in, wherever the two differ, or one did not do as it was asked."""
    differing: dict[str, list[RunStep]] = defaultdict(list)
    for step, _ in run.decided:
        used = [side for side in step.sides if side.gave_outputs]
        if len({side.precision for side in used}) > 1 or any(side.setup.unasked_precision for side in used):
            words = (
                f"{sides.mark(side)} in {side.precision}{' (its own choice)' if side.setup.unasked_precision else ''}"
                for side in used
            )
            differing[", ".join(words)].append(step)
    return [
        f"Precision: {words}" + (f", for {first_and_more(names)}" if len(names) < len(run.cases) else "")
        for words, steps in differing.items()
        for names in [case_names(steps)]
    ]


def fallbacks(run: Run, sides: Sides) -> list[str]:
    """The nodes that left the accelerator, in the models that are no worse."""
    fallen: dict[str, list[str]] = defaultdict(list)
    worse = {step.case.position for step in run.troubles}
    for step, _ in run.decided:
        if step.before and step.case.position not in worse:
            was, now = step.before.placement, step.run.placement
            where = f" of {step.case.name}" if len(run.cases) > 1 else ""
            for node in (node for node in moved_nodes(was, now) if not now[node].offloaded):
                fallen[sides.mark(step.run)].append(f"{node} ({step.case.operators.get(node, 'constant')}){where}")
    return [
        f"Fell back to the host on {mark}: {first_and_more(list(dict.fromkeys(nodes)), _MOST_FALLBACKS)}."
        for mark, nodes in fallen.items()
    ]


def reproductions(run: Run, sides: Sides) -> list[str]:
    """How nearly the recorded release gives what the user's own run got."""
    found: dict[tuple[str, str], list[RunStep]] = defaultdict(list)
    for step in run.steps:
        if (proof := step.run.reproduction) and proof.holds:
            without = f" without {', '.join(proof.changed_by)}" if proof.changed_by else ""
            found[sides.mark(step.run) + without, proof.text].append(step)
    return [
        f"Recording: {who} gives what your own run got, {how}"
        + (f", for {first_and_more(names, 3)}." if len(names := case_names(steps)) < len(run.cases) else ".")
        for (who, how), steps in found.items()
    ]


def not_checked(run: Run, pairs: Sequence[Rated], sides: Sides) -> list[str]:
    """The models first, since they may be why the run fails."""
    return [*_gaps(pairs), *_recordings(run), *_layers(run), *_noted(run), *_hardware(run, sides), *_not_asked_for(run)]


def _gaps(pairs: Sequence[Rated]) -> Iterator[str]:
    untold: dict[EvidenceGap, list[Rated]] = defaultdict(list)
    for each in sorted(pairs, key=lambda each: each.rating):
        if each.decision.gap and each.rating is not Rating.APART:
            untold[each.decision.gap].append(each)
    for gap in filter(untold.__contains__, EvidenceGap):
        names, first = case_names(each.lead for each in untold[gap]), untold[gap][0]
        example = f"{names[0]}: {first.decision.reason}"
        yield example if len(names) == 1 else f"{counted(len(names), 'model')} {_GAPS[gap]}. {example}"
    vouched = (each.lead for each in pairs if each.lead.difference.settled_by_a and each.rating is not Rating.APART)
    if names := case_names(vouched):
        yield f"Whether A itself is right, on {first_and_more(names)}: nothing but A has an answer (add --outputs)."


def _recordings(run: Run) -> Iterator[str]:
    lines: dict[str, list[str]] = defaultdict(list)
    for case in run.cases:
        if case.is_reproduced:
            for what in case.not_replayed:
                lines[f"Not replayed, for {{}}: {what}."].append(case.name)
        elif case.unproved and not case.not_replayed and not any(each.reproduction for each in case.runs):
            lines[f"Whether it is the build that you ship, for {{}}: {case.unproved}."].append(case.name)
    return (line.replace("{}", first_and_more(names), 1) for line, names in lines.items())


def _layers(run: Run) -> Iterator[str]:
    """Where the outputs cannot show a small fault, and the layer-wise comparison could not look for one."""
    why: dict[str, str] = {}
    for step in run.steps:
        layers = step.run.layers
        if layers and step.change is Change.DRIFTED and (layers.obstacle or layers.not_run):
            unrun = f"{len(layers.not_run):,} of {counted(len(layers.nodes), 'node')} could not be run alone"
            why.setdefault(step.case.name, layers.obstacle or unrun)
    if why:
        name, reason = next(iter(why.items()))
        more = f" ({name})" if len(why) > 1 else ""
        yield f"Small faults in single layers of {first_and_more(list(why))}: {reason}{more}."


def _noted(run: Run) -> Iterator[str]:
    names: dict[str, list[str]] = defaultdict(list)
    for case in run.cases:
        for note in (note for note in case.notes if note.startswith(NOT_CHECKED)):
            names[note.removeprefix(NOT_CHECKED)].append(case.name)
    return (f"{first_and_more(cases)}: {text}" for text, cases in names.items())


def _hardware(run: Run, sides: Sides) -> Iterator[str]:
    marked = list(zip(sides.marks, run.header.sides, strict=True))
    if emulated := [mark for mark, side in marked if side.emulated]:
        verb = "are" if len(emulated) > 1 else "is"
        yield f"The vendor's SDK: {_listed(emulated)} {verb} emulated, from documented behaviour and reported faults."
    for caveat in dict.fromkeys(side.caveat for _, side in marked if side.caveat and not side.emulated):
        yield f"{_listed([mark for mark, side in marked if side.caveat == caveat])}: {caveat}"


def _not_asked_for(run: Run) -> Iterator[str]:
    if made_up := [case.name for case in run.cases if MADE_UP_INPUTS in case.notes]:
        yield f"Real inputs: {first_and_more(made_up)} ran on seeded random ones (add --inputs)."
    if not any(step.before for step in run.steps):
        return
    # One that never ran, or that is broken, may well have labels.
    ran = (case for case in run.cases if case.digest and any(each.status is not Status.BROKEN for each in case.runs))
    unscored = sum(not case.metric for case in ran)
    some = f" of {counted(unscored, 'model')}" if unscored < len(run.cases) else ""
    wanting = [*_costs_not_measured(run), *([f"accuracy{some} (add --labels)"] if unscored else [])]
    if wanting:
        text = "; ".join(wanting)
        yield f"{text[0].upper()}{text[1:]}."
    if run.header.format == 1:
        yield "Whether outputs are identical: a run folder of format 1 does not say, so they count as changed."


def _listed(marks: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(marks[:-1]), marks[-1])))


def _costs_not_measured(run: Run) -> list[str]:
    if run.header.cost_limits is None:
        return ["latency, memory, compile time and size (add --measure)"]
    measured = {figure.cost for step in run.steps for figure in step.costs.figures}
    missing = [cost.replace("-", " ") for cost in Cost if cost not in measured]
    return [f"{', '.join(missing)} (no figure from both sides)"] if missing else []
