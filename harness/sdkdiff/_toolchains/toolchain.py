"""A profile with options chosen, and its name: `NAME[@VERSION][:key=value,...]` or the path of a profile."""

import dataclasses
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sdkdiff._cases.case import OptionTables
from sdkdiff._core.errors import UsageError
from sdkdiff._core.numerics import Numerics, Precision, RangeRule
from sdkdiff._toolchains import catalogue
from sdkdiff._toolchains.option_sets import (
    layered,
    options_from_file,
    options_of_case,
    parse_options,
    spellings,
    unknown_names,
)
from sdkdiff._toolchains.options import SPACES, Form, OptionValue, Typed, option_text, split_at_commas
from sdkdiff._toolchains.profile import Profile

_NOT_FOR_THE_COMPILER = ("compiled_by", "python", "image", "mounts")


@dataclass(frozen=True, eq=False)
class Toolchain:
    name: str
    """As typed. It always parses back to this toolchain, but for `of_case`."""
    profile: Profile
    typed: Mapping[str, OptionValue]
    """The options in the name, by canonical name."""
    of_case: Mapping[str, OptionValue] = dataclasses.field(default_factory=dict)
    """Those that one case gives it. Whatever else sets an option wins."""
    importer: str = ""
    """The form whose importer is installed with it."""

    @cached_property
    def key(self) -> str:
        """Tells it from the same toolchain with another case's options."""
        return " ".join(filter(None, [self.name, _name("", self.of_case), self.importer]))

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
    def simulated(self) -> bool:
        """Its wall time and memory are not a device's."""
        return self.profile.simulated or self.emulated

    @property
    def label(self) -> str:
        """The name for people to read, which never hides that a toolchain is emulated."""
        return f"{self.name} (emulated)" if self.emulated else self.name

    @cached_property
    def pinned(self) -> dict[str, OptionValue]:
        """The options that the user chose, in a case, a profile, an options file or the name."""
        in_profile = parse_options(self.profile, self.profile.set)
        from_file, _ = self._from_file
        layers = (in_profile, from_file) if "options_file" in self.typed else (from_file, in_profile)
        options = layered(self.profile, self.of_case, *layers, self.typed)
        return {key: value for key, value in options.items() if key != "options_file"}

    @cached_property
    def _from_file(self) -> tuple[dict[str, OptionValue], list[str]]:
        file = {**parse_options(self.profile, self.profile.set), **self.typed}.get("options_file")
        return ({}, []) if file is None else options_from_file(self.profile, Path(os.path.expanduser(str(file))))

    @cached_property
    def unused(self) -> tuple[str, ...]:
        """Notes on what the user gave it in vain."""
        return (*self._from_file[1], *unknown_names(self.profile, self.pinned))

    @cached_property
    def options(self) -> dict[str, OptionValue]:
        """Every option that has a value."""
        declared = self.profile.options.items()
        defaults = {name: option.parse(name, option.default) for name, option in declared if option.default is not None}
        return {**defaults, **self.pinned}

    @property
    def choices(self) -> list[str]:
        """The options and packages that decide which build is tested, and that the name does not give."""
        shown = [
            f"{name}={option_text(self.options[name])}"
            for name, option in self.profile.options.items()
            if option.shown and name in self.options and name not in self.typed and not self.ignored_for(name)
        ]
        if (install := self.profile.install) and self.options.keys().isdisjoint(("python", "image")):
            pins = (pin.partition("==") for pin in (*install.packages, *install.packages_without_dependencies))
            shown += [f"{name} {version}" for name, _, version in pins if name in install.shown]
        return shown

    @cached_property
    def numerics(self) -> Numerics:
        numerics = Numerics(**self.profile.numerics.model_dump())
        if (selector := self.profile.precision_option) and selector.name in self.options:
            if (value := option_text(self.options[selector.name])) not in selector.values:
                raise UsageError(f"[precision_option] does not say what {selector.name}={value} means. Add it.")
            numerics = dataclasses.replace(numerics, precision=selector.values[value])
        elif (declared := self.options.get("precision", self.options.get("provider_precision"))) is not None:
            try:
                numerics = dataclasses.replace(numerics, precision=Precision(str(declared)))
            except ValueError as error:
                # Otherwise the word is the SDK's own, and the profile says what it computes in.
                if "precision" not in self.profile.numerics.model_fields_set:
                    raise UsageError(f"precision: {error} Or say what it means in [precision_option].") from error
        if isinstance(rules := self.options.get("ranges"), tuple) and rules and set(rules) <= set(RangeRule):
            numerics = dataclasses.replace(numerics, ranges=tuple(map(RangeRule, rules)))
        return numerics

    @cached_property
    def compiler(self) -> "Toolchain | None":
        """The other release that `compiled_by=` names, with this one's options but not its host."""
        if not self.profile.artefact or (by := self.options.get("compiled_by")) is None:
            return None
        if not str(by).lower().endswith(".toml") and not (self.profile.install or self.profile.releases):
            raise UsageError(
                f"sdkdiff cannot install {self.profile.name} {by}. Write a profile that extends {self.profile.name} "
                "and says under [set] where that release is, and give it as compiled_by=FILE.toml."
            )
        base = str(by) if str(by).lower().endswith(".toml") else self.base_at(str(by))
        try:
            profile = find_profile(base)
            if profile.driver != self.profile.driver:
                raise UsageError("it is another SDK.")
            own = {*_NOT_FOR_THE_COMPILER, *parse_options(profile, profile.set)}
            typed = parse_options(profile, {key: value for key, value in self.pinned.items() if key not in own})
            compiler = Toolchain(_name(base, typed), profile, typed)
            if "compiled_by" in compiler.options:
                raise UsageError("it sets compiled_by itself.")
        except UsageError as error:
            raise UsageError(f"compiled_by={by}: {error}") from error
        return compiler

    @cached_property
    def converter(self) -> "Toolchain":
        """For a profile that names one."""
        name = self.profile.converter
        return parse_toolchain(f"{name}@{self.options[name]}:precision={self.numerics.precision}")

    def with_importer(self, form: Form) -> "Toolchain":
        profile, install = self.profile, self.profile.install
        if not (install and (extra := profile.importers.get(form))) or self.importer:
            return self
        larger = {"python": extra.python or install.python, "packages": (*install.packages, *extra.packages)}
        changes = {
            "install": install.model_copy(update={**larger, "size_mb": extra.size_mb, "brings": extra.name}),
            "environment": {**profile.environment, **extra.environment},
        }
        return dataclasses.replace(self, profile=profile.model_copy(update=changes), importer=form)

    @property
    def runs_deployed_artefact(self) -> bool:
        return bool(self.profile.artefact) and "artefact" in self.options

    @property
    def releases(self) -> list[str]:
        """The other releases of this SDK that `at_version` can give, oldest first."""
        return list(self.profile.releases) or catalogue.releases(self.profile.name)

    def canonical_option(self, spelling: str) -> str | None:
        """The name of the declared option that is spelt so, if there is one."""
        return self._spellings.get(spelling.strip().casefold())

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return spellings(self.profile)

    @cached_property
    def vendor_options(self) -> dict[str, OptionValue]:
        return {self.vendor_spelling(name): value for name, value in self.options.items()}

    def vendor_spelling(self, option: str) -> str:
        declared = self.profile.options.get(option)
        return declared.vendor if declared and declared.vendor else option

    def with_options(self, options: Mapping[str, object]) -> "Toolchain":
        """This toolchain with `options` pinned as well, under a name that says so. Those that they switch off go."""
        if not options:
            return self
        given = parse_options(self.profile, options)
        # A member joins the table that it is of, where a whole table takes the place of the one in the name.
        tables = {name: self.typed[name] for name in given.keys() - options.keys() if name in self.typed}
        given = layered(self.profile, tables, given)
        joined = dataclasses.replace(self, typed={**self.typed, **given})
        typed = {name: value for name, value in joined.typed.items() if name in given or not joined.ignored_for(name)}
        return _with_limits(dataclasses.replace(self, name=_name(self.base, typed), typed=typed)._over(self.of_case))

    def for_case(self, tables: OptionTables) -> "Toolchain":
        """With what a case's `[options.NAME]` give it. Raises UsageError."""
        if not (options := options_of_case(self.profile, tables)):
            return self
        try:
            return self._over(options)
        except UsageError as error:
            raise UsageError(f"the case's options for {self.base}: {error}") from error

    def spelt_out(self) -> "Toolchain":
        """With the case's options in its name, for a model that goes on without that case."""
        typed = {**self.typed, **{name: self.pinned[name] for name in self.of_case}}
        return Toolchain(_name(self.base, typed), self.profile, typed) if self.of_case else self

    def _over(self, of_case: Mapping[str, OptionValue]) -> "Toolchain":
        """Those of the case's options go that its own switch off."""
        joined = dataclasses.replace(self, of_case=of_case)
        own = dataclasses.replace(self, of_case={}).pinned
        kept = {name: value for name, value in of_case.items() if joined.ignored_for(name) not in own}
        _refuse_ignored(changed := dataclasses.replace(self, of_case=kept))
        return changed

    def ignored_for(self, option: str) -> str | None:
        """The other option whose value makes the SDK ignore this one, if there is one."""
        declared = self.profile.options.get(option)
        for other, values in declared.ignored_with.items() if declared else ():
            if str(self.options.get(other, "")).casefold() in (str(value).casefold() for value in values):
                return other
        return None

    def at_version(self, version: str) -> "Toolchain":
        """Another release, with the same typed options and the case's. Raises UsageError if it lacks one of them."""
        other = parse_toolchain(_name(self.base_at(version), self.typed))
        return other._over(parse_options(other.profile, self.of_case))

    def base_at(self, version: str) -> str:
        """The name of another release, in the style of this one's."""
        source, _ = _split_version(self.base)
        if source.lower().endswith(".toml"):
            return f"{source}@{version}"
        short = {target: alias for alias, target in catalogue.aliases().items() if source != self.profile.name}
        return short.get((self.profile.name, version), f"{self.profile.name}@{version}")


