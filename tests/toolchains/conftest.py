import textwrap

import pytest

from sdkdiff._toolchains.runner import Runner
from sdkdiff._toolchains.toolchain import parse_toolchain


@pytest.fixture(scope="session")
def run(checker):
    """The outcome of a case on the toolchain of that name."""
    return lambda name, case, **more: checker.runner.run(parse_toolchain(str(name)), case, **more)


@pytest.fixture
def runner():
    """For tests that look at what is left once it has closed."""
    with Runner(timeout=60) as own:
        yield own


@pytest.fixture
def own_sdk(tmp_path):
    """Writes a profile and its driver as a user would, and returns the toolchain's name."""

    def write(driver, profile=""):
        (tmp_path / "driver.py").write_text(textwrap.dedent(driver))
        (tmp_path / "sdk.toml").write_text(f'driver = "driver.py"\n{textwrap.dedent(profile)}')
        return str(tmp_path / "sdk.toml")

    return write
