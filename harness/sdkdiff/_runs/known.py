"""The known-issues file: failures that are expected, so that only new trouble fails a run."""

import dataclasses
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from pydantic import Field

from sdkdiff._check.failure import COLLAPSED
from sdkdiff._core.errors import UsageError, suggest
from sdkdiff._core.paths import data_dir
from sdkdiff._core.status import Status, Worse
from sdkdiff._core.textfiles import Schema, check_format, read_toml, validate
from sdkdiff._runs.plan import Plan, Slot
from sdkdiff._runs.records import CaseRecord, EvidenceGap, Listing, RunRecord
from sdkdiff._toolchains import catalogue
from sdkdiff._toolchains.option_sets import spellings
from sdkdiff._toolchains.toolchain import Toolchain, releases_of, split_assignments
from sdkdiff._verdict.verdict import Symptom

KNOWN_FORMAT = 1
_ANY = ("", "*")


class Issue(Schema):
    case: str | tuple[str, ...]
    toolchain: str = "*"
    variant: str = ""
    status: str | tuple[str, ...] = ()
    when: str | tuple[str, ...] = ()
    """Facts that the toolchain reports about a run, of which one must hold."""
    worse: str | tuple[str, ...] = ()
    symptom: str | tuple[str, ...] = ()
    outputs: str | tuple[str, ...] = ()
    nodes: str | tuple[str, ...] = ()
    lost: str | tuple[str, ...] = ()
    unchecked: str | tuple[str, ...] = ()
    size: float | None = Field(default=None, ge=0)
    samples: int | None = Field(default=None, ge=0)
    nans: int | None = Field(default=None, ge=0)
    reason: str = ""
    workaround: str = ""
    """Options under which the case passes. It is for people to read, and changes no verdict."""
    link: str = ""


class KnownFile(Schema):
    format: int = KNOWN_FORMAT
    include_builtin: bool = False
    issue: tuple[Issue, ...] = ()


@dataclass(frozen=True)
class _KnownEntry:
    place: str
    issue: Issue
    builtin: bool
    family: str
    versions: SpecifierSet | None
    options: Mapping[str, str]
    listing: Listing

    def names(self, typed: Toolchain) -> bool:
        named = any(fnmatchcase(name, self.family) for name in (typed.profile.name, typed.base))
        in_range = self.versions is None or (
            catalogue.parse_version(typed.version) is not None
            and self.versions.contains(typed.version, prereleases=True)
        )
        return (named and in_range) or self.issue.toolchain.strip() == typed.name

    def applies_to(self, slot: Slot) -> bool:
        # A swept option that this side lacks belongs to another side of the same variant.
        swept = _assignments(slot.variant)
        for key, value in _assignments(self.issue.variant).items():
            has_it = slot.swept.canonical_option(key) or key in slot.swept.options
            if not (_has_value(slot.swept, key, value) if has_it else key in swept and value in ("*", swept[key])):
                return False
        if self.issue.toolchain.strip() == slot.typed.name:
            return True
        return self.names(slot.typed) and all(_has_value(slot.swept, *option) for option in self.options.items())

    def expects_failure_of(self, typed: Toolchain) -> bool:
        """A pass under options that the entry does not mention may be a workaround, and is no sign of a fix."""
        mentioned = {typed.canonical_option(key) or key for key in (*self.options, *_assignments(self.issue.variant))}
        required = {name for name, option in typed.profile.options.items() if option.required} | {"precision"}
        return self.issue.toolchain.strip() == typed.name or typed.pinned.keys() <= mentioned | required