def find_profile(name: str) -> Profile:
    """The profile of a toolchain's name, whatever its options."""
    source, version = _split_version(name)
    if source.lower().endswith(".toml"):
        return catalogue.profile_from_file(Path(os.path.expanduser(source)), version)
    return catalogue.named_profile(source, version)


def names_one_release(name: str) -> bool:
    return _split_version(name)[1] is not None


def releases_of(name: str) -> dict[str, Profile]:
    """Every listed release of the SDK that `name` is one release of."""
    toolchain = Toolchain(name.partition(":")[0], find_profile(name), {})
    return {release: find_profile(toolchain.base_at(release)) for release in toolchain.releases}


def parse_toolchain(name: str) -> Toolchain:
    base, _, option_list = name.partition(":")
    profile = find_profile(base)
    try:
        toolchain = Toolchain(name, profile, parse_options(profile, split_assignments(option_list)))
        _check_complete(toolchain)
    except UsageError as error:
        raise UsageError(f"{base}: {error}") from error
    return _with_limits(toolchain)


def _with_limits(toolchain: Toolchain) -> Toolchain:
    """A deployed artefact is the same whatever model is sent, so no subgraph can be tried on it."""
    if not toolchain.runs_deployed_artefact:
        return toolchain
    return dataclasses.replace(toolchain, profile=toolchain.profile.model_copy(update={"takes_any_model": False}))


