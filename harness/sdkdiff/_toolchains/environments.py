"""One cached virtual environment per SDK release, built by uv on first use."""

import contextlib
import errno
import fcntl
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from sdkdiff._core.digest import digest
from sdkdiff._core.errors import SetupError
from sdkdiff._core.paths import home_dir
from sdkdiff._core.progress import activity
from sdkdiff._toolchains.profile import Install, Profile

_READY_MARK = "sdkdiff-ready"


@dataclass(frozen=True)
class Environment:
    title: str
    install: Install
    folder: Path

    @classmethod
    def of(cls, profile: Profile) -> "Environment | None":
        """None for a profile that installs nothing."""
        if profile.install is None:
            return None

        def for_release(requirements: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(requirement.replace("{version}", profile.version) for requirement in requirements)

        install = Install(
            python=profile.install.python,
            packages=for_release(profile.install.packages),
            packages_without_dependencies=for_release(profile.install.packages_without_dependencies),
        )
        folder_name = f"{profile.name}-{profile.version}-{digest(install.model_dump())[:8]}".replace("/", "_")
        return cls(f"{profile.name}@{profile.version}", install, home_dir() / "envs" / folder_name)

    @property
    def python(self) -> Path:
        return self.folder / "bin" / "python"

    @property
    def ready(self) -> bool:
        return (self.folder / _READY_MARK).is_file() and self.python.exists()

    def ensure(self, prove: Callable[[Path], object]) -> Path:
        """Build it unless it is ready, and return its interpreter. It counts as ready only once `prove` has run it."""
        if self.ready:
            return self.python
        try:
            with activity(f"Installing {self.title}"), _locked(self.folder) as lock:
                if not self.ready:
                    self._build(lock)
                    prove(self.python)
                    (self.folder / _READY_MARK).touch()
        except OSError as error:
            raise SetupError(
                f"cannot install {self.title} in {self.folder.parent}: {error.strerror}. "
                "Set SDKDIFF_HOME to a writable folder with free space."
            ) from error
        return self.python

    def _build(self, lock: int) -> None:
        _delete(self.folder)
        made = _uv(
            lock, "venv", "--no-project", "--python", _interpreter_request(self.install.python), str(self.folder)
        )
        if made.returncode:
            raise SetupError(
                f"{self.title} needs Python {self.install.python}, which uv could neither find nor download. "
                "Install such a Python and put it on PATH, or give an interpreter that has the SDK with python=PATH."
            )
        install = ("pip", "install", "--compile-bytecode", "--python", str(self.python))
        for flags, packages in (
            ((), self.install.packages),
            (("--no-deps",), self.install.packages_without_dependencies),
        ):
            if packages and (done := _uv(lock, *install, *flags, "--", *packages)).returncode:
                _delete(self.folder)
                raise SetupError(f"cannot install {self.title}: {_summary(done.stderr)}")


def installed_folders(name: str = "", version: str = "") -> list[Path]:
    """Every environment of a toolchain, or of all: also unfinished ones, and those of older profiles."""
    release = re.escape(version) if version else "[^-]*"
    pattern = re.compile(rf"{re.escape(name) or '.+'}-{release}-[0-9a-f]{{8}}")
    return sorted(path for path in (home_dir() / "envs").glob("*") if pattern.fullmatch(path.name))


def remove_folder(folder: Path) -> None:
    """Waits for an install that is under way."""
    try:
        with _locked(folder):
            _delete(folder)
    except OSError as error:
        raise SetupError(f"cannot remove {folder}: {error.strerror}.") from error


def _delete(folder: Path) -> None:
    (folder / _READY_MARK).unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[int]:
    """Yields the lock's descriptor. uv inherits it, so an installer that outlives a killed sdkdiff still holds it."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield file.fileno()


def _interpreter_request(wanted: str) -> str:
    """Our own interpreter or one of pyenv's where it will do, since that needs no download."""
    try:
        versions = SpecifierSet(wanted)
    except InvalidSpecifier:
        return wanted
    if versions.contains("{}.{}.{}".format(*sys.version_info)):
        return sys.executable
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv") / "versions"
    fitting = versions.filter(path.name for path in pyenv.glob("*") if re.fullmatch(r"3\.\d+\.\d+", path.name))
    newest = max(fitting, key=Version, default=None)
    return str(pyenv / newest / "bin" / "python") if newest else wanted


def _uv(lock: int, *arguments: str) -> subprocess.CompletedProcess[str]:
    from uv import find_uv_bin

    # Run from the root, so that the settings of whatever project the user is in do not apply.
    environment = {**os.environ, "NO_COLOR": "1", "UV_NO_PROGRESS": "1"}
    command = [find_uv_bin(), "--quiet", *arguments]
    done = subprocess.run(
        command, capture_output=True, text=True, env=environment, cwd="/", pass_fds=[lock], check=False
    )
    for number in (errno.ENOSPC, errno.EDQUOT):
        if done.returncode and f"(os error {number})" in " ".join(done.stderr.split()):
            raise OSError(number, os.strerror(number))
    return done


def _summary(stderr: str) -> str:
    words = " ".join(word for word in stderr.split() if word.isascii()).removeprefix("error: ")
    offline = any(sign in words.lower() for sign in ("failed to fetch", "dns error", "network", "connect"))
    if offline:
        return f"{words.rpartition('cause: ')[2][:400].rstrip('.')}. Check the network; only installing needs it."
    return f"{words[:400].rstrip('.')}. `sdkdiff toolchains` lists the releases."
