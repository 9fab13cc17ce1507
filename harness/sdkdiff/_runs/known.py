"""The known-issues file: failures that are expected, so that only new trouble fails a run."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from sdkdiff._core.errors import UsageError, suggest
from sdkdiff._core.paths import data_dir
from sdkdiff._core.status import Status
from sdkdiff._core.textfiles import Schema, check_format, read_toml, validate
from sdkdiff._runs.plan import Plan, Slot
from sdkdiff._runs.records import CaseRecord, Listing, RunRecord
from sdkdiff._toolchains import catalogue
from sdkdiff._toolchains.toolchain import Toolchain, split_assignments

KNOWN_FORMAT = 1
_ANY = ("", "*")


class Issue(Schema):
    case: str | tuple[str, ...]
    toolchain: str = "*"
    variant: str = ""
    status: str | tuple[str, ...] = ()
    when: str | tuple[str, ...] = ()
    """Facts that the toolchain reports about a run, of which one must hold."""
    reason: str = ""
    link: str = ""


class KnownFile(Schema):
    format: int = KNOWN_FORMAT
    include_builtin: bool = False
    issue: tuple[Issue, ...] = ()


@dataclass(frozen=True)
class _Entry:
    number: str
    issue: Issue
    builtin: bool
    family: str
    versions: SpecifierSet | None
    options: Mapping[str, str]
    statuses: frozenset[Status]

    def covers(self, typed: Toolchain, toolchain: Toolchain) -> bool:
        """`toolchain` is `typed` with the swept options pinned."""
        if not all(_has_value(toolchain, key, value) for key, value in _assignments(self.issue.variant).items()):
            return False
        if self.issue.toolchain.strip() == typed.name:
            return True
        named = any(fnmatchcase(name, self.family) for name in (toolchain.profile.name, toolchain.base))
        in_range = self.versions is None or (
            catalogue.parse_version(toolchain.version) is not None
            and self.versions.contains(toolchain.version, prereleases=True)
        )
        return named and in_range and all(_has_value(toolchain, key, value) for key, value in self.options.items())

    def expects_failure_of(self, typed: Toolchain) -> bool:
        """A pass under options that the entry does not mention may be a workaround, and is no sign of a fix."""
        mentioned = {typed.canonical_option(key) or key for key in (*self.options, *_assignments(self.issue.variant))}
        required = {name for name, option in typed.profile.options.items() if option.required} | {"precision"}
        return self.issue.toolchain.strip() == typed.name or typed.pinned.keys() <= mentioned | required


class KnownIssues:
    def __init__(self, path: Path | None = None) -> None:
        """The user's file stands in for the built-in list, unless it says `include_builtin = true`."""
        self._by_name: dict[str, list[_Entry]] = defaultdict(list)
        self._by_glob: list[tuple[str, _Entry]] = []
        own = read_known_file(path) if path else KnownFile(include_builtin=True)
        entries = list(_entries(own, path, builtin=False)) if path else []
        if own.include_builtin:
            entries += _entries(read_known_file(builtin_path()), builtin_path(), builtin=True)
        for entry in entries:
            for pattern in _as_tuple(entry.issue.case):
                self._by_name[pattern].append(entry)
                if re.search(r"[*?[]", pattern):
                    self._by_glob.append((pattern, entry))

    def listing(self, case: CaseRecord, run: RunRecord, slot: Slot) -> Listing | None:
        """The entry that excuses this failure, or that expected a failure where there is a pass."""
        globbed = [(pattern, entry) for pattern, entry in self._by_glob if fnmatchcase(case.name, pattern)]
        for pattern, entry in [(case.name, entry) for entry in self._by_name.get(case.name, ())] + globbed:
            facts = _as_tuple(entry.issue.when)
            if (entry.builtin and not case.builtin) or (facts and set(facts).isdisjoint(run.facts)):
                continue
            fits = entry.expects_failure_of(slot.typed) if run.status.passing else run.status in entry.statuses
            if fits and entry.covers(slot.typed, slot.swept):
                return Listing(f"{entry.number} {pattern}", entry.issue.reason, entry.issue.link)
        return None

    def applied_to(self, case: CaseRecord, plan: Plan) -> CaseRecord:
        runs = [
            dataclasses.replace(run, listing=listing) if (listing := self.listing(case, run, slot)) else run
            for run, slot in zip(case.runs, plan.slots, strict=True)
        ]
        return dataclasses.replace(case, runs=tuple(runs))


def builtin_path() -> Path:
    return data_dir("cases") / "known-issues.toml"


def read_known_file(path: Path) -> KnownFile:
    if not path.is_file():
        nearby = map(str, sorted(path.parent.glob("*.toml")))
        raise UsageError(f"{path}: no such known-issues file. {suggest(str(path), nearby)}")
    table = read_toml(path)
    check_format(path, table.get("format", KNOWN_FORMAT), KNOWN_FORMAT)
    return validate(KnownFile, table, path)


def _entries(file: KnownFile, path: Path, *, builtin: bool) -> Iterator[_Entry]:
    for number, issue in enumerate(file.issue, 1):
        try:
            base, _, options = issue.toolchain.partition(":")
            family, versions = _family_and_range(base.strip() or "*")
            _assignments(issue.variant)
            statuses = _statuses(_as_tuple(issue.status))
            yield _Entry(f"{path.name} {number}", issue, builtin, family, versions, _assignments(options), statuses)
        except UsageError as error:
            raise UsageError(f"{path}: issue {number}: {error}") from error


def _family_and_range(base: str) -> tuple[str, SpecifierSet | None]:
    """From `v9.1`, `onnxruntime`, `onnxruntime@1.20.1`, `onnxruntime@>=1.19,<1.21` or `onnxruntime@1.19..1.20.1`."""
    if base in catalogue.aliases():
        base = "@".join(catalogue.aliases()[base])
    match = re.fullmatch(r"(.+?)\s*(?:@\s*([^@/]+)|([<>=!~][^@/]+))", base)
    if match is None or base.lower().endswith(".toml") or (text := (match[2] or match[3]).strip()) == "*":
        return (match[1] if match and base.endswith("*") else base), None
    if ".." in text:
        first, _, last = text.partition("..")
        text = ",".join([f">={first}"] * bool(first) + [f"<={last}"] * bool(last))
    try:
        return match[1], SpecifierSet(f"=={text}" if text[0].isdigit() else text)
    except (InvalidSpecifier, IndexError) as error:
        if "*" in text or "?" in text:
            return base, None
        raise UsageError(f"{text!r} is not a version or a range such as >=1.19,<1.21.") from error


def _statuses(names: Sequence[str]) -> frozenset[Status]:
    failing = [status for status in Status if not status.passing]
    if all(name in _ANY for name in names):
        return frozenset(failing) - {Status.BROKEN}
    for name in names:
        if name.strip().lower() not in failing:
            raise UsageError(f"status {name!r} is not a kind of failure. {suggest(name, failing)}")
    return frozenset(Status(name.strip().lower()) for name in names)


def _has_value(toolchain: Toolchain, key: str, value: str) -> bool:
    """A variant's key that this toolchain lacks belongs to the other side, and does not narrow the match."""
    name = toolchain.canonical_option(key)
    if name is None:
        return not toolchain.profile.open_options or str(toolchain.options.get(key, "")) == value.strip()
    try:
        return value == "*" or toolchain.options.get(name) == toolchain.profile.options[name].parse(name, value)
    except UsageError:
        return False


def _assignments(text: str) -> Mapping[str, str]:
    return {} if text.strip() in _ANY else split_assignments(text)


def _as_tuple(value: str | tuple[str, ...]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else value
