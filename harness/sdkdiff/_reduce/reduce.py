"""From a failing case to the smallest one that fails in the same way."""

import dataclasses
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sdkdiff._cases.case import Case
from sdkdiff._check.checked import Checked
from sdkdiff._check.checker import Checker
from sdkdiff._check.observation import Observation
from sdkdiff._check.oracle import Oracle, choose_variant
from sdkdiff._core.errors import UsageError
from sdkdiff._core.status import Status, Worse
from sdkdiff._reduce import attributes, constants, control_flow, nodes, samples, sizes, values
from sdkdiff._reduce.privacy import private_values
from sdkdiff._reduce.search import BudgetSpent, Failing, OnCheck, Search, stored_tensors
from sdkdiff._reduce.steps import StepSearch
from sdkdiff._toolchains.forms import why_only_whole
from sdkdiff._toolchains.sweeps import variants_matching
from sdkdiff._toolchains.toolchain import Toolchain

DEFAULT_CHECKS = 400
_CHECKS_TO_CONFIRM = 2

_Pass = Callable[[Search], None]
_GRAPH_PASSES: tuple[_Pass, ...] = (
    nodes.drop_outputs,
    nodes.cut_nodes,
    control_flow.open_subgraphs,
    constants.fold_constants,
    nodes.bypass_nodes,
)
# Values come before sizes: a fault that any big tensor shows may need luck to show in a tiny one that is made up anew.
_TENSOR_PASSES: tuple[_Pass, ...] = (
    samples.keep_one_sample,
    samples.drop_encodings,
    constants.fix_symbolic_axes,
    values.round_scales,
    values.replace_values,
    values.round_encodings,
)
_ONNX_PASSES: tuple[_Pass, ...] = (attributes.simplify_operators, sizes.shrink_axes)


class NothingToReduce(UsageError):
    """B does not fail on the original, or does not fail every time."""


@dataclass(frozen=True)
class Reduction:
    case: Case
    """The original itself if nothing simpler failed in the same way."""
    checked: Checked
    """What B did with it."""
    checks: int
    """The compiles on B, with those of the original and the confirmation of the result."""
    a: Toolchain | None
    """The toolchain that passes on the result. None if there was none, or it could not be asked."""
    private: tuple[str, ...]
    """What still holds the original's values."""
    others: tuple[Failing, ...] = ()
    """Different failures met on the way. They are neither reduced nor confirmed."""
    stopped: str = ""
    """Why it ended before the passes had run dry, if it did."""
    interrupted: bool = False
    """By Ctrl-C, which the caller must now act on."""
    notes: tuple[str, ...] = ()
    reason: str = ""
    """How it fails, in a line."""


def reduce_case(
    oracle: Oracle,
    *,
    max_checks: int = DEFAULT_CHECKS,
    seconds: float | None = None,
    progress: OnCheck = lambda checks, best: None,
) -> Reduction:
    """The oracle's runs so far count towards `max_checks`.

    Raises NothingToReduce. Ctrl-C is not raised but returned, with the best case so far.
    """
    require_failure(oracle.seen)
    case, unreduced = oracle.case, keep_whole(oracle)
    if case.sequences and not oracle.seen.is_about_a_score:
        return _fewest_steps(oracle, unreduced, max_checks, seconds)
    if obstacle := why_only_whole(oracle.b, case):
        return dataclasses.replace(unreduced, notes=(*unreduced.notes, f"The case cannot be reduced: {obstacle}."))
    if (oracle.signature.worse or oracle.a_is_reference) and not oracle.control:
        note = "The failure shows only beside A, which cannot run a model that sdkdiff makes. So it cannot be reduced."
        return dataclasses.replace(unreduced, notes=(note,))
    search = Search(oracle, max_checks - _CHECKS_TO_CONFIRM, seconds, progress)
    stopped, interrupted = "", False
    try:
        try:
            _run_passes(search)
        except BudgetSpent as reason:
            stopped = str(reason)
        search.confirm()
    except KeyboardInterrupt:
        stopped, interrupted = "it was interrupted", True
    notes = unreduced.notes
    if search.best is case and not stopped and (case.expected or case.source_model or case.task):
        notes += (
            "No simpler case fails. Those are judged against the reference's outputs, "
            "and not by this case's stored outputs, source model or task.",
        )
    if search.best is not case and not search.best.labels and Worse.TASK in oracle.signature.worse:
        notes += ("A smaller model has no labels, so the result is one in which B's error is larger than A's.",)
    best, private = search.steps[-1], tuple(private_values(search.best, search.real))
    found = (best.case, best.checked, oracle.runs, unreduced.a, private, tuple(search.others))
    return Reduction(*found, stopped, interrupted, notes, best.reason)


