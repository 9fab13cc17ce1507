"""The answer to "can I ship?": the verdict, the count of models behind it, and what the run did not check."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from sdkdiff._cases.case import MADE_UP_INPUTS
from sdkdiff._core.status import Status
from sdkdiff._report.costs import costs_not_measured
from sdkdiff._report.formats import counted, first_and_more
from sdkdiff._report.ratings import Rated, Rating
from sdkdiff._report.sides import Sides
from sdkdiff._runs.causes import Basis, Cause
from sdkdiff._runs.run import EXIT_UNJUDGED, Gap, Run, Step

_GAPS = {
    Gap.UNJUDGED: "could not be judged",
    Gap.FAILS_ON_BOTH: "failed on both sides",
    Gap.REFUSED: "met a refusal",
    Gap.NO_RIGHT_ANSWER: "had no right answer but A's",
    Gap.IDLE_ACCELERATOR: "ran next to nothing on the accelerator",
    Gap.INCONCLUSIVE: "gave an inconclusive result",
    Gap.SCORE_AT_CHANCE: "scored near what guessing gives",
    Gap.UNSETTLED_COST: "had a cost that could not be settled",
}
_NOT_COMPARED = (Rating.BLOCKING, Rating.NOT_COMPARED)


def conclusion(run: Run, models: Sequence[Rated], causes: Sequence[Cause]) -> str:
    """It never counts a model that was not compared among those that are no worse."""
    header, counts = run.header, Counter(model.rating for model in models)
    everything = counted(len(models), "model")
    if header.stopped:
        done = len(models) - sum(counts[rating] for rating in _NOT_COMPARED)
        so_far = f"{done:,} of {everything} compared, {counts[Rating.WORSE]:,} newly worse"
        return (
            f"{'Do not ship' if counts[Rating.WORSE] else 'Cannot tell'}. Stopped early, as {header.stopped}: {so_far}."
        )
    if header.only is not None:
        return f"Ran {everything} on {header.sides[header.only].label}; `sdkdiff merge` compares it with the others."
    paired = {step.before is not None for step in run.tested_steps} or {len(header.sides) > 1}
    compared = "compared" if True in paired else "checked"
    left_out = sum(counts[rating] for rating in _NOT_COMPARED)

    def share(count: int, one: str, several: str) -> str:
        return f"{count:,} of {everything} {one if count == 1 else several}"

    def bad(count: int) -> str:
        words = {True: ("is worse", "are worse"), False: ("fails", "fail")}
        return share(count, *(" or ".join(words[kind][at] for kind in sorted(paired)) for at in (0, 1)))

    if counts[Rating.WORSE]:
        besides = f", besides {counts[Rating.KNOWN]:,} with a known issue" * bool(counts[Rating.KNOWN])
        return f"Do not ship: {bad(counts[Rating.WORSE])}{besides}."
    if run.exit_code == EXIT_UNJUDGED:
        if run.nothing_ran and not run.unjudged:
            where = " in one of the matrices" * (len(header.variants) > 1)
            return f"Cannot tell: no model gave outputs{' on both sides' * (True in paired)}{where}."
        return f"Cannot tell: {share(left_out, 'was', 'were')} not {compared}."
    rest = f" {left_out:,} {'was' if left_out == 1 else 'were'} not {compared}." * bool(left_out)
    if header.shard[1] > 1:
        shard = f"shard {header.shard[0]}/{header.shard[1]}"
        return f"Nothing new in {shard}, which has {everything}; `sdkdiff merge` decides.{rest}"
    if issues := len({cause.title for cause in causes if cause.basis is Basis.KNOWN_ISSUE}):
        return f"Ship only if you accept {counted(issues, 'known issue')}: {bad(counts[Rating.KNOWN])}.{rest}"
    if left_out == len(models):
        return f"Cannot tell: no model was {compared}.{' Only --strict makes that exit 2.' * bool(run.uncompared)}"
    none = "none is worse" if True in paired else "none fails"
    if left_out:
        return f"OK to ship {len(models) - left_out:,} of {everything}: {none}.{rest}"
    return f"OK to ship: {everything} {compared}, and {none}."


def tallies(pairs: Sequence[Rated], sides: Sides) -> list[str]:
    """One line for each pair of toolchains."""
    by_side = defaultdict(list)
    for each in pairs:
        by_side[each.lead.run.side].append(each)
    return [
        f"{sides.pair(same[0].lead) or counted(len(same), 'model')}: {', '.join(text for _, text in tally(same))}"
        for _, same in sorted(by_side.items())
    ]


def tally(models: Sequence[Rated]) -> list[tuple[Rating, str]]:
    """Of models that all have two sides, or all have one."""
    counts = Counter(model.rating for model in models)

    def some(main: Rating, words: str, also: Rating | None = None, aside: str = "") -> tuple[Rating, str]:
        part = counts[also] if also else 0
        of_them = f"{part:,}" if counts[main] else "all" if part > 1 else ""
        return main, f"{counts[main] + part:,} {words}" + f" ({f'{of_them} {aside}'.strip()})" * bool(part and aside)

    if models[0].lead.before is None:
        return [
            some(Rating.IDENTICAL, "passed"),
            some(Rating.WORSE, "failed", Rating.KNOWN, "known"),
            some(Rating.NOT_COMPARED, "not checked", Rating.BLOCKING),
        ]
    return [
        some(Rating.IDENTICAL, "identical"),
        some(Rating.CHANGED, "changed but no worse", Rating.FIXED, "fixed"),
        some(Rating.WORSE, "worse", Rating.KNOWN, "known"),
        some(Rating.NOT_COMPARED, "not compared", Rating.BLOCKING),
    ]


def not_checked(run: Run, pairs: Sequence[Rated], sides: Sides) -> list[str]:
    """The models first, since they may be why the run fails."""
    return [*_gaps(pairs), *_hardware(run, sides), *_not_asked_for(run)]


def _gaps(pairs: Sequence[Rated]) -> Iterator[str]:
    steps: dict[Gap, list[Step]] = defaultdict(list)
    for each in sorted(pairs, key=lambda each: each.rating):
        if each.rating in _NOT_COMPARED and each.lead.gap:
            steps[each.lead.gap[0]].append(each.lead)
    for gap in filter(steps.__contains__, Gap):
        names, first = _names(steps[gap]), steps[gap][0]
        assert first.gap
        if len(names) == 1 and not first.run.known:
            yield f"{names[0]}: {first.gap[1]}"
        else:
            # What failed the run is worth its line even among many.
            why = f". {names[0]}: {first.not_judged}" * bool(first.not_judged)
            yield f"{counted(len(names), 'model')} {_GAPS[gap]}: {first_and_more(names)}{why}"
    reassuring = (each for each in pairs if each.rating > Rating.NOT_COMPARED)
    if noisy := _names(step for each in reassuring for step in each.steps if step.gap):
        yield f"Whether both sides are right, or only identical, on {first_and_more(noisy)}: add --strict."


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
    some = f" of {counted(unscored, 'model')}" * (unscored < len(run.cases))
    wanting = [*costs_not_measured(run), *[f"accuracy{some} (add --labels)"] * bool(unscored)]
    if wanting:
        text = "; ".join(wanting)
        yield f"{text[0].upper()}{text[1:]}."
    if run.header.format == 1:
        yield "Whether outputs are identical: a run folder of format 1 does not say, so they count as changed."


def _names(steps: Iterable[Step]) -> list[str]:
    return list(dict.fromkeys(step.case.name for step in steps))


def _listed(marks: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(marks[:-1]), marks[-1])))
