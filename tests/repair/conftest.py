from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def npu(tmp_path_factory):
    """The name of a toolchain that takes the options wrong, crash, refuse and host, each a list of operators.

    With above=X its outputs are zero for an input over X.
    """
    profile = tmp_path_factory.mktemp("profiles") / "npu.toml"
    profile.write_text(f"driver = '{Path(__file__).with_name('planted_driver.py')}'\nopen_options = true\n")
    return str(profile)
