"""The flags that describe a user's own model and samples."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Option

if TYPE_CHECKING:
    from sdkdiff._cases.discover import InputOptions


@dataclass(frozen=True)
class InputFlags:
    shape: Annotated[list[str] | None, Option(metavar="[INPUT=]1x3xHxW", help="Fix an input's dynamic shape.")] = None

    def options(self) -> "InputOptions":
        from sdkdiff._cases.discover import InputOptions

        return InputOptions(shapes=tuple(self.shape or ()))
