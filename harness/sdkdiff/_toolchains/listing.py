"""What there is to say about toolchains and their options, as lines of text."""

import textwrap

from sdkdiff._core.errors import UsageError
from sdkdiff._toolchains import catalogue, packages
from sdkdiff._toolchains.environments import Environment
from sdkdiff._toolchains.options import FILE_OPTION, HOST_OPTIONS, Option, option_text
from sdkdiff._toolchains.profile import Profile
from sdkdiff._toolchains.toolchain import releases_of

_SHARED_OPTIONS = {**FILE_OPTION, **HOST_OPTIONS}
_LABEL_WIDTH = 13


def overview(width: int) -> list[str]:
    lines = []
    for name in dict.fromkeys([*catalogue.names(), *packages.names()]):
        try:
            profile, releases = catalogue.named_profile(name, None), releases_of(name)
        except UsageError as error:  # One broken package must not hide the other toolchains.
            lines += [*textwrap.wrap(f"{name}: {error}", width), ""]
            continue
        lines += _summary(profile, releases, width)
        lines += [*_field("options", ", ".join(_own_options(profile)), width), ""]
    shared = f"They also take {', '.join(_SHARED_OPTIONS)}. `sdkdiff toolchains NAME` explains the options of one."
    return lines + textwrap.wrap(shared, width)


def details(profile: Profile, releases: dict[str, Profile], width: int) -> list[str]:
    """`releases` are all those of the same SDK."""
    lines = [*_summary(profile, releases, width), "", f"Options{f' of {profile.version}' if releases else ''}:"]
    for name, option in profile.options.items():
        lines.append(f"  {name}={_values(option)}{_default(profile, name)}")
        others = [spelling for spelling in (option.vendor, *option.aliases) if spelling and spelling != name]
        text = f"{option.help} Also spelt {', '.join(others)}." if others else option.help
        lines += textwrap.wrap(text.strip(), width, initial_indent=" " * 6, subsequent_indent=" " * 6)
    return [*lines, "  Any other option is passed on as text."] if profile.open_options else lines


def _summary(profile: Profile, releases: dict[str, Profile], width: int) -> list[str]:
    short = {target: alias for alias, target in catalogue.aliases().items()}
    versions = [f"{v} ({short[profile.name, v]})" if (profile.name, v) in short else v for v in releases]
    return [
        f"{profile.name} ({'emulated' if profile.emulated else 'real'}): {profile.description}".removesuffix(": "),
        *_field("versions", ", ".join(versions), width),
        *_field("installed", _installed(profile, releases), width),
        *_field("note", profile.caveat, width),
    ]


def _installed(profile: Profile, releases: dict[str, Profile]) -> str:
    if profile.install is None:
        return "part of sdkdiff" if profile.emulated else "not by sdkdiff: you provide it"
    ready = [version for version, release in releases.items() if (found := Environment.of(release)) and found.ready]
    size = f" (about {profile.install.size_mb} MB)" if profile.install.size_mb else ""
    return ", ".join(ready) or f"none yet; a version is installed when it is first used{size}"


def _own_options(profile: Profile) -> list[str]:
    return [name for name in profile.options if name not in _SHARED_OPTIONS]


def _field(label: str, text: str, width: int) -> list[str]:
    first, rest = f"  {label}".ljust(_LABEL_WIDTH), " " * _LABEL_WIDTH
    return textwrap.wrap(text, width, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)


def _values(option: Option) -> str:
    placeholders = {"int": "N", "float": "X", "list": "ITEM", "table": "KEY=VALUE"}
    one = "|".join(map(str, option.choices)) or placeholders.get(option.type)
    return f"{one}+..." if option.type in ("list", "table") else one or option.type.upper()


def _default(profile: Profile, name: str) -> str:
    option = profile.options[name]
    if name in profile.sweep:
        return f"  (swept over {', '.join(map(option_text, profile.sweep[name]))})"
    if option.default is not None and option_text(option.default):
        return f"  (default {option_text(option.default)})"
    return "  (required)" if option.required else ""
