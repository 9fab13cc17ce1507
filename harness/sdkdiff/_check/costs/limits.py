"""How much dearer B may be."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from sdkdiff._check.costs.records import Cost, CostSource
from sdkdiff._core.errors import UsageError, suggest

_DEFAULTS = {Cost.LATENCY: 1.2, Cost.MEMORY: 1.2, Cost.COMPILE_TIME: 2.0, Cost.SIZE: 1.2}
_RISE_ON_ANY_MODEL = {
    Cost.LATENCY: 10e-6,  # Calling a runtime from Python takes about this long.
    Cost.MEMORY: 16e6,  # The pages of a runtime's own code differ by up to this much between releases.
    Cost.COMPILE_TIME: 0.1,  # A runtime's first session also sets the runtime up.
    Cost.SIZE: 1e3,  # Headers and version strings.
}
_LIMIT = re.compile(r"\+?\s*(\d+(?:\.\d*)?|\.\d+)\s*([%x\N{MULTIPLICATION SIGN}])")


@dataclass(frozen=True)
class CostLimits:
    ratios: Mapping[Cost, float | None] = field(default_factory=dict)
    """Those that the user set. None means that the cost is shown, and never fails the run."""

    @classmethod
    def parse(cls, items: Iterable[tuple[str, object]]) -> "CostLimits":
        """From names and values such as `10%`, `1.5x` and `off`. Raises UsageError."""
        ratios: dict[Cost, float | None] = {}
        for name, value in items:
            cost, ratio = _cost_named(name), _ratio(name, value)
            if ratios.setdefault(cost, ratio) != ratio:
                raise UsageError(f"{cost} is given two different limits. Keep one.")
        return cls(ratios)

    def ratio(self, cost: Cost) -> float | None:
        return self.ratios.get(cost, _DEFAULTS[cost])

    def allowed(self, cost: Cost, source: CostSource, a: float) -> float | None:
        """The limit, raised where a model is so small that the runtime's own overhead would decide."""
        ratio = self.ratio(cost)
        has_overhead = source is CostSource.MEASURED or cost is Cost.COMPILE_TIME
        return max(ratio, 1 + _RISE_ON_ANY_MODEL[cost] / a) if ratio and has_overhead else ratio


def _cost_named(name: str) -> Cost:
    try:
        return Cost(re.sub(r"[_\s]+", "-", name.strip().lower()))
    except ValueError:
        raise UsageError(f"there is no cost called {name!r} to limit. {suggest(name, list(Cost))}") from None


def _ratio(name: str, value: object) -> float | None:
    text = str(value).strip().lower()
    if text == "off":
        return None
    if match := _LIMIT.fullmatch(text):
        ratio = 1 + float(match[1]) / 100 if match[2] == "%" else float(match[1])
        if ratio > 1:
            return ratio
    raise UsageError(
        f"the limit on {name.strip()} is {value!r}. Give a rise such as 10%, a ratio above 1 such as 1.5x, or off."
    )
