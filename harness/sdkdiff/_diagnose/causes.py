"""From what the searches found to whose fault it is, and the cause in a sentence."""

import dataclasses
from collections.abc import Callable, Sequence

from sdkdiff._check.oracle import Oracle
from sdkdiff._core.numerics import Precision
from sdkdiff._core.status import Status, Worse
from sdkdiff._diagnose.explanation import Blame, Border, Location, NamedFault, guilty_passes
from sdkdiff._diagnose.layers import LayerError
from sdkdiff._diagnose.patterns import Pattern
from sdkdiff._diagnose.trials import Knob, Trial
from sdkdiff._graph.qdq_groups import QUANTISERS

_NOISIEST_NAMED = 3
_PATTERNS_LISTED = 4
_BORDERS = {"input": "input conversion", "output": "output conversion", "inner": "hand-over between cores"}
_FAILURE_WORDS = {Status.MISMATCH: "wrong result from", Status.UNSUPPORTED: "no support for"}
_WORSE_WORDS = {
    Worse.VALUES: "a larger error than A's from",
    Worse.TASK: "a lower score, from a drift that starts in",
    Worse.OFFLOAD: "fallback to the host of",
}


def blame_without_a_fault(oracle: Oracle, trials: Sequence[Trial], *, may_run: bool) -> tuple[Blame, tuple[str, ...]]:
    """With the notes that go with it."""
    if any(trial.works_around and trial.knob is Knob.CALIBRATION for trial in trials):
        return Blame.CALIBRATION, ()
    calibrates = trials[0].precision.is_fixed_point and oracle.b.profile.takes_any_model and oracle.case.calibration
    if may_run and calibrates and oracle.ask(dataclasses.replace(oracle.case, calibration=())).gone:
        return Blame.CALIBRATION, (
            "It passes when calibrated on its own inputs: use calibration samples more like them.",
        )
    on_cpu = oracle.checker.settings.policy.reference or oracle.reference.toolchain
    return Blame.PRECISION if oracle.status_on(on_cpu).passing else Blame.MODEL, ()


def layers_to_widen(
    layers: Sequence[LayerError], start: Trial, best: Trial | None
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The nodes whose move to 16 bits was seen to get round it, or else a note on those to try first."""
    if best and best.knob is Knob.WIDEN:
        names = best.changes[start.toolchain.profile.diagnosis.widen_nodes]
        return tuple(layer.node for layer in layers if isinstance(names, tuple) and layer.tensor in names), ()
    listed = ", ".join(layer.node for layer in noisiest_first(layers)[:_NOISIEST_NAMED])
    if listed and start.precision is Precision.INT8:
        return (), (f"The layers that add most noise, and so the first to try at 16 bits: {listed}.",)
    return (), ()


def noisiest_first(layers: Sequence[LayerError]) -> list[LayerError]:
    return sorted((layer for layer in layers if layer.own), key=lambda layer: -(layer.own or 0))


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
        return f"optimiser pass{'es' if len(passes) > 1 else ''} {' and '.join(passes)}"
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
        text = "; ".join(parts[:_PATTERNS_LISTED]) + ("; and more" if len(parts) > _PATTERNS_LISTED else "")
    else:
        text = next(iter(first_with), None) or of_whole().text
    return f"{place}: {text}" if (place := _place(facts, border)) else text


def _place(facts: Sequence[str], border: Border | None) -> str:
    return " and ".join(facts) or _BORDERS.get(border or "", "")


def _in_words(operators: Sequence[str]) -> str:
    """Whether a fault needs the QuantizeLinear behind an operator as well varies from model to model."""
    main = [operator for operator in operators if operator not in QUANTISERS]
    return ("quantised " if 0 < len(main) < len(operators) else "") + " + ".join(main or operators)


def first_few(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
