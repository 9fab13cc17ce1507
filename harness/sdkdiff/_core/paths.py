"""Where sdkdiff finds its data and keeps its state."""

import os
from pathlib import Path

PACKAGE_DIR = Path(__file__).resolve().parent.parent


def data_dir(name: str) -> Path:
    """The shipped `toolchains` or `cases` folder, in an installed wheel or in a checkout."""
    installed = PACKAGE_DIR / "_data" / name
    return installed if installed.is_dir() else PACKAGE_DIR.parent.parent / name


def home_dir() -> Path:
    """Holds the SDK environments and the result cache."""
    if chosen := os.environ.get("SDKDIFF_HOME"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sdkdiff"
