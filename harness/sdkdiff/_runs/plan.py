"""What a run will do: its toolchains in groups, their variants, and the part of it that falls to this process."""

import difflib
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from sdkdiff._cases.case import OptionTables
from sdkdiff._cases.unread import not_used
from sdkdiff._core.errors import UsageError, suggest
from sdkdiff._runs.records import RunSide
from sdkdiff._toolchains import catalogue
from sdkdiff._toolchains.option_sets import unused_in_case
from sdkdiff._toolchains.sweeps import Variant, variants, variants_for_case
from sdkdiff._toolchains.toolchain import Toolchain, parse_toolchain


@dataclass(frozen=True)
class Group:
    """Toolchains that are compared, each with the one before it, under one sweep."""

    toolchains: tuple[Toolchain, ...]
    variants: tuple[Variant, ...]

    @classmethod
    def of(cls, names: Sequence[str], vary: Sequence[str] = ()) -> "Group":
        toolchains = tuple(map(parse_toolchain, names))
        return cls(toolchains, tuple(variants(toolchains, vary)))

    def choices(self, position: int) -> tuple[str, ...]:
        """Those of one toolchain, in any variant. What is swept is in the variants' names instead."""
        return tuple(dict.fromkeys(it for variant in self.variants for it in variant.sides[position].choices))


@dataclass(frozen=True)
class Slot:
    """One run of each case."""

    variant: str
    side: int
    typed: Toolchain
    swept: Toolchain


@dataclass(frozen=True)
class Plan:
    groups: tuple[Group, ...]
    shard: tuple[int, int] = (1, 1)
    only: int | None = None

    @cached_property
    def slots(self) -> tuple[Slot, ...]:
        return tuple(slot for slot in self._all_slots() if self.only in (None, slot.side))

    @cached_property
    def distinct_slots(self) -> tuple[Slot, ...]:
        """A side that lacks the swept options is run once for all the variants."""
        first: dict[tuple[int, str], Slot] = {}
        for slot in self.slots:
            first.setdefault((slot.side, slot.swept.name), slot)
        return tuple(first.values())

    @cached_property
    def rows(self) -> tuple[tuple[int, ...], ...]:
        """`slots` by group and variant, as positions in `distinct_slots`. Each is compared with the one before it."""
        places = {(slot.side, slot.swept.name): at for at, slot in enumerate(self.distinct_slots)}
        grouped = itertools.groupby(self.slots, lambda slot: (self.sides[slot.side].group, slot.variant))
        return tuple(tuple(places[slot.side, slot.swept.name] for slot in row) for _, row in grouped)

    @property
    def is_apart(self) -> bool:
        """It runs one toolchain, whose neighbours are run elsewhere."""
        return self.only is not None and len(self.groups[self.sides[self.only].group].toolchains) > 1

    @cached_property
    def sides(self) -> tuple[RunSide, ...]:
        return tuple(
            RunSide(
                toolchain.name, number, toolchain.emulated, toolchain.profile.caveat, choices=group.choices(position)
            )
            for number, group in enumerate(self.groups)
            for position, toolchain in enumerate(group.toolchains)
        )

    def for_case(self, tables: OptionTables) -> "Plan":
        """With a case's options. Raises UsageError."""
        if not tables:
            return self
        swept = ((it.toolchains, tuple(variants_for_case(it.toolchains, it.variants, tables))) for it in self.groups)
        return Plan(tuple(itertools.starmap(Group, swept)), self.shard, self.only)

    def unused_options(self, tables: OptionTables) -> list[str]:
        """Notes on what this run takes nothing from. Raises UsageError if a table was meant for it."""
        in_run = [name for group in self.groups for side in group.toolchains for name in side.profile.known_as]
        idle = [name for name in tables if name not in in_run]
        for name in idle:
            if name not in catalogue.names() and difflib.get_close_matches(re.split("[@:]", name.lower())[0], in_run):
                raise UsageError(f"the case has [options.{name}], which is no toolchain. {suggest(name, in_run)}")
        unused = [f"[options.{name}]" for name in idle] if len(idle) == len(tables) else []
        lacking = (note for slot in self.distinct_slots for note in unused_in_case(slot.swept.profile, tables))
        return [*not_used(unused, "This run has no such toolchain."), *dict.fromkeys(lacking)]

    def swept(self, variant: str, side: int) -> Toolchain:
        return next(slot.swept for slot in self._all_slots() if (slot.variant, slot.side) == (variant, side))

    def takes(self, position: int) -> bool:
        """Cases are dealt out in turn, so that neighbours of similar cost go to different shards."""
        return position % self.shard[1] == self.shard[0] - 1

    def _all_slots(self) -> Iterator[Slot]:
        first = 0
        for group in self.groups:
            for variant in group.variants:
                for offset, typed in enumerate(group.toolchains):
                    yield Slot(variant.name, first + offset, typed, variant.sides[offset])
            first += len(group.toolchains)


def parse_shard(text: str | None) -> tuple[int, int]:
    if text is None:
        return 1, 1
    match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)
    if match is None or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"--shard {text}: give I/N with I from 1 to N, such as 1/4.")
    return int(match[1]), int(match[2])


def side_called(groups: Sequence[Group], name: str) -> int:
    """A toolchain's position. `_` may stand for any sign, since the names of tox environments allow few."""
    names = [toolchain.name for group in groups for toolchain in group.toolchains]
    for position, typed in enumerate(names):
        if name in (typed, re.sub(r"[^\w.-]", "_", typed)):
            return position
    raise UsageError(f"--only {name}: not one of this run's toolchains. {suggest(name, names)}")
