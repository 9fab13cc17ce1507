"""`pytest --sdkdiff A B`. Every pytest session loads this module, so it imports the rest only when asked to."""

import pytest

INPUT_FLAGS = (
    *("inputs", "calibration", "outputs", "labels", "classes", "max-score-drop"),
    *("image-size", "mean", "scale", "channels", "layout", "resize"),
)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("sdkdiff")
    group.addoption("--sdkdiff", nargs=2, metavar=("A", "B"), help="Test each ONNX case found on toolchains A and B.")
    group.addoption("--sdkdiff-known", metavar="FILE", help="The known-issues file; what it lists is an xfail.")
    group.addoption(
        "--sdkdiff-strict", action="store_true", help="Compare layer-wise even where the outputs are identical."
    )
    group.addoption(
        "--sdkdiff-time-limit", type=float, metavar="SECONDS", help="Fail the cases that have not finished by then."
    )
    group.addoption(
        "--sdkdiff-measure", action="store_true", help="Also compare latency, memory, compile time and size."
    )
    group.addoption(
        "--sdkdiff-cost-limit",
        action="append",
        default=[],
        metavar="COST=LIMIT",
        help="Such as latency=10%%. Repeatable.",
    )
    group.addoption(
        "--sdkdiff-cases",
        action="append",
        default=[],
        metavar="CASES",
        help="Also test these, given as to `sdkdiff compare --cases`. Repeatable.",
    )
    for flag in INPUT_FLAGS:
        group.addoption(f"--sdkdiff-{flag}", metavar="VALUE", help=f"As `sdkdiff compare --{flag}`.")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("sdkdiff"):
        from sdkdiff._pytest_plugin.collection import CaseCollection

        config.pluginmanager.register(CaseCollection(config), "sdkdiff-cases")
