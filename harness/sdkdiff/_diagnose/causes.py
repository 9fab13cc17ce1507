"""Putting what was found into a sentence."""

from collections.abc import Callable, Sequence

from sdkdiff._core.status import Status, Worse
from sdkdiff._diagnose.explanation import Blame, NamedFault, guilty_passes
from sdkdiff._diagnose.location import Border, Location
from sdkdiff._diagnose.patterns import Pattern
from sdkdiff._diagnose.trials import Trial

_PATTERNS_LISTED = 4
_BORDERS = {"input": "input conversion", "output": "output conversion", "inner": "hand-over between cores"}
_FAILURE_WORDS = {Status.MISMATCH: "wrong result from", Status.UNSUPPORTED: "no support for"}
_WORSE_WORDS = {
    Worse.VALUES: "a larger error than A's from",
    Worse.TASK: "a lower score, from a drift that starts in",
    Worse.OFFLOAD: "fallback to the host of",
}


def facts_removed(trials: Sequence[Trial], workaround: Trial | None, location: Location) -> tuple[str, ...]:
    """Moving nodes to the host changes many facts, so it singles one out only for a fault known to be on a border."""
    start = trials[0]
    if (
        not workaround
        or workaround.precision is not start.precision
        or (workaround.offloaded != start.offloaded and not location.border)
    ):
        return ()
    failing = [trial for trial in trials if trial.precision is start.precision and not trial.works_around]
    failing = [trial for trial in failing if trial.status is start.status]
    harmless = {*workaround.facts, *location.harmless_facts}
    return tuple(fact for fact in start.facts if fact not in harmless and all(fact in trial.facts for trial in failing))


def cause(
    blame: Blame,
    worse: Sequence[Worse],
    start: Trial,
    workaround: Trial | None,
    faults: Sequence[NamedFault],
    facts: Sequence[str],
    border: Border | None,
) -> str:
    groups = ", ".join(sorted({_in_words(fault.operators) for fault in faults})) or "the model as a whole"
    if blame is not Blame.SDK:
        return {
            Blame.MODEL: "the graph does not give the expected outputs on the CPU either",
            Blame.CALIBRATION: "ranges that do not suit the model",
            Blame.PRECISION: f"{start.precision} is too coarse for the model",
            Blame.NONE: f"a drift that starts in {groups}",
        }[blame]
    if passes := guilty_passes(start.toolchain, workaround):
        return f"optimiser pass{'es' * (len(passes) > 1)} {' and '.join(passes)}"
    words = _FAILURE_WORDS.get(start.status, f"{start.status} in")
    if worse:
        words = _WORSE_WORDS.get(worse[0], f"more {worse[0]} from")
    return _place(facts, border) or f"{words} {groups}"


def pattern(
    faults: Sequence[NamedFault], facts: Sequence[str], border: Border | None, of_whole: Callable[[], Pattern]
) -> str:
    first_with: dict[str, NamedFault] = {}
    for fault in faults:
        first_with.setdefault(fault.pattern.text, fault)
    if len(first_with) > 1:
        parts = [f"{' + '.join(fault.nodes)}: {text}" for text, fault in first_with.items()]
        text = "; ".join(parts[:_PATTERNS_LISTED]) + "; and more" * (len(parts) > _PATTERNS_LISTED)
    else:
        text = next(iter(first_with), None) or of_whole().text
    return f"{place}: {text}" if (place := _place(facts, border)) else text


def _place(facts: Sequence[str], border: Border | None) -> str:
    return " and ".join(facts) or _BORDERS.get(border or "", "")


def _in_words(operators: Sequence[str]) -> str:
    """Whether a fault needs the QuantizeLinear behind an operator as well varies from model to model."""
    main = [operator for operator in operators if operator not in ("QuantizeLinear", "DequantizeLinear")]
    return "quantised " * (0 < len(main) < len(operators)) + " + ".join(main or operators)


def first_few(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
