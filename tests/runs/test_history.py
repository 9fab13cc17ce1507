import pytest

import sdkdiff as api
from sdkdiff._core.status import Status
from sdkdiff._runs.history import _trend
from tests.runs.support import GOOD, column


def test_history_over_nights(sdkdiff, models, tmp_path):
    nights = [{"on": "Abs", "gain": 2}, {"on": "Tanh", "gain": 2}]
    for number, options in enumerate(nights):
        settings = "\n".join(f"{key} = '{value}'" for key, value in options.items())
        (tmp_path / "board.toml").write_text(f"extends = '{GOOD}'\n[set]\nfault = 'scale'\n{settings}")
        # The later night sorts first by name, so order must come from the time.
        api.compare(GOOD, str(tmp_path / "board.toml"), cases=models, out=tmp_path / "nights" / f"night-{9 - number}")
    done = sdkdiff("history", "nights", "--out", "trends")
    assert "2 runs; the latest is night-8: 1 new, 1 fixed, 6 steady." in done.stdout
    assert column(tmp_path / "trends/trends.csv", "trend") == {
        "abs": "fixed",
        "relu": "steady",
        "sigmoid": "steady",
        "tanh": "new",
    }


@pytest.mark.parametrize(
    ("statuses", "errors", "trend"),
    [
        ("pass pass pass", [1, 1.3, 1.6], "drifting"),
        ("pass pass pass", [1, 1.3, 1.2], "steady"),
        ("pass crash pass crash", [1, 1, 1, 1], "flaky"),
        ("pass flaky", [1, 1], "flaky"),
        ("pass broken mismatch", [1, 1, 1], "new"),
        ("unsupported crash", [1, 1], "new"),
        ("mismatch crash", [1, 1], "still failing"),
        ("mismatch broken", [1, 1], "not judged"),
    ],
)
def test_trends(statuses, errors, trend):
    assert _trend(list(map(Status, statuses.split())), errors, True) == trend
