from pathlib import Path

import pytest

from sdkdiff._toolchains.toolchain import parse_toolchain


@pytest.fixture(scope="session")
def faulty(tmp_path_factory):
    """Makes a toolchain with the named faults of faulty_driver.py."""
    folder = tmp_path_factory.mktemp("profiles")
    common = f"driver = '{Path(__file__).with_name('faulty_driver.py')}'\nopen_options = true\n"
    (folder / "planted.toml").write_text(common)
    (folder / "encoded.toml").write_text(f"{common}numerics.uses_encodings = true\n")

    def make(fault, profile="planted", **options):
        return parse_toolchain(str(folder / f"{profile}.toml")).with_options({"fault": fault, **options})

    return make
