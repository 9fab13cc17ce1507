"""The result of measuring one case on A and B."""

from dataclasses import dataclass, replace
from enum import StrEnum


class Cost(StrEnum):
    LATENCY = "latency"
    MEMORY = "memory"
    COMPILE_TIME = "compile-time"
    SIZE = "size"


class CostSource(StrEnum):
    MEASURED = "measured"
    """By sdkdiff, on this machine."""
    REPORTED = "reported"
    """By a script or a driver, as from a board."""
    ESTIMATED = "estimated"
    """By the compiler."""


class Unit(StrEnum):
    SECONDS = "seconds"
    CYCLES = "cycles"
    BYTES = "bytes"

    def text(self, value: float) -> str:
        scales = {
            Unit.SECONDS: ((1, "s"), (1e-3, "ms"), (1e-6, "µs")),
            Unit.CYCLES: ((1e9, "G cycles"), (1e6, "M cycles"), (1e3, "k cycles"), (1, "cycles")),
            Unit.BYTES: ((1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1, "B")),
        }[self]
        scale, name = next((step for step in scales if value >= step[0]), scales[-1])
        return f"{float(f'{value / scale:.3g}'):g} {name}"


class Standing(StrEnum):
    WITHIN = "within"
    WORSE = "worse"
    UNRESOLVED = "unresolved"
    """The noise leaves open which side of the limit it is on."""


@dataclass(frozen=True)
class Figure:
    """One cost on both sides. Latency is per inference, and memory is the peak that is resident."""

    cost: Cost
    a: float
    b: float
    unit: Unit
    source: CostSource
    standing: Standing
    limit: float | None
    """The ratio that B was allowed. None if any is."""
    noise: float = 0.0
    """How far apart two processes of A were, as a share."""
    trials: int = 1
    shape: str = ""
    """Of the inputs, for a latency, if the samples differ in that."""

    @property
    def ratio(self) -> float:
        return self.b / self.a

    @property
    def text(self) -> str:
        origin = {
            CostSource.MEASURED: "",
            CostSource.REPORTED: " as reported",
            CostSource.ESTIMATED: " by the compiler's estimate",
        }
        what = f"{self.cost} for {self.shape}" if self.shape else self.cost
        said = f"{what}{origin[self.source]} {self.unit.text(self.a)} -> {self.unit.text(self.b)}"
        doubt = f", unresolved: A differs from itself by {self.noise:.0%}"
        return f"{said} ({self.ratio:.2f}x{doubt if self.standing is Standing.UNRESOLVED else ''})"


@dataclass(frozen=True)
class CostComparison:
    figures: tuple[Figure, ...] = ()
    """A cost that the two sides do not both give is left out, and a note says why."""
    notes: tuple[str, ...] = ()
    failure: str = ""
    """Why measuring broke off, or could not compare a cost. What it left open is unknown, which is never a pass."""

    def figure(self, cost: Cost) -> Figure | None:
        """Of several, the least reassuring."""
        own = (figure for figure in self.figures if figure.cost is cost)
        return max(
            own,
            key=lambda it: (it.standing is Standing.WORSE, it.standing is not Standing.WITHIN, it.ratio),
            default=None,
        )

    def with_latency(self, shape: str, found: "CostComparison") -> "CostComparison":
        """`found` on the samples of one shape."""
        figures = (*self.figures, *(replace(figure, shape=shape) for figure in found.figures))
        in_order = tuple(sorted(figures, key=lambda figure: list(Cost).index(figure.cost)))
        return CostComparison(
            in_order, tuple(dict.fromkeys((*self.notes, *found.notes))), self.failure or found.failure
        )

    def ratio(self, cost: Cost) -> float | None:
        return figure.ratio if (figure := self.figure(cost)) else None

    @property
    def trials(self) -> int:
        return max((figure.trials for figure in self.figures), default=1)

    @property
    def worse(self) -> tuple[Cost, ...]:
        return tuple(dict.fromkeys(figure.cost for figure in self.figures if figure.standing is Standing.WORSE))

    @property
    def unresolved(self) -> tuple[Cost, ...]:
        return tuple(dict.fromkeys(figure.cost for figure in self.figures if figure.standing is Standing.UNRESOLVED))

    @property
    def reason(self) -> str:
        """Empty if every cost is within its limit."""
        beyond = [figure.text for figure in self.figures if figure.standing is not Standing.WITHIN]
        return "; ".join(filter(None, [*beyond, self.failure]))
