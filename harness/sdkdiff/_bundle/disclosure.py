"""What may be said of a toolchain. Its name can hold paths, command lines, images and the names of layers."""

import re
import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import PurePath

import onnx

from sdkdiff._bundle.scrub import Scrubber
from sdkdiff._core.errors import UsageError
from sdkdiff._toolchains import catalogue
from sdkdiff._toolchains.options import HOST_OPTIONS, OptionValue, option_text
from sdkdiff._toolchains.toolchain import Toolchain

_NAMES_LAYERS = re.compile(r"name|tensors|nodes|layers")
_HARMLESS_TEXT = re.compile(r"[\w.:=+ -]*")
_NUMBER_OR_SWITCH = re.compile(r"-?\d{1,6}(\.\d+)?(e-?\d+)?|true|false|on|off", re.IGNORECASE)
_SECRET_KEY = re.compile(r"key|pass(word|wd)?\b|token|secret|serial|user|host|string|\bpin\b", re.IGNORECASE)
_ONLY_DESCRIBE = {"set", "description", "aliases", "sweep", "releases", "caveat", "diagnosis"}
_SHORTEST_PRIVATE_WORD = 4
"""Hiding `ssh` or `run` would only garble a log."""
_PRIVATE_OPTIONS = {"run", "dir", *HOST_OPTIONS}


@dataclass(frozen=True)
class Disclosure:
    name: str
    options: Mapping[str, OptionValue]
    """All that are in force and may be shown, by canonical name."""
    withheld: tuple[str, ...]


def with_new_names(toolchain: Toolchain, names: Mapping[str, str], old_names: Collection[str]) -> Toolchain:
    """The toolchain for the anonymised model: options that name layers use `names`, and drop the layers that are gone.

    `names` covers the model's remaining layers, and `old_names` those of the original.
    """
    changes: dict[str, object] = {}
    toolchain = toolchain.spelt_out()
    for key, value in toolchain.pinned.items():
        declared = toolchain.profile.options.get(key)
        if isinstance(value, tuple) or (declared is None and isinstance(value, str)):
            items = value if isinstance(value, tuple) else tuple(value.split("+"))
            lists_layers = declared is not None and bool(_NAMES_LAYERS.search(key))
            kept = tuple(
                names[item] if is_name else item
                for item in items
                if not (is_name := lists_layers or _is_layer(item, old_names)) or item in names
            )
            if kept != items:
                changes[key] = kept if isinstance(value, tuple) else "+".join(kept)
    return toolchain.with_options(changes)


def disclose(toolchain: Toolchain, sdk_version: str, scrubber: Scrubber, public_names: Collection[str]) -> Disclosure:
    """`public_names` are those in the anonymised model."""
    options = {
        key: value
        for key, value in toolchain.options.items()
        if key not in toolchain.pinned or _is_public(toolchain, key, value, scrubber, public_names)
    }
    withheld = [scrubber.text(key) for key in toolchain.pinned if key not in options and key != "memory_mb"]
    name, version = _shipped_name(toolchain), toolchain.version
    if {"python", "image"} & set(toolchain.pinned):
        version = sdk_version
    if not _is_shipped(toolchain):
        withheld.append("profile")
        # A profile's defaults are the user's as well.
        options = {
            key: value for key, value in options.items() if _is_public(toolchain, key, value, scrubber, public_names)
        }
    base = f"{name}@{version}" if version and catalogue.parse_version(version) else name
    pinned = ",".join(
        f"{key}={option_text(options[key])}" for key in sorted(toolchain.pinned) if options.get(key, ()) != ()
    )
    return Disclosure(f"{base}:{pinned}" if pinned else base, options, tuple(sorted(withheld)))


def private_words(toolchain: Toolchain) -> set[str]:
    """The parts of its command line, paths and other free text, any of which a log may repeat."""
    words = {toolchain.base, toolchain.profile.name, toolchain.profile.driver} if not _is_shipped(toolchain) else set()
    for key, value in toolchain.pinned.items():
        declared = toolchain.profile.options.get(key)
        if isinstance(value, str) and (key in _PRIVATE_OPTIONS or declared is None or declared.type == "path"):
            # A host stands beside a user or a port, and any word beside its flag.
            words.update([value, *_split(value), *re.split(r"[\s@:=,'\"]+", value)])
        elif isinstance(value, tuple):
            pairs = (item.partition("=") for item in value)
            words.update(text for name, _, text in pairs if _SECRET_KEY.search(name))
    parts = {part for word in words for part in (word, PurePath(word).name, PurePath(word).stem)}
    particular = {
        part for part in parts if len(part) >= _SHORTEST_PRIVATE_WORD and not _NUMBER_OR_SWITCH.fullmatch(part)
    }
    return particular - {"python", "python3", *catalogue.names()}


def _split(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:
        return command.split()


def _is_layer(item: str, old_names: Collection[str]) -> bool:
    return item in old_names and not onnx.defs.has(item) and not item.isdigit()


def _is_public(
    toolchain: Toolchain, key: str, value: OptionValue, scrubber: Scrubber, public_names: Collection[str]
) -> bool:
    declared = toolchain.profile.options.get(key)
    if key in _PRIVATE_OPTIONS or (declared and declared.type == "path") or not scrubber.is_clean(key):
        return False
    items = value if isinstance(value, tuple) else str(value).split("+")
    if declared and (declared.choices or declared.type in ("int", "float")):
        return True
    if declared is None or not _is_shipped(toolchain):
        # Nothing is known of what such an option holds, so free text is taken to be private.
        plain = [
            _NUMBER_OR_SWITCH.fullmatch(item) or item in ("", *public_names) or onnx.defs.has(item) for item in items
        ]
        return all(plain) and not _SECRET_KEY.search(key)
    if declared.type == "table" and any(_SECRET_KEY.search(item.partition("=")[0]) for item in items):
        return False
    return all(item in public_names or (_HARMLESS_TEXT.fullmatch(item) and scrubber.is_clean(item)) for item in items)


def _shipped_name(toolchain: Toolchain) -> str:
    """A profile of the user's own goes by the shipped one with the same driver."""
    profile = toolchain.profile
    return next((name for name in (profile.name, profile.driver) if name in catalogue.names()), "custom")


def _is_shipped(toolchain: Toolchain) -> bool:
    """Or it differs from a shipped profile only in what it pins."""
    profile = toolchain.profile
    try:
        shipped = catalogue.shipped_profile(profile.name, profile.version or None)
    except UsageError:
        return False
    return profile.model_dump(exclude=_ONLY_DESCRIBE) == shipped.model_dump(exclude=_ONLY_DESCRIBE)
