"""The case that goes into a bundle: anonymised, and seen to fail all the same."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

from sdkdiff._bundle.anonymise import anonymised, new_names, renamed
from sdkdiff._bundle.disclosure import with_new_names
from sdkdiff._cases.case import Case, Tolerance
from sdkdiff._check.checker import Checked, Checker
from sdkdiff._core.errors import UsageError
from sdkdiff._reduce.folder import with_expected
from sdkdiff._reduce.reduce import Reduction
from sdkdiff._reduce.sameness import Signature
from sdkdiff._reduce.subsets import apply_most
from sdkdiff._reduce.target import Target
from sdkdiff._toolchains.recorded import is_recorded
from sdkdiff._toolchains.toolchain import Toolchain

_MOST_NAMES_LISTED = 6


@dataclass(frozen=True)
class Consent:
    """What the user has agreed to hand over, should the fault need it."""

    values: bool = False
    names: bool = False


@dataclass(frozen=True)
class Specimen:
    case: Case
    a: Checked | None
    b: Checked
    names: Mapping[str, str]
    """From the user's names to the public ones. A name that had to stay maps to itself."""
    has_real_names: bool = False


def require_consent_for_whole(case: Case, b: Toolchain, consent: Consent) -> None:
    if not consent.values:
        why = "" if b.profile.takes_any_model else f" ({b.profile.name} cannot run a smaller model)"
        raise UsageError(
            f"a bundle that is not reduced{why} holds the whole of {case.name}, with your real weights and inputs. "
            "If you may share them, add --keep-values."
        )


def make_specimen(checker: Checker, target: Target, reduction: Reduction, consent: Consent) -> Specimen:
    """Raises UsageError if that takes more than the user has agreed to."""
    if reduction.private and not consent.values:
        why = f"reducing stopped ({reduction.stopped}) with real values left" if reduction.stopped else ""
        raise UsageError(
            f"{why or 'the fault does not show with made-up values, so the bundle needs your real ones'} in "
            f"{_listed(reduction.private)}. If you may share them, add --keep-values. "
            "`sdkdiff reduce` shows what would go in."
        )
    maker = _Maker(checker, target, reduction)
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

    def attempt(self, names: Mapping[str, str], *, keep_attachments: bool = False) -> Specimen | None:
        case = anonymised(self._case, names, keep_attachments=keep_attachments)
        b = self._check(self._b, case, names)
        if not self._signature.matches(Signature.of(case, b)):
            return None
        a = self._check(self._a, case, names) if self._a else None
        if a and self._reduction.a and not a.status.passing:
            return None
        return Specimen(case, a, b, names)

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
        outputs = tuple(
            {names[name]: array for name, array in sample.items() if name in names} for sample in outcome.outputs
        )
        outcome = dataclasses.replace(outcome, outputs=outputs, placement=renamed(outcome.placement, names))
        return Checked(toolchain, outcome, self._checker.judge.judge(case, outcome))


def _with_tolerances(case: Case, checker: Checker) -> Case:
    """Limits given on the command line move into the case, so that a replay judges as this run did."""
    policy = checker.settings.policy
    given = {"*": Tolerance()} if policy.exact else policy.tolerances
    return dataclasses.replace(case, tolerances={**given, **case.tolerances}) if given else case


def _listed(names: tuple[str, ...]) -> str:
    more = len(names) - _MOST_NAMES_LISTED
    return ", ".join(names[:_MOST_NAMES_LISTED]) + (f" and {more} more" if more > 0 else "")
