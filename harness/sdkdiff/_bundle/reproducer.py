"""The case that goes into a bundle: anonymised, and seen to fail all the same."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sdkdiff._bundle.anonymise import anonymised, new_names, renamed
from sdkdiff._bundle.consent import Consent, require_consent_for_values
from sdkdiff._bundle.disclosure import with_new_names
from sdkdiff._cases.case import Case, Tolerance
from sdkdiff._check.checked import Checked
from sdkdiff._check.checker import Checker
from sdkdiff._check.observation import Observation, observe, observe_outcomes
from sdkdiff._check.oracle import Oracle
from sdkdiff._core.errors import CaseError, UsageError
from sdkdiff._core.outcome import Outcome, Sample
from sdkdiff._core.search import apply_most
from sdkdiff._core.status import Worse
from sdkdiff._diagnose.trials import with_items
from sdkdiff._reduce.folder import with_expected
from sdkdiff._reduce.privacy import data_tensors, private_values
from sdkdiff._reduce.reduce import Reduction
from sdkdiff._reduce.values import with_made_up_values, with_stand_ins
from sdkdiff._toolchains.forms import why_only_whole
from sdkdiff._toolchains.recorded import is_recorded
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._worker.values import select


@dataclass(frozen=True)
class Reproducer:
    seen: Observation
    """What `compare` makes of it. Its stored outputs are A's if nothing else could vouch for the original."""
    names: Mapping[str, str]
    """From the user's names to the public ones. A name that had to stay maps to itself."""
    reduced: bool
    has_real_names: bool = False
    has_real_values: bool = False

    @property
    def case(self) -> Case:
        return self.seen.stepped.rollouts.given if self.seen.stepped else self.seen.case

    def expected(self, checker: Checker) -> Sequence[Sample]:
        """For each sample, or each step."""
        return self.seen.stepped.outputs(None) if self.seen.stepped else checker.reference.outputs(self.case)

    def outputs(self, side: Checked) -> Sequence[Sample]:
        return self.seen.stepped.outputs(side.toolchain) if self.seen.stepped else side.outcome.outputs

    @property
    def a(self) -> Checked | None:
        return self.seen.a

    @property
    def b(self) -> Checked:
        return self.seen.b


def make_reproducer(checker: Checker, oracle: Oracle, reduction: Reduction, consent: Consent) -> Reproducer:
    """Raises UsageError if that takes more than the user has agreed to."""
    maker = _Maker(checker, oracle, reduction)
    maker.drop_idle_settings()
    require_consent_for_values(maker.make_up_embedded_values(), reduction.stopped, consent)
    case, names = reduction.case, new_names(reduction.case.model)
    if not case.model.obstacle and (reproducer := maker.attempt(names)):
        return reproducer
    attached = "task, source model or .tflite file" if case.task or case.source_model or case.tflite else ""
    if not consent.names:
        raise UsageError(
            f"the fault does not show once the names of nodes and tensors are replaced{attached and ' and the '}"
            f"{attached}{attached and ' left out'}. If you may share those that it needs, add --keep-names."
        )
    return maker.with_fewest_names(names, keep_attachments=bool(attached))


