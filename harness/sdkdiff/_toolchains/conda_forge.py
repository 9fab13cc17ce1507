"""Programs that pip cannot install, such as .NET or an older Python, from conda-forge by the user's micromamba."""

import shutil
import subprocess
from pathlib import Path

from sdkdiff._core.errors import SetupError
from sdkdiff._toolchains.install_folders import build_once, delete, folder_for, is_ready


def prefix_of(package: str) -> Path:
    """It depends on the package alone, so all releases of all SDKs share it."""
    name, _, version = package.partition("=")
    return folder_for(name, version, package)


def is_available(package: str) -> bool:
    """It is installed, or can be."""
    return is_ready(prefix_of(package)) or shutil.which("micromamba") is not None


def ensure(package: str, size_mb: int) -> Path:
    prefix = prefix_of(package)

    def create(lock: int) -> None:
        command = ["micromamba", "create", "--yes", "--quiet", "--prefix", str(prefix)]
        command += ["--override-channels", "--channel", "conda-forge", package]
        done = subprocess.run(command, capture_output=True, text=True, cwd="/", pass_fds=[lock], check=False)
        if done.returncode:
            delete(prefix)
            words = " ".join(word for word in (done.stderr or done.stdout).split() if word.isascii())
            raise SetupError(f"micromamba cannot install {package} from conda-forge: {words[-400:].rstrip('.')}.")

    build_once(prefix, f"{package} from conda-forge", size_mb, lambda: is_ready(prefix), create)
    return prefix
