"""A profile's `[install]` table."""

from sdkdiff._core.textfiles import Schema


class Program(Schema):
    """Something that an SDK needs and pip cannot install. One copy from conda-forge serves every release."""

    package: str
    """As conda-forge names it, with its version: `dotnet-runtime=7`."""
    variable: str
    """The environment variable by which the SDK finds it."""
    folder: str = ""
    """Where in the conda prefix that variable points."""
    size_mb: int = 0


class Install(Schema):
    """How to build an environment for one release. `{version}` stands for that release."""

    python: str = ">=3.11"
    packages: tuple[str, ...] = ()
    packages_without_dependencies: tuple[str, ...] = ()
    conda_forge_python: str = ""
    """The version to take from conda-forge when no Python here fits. Without one, uv downloads a Python."""
    programs: tuple[Program, ...] = ()
    size_mb: int = 0
    """Roughly what it takes on disk, without `programs`. It is said before the download starts."""
    shown: tuple[str, ...] = ()
    """Pinned packages that reports give beside the toolchain's name, since a user's install may have others."""