def _check_complete(toolchain: Toolchain) -> None:
    for name, option in toolchain.profile.options.items():
        if option.required and toolchain.options.get(name, "") == "":
            raise UsageError(f"needs the option {name}=... {option.help}".strip())
    if "mounts" in toolchain.options and "image" not in toolchain.options:
        raise UsageError("mounts= is for containers. Add image=, or leave it out.")
    if toolchain.compiler and toolchain.runs_deployed_artefact:
        raise UsageError("artefact= is compiled already. Leave out compiled_by=.")
    _refuse_ignored(toolchain)
    _ = toolchain.numerics


def _refuse_ignored(toolchain: Toolchain) -> None:
    for name, value in toolchain.pinned.items():
        other = toolchain.ignored_for(name)
        if other is None or value == toolchain.profile.options[name].default:
            continue
        if other in toolchain.typed and name not in toolchain.typed:
            continue  # The name wins over a profile or an options file.
        if other not in toolchain.options:
            raise UsageError(f"{name} has no effect without {other}=. Give both, or neither.")
        setting = f"{other}={option_text(toolchain.options[other])}"
        raise UsageError(f"{name} has no effect with {setting}. Leave it out, or change {other}.")


def split_assignments(text: str) -> dict[str, Typed]:
    """`a=1,b=2` as a mapping."""
    assignments = {}
    for item in filter(str.strip, split_at_commas(text)):
        key, equals, value = item.partition("=")
        if not equals or not key.strip():
            raise UsageError(f"{item!r} is not key=value. Join a list's items with +, and write a comma as %2C.")
        assignments[key.strip()] = Typed(value.strip(SPACES))
    return assignments


def _split_version(name: str) -> tuple[str, str | None]:
    base = name.partition(":")[0].strip()
    match = re.fullmatch(r"(.+)@([^@/]*)", base)
    return (match[1], match[2]) if match and not base.lower().endswith(".toml") else (base, None)


def _name(base: str, options: Mapping[str, OptionValue]) -> str:
    assignments = ",".join(f"{key}={option_text(value)}" for key, value in options.items())
    return f"{base}:{assignments}" if assignments else base
