"""The flags that turn measuring on."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Option

from sdkdiff._core.errors import UsageError

if TYPE_CHECKING:
    from sdkdiff._check.costs.limits import CostLimits


@dataclass(frozen=True)
class CostFlags:
    measure: Annotated[
        bool, Option("--measure", help="Also compare latency, peak memory, compile time and artefact size.")
    ] = False
    cost_limit: Annotated[
        list[str] | None,
        Option(metavar="COST=LIMIT", help="How much dearer B may be: latency=10%, compile-time=3x, size=off."),
    ] = None

    def limits(self) -> "CostLimits | None":
        """None unless costs are to be measured."""
        from sdkdiff._check.costs.limits import CostLimits

        if self.cost_limit and not self.measure:
            raise UsageError("--cost-limit does nothing unless costs are measured. Add --measure.")
        return CostLimits.typed(self.cost_limit or ()) if self.measure else None

    @property
    def words(self) -> list[str]:
        """For a suggested next command."""
        return ["--measure"] * self.measure + [
            word for item in self.cost_limit or () for word in ("--cost-limit", item)
        ]
