from pathlib import Path

import pytest

from sdkdiff._check.costs.limits import CostLimits
from sdkdiff._check.costs.measure import measure
from sdkdiff._toolchains.toolchain import parse_toolchain
from tests.helpers import case_of, model_from_text

OPTIONS = {"size": 10_000, "compile_ms": 0, "cycles": 0, "megabytes": 0, "ms": 1, "dies_at": 0}


@pytest.fixture
def identity():
    return case_of(model_from_text("g (float[2,3] x) => (float[2,3] y) { y = Identity(x) }"))


@pytest.fixture
def priced(tmp_path):
    """Names a toolchain of priced_driver.py, given more lines for its profile."""

    def name(profile=""):
        options = "".join(f'options.{key} = {{ type = "int", default = {value} }}\n' for key, value in OPTIONS.items())
        path = tmp_path / f"priced{len(profile)}.toml"
        path.write_text(
            f"driver = '{Path(__file__).with_name('priced_driver.py')}'\nform = 'onnx'\n{profile}\n{options}"
        )
        return str(path)

    return name


@pytest.fixture
def costs(checker, identity):
    def between(a, b, limits=(), **more):
        sides = parse_toolchain(str(a)), parse_toolchain(str(b))
        return measure(checker.runner, *sides, identity, CostLimits.parse(limits), **more)

    return between
