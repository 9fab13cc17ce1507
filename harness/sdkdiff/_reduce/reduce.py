"""From a failing case to the smallest one that fails in the same way."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

from sdkdiff._cases.case import Case
from sdkdiff._check.checker import Checked, Checker
from sdkdiff._core.digest import digest
from sdkdiff._core.errors import UsageError
from sdkdiff._core.status import Status
from sdkdiff._reduce import attributes, constants, control_flow, nodes, samples, sizes, values
from sdkdiff._reduce.privacy import private_values
from sdkdiff._reduce.search import Budget, BudgetSpent, Failing, Search, stored_tensors
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._verdict.verdict import Verdict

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
    values.replace_values,
    values.round_encodings,
    attributes.simplify_operators,
    sizes.shrink_axes,
)

Progress = Callable[[int, Case], None]
"""Called after each check with the number of checks so far, and the best case."""


class NothingToReduce(UsageError):
    """B does not fail on the original, or does not fail every time."""


@dataclass(frozen=True)
class Reduction:
    case: Case
    """The original itself if nothing simpler failed in the same way."""
    checked: Checked
    """What B did with it."""
    checks: int
    """The compiles on B, with the replay of the original and the confirmation of the result."""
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


def reduce_case(
    checker: Checker,
    a: Toolchain | None,
    b: Toolchain,
    case: Case,
    *,
    max_checks: int = DEFAULT_CHECKS,
    seconds: float | None = None,
    progress: Progress | None = None,
    confirmed: Checked | None = None,
) -> Reduction:
    """`a` and `b` have their swept options pinned. `confirmed` is B's confirmed failure on `case`, if that is at hand.

    Raises NothingToReduce. Ctrl-C is not raised but returned, with the best case so far.
    """
    original = confirmed or replay(checker, b, case)
    spent = 0 if confirmed else original.runs
    unreduced = keep_whole(checker, a, case, original, spent)
    if not b.profile.takes_any_model:
        note = f"{b.profile.name} cannot run a model that sdkdiff makes, so the case cannot be reduced."
        return dataclasses.replace(unreduced, notes=(*unreduced.notes, note))

    def report(search: Search) -> None:
        if progress:
            progress(spent + search.checks, search.best)

    budget = Budget(max_checks - spent - _CHECKS_TO_CONFIRM, seconds)
    search = Search(checker, unreduced.a, Failing(case, original, stored_tensors(case)), budget, report)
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
    private = tuple(private_values(search.best, search.real))
    others = tuple(search.others)
    return Reduction(
        search.best, search.checked, spent + search.checks, unreduced.a, private, others, stopped, interrupted, notes
    )


def replay(checker: Checker, b: Toolchain, case: Case, first: Checked | None = None) -> Checked:
    """B's failure on the case, seen twice. `first` is an unconfirmed check at hand. Raises NothingToReduce."""
    checked = first or checker.check(b, case, confirm=False)
    _require_failure(case, checked)
    if not b.profile.takes_any_model:
        return checked
    runs = checked.runs
    for _ in range(max(checker.settings.repeat - 1, 1)):
        # The same outputs need no second verdict, which for a deep network would mean running all its pieces again.
        again, runs = checker.runner.run(b, case, fresh=True), runs + 1
        if again.failure or checked.outcome.failure or digest(again.outputs) != digest(checked.outcome.outputs):
            verdict = checker.judge.judge(case, again)
            if verdict.status is not checked.status and verdict.status is not Status.INCONCLUSIVE:
                reason = f"one run gave {checked.status} and the next {verdict.status}"
                _require_failure(case, Checked(b, again, Verdict(Status.FLAKY, reason)))
    return dataclasses.replace(checked, runs=runs)


def _require_failure(case: Case, checked: Checked) -> None:
    name, reason = checked.toolchain.label, checked.verdict.reason.rstrip(".")
    if checked.status is Status.FLAKY:
        raise NothingToReduce(f"{case.name} is flaky on {name}: {reason}. Only a failure that repeats can be reduced.")
    if checked.status is Status.BROKEN:
        raise NothingToReduce(f"{case.name} cannot be judged on {name}: {reason}.")
    if checked.status.passing:
        raise NothingToReduce(f"{case.name} does not fail on {name}: its status is {checked.status}.")


def keep_whole(checker: Checker, a: Toolchain | None, case: Case, failure: Checked, checks: int) -> Reduction:
    """The case as it is, in the form of a reduction."""
    notes: tuple[str, ...] = ()
    if a is not None and not a.profile.takes_any_model:
        a, notes = None, ("A cannot run other models, so only the reference vouches for the result.",)
    elif a is not None and not (status := checker.check(a, case, confirm=False, pieces=False).status).passing:
        a, notes = None, (f"A does not pass either ({status}), so only the reference vouches for the result.",)
    return Reduction(case, failure, checks, a, tuple(private_values(case, stored_tensors(case))), notes=notes)


def _run_passes(search: Search) -> None:
    nodes.cut_to_failed_piece(search)
    constants.make_static(search)
    nodes.isolate(search)
    for passes in (_GRAPH_PASSES, (*_TENSOR_PASSES, *_GRAPH_PASSES)):
        before = None
        while search.best is not before:
            before = search.best
            for simplify in passes:
                simplify(search)
