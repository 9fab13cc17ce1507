"""Running a stranger's bundle again. What the bundle names is data, and may be hostile."""

import contextlib
import re
from pathlib import Path

from sdkdiff._bundle.packing import Manifest, Side
from sdkdiff._cases.case import Case
from sdkdiff._check.checker import Checker
from sdkdiff._check.costs.limits import CostLimits
from sdkdiff._check.costs.measure import measure
from sdkdiff._check.observation import Observation, observe
from sdkdiff._check.signature import Signature
from sdkdiff._core.errors import UsageError
from sdkdiff._toolchains import catalogue
from sdkdiff._toolchains.options import HOST_OPTIONS, Option, OptionValue
from sdkdiff._toolchains.profile import Profile
from sdkdiff._toolchains.toolchain import Toolchain, parse_toolchain, split_assignments

# No path, and no unknown key=value for an SDK to interpret: some of those load libraries or write files.
_PLAIN_WORD = re.compile(r"\w[\w.-]*")
_WORD_OR_NUMBERS = re.compile(r"\w+|[\d\[\]., e-]+")
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")


def replayed(
    checker: Checker, manifest: Manifest, a: Toolchain | None, b: Toolchain, case: Case, *, confirm: bool = True
) -> Observation:
    """If the fault is a cost, that is measured against the bundle's own limit."""
    seen = observe(checker, a, b, case, confirm=confirm)
    if not (a and manifest.dearer and seen.ran_on_both):
        return seen
    limits = CostLimits(dict.fromkeys(manifest.dearer, manifest.cost_limit) if manifest.cost_limit else {})
    return seen.with_costs(measure(checker.runner, a, b, case, limits, costs=manifest.dearer))


def shows_fault(manifest: Manifest, seen: Observation) -> bool:
    """A bundle keeps the kind of an error but not all its words, so those are not compared."""
    return seen.has(Signature(manifest.b.status, manifest.kind, Signature.of(seen.case, seen.b).words, manifest.worse))


def own_toolchain(side: Side, path: Path, flag: str = "--on") -> Toolchain:
    """The toolchain that the bundle names, if it is a known release with harmless options. Raises UsageError."""
    base = side.toolchain.partition(":")[0]

    def refusal(why: str) -> UsageError:
        return UsageError(f"{path}: {why}. Choose the toolchain yourself, with {flag} TOOLCHAIN.")

    profile = _shipped_profile(base)
    if profile is None or not (profile.emulated or profile.install):
        raise refusal(f"it was made with {base!r}, which is not a release that sdkdiff can install")
    options, unsafe = _options(side, profile)
    if unsafe:
        raise refusal(
            f"it sets {', '.join(map(repr, unsafe))}, and replay takes no program, path or free text from one"
        )
    if not side.complete:
        raise refusal(f"it was made with {base!r} and its maker's own {', '.join(map(repr, side.withheld))}")
    return parse_toolchain(base).with_options(options)


def with_bundled_options(chosen: Toolchain, side: Side) -> tuple[Toolchain, list[str]]:
    """`chosen` with those harmless options of the bundle that it has and leaves open, and the names of the others."""
    options, left_out = _options(side, chosen.profile)
    if chosen.profile.open_options:
        typed = split_assignments(side.toolchain.partition(":")[2])
        unknown = [key for key in left_out if _PLAIN_WORD.fullmatch(key) and chosen.canonical_option(key) is None]
        options.update({key: str(typed[key]) for key in unknown if _NUMBER.fullmatch(typed[key])})
    taken = {key: value for key, value in options.items() if key not in chosen.pinned}
    return chosen.with_options(taken), [key for key in left_out if key not in {*chosen.pinned, *options}]


def _shipped_profile(base: str) -> Profile | None:
    """Looked up by name alone: parsing a toolchain's name can read the files that it mentions."""
    name, _, version = base.partition("@")
    if name in catalogue.names() and re.fullmatch(r"[0-9]+(\.[0-9]+)*|", version):
        with contextlib.suppress(UsageError):
            return catalogue.shipped_profile(name, version or None)
    return None


def _options(side: Side, profile: Profile) -> tuple[dict[str, OptionValue], list[str]]:
    """Those that are harmless and that the profile takes, and the names of the rest."""
    options, rest = {}, []
    for key, typed in split_assignments(side.toolchain.partition(":")[2]).items():
        declared = profile.options.get(key)
        with contextlib.suppress(UsageError):
            if declared and key not in HOST_OPTIONS and _is_harmless(declared, value := declared.parse(key, typed)):
                options[key] = value
        if key not in options:
            rest.append(key)
    return options, rest


def _is_harmless(declared: Option, value: OptionValue) -> bool:
    if declared.choices or declared.type in ("int", "float") or value == declared.default:
        return True
    if not isinstance(value, tuple):
        return declared.shown and str(value).isalnum()  # Such as a chip's name.
    pairs = (item.partition("=") for item in value)
    return all(
        key in declared.members and _WORD_OR_NUMBERS.fullmatch(text) if equals else _PLAIN_WORD.fullmatch(key)
        for key, equals, text in pairs
    )
