"""`pytest --sdkdiff A B`. Every pytest session loads this module, so it imports the rest only when asked to."""

import argparse
from typing import Any

import pytest

from sdkdiff._core.setting_kinds import Switch
from sdkdiff._core.settings import REPORT, SETTINGS

PREFIX = "--sdkdiff-"
_HELP = {
    "cases": "Also test these, given as to `sdkdiff compare --cases`. Repeatable.",
    "known": "The known-issues file; what it lists is an xfail.",
    "time_limit": "Fail the cases that have not finished by then.",
}
"""Where a setting means something else among tests."""


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("sdkdiff")
    group.addoption("--sdkdiff", nargs=2, metavar=("A", "B"), help="Test each ONNX case found on toolchains A and B.")
    for name, setting in SETTINGS.items():
        # Those for reports are taken only to be refused with a reason.
        text = argparse.SUPPRESS if setting.topic is REPORT else _HELP.get(name, setting.help).replace("%", "%%")
        shared: dict[str, Any] = {"dest": f"sdkdiff_{name}", "default": None, "help": text}
        if isinstance(setting, Switch):
            flag = f"no-{setting.flag}" if setting.default else setting.flag
            group.addoption(PREFIX + flag, action="store_const", const=not setting.default, **shared)
        else:
            action = "append" if setting.repeatable else "store"
            group.addoption(PREFIX + setting.flag, action=action, metavar=setting.metavar, **shared)


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("sdkdiff"):
        from sdkdiff._pytest_plugin.collection import CaseCollection

        config.pluginmanager.register(CaseCollection(config), "sdkdiff-cases")