def _fewest_steps(oracle: Oracle, unreduced: Reduction, max_checks: int, seconds: float | None) -> Reduction:
    deadline = time.monotonic() + (seconds or math.inf)

    def may_ask() -> None:
        if oracle.runs >= max_checks or time.monotonic() > deadline:
            raise BudgetSpent("the checks were used up" if oracle.runs >= max_checks else "the time was up")

    search, stopped, interrupted = StepSearch(oracle, may_ask), "", False
    try:
        search.run()
    except BudgetSpent as reason:
        stopped = str(reason)
    except KeyboardInterrupt:
        stopped, interrupted = "it was interrupted", True
    case, best = search.case, search.best
    private = tuple(private_values(case, () if search.is_made_up else stored_tensors(case)))
    notes = (*unreduced.notes, "It shows only once the state is fed back, so the model stays whole.")
    return Reduction(case, best.b, oracle.runs, unreduced.a, private, (), stopped, interrupted, notes, best.reason)


def require_failure(seen: Observation) -> None:
    """Raises NothingToReduce."""
    name, status, label, reason = seen.case.name, seen.b.status, seen.b.toolchain.label, seen.reason.rstrip(".")
    if status is Status.FLAKY:
        raise NothingToReduce(f"{name} is flaky on {label}: {reason}. Only a failure that repeats can be reduced.")
    if status is Status.BROKEN and not seen.regressed:
        raise NothingToReduce(f"{name} cannot be judged on {label}: {reason}.")
    if status.passing and not seen.regressed:
        raise NothingToReduce(f"{name} does not fail on {label}: its status is {status}.")


def keep_whole(oracle: Oracle) -> Reduction:
    """The case as it is, in the form of a reduction."""
    case, a, notes = oracle.case, oracle.failure.a, []
    if a and not a.toolchain.profile.takes_any_model:
        notes.append("A cannot run other models, so only the reference vouches for the result.")
    elif a and not a.status.passing:
        notes.append(f"A does not pass either ({a.status}), so only the reference vouches for the result.")
    passing = None if notes else oracle.a
    if oracle.a_is_reference:
        notes.append("Nothing else can vouch for B, so A served as the reference: the stored outputs are A's.")
    private = tuple(private_values(case, stored_tensors(case)))
    return Reduction(
        case, oracle.failure.b, oracle.runs, passing, private, notes=tuple(notes), reason=oracle.failure.reason
    )


def _run_passes(search: Search) -> None:
    samples.keep_few_samples(search)
    nodes.cut_to_named_nodes(search)
    constants.make_static(search)
    nodes.isolate(search)
    of_its_form = _ONNX_PASSES if search.best.has_onnx else ()
    for passes in (_GRAPH_PASSES, (*_TENSOR_PASSES, *of_its_form, *_GRAPH_PASSES)):
        before = None
        while search.best is not before:
            before = search.best
            for simplify in passes:
                simplify(search)


def find_target(checker: Checker, toolchains: Sequence[Toolchain], case: Case, variant: str | None) -> Oracle:
    """The failure that a command is to work on: which variant shows it, and that it repeats. Raises NothingToReduce."""
    variants = variants_matching(toolchains, variant, case.options)
    oracle = choose_variant(checker, variants, case)
    seen = oracle.seen
    if not seen.fails and seen.b.verdict.lost:
        raise NothingToReduce(
            f"{case.name}: {seen.reason}. That is within what a correct toolchain may do, so there is no fault to "
            "reduce. `sdkdiff explain` says why."
        )
    if not seen.fails and seen.b.status.passing:
        swept = f" in any of {len(variants)} variants" if len(variants) > 1 else ""
        raise NothingToReduce(
            f"{case.name} does not fail on {toolchains[-1].label}{swept}. There is nothing to reduce."
        )
    if not seen.fails and seen.b.status is Status.UNSUPPORTED:
        label, reason = seen.b.toolchain.label, seen.reason.rstrip(".")
        raise NothingToReduce(f"{case.name} is unsupported on {label}, which is no fault: {reason}.")
    require_failure(seen)
    return oracle