class _Maker:
    def __init__(self, checker: Checker, oracle: Oracle, reduction: Reduction) -> None:
        self._checker, self._oracle = checker, oracle
        self._reduced = reduction.case is not oracle.case
        # Recorded outputs of A still belong to a case that was left whole.
        self._a = oracle.a if oracle.a and not (self._reduced and is_recorded(oracle.a)) else None
        self._b = oracle.b
        self._case = with_expected(_with_tolerances(reduction.case, checker), oracle.reference)
        if self._case.sequences and oracle.seen.stepped and not self._reduced:
            rollouts = oracle.seen.stepped.rollouts  # A bundle has no tokenizer, and nothing in it generates.
            self._case = dataclasses.replace(self._case, sequences=rollouts.forced)
        self._old_names = new_names(oracle.case.model)
        self._labels = reduction.case.labels if Worse.TASK in oracle.signature.worse else None
        self._private = [*reduction.private, *(["the labels"] if self._labels else [])]
        self._can_be_rerun = not any(side and is_recorded(side) for side in (self._a, oracle.b))

    def drop_idle_settings(self) -> None:
        """A build's tables hold the user's normalisation, tensors' names and free text, which few faults need."""
        sides = [side.spelt_out() for side in (self._a, self._b) if side]
        tables = {name for side in sides for name, option in side.profile.options.items() if option.type == "table"}
        items = [(name, item) for side in sides for name in sorted(tables) for item in with_items(side, name)]

        def without(side: Toolchain, some: list[tuple[str, str]]) -> Toolchain:
            names = {name for name, _ in some if name in side.typed}
            kept = {name: [item for item in with_items(side, name) if (name, item) not in some] for name in names}
            return side.with_options(kept)

        def drop(some: list[tuple[str, str]]) -> bool:
            a, b = self._a and without(self._a.spelt_out(), some), without(self._b.spelt_out(), some)
            if shows := self._oracle.ask(self._case, a=a, b=b, layerwise=True).shows:
                self._a, self._b = a, b
            return shows

        apply_most(list(dict.fromkeys(items)) if self._can_be_rerun else [], drop)

    def make_up_embedded_values(self) -> list[str]:
        """Returns what holds real values all the same."""
        if self._can_be_rerun and not (self._case.source_model or why_only_whole(self._oracle.b, self._case)):
            case, made_up = with_stand_ins(self._case, self._still_fails)
            self._case = with_expected(case, self._oracle.reference)
            # A function may use the name of one of the main graph's tensors.
            self._private = [name for name in self._private if name not in made_up or name in data_tensors(case)]
        return self._private

    def attempt(self, names: Mapping[str, str], *, keep_attachments: bool = False) -> Reproducer | None:
        case = anonymised(self._case, names, keep_attachments=keep_attachments)
        case = dataclasses.replace(case, labels=self._labels)
        seen = self._rerun(case, names) if self._can_be_rerun else self._rejudge(case, names)
        return Reproducer(seen, names, self._reduced, has_real_values=bool(self._private)) if seen else None

    def with_fewest_names(self, new: Mapping[str, str], *, keep_attachments: bool) -> Reproducer:
        best = self.attempt({name: name for name in new}, keep_attachments=keep_attachments)
        if best is None:
            raise UsageError("the fault does not show once the model's metadata is removed, so no bundle was made.")
        reproducers = [best]

        def rename(some: list[str]) -> bool:
            names = {**reproducers[-1].names, **{name: new[name] for name in some}}
            distinct = len(set(names.values())) == len(names)
            found = self.attempt(names, keep_attachments=keep_attachments) if distinct else None
            reproducers.extend(filter(None, [found]))
            return found is not None

        # An attachment refers to the model by its names.
        apply_most([] if keep_attachments else list(new), rename)
        return dataclasses.replace(reproducers[-1], has_real_names=True)

    def _still_fails(self, case: Case) -> bool:
        try:
            return self._oracle.ask(with_expected(case, self._oracle.reference), b=self._b, layerwise=True).shows
        except CaseError:
            return False

    def _rerun(self, case: Case, names: Mapping[str, str]) -> Observation | None:
        a, b = self._a and self._renamed(self._a, names), self._renamed(self._b, names)
        answer = self._oracle.ask(case, a=a, b=b, confirm=True, layerwise=True)
        if not answer.shows:
            return None
        # The vendor has only the stored outputs to judge by, and is also told how A does where it is no better.
        if self._oracle.a_is_reference or (a and not answer.a):
            seen = observe(self._checker, a, b, case)
            return seen if seen.fails else None
        return answer

    def _rejudge(self, case: Case, names: Mapping[str, str]) -> Observation | None:
        def outcome_on(toolchain: Toolchain) -> tuple[Toolchain, Outcome]:
            if not is_recorded(toolchain):
                return (public := self._renamed(toolchain, names)), self._oracle.run(public, case)
            outcome = self._oracle.run(toolchain, self._case)
            outputs = tuple(renamed(select(sample, names), names) for sample in outcome.outputs)
            return toolchain, dataclasses.replace(outcome, outputs=outputs, placement=renamed(outcome.placement, names))

        seen = observe_outcomes(self._checker, case, *map(outcome_on, filter(None, (self._a, self._oracle.b))))
        return seen if seen.has(self._oracle.signature) else None

    def _renamed(self, toolchain: Toolchain, names: Mapping[str, str]) -> Toolchain:
        return toolchain if is_recorded(toolchain) else with_new_names(toolchain, names, self._old_names)


def _with_tolerances(case: Case, checker: Checker) -> Case:
    """Limits given on the command line move into the case, so that a replay judges as this run did."""
    policy = checker.settings.policy
    given = {"*": Tolerance()} if policy.exact else policy.tolerances
    return dataclasses.replace(case, tolerances={**given, **case.tolerances}) if given else case


def make_cost_reproducer(oracle: Oracle, subgraph: Case | None, consent: Consent, *, made_up: bool) -> Reproducer:
    """The dearer subgraph or else the whole model, with made-up values or else real ones. Raises UsageError.

    A cost seldom hangs on values, and measuring takes long, so they are made up all at once and with no search.
    """
    parts, old_names = [*filter(None, [subgraph]), oracle.case], new_names(oracle.case.model)
    for real, part in itertools.product((False, True) if made_up else (True,), parts):
        case = dataclasses.replace(part, expected=(), source_model=None)
        if real:
            private = private_values(case, data_tensors(case))
        else:
            one_sample = dataclasses.replace(case, inputs=case.inputs[:1], calibration=())
            case, _ = with_stand_ins(with_made_up_values(one_sample), lambda candidate: True)
            private = [f"the encoding of {name}" for name in case.encodings]
        names = new_names(case.model)
        a, b = (with_new_names(side, names, old_names) for side in oracle.variant.sides)
        try:
            answer = oracle.ask(anonymised(with_expected(case, oracle.reference), names), a=a, b=b)
        except CaseError:
            continue
        if answer.shows:
            require_consent_for_values(private, "", consent)
            return Reproducer(answer, names, part is not oracle.case, has_real_values=bool(private))
    raise UsageError(
        f"B's {oracle.dearer.cost} is not clearly worse once the names are replaced, so no bundle was made."
    )
