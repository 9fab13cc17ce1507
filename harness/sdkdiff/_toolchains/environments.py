"""One cached virtual environment per SDK release, built by uv on first use.

uv links each file from its own cache, so a package that several releases pin alike is downloaded and stored once.
"""

import errno
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from sdkdiff._core.errors import SetupError
from sdkdiff._core.paths import home_dir
from sdkdiff._toolchains import conda_forge
from sdkdiff._toolchains.install_folders import build_once, delete, folder_for, is_ready, locked
from sdkdiff._toolchains.profile import Install, Profile, Program

_PACKAGE_LISTS = ("packages", "packages_without_dependencies")
_PYTHON_SIZE_MB = 200


@dataclass(frozen=True)
class Environment:
    title: str
    install: Install
    folder: Path

    @classmethod
    def of(cls, profile: Profile, options: Iterable[str] = ()) -> "Environment | None":
        """None for a profile that installs nothing. `options` are those that are set."""
        if profile.install is None:
            return None
        for_release = {
            key: tuple(name.replace("{version}", profile.version) for name in getattr(profile.install, key))
            for key in _PACKAGE_LISTS
        }
        declared = (profile.options[name] for name in sorted(options) if name in profile.options)
        for_release["packages"] += tuple(package for option in declared for package in option.packages)
        install = profile.install.model_copy(update=for_release)
        contents = install.model_dump(include={"python", *_PACKAGE_LISTS})
        title = " with ".join(filter(None, [f"{profile.name}@{profile.version}", install.brings]))
        return cls(title, install, folder_for(profile.name, profile.version, contents))

    @property
    def python(self) -> Path:
        return self.folder / "bin" / "python"

    @property
    def ready(self) -> bool:
        return is_ready(self.folder) and self.python.exists()

    def variables(self) -> dict[str, str]:
        """The environment variables that lead the SDK to its programs, which are installed if need be."""
        return {program.variable: self._place_of(program) for program in self.install.programs}

    def ensure(self, prove: Callable[[Path], object]) -> Path:
        """Build it unless it is ready, and return its interpreter. It counts as ready only once `prove` has run it."""

        def build(lock: int) -> None:
            self._make_venv(lock)
            self._install_packages(lock)
            prove(self.python)

        build_once(self.folder, self.title, self.install.size_mb, lambda: self.ready, build)
        return self.python

    def _place_of(self, program: Program) -> str:
        if conda_forge.is_available(program.package):
            return str(conda_forge.ensure(program.package, program.size_mb) / program.folder)
        if not os.environ.get(program.variable):
            raise SetupError(
                f"{self.title} needs {program.package}. Put micromamba on PATH, and sdkdiff takes it from conda-forge; "
                f"or install it yourself and set {program.variable}."
            )
        return os.environ[program.variable]

    def _make_venv(self, lock: int) -> None:
        def made_with(python: str, *flags: str) -> bool:
            return not _uv(lock, "venv", "--no-project", *flags, "--python", python, str(self.folder)).returncode

        wanted, spare = self.install.python, self.install.conda_forge_python
        if made_with(_interpreter_request(wanted), *(["--no-python-downloads"] if spare else [])):
            return
        if not spare:
            raise SetupError(
                f"{self.title} needs Python {wanted}, which uv could neither find nor download. "
                "Install such a Python and put it on PATH, or give an interpreter that has the SDK with python=PATH."
            )
        package = f"python={spare}"
        available = conda_forge.is_available(package)
        if not (available and made_with(str(conda_forge.ensure(package, _PYTHON_SIZE_MB) / "bin" / "python"))):
            raise SetupError(
                f"{self.title} needs Python {wanted}. Put one on PATH; or put micromamba there, and sdkdiff takes "
                f"Python {spare} from conda-forge."
            )

    def _install_packages(self, lock: int) -> None:
        install = ("pip", "install", "--compile-bytecode", "--python", str(self.python))
        for flags, packages in (
            ((), self.install.packages),
            (("--no-deps",), self.install.packages_without_dependencies),
        ):
            if packages and (done := _uv(lock, *install, *flags, "--", *packages)).returncode:
                delete(self.folder)
                raise SetupError(f"cannot install {self.title}: {_summary(done.stderr)}")


def installed_folders(name: str = "", version: str = "") -> list[Path]:
    """Every environment of a toolchain, or of all: also unfinished ones, and those of older profiles."""
    release = re.escape(version) if version else "[^-]*"
    pattern = re.compile(rf"{re.escape(name) or '.+'}-{release}-[0-9a-f]{{8}}")
    return sorted(path for path in (home_dir() / "envs").glob("*") if pattern.fullmatch(path.name))


def remove_folder(folder: Path) -> None:
    """Waits for an install that is under way."""
    try:
        with locked(folder):
            delete(folder)
    except OSError as error:
        raise SetupError(f"cannot remove {folder}: {error.strerror}.") from error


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
    if "PIP_INDEX_URL" in os.environ and "UV_INDEX_URL" not in os.environ:  # uv reads none of pip's settings.
        environment.setdefault("UV_DEFAULT_INDEX", os.environ["PIP_INDEX_URL"])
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
        return (
            f"{words.rpartition('cause: ')[2][:400].rstrip('.')}. Behind a mirror, set UV_DEFAULT_INDEX or "
            "PIP_INDEX_URL: pip.conf is not read. Check the network; only installing needs it."
        )
    return f"{words[:400].rstrip('.')}. `sdkdiff toolchains` lists the releases."
