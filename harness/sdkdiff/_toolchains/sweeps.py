"""Variants: the combinations of swept options under which each toolchain is run."""

import dataclasses
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from sdkdiff._cases.case import OptionTables
from sdkdiff._core.errors import UsageError, suggest
from sdkdiff._toolchains.options import OptionValue, Typed, option_text
from sdkdiff._toolchains.toolchain import Toolchain, split_assignments


@dataclass(frozen=True)
class Variant:
    values: Mapping[str, OptionValue]
    sides: tuple[Toolchain, ...]
    """The toolchains, each with the swept options that it has and does not pin."""
    by_default: frozenset[str] = frozenset()
    """The options that only a profile asks to sweep."""

    @property
    def name(self) -> str:
        return ",".join(f"{key}={option_text(value)}" for key, value in sorted(self.values.items()))


def variants(toolchains: Sequence[Toolchain], vary: Sequence[str] = ()) -> list[Variant]:
    """Every combination of the profiles' default sweeps and `vary`, whose items are `key=a,b`."""
    sweeps: dict[str, Sequence[object]] = {}
    for toolchain in toolchains:
        for key, values in toolchain.profile.sweep.items():
            if _takes(toolchain, key):
                sweeps.setdefault(toolchain.canonical_option(key) or key, values)
    by_default = set(sweeps)
    for item in vary:
        key, _, listed = item.partition("=")
        if not listed.strip(", "):
            raise UsageError(f"--vary {item}: give an option and its values, such as tensor_bits=8,16.")
        name = _canonical(toolchains, key.strip(), "--vary")
        sweeps[name] = [Typed(text) for text in listed.split(",") if text.strip()]
        by_default.discard(name)
    keys = sorted(key for key in sweeps if any(_takes(toolchain, key) for toolchain in toolchains))
    combinations = itertools.product(*(sweeps[key] for key in keys))
    found = [_variant(toolchains, dict(zip(keys, values, strict=True)), by_default) for values in combinations]
    return list({variant.name: variant for variant in found}.values())


def variants_for_case(toolchains: Sequence[Toolchain], swept: Sequence[Variant], tables: OptionTables) -> list[Variant]:
    """With a case's options. What it sets is swept only if the user asks for that."""
    if not tables:
        return list(swept)
    of_case = {name for toolchain in toolchains for name in toolchain.for_case(tables).of_case}
    found = {}
    for variant in swept:
        chosen = {key: value for key, value in variant.values.items() if key not in of_case & variant.by_default}
        own = _variant(toolchains, chosen, variant.by_default)
        found[own.name] = dataclasses.replace(own, sides=tuple(side.for_case(tables) for side in own.sides))
    return list(found.values())


def variants_matching(toolchains: Sequence[Toolchain], typed: str | None, tables: OptionTables) -> list[Variant]:
    """The variants that `--variant key=value,...` allows: all of them for None. Options left out are still swept."""
    fixed = split_assignments(typed or "")
    for key in fixed:
        _canonical(toolchains, key, "--variant")
    swept = variants(toolchains, [f"{key}={value}" for key, value in fixed.items()])
    return variants_for_case(toolchains, swept, tables)


def _has(toolchain: Toolchain, key: str) -> bool:
    return toolchain.canonical_option(key) is not None or bool(toolchain.profile.open_options)


def _takes(toolchain: Toolchain, key: str) -> bool:
    return _has(toolchain, key) and (toolchain.canonical_option(key) or key) not in toolchain.pinned


def _canonical(toolchains: Sequence[Toolchain], key: str, flag: str) -> str:
    if not any(_has(toolchain, key) for toolchain in toolchains):
        valid = [name for toolchain in toolchains for name in toolchain.profile.options]
        raise UsageError(f"{flag}: none of the toolchains has an option {key!r}. {suggest(key, valid)}")
    return next(filter(None, (toolchain.canonical_option(key) for toolchain in toolchains)), key)


def _variant(toolchains: Sequence[Toolchain], chosen: Mapping[str, object], by_default: Iterable[str]) -> Variant:
    values: dict[str, OptionValue] = {}
    sides = []
    for toolchain in toolchains:
        taken = {key: value for key, value in chosen.items() if _takes(toolchain, key)}
        try:
            sides.append(side := toolchain.with_options(taken))
        except UsageError as error:
            raise UsageError(f"{toolchain.base}: {error}") from error
        values.update({key: side.typed[toolchain.canonical_option(key) or key] for key in taken})
    return Variant(values, tuple(sides), frozenset(by_default))
