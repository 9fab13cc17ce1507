"""Installing the stand-ins for TIDL and SNPE as a user would install the SDKs. Each returns a profile's path."""

import json
import sys

from sdkdiff._cases.discover import find_cases
from sdkdiff._core.status import Status
from sdkdiff._toolchains.toolchain import parse_toolchain
from tests.helpers import check
from tests.toolchains.samples import STAND_INS

SNPE_TOOLS = ("snpe-onnx-to-dlc", "snpe-dlc-info", "snpe-dlc-quantize", "snpe-net-run")


def install_snpe(folder, release="2.25", **environment):
    programs = folder / f"snpe {release}" / "bin" / "x86_64-linux-clang"
    programs.mkdir(parents=True, exist_ok=True)
    for tool in SNPE_TOOLS:
        (programs / tool).write_text(f"#!{sys.executable}\nimport snpe_tools\nsnpe_tools.main({tool!r}, {release!r})\n")
        (programs / tool).chmod(0o755)
    return _profile(folder / f"snpe-{release}.toml", "snpe", f'sdk = "snpe {release}"', environment)


def install_tidl(folder, release="10_01_00_04", **environment):
    (folder / release).mkdir(parents=True, exist_ok=True)
    (folder / release / "versions.txt").write_text(f"{release}\n")
    return _profile(folder / f"tidl-{release}.toml", "tidl", f'tidl_tools_path = "{release}"', environment)


def _profile(path, sdk, setting, environment):
    variables = {"PYTHONPATH": STAND_INS / sdk, **{f"STAND_IN_{key.upper()}": it for key, it in environment.items()}}
    lines = [f"{name} = {json.dumps(str(value))}" for name, value in variables.items()]
    path.write_text("\n".join([f'extends = "{sdk}"', f"set.{setting}", "[environment]", *lines]))
    return str(path)


def unexpected_failures(checker, name):
    """The corpus's cases that neither pass nor are refused, but for the two that are built to fail."""
    toolchain = parse_toolchain(name)
    cases = [ref for ref in find_cases([]) if ref.name not in ("t2-qat-detector", "t5-bad-conversion")]
    verdicts = {ref.name: check(checker, toolchain, ref.load(), confirm=False).verdict for ref in cases}
    refused = [case for case, verdict in verdicts.items() if verdict.status is Status.UNSUPPORTED]
    assert len(refused) < len(cases) / 10
    return {case: it.reason for case, it in verdicts.items() if not it.status.passing and case not in refused}
