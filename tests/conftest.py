import contextlib
import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import pytest

from sdkdiff._check.checker import Checker, Settings
from sdkdiff._core.paths import home_dir
from tests.warm_start import WarmStarts


@pytest.fixture(scope="session", autouse=True)
def _own_home(tmp_path_factory):
    """Tests share the machine's SDK environments and models, which are slow to fetch, but never its result cache."""
    home = tmp_path_factory.mktemp("home")
    for name in ("envs", "models"):
        (home_dir() / name).mkdir(parents=True, exist_ok=True)
        (home / name).symlink_to(home_dir() / name)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SDKDIFF_HOME", str(home))
        yield


@pytest.fixture(scope="session")
def checker(_own_home):
    with Checker(Settings(use_cache=False)) as shared:
        yield shared


@pytest.fixture(scope="session")
def warm_starts():
    with contextlib.closing(WarmStarts()) as starts:
        yield starts


@pytest.fixture
def sdkdiff(tmp_path, warm_starts):
    """Runs the command as a user would, from the test's own folder."""

    def run(*arguments, env=None, cwd=tmp_path):
        environment = {**os.environ, "COLUMNS": "120", **(env or {})}
        done = warm_starts.run(list(map(str, arguments)), cwd, environment)
        assert "this is a bug in sdkdiff" not in done.stderr, done.stderr
        return done

    return run
