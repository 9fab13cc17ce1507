"""A profile with options chosen, and its name: `NAME[@VERSION][:key=value,...]` or the path of a profile."""

import dataclasses
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sdkdiff._core.errors import UsageError, suggest
from sdkdiff._core.outcome import Numerics, Precision, RangeRule
from sdkdiff._toolchains import catalogue
from sdkdiff._toolchains.options import Option, OptionValue, option_text
from sdkdiff._toolchains.profile import Profile

_OPEN_OPTION = Option()


@dataclass(frozen=True, eq=False)
class Toolchain:
    name: str
    """As typed. It always parses back to this toolchain."""
    profile: Profile
    typed: Mapping[str, OptionValue]
    """The options in the name, by canonical name."""

    @property
    def base(self) -> str:
        """The name without its options."""
        return self.name.partition(":")[0].strip()

    @property
    def version(self) -> str:
        return self.profile.version

    @property
    def emulated(self) -> bool:
        return self.profile.emulated

    @property
    def label(self) -> str:
        """The name for people to read, which never hides that a toolchain is emulated."""
        return f"{self.name} (emulated)" if self.emulated else self.name

    @cached_property
    def pinned(self) -> dict[str, OptionValue]:
        """The options that the user chose, in the name or in a profile. Sweeps leave them alone."""
        return {**_parse_options(self.profile, self.profile.set), **self.typed}

    @cached_property
    def options(self) -> dict[str, OptionValue]:
        """Every option that has a value."""
        declared = self.profile.options.items()
        return {**{name: option.default for name, option in declared if option.default is not None}, **self.pinned}

    @cached_property
    def numerics(self) -> Numerics:
        numerics = Numerics(**self.profile.numerics.model_dump())
        if selector := self.profile.precision_option:
            numerics = dataclasses.replace(numerics, precision=selector.values[str(self.options[selector.name])])
        elif (declared := self.options.get("precision", self.options.get("provider_precision"))) in set(Precision):
            numerics = dataclasses.replace(numerics, precision=Precision(str(declared)))
        if isinstance(rules := self.options.get("ranges"), tuple) and rules:
            numerics = dataclasses.replace(numerics, ranges=tuple(map(RangeRule, rules)))
        return numerics

    @property
    def releases(self) -> list[str]:
        """The other releases of this SDK that `at_version` can give, oldest first."""
        return list(self.profile.releases) or catalogue.releases(self.profile.name)

    def canonical_option(self, spelling: str) -> str | None:
        """The name of the declared option that is spelt so, if there is one."""
        return _spellings(self.profile).get(spelling.strip().casefold())

    def vendor_spelling(self, option: str) -> str:
        return self.profile.options.get(option, _OPEN_OPTION).vendor or option

    def with_options(self, options: Mapping[str, object]) -> "Toolchain":
        """This toolchain with `options` pinned as well, under a name that says so."""
        if not options:
            return self
        typed = {**self.typed, **_parse_options(self.profile, options)}
        return Toolchain(_name(self.base, typed), self.profile, typed)

    def at_version(self, version: str) -> "Toolchain":
        """Another release, with the same typed options. Raises UsageError if it lacks one of them."""
        source, _ = _split_version(self.base)
        if not source.lower().endswith(".toml"):
            short = {target: alias for alias, target in catalogue.aliases().items()}
            if source != self.profile.name and (self.profile.name, version) in short:
                return parse_toolchain(_name(short[self.profile.name, version], self.typed))
            source = self.profile.name
        return parse_toolchain(_name(f"{source}@{version}", self.typed))


def parse_toolchain(name: str) -> Toolchain:
    base, _, option_list = name.partition(":")
    source, version = _split_version(base.strip())
    if source.lower().endswith(".toml"):
        profile = catalogue.profile_from_file(Path(source).expanduser(), version)
    else:
        profile = catalogue.shipped_profile(source, version)
    try:
        toolchain = Toolchain(name, profile, _parse_options(profile, split_assignments(option_list)))
        for option_name, option in profile.options.items():
            if option_name not in toolchain.options and option.required:
                raise UsageError(f"needs the option {option_name}=... {option.help}".strip())
        if "python" in toolchain.options and "image" in toolchain.options:
            raise UsageError("give either python= or image=, not both.")
    except UsageError as error:
        raise UsageError(f"{base}: {error}") from error
    return toolchain


def split_assignments(text: str) -> dict[str, str]:
    """`a=1,b=2` as a mapping."""
    assignments = {}
    for item in filter(str.strip, text.split(",")):
        key, equals, value = item.partition("=")
        if not equals:
            raise UsageError(
                f"{item!r} is not key=value. Join a list's items with +, and put a value with a comma in a profile."
            )
        assignments[key.strip()] = value
    return assignments


def _split_version(base: str) -> tuple[str, str | None]:
    match = re.fullmatch(r"(.+)@([^@/]*)", base)
    return (match[1], match[2]) if match and not base.lower().endswith(".toml") else (base, None)


def _name(base: str, options: Mapping[str, OptionValue]) -> str:
    assignments = ",".join(f"{key}={option_text(value)}" for key, value in options.items())
    return f"{base}:{assignments}" if assignments else base


def _spellings(profile: Profile) -> dict[str, str]:
    return {
        spelling.casefold(): name
        for name, option in profile.options.items()
        for spelling in (name, option.vendor, *option.aliases)
        if spelling
    }


def _parse_options(profile: Profile, given: Mapping[str, object]) -> dict[str, OptionValue]:
    spellings = _spellings(profile)
    parsed: dict[str, OptionValue] = {}
    for key, value in given.items():
        if name := spellings.get(key.casefold()):
            parsed[name] = profile.options[name].parse(name, value)
        elif profile.open_options:
            parsed[key] = tuple(map(str, value)) if isinstance(value, list | tuple) else _OPEN_OPTION.parse(key, value)
        else:
            raise UsageError(_unknown_option(profile, key))
    return parsed


def _unknown_option(profile: Profile, key: str) -> str:
    having = [
        release
        for release in catalogue.releases(profile.name)
        if key.casefold() in _spellings(catalogue.shipped_profile(profile.name, release))
    ]
    if having:
        return f"version {profile.version} has no option {key!r}. It is in {', '.join(having)}."
    shorthands = [alias for option in profile.options.values() for alias in option.aliases if ":" not in alias]
    return f"unknown option {key!r}. {suggest(key, [*profile.options, *shorthands])}"
