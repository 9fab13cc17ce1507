"""The case that goes into a bundle: anonymised, and seen to fail all the same."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

from sdkdiff._bundle.anonymise import anonymised, new_names, renamed
from sdkdiff._bundle.consent import Consent, require_consent_for_values
from sdkdiff._bundle.disclosure import with_new_names
from sdkdiff._bundle.stand_ins import with_stand_ins
from sdkdiff._cases.case import Case, Tolerance
from sdkdiff._check.checker import Checked, Checker
from sdkdiff._check.signature import Signature
from sdkdiff._core.errors import CaseError, UsageError
from sdkdiff._reduce.folder import with_expected
from sdkdiff._reduce.privacy import data_tensors
from sdkdiff._reduce.reduce import Reduction
from sdkdiff._reduce.subsets import apply_most
from sdkdiff._reduce.target import Target
from sdkdiff._toolchains.recorded import is_recorded
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._worker.values import select


@dataclass(frozen=True)
class Specimen:
    case: Case
    a: Checked | None
    b: Checked
    names: Mapping[str, str]
    """From the user's names to the public ones. A name that had to stay maps to itself."""
    has_real_names: bool = False
    has_real_values: bool = False


def make_specimen(checker: Checker, target: Target, reduction: Reduction, consent: Consent) -> Specimen:
    """Raises UsageError if that takes more than the user has agreed to."""
    maker = _Maker(checker, target, reduction)
    require_consent_for_values(maker.make_up_embedded_values(), reduction.stopped, consent)
    names = new_names(reduction.case.model)
    if specimen := maker.attempt(names):
        return specimen
    case = reduction.case
    attached = "task, source model or .tflite file" if case.task or case.source_model or case.tflite else ""
    if not consent.names:
        raise UsageError(
            f"the fault does not show once the names of nodes and tensors are replaced{attached and ' and the '}"
            f"{attached}{attached and ' left out'}. If you may share those that it needs, add --keep-names."
        )
    return maker.with_fewest_names(names, keep_attachments=bool(attached))


class _Maker:
    def __init__(self, checker: Checker, target: Target, reduction: Reduction) -> None:
        self._checker, self._reduction, self._b = checker, reduction, target.b
        # Recorded outputs of A still belong to a case that was left whole.
        self._a = target.a if target.a and (reduction.case is target.case or not is_recorded(target.a)) else None
        self._case = with_expected(_with_tolerances(reduction.case, checker), checker.reference)
        self._old_names = new_names(target.case.model)
        self._signature = Signature.of(reduction.case, reduction.checked)
        self._private = list(reduction.private)

    def make_up_embedded_values(self) -> list[str]:
        """Returns what holds real values all the same."""
        if self._b.profile.takes_any_model and not self._case.source_model:
            case, made_up = with_stand_ins(self._case, self._still_fails)
            self._case = with_expected(case, self._checker.reference)
            # A function may use the name of one of the main graph's tensors.
            self._private = [name for name in self._private if name not in made_up or name in data_tensors(case)]
        return self._private

    def _still_fails(self, case: Case) -> bool:
        try:
            self._checker.reference.outputs(case)
        except CaseError:
            return False
        if not self._signature.matches(Signature.of(case, self._checker.check(self._b, case, confirm=False))):
            return False
        return not self._reduction.a or self._checker.check(self._reduction.a, case, confirm=False).status.passing

    def attempt(self, names: Mapping[str, str], *, keep_attachments: bool = False) -> Specimen | None:
        case = anonymised(self._case, names, keep_attachments=keep_attachments)
        b = self._check(self._b, case, names)
        if not self._signature.matches(Signature.of(case, b)):
            return None
        a = self._check(self._a, case, names) if self._a else None
        if a and self._reduction.a and not a.status.passing:
            return None
        return Specimen(case, a, b, names, has_real_values=bool(self._private))

    def with_fewest_names(self, new: Mapping[str, str], *, keep_attachments: bool) -> Specimen:
        best = self.attempt({name: name for name in new}, keep_attachments=keep_attachments)
        if best is None:
            raise UsageError("the fault does not show once the model's metadata is removed, so no bundle was made.")
        specimens = [best]

        def rename(some: list[str]) -> bool:
            names = {**specimens[-1].names, **{name: new[name] for name in some}}
            distinct = len(set(names.values())) == len(names)
            found = self.attempt(names, keep_attachments=keep_attachments) if distinct else None
            specimens.extend(filter(None, [found]))
            return found is not None

        # An attachment refers to the model by its names.
        apply_most([] if keep_attachments else list(new), rename)
        return dataclasses.replace(specimens[-1], has_real_names=True)

    def _check(self, toolchain: Toolchain, case: Case, names: Mapping[str, str]) -> Checked:
        if not is_recorded(toolchain):
            return self._checker.check(with_new_names(toolchain, names, self._old_names), case)
        outcome = self._checker.runner.run(toolchain, self._case)
        outputs = tuple(renamed(select(sample, names), names) for sample in outcome.outputs)
        outcome = dataclasses.replace(outcome, outputs=outputs, placement=renamed(outcome.placement, names))
        return Checked(toolchain, outcome, self._checker.judge.judge(case, outcome))


def _with_tolerances(case: Case, checker: Checker) -> Case:
    """Limits given on the command line move into the case, so that a replay judges as this run did."""
    policy = checker.settings.policy
    given = {"*": Tolerance()} if policy.exact else policy.tolerances
    return dataclasses.replace(case, tolerances={**given, **case.tolerances}) if given else case
