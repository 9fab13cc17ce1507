import pytest

from tests.runs.support import write_models


@pytest.fixture
def models(tmp_path):
    return write_models(tmp_path / "models")
