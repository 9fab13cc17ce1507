"""The flags that describe a user's own model and samples."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

if TYPE_CHECKING:
    from sdkdiff._cases.settings import InputOptions


@dataclass(frozen=True)
class InputFlags:
    shape: Annotated[list[str] | None, Option(metavar="[INPUT=]1x3xHxW", help="Fix an input's dynamic shape.")] = None
    inputs: Annotated[
        Path | None, Option(metavar="PATH", help="Input samples: arrays, a folder of them or of images, or a list.")
    ] = None
    calibration: Annotated[
        Path | None, Option(metavar="PATH", help="Calibration samples, in the same forms. Default: the inputs.")
    ] = None
    outputs: Annotated[Path | None, Option(metavar="PATH", help="The right outputs, one sample per input.")] = None
    encodings: Annotated[Path | None, Option(metavar="FILE", help="AIMET encodings that override calibration.")] = None
    source_model: Annotated[
        Path | None, Option(metavar="FILE", help="The float .onnx or .tflite model that yours was converted from.")
    ] = None
    raw_layout: Annotated[
        str | None, Option(metavar="nchw|nhwc", help="nhwc if .raw files are channels-last and the model is not.")
    ] = None
    image_size: Annotated[str | None, Option(metavar="HxW", help="Images: the size. Default: the model's.")] = None
    mean: Annotated[str | None, Option(metavar="X[,X,X]", help="Images: subtracted from the stored pixels.")] = None
    scale: Annotated[
        str | None, Option(metavar="X[,X,X]", help="Images: multiplies pixel - mean. Fractions such as 1/255 work.")
    ] = None
    channels: Annotated[str | None, Option(metavar="rgb|bgr|gray", help="Images: the channel order.")] = None
    layout: Annotated[str | None, Option(metavar="nchw|nhwc", help="Images: the layout. Default: the model's.")] = None
    resize: Annotated[
        str | None, Option(metavar="stretch|crop|pad", help="Images: how to reach the size. Default: stretch.")
    ] = None
    labels: Annotated[
        Path | None, Option(metavar="PATH", help="True labels for the inputs: a CSV of file,label, COCO JSON, masks...")
    ] = None
    classes: Annotated[
        Path | None, Option(metavar="FILE", help="The classes' names, one a line, in the order of the model's scores.")
    ] = None
    max_score_drop: Annotated[
        str | None, Option(metavar="1%", help="How far the score on labels may fall. Default: what sampling explains.")
    ] = None

    def options(self) -> "InputOptions":
        from sdkdiff._cases.settings import InputOptions

        flags = dataclasses.asdict(self)
        return InputOptions(shapes=tuple(flags.pop("shape") or ()), **flags)
