"""What the user has agreed to hand over, and the refusal when a bundle needs more."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from sdkdiff._bundle.audit import leaked_names, leaked_values, words_of
from sdkdiff._bundle.disclosure import private_words
from sdkdiff._cases.case import Case
from sdkdiff._core.errors import UsageError
from sdkdiff._diagnose.causes import first_few
from sdkdiff._toolchains.toolchain import Toolchain

_MOST_NAMES_LISTED = 6


@dataclass(frozen=True)
class Consent:
    """What may go into a bundle, should the fault need it. Also what did go in."""

    values: bool = False
    names: bool = False


def require_consent_for_whole(case: Case, b: Toolchain, consent: Consent) -> None:
    if not consent.values:
        why = "" if b.profile.takes_any_model else f" ({b.profile.name} cannot run a smaller model)"
        raise UsageError(
            f"a bundle that is not reduced{why} holds the whole of {case.name}, with your real weights and inputs. "
            "If you may share them, add --keep-values."
        )


def require_consent_for_values(private: Sequence[str], stopped: str, consent: Consent) -> None:
    """`stopped` says why reducing ended early, if it did."""
    if private and not consent.values:
        why = f"reducing stopped ({stopped}) with real values left" if stopped else ""
        raise UsageError(
            f"{why or 'the fault does not show with made-up values, so the bundle needs your real ones'} in "
            f"{first_few(private, _MOST_NAMES_LISTED)}. If you may share them, add --keep-values. "
            "`sdkdiff reduce` shows what would go in."
        )


def audit(
    files: Mapping[str, bytes], original: Case, toolchains: Iterable[Toolchain], kept: Collection[str], consent: Consent
) -> Consent:
    """What of the user's is in the bytes of `files`, but for the names in `kept`. Raises UsageError without consent."""
    values = leaked_values(original, files)
    if values and not consent.values:
        raise UsageError(
            f"the bundle would hold your real values of {first_few(values, _MOST_NAMES_LISTED)}, so none was written. "
            "If you may share them, add --keep-values."
        )
    words = words_of(original).union(*map(private_words, toolchains)).difference(kept)
    names = leaked_names(words, files)
    if names and not consent.names:
        raise UsageError(
            f"the bundle would hold these words of yours, which cannot be replaced: "
            f"{first_few(list(map(repr, names)), _MOST_NAMES_LISTED)}. If you may share them, add --keep-names."
        )
    return Consent(bool(values), bool(names))