class KnownIssues:
    def __init__(self, path: Path | None = None) -> None:
        """The user's file stands in for the built-in list, unless it says `include_builtin = true`."""
        self._by_name: dict[str, list[_KnownEntry]] = defaultdict(list)
        self._by_glob: list[tuple[str, _KnownEntry]] = []
        own = read_known_file(path) if path else KnownFile(include_builtin=True)
        entries = list(_entries(own, path, builtin=False)) if path else []
        self._own = list(entries)
        if own.include_builtin:
            entries += _entries(read_known_file(builtin_path()), builtin_path(), builtin=True)
        for entry in entries:
            for pattern in _as_tuple(entry.issue.case):
                self._by_name[pattern].append(entry)
                if re.search(r"[*?[]", pattern):
                    self._by_glob.append((pattern, entry))

    def check_options(self, plan: Plan) -> None:
        """Refuses a misspelt option or value in an entry for one of the plan's toolchains."""
        for entry, group in itertools.product(self._own, plan.groups):
            for typed in filter(entry.names, group.toolchains):
                try:
                    _check_spelling(entry.options, [typed], anywhere=entry.family == "*")
                    _check_spelling(_assignments(entry.issue.variant), group.toolchains, anywhere=True)
                except UsageError as error:
                    raise UsageError(f"{entry.place}: {error}") from error

    def applied_to(self, case: CaseRecord, plan: Plan) -> CaseRecord:
        globbed = [(pattern, entry) for pattern, entry in self._by_glob if fnmatchcase(case.name, pattern)]
        entries = [(case.name, entry) for entry in self._by_name.get(case.name, ())] + globbed
        entries = [(pattern, entry) for pattern, entry in entries if case.builtin or not entry.builtin]
        if not entries:
            return case
        runs = [
            dataclasses.replace(run, listings=tuple(_listings(entries, run, slot)))
            for run, slot in zip(case.runs, plan.for_case(case.options).slots, strict=True)
        ]
        return dataclasses.replace(case, runs=tuple(runs))


def _listings(entries: Sequence[tuple[str, _KnownEntry]], run: RunRecord, slot: Slot) -> Iterator[Listing]:
    for pattern, entry in entries:
        facts = _as_tuple(entry.issue.when)
        if (not facts or not set(facts).isdisjoint(run.facts)) and entry.applies_to(slot):
            # An entry that depends on A says nothing when B is compared with another.
            expects = not (entry.issue.worse or entry.issue.unchecked) and entry.expects_failure_of(slot.typed)
            yield dataclasses.replace(entry.listing, entry=f"{entry.listing.entry} {pattern}", expects_failure=expects)


def _check_spelling(options: Mapping[str, str], toolchains: Sequence[Toolchain], *, anywhere: bool) -> None:
    """One file can serve several runs, so an option may be that of another release or, with `anywhere`, another SDK."""
    for key, value in options.items():
        owners = [(side, name) for side in toolchains if (name := side.canonical_option(key))]
        for side, name in owners[:1] if value != "*" else ():
            side.profile.options[name].parse(name, value)
        if owners or any(side.profile.open_options for side in toolchains):
            continue
        profiles = [profile for side in toolchains for profile in (side.profile, *releases_of(side.name).values())]
        profiles += [catalogue.shipped_profile(name, None) for name in catalogue.names() if anywhere]
        valid = [spelling for profile in profiles for spelling in spellings(profile)]
        if key.casefold() not in valid:
            raise UsageError(f"{key!r} is not an option of {toolchains[-1].base}. {suggest(key, valid)}")


def builtin_path() -> Path:
    return data_dir("cases") / "known-issues.toml"


def read_known_file(path: Path) -> KnownFile:
    if not path.is_file():
        nearby = map(str, sorted(path.parent.glob("*.toml")))
        raise UsageError(f"{path}: no such known-issues file. {suggest(str(path), nearby)}")
    table = read_toml(path)
    check_format(path, table.get("format", KNOWN_FORMAT), KNOWN_FORMAT)
    return validate(KnownFile, table, path)


def _entries(file: KnownFile, path: Path, *, builtin: bool) -> Iterator[_KnownEntry]:
    for number, issue in enumerate(file.issue, 1):
        try:
            base, _, options = issue.toolchain.partition(":")
            family, versions = family_and_range(base.strip() or "*")
            _assignments(issue.variant)
            listing = _listing(f"{path.name} {number}", issue)
            yield _KnownEntry(
                f"{path}: issue {number}", issue, builtin, family, versions, _assignments(options), listing
            )
        except UsageError as error:
            raise UsageError(f"{path}: issue {number}: {error}") from error


