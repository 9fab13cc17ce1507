"""The flags that describe a model's samples, as `sdkdiff.toml` and `sdkdiff.compare` spell them."""

from pathlib import Path
from typing import Any

from pydantic import Field

from sdkdiff._cases.files import locate
from sdkdiff._cases.settings import PATH_KEYS, ImageSettings
from sdkdiff._core.textfiles import Schema


class InputKeys(Schema):
    inputs: str | None = None
    calibration: str | None = None
    outputs: str | None = None
    encodings: str | None = None
    source_model: str | None = None
    labels: str | None = None
    classes: str | None = None
    max_score_drop: str | float | None = None
    raw_layout: str | None = None
    images: ImageSettings = Field(default_factory=ImageSettings)

    def as_flags(self, folder: Path) -> dict[str, Any]:
        """Those that are set, by the flags' names. Paths start from `folder`."""
        flags: dict[str, Any] = {key: locate(path, folder) for key in PATH_KEYS if (path := getattr(self, key))}
        typed = {"max_score_drop": self.max_score_drop, "raw_layout": self.raw_layout}
        for key, value in {**typed, **self.images.model_dump(exclude_unset=True)}.items():
            if value is not None:
                text = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
                flags["image_size" if key == "size" else key] = text
        return flags