def family_and_range(base: str) -> tuple[str, SpecifierSet | None]:
    """From `v9.1`, `onnxruntime`, `onnxruntime@1.20.1`, `onnxruntime@>=1.19,<1.21` or `onnxruntime@1.19..1.20.1`."""
    if base in catalogue.aliases():
        base = "@".join(catalogue.aliases()[base])
    match = re.fullmatch(r"(.+?)\s*(?:@\s*([^@/]+)|([<>=!~][^@/]+))", base)
    if match is None or base.lower().endswith(".toml") or (text := (match[2] or match[3]).strip()) == "*":
        return (match[1] if match and base.endswith("*") else base), None
    if ".." in text:
        first, _, last = text.partition("..")
        text = ",".join(sign + end for sign, end in ((">=", first), ("<=", last)) if end)
    try:
        return match[1], SpecifierSet(f"=={text}" if text[0].isdigit() else text)
    except (InvalidSpecifier, IndexError) as error:
        if "*" in text or "?" in text:
            return base, None
        raise UsageError(f"{text!r} is not a version or a range such as >=1.19,<1.21.") from error


def _listing(entry: str, issue: Issue) -> Listing:
    worse = _chosen("worse", issue.worse, list(Worse))
    # Only with `worse` can a run that passes be a known issue.
    possible = [status for status in Status if worse or not status.passing]
    statuses = _chosen("status", issue.status, possible) or [each for each in possible if each is not Status.BROKEN]
    symptoms = [word.strip().lower() for word in _as_tuple(issue.symptom)]
    if set(statuses) == {Status.MISMATCH}:  # Otherwise it can be a stage, and drivers name their own.
        symptoms = _chosen("symptom", issue.symptom, [*Symptom, COLLAPSED])
    lost, unchecked = _as_tuple(issue.lost), _chosen("unchecked", issue.unchecked, list(EvidenceGap))
    names_a_failure = any(
        (issue.status, issue.worse, issue.symptom, issue.outputs, issue.nodes, issue.samples, issue.nans)
    )
    # One that names nothing allows every failure, and to be lost is one.
    is_blanket = not (names_a_failure or lost or unchecked or issue.size is not None)
    return Listing(
        entry,
        issue.reason,
        issue.link,
        tuple(map(Status, statuses)),
        tuple(map(Worse, worse)) or (() if (lost or unchecked) and not names_a_failure else (Worse.VALUES,)),
        tuple(symptoms),
        _as_tuple(issue.outputs),
        _as_tuple(issue.nodes),
        issue.size,
        workaround=issue.workaround,
        samples=issue.samples,
        nans=issue.nans,
        lost=("*",) if is_blanket else lost,
        unchecked=tuple(map(EvidenceGap, unchecked)),
    )


def _chosen(key: str, value: str | tuple[str, ...], valid: Sequence[str]) -> list[str]:
    words = [word.strip().lower() for item in _as_tuple(value) for word in item.split("+") if word.strip() not in _ANY]
    for word in words:
        if word not in valid:
            raise UsageError(f"{key} {word!r} is not a kind of failure. {suggest(word, valid)}")
    return words


def _has_value(toolchain: Toolchain, key: str, value: str) -> bool:
    name = toolchain.canonical_option(key)
    if name is None:
        return key in toolchain.options and value.strip() in ("*", str(toolchain.options[key]))
    try:
        return value == "*" or toolchain.options.get(name) == toolchain.profile.options[name].parse(name, value)
    except UsageError:
        return False


def _assignments(text: str) -> Mapping[str, str]:
    return {} if text.strip() in _ANY else split_assignments(text)


def _as_tuple(value: str | tuple[str, ...]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else value
