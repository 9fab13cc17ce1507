"""sdkdiff's verdicts on Qualcomm's simulator, against a plain 2% rule, over ONNX's single-node float tests.

python -m benchmarks.qualcomm [RELEASE...]
"""

import sys
from collections import Counter

import numpy as np

from sdkdiff._cases.discover import find_cases
from sdkdiff._check.checker import Checker, Settings
from sdkdiff._core.outcome import Array
from sdkdiff._core.status import Status
from sdkdiff._toolchains.toolchain import parse_toolchain

_SHARE = 0.02


def is_plainly_wrong(actual: Array, expected: Array) -> bool:
    """Of another shape, or off by over 2% of the largest finite value expected. It uses nothing of the verdict's."""
    if actual.shape != expected.shape:
        return True
    if expected.dtype.kind in "OUS":
        return actual.tolist() != expected.tolist()
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return not np.allclose(actual, expected, rtol=0, atol=_SHARE * largest, equal_nan=True)


def measure(checker: Checker, release: str) -> None:
    toolchain = parse_toolchain(f"qnn@{release}:precision=float16,soc_model=0")
    counts: Counter[str] = Counter()
    for found in find_cases(["onnx:tag:single-node+float32"]):
        case = found.load()
        checked = checker.whole(toolchain, case, confirm=False)
        if checked.outcome.failure:
            counts[checked.status] += 1
            continue
        (outputs,), (expected,) = checked.outcome.outputs, case.expected
        wrong = any(is_plainly_wrong(outputs[name], expected[name]) for name in expected)
        counts["wrong" if wrong else "right"] += 1
        counts["found" if wrong else "alarms"] += checked.status is Status.MISMATCH
        if wrong == checked.status.passing:
            print(
                f"  {case.name}: {'wrong' if wrong else 'within 2%'}, judged {checked.status}. {checked.verdict.reason}"
            )
    not_run = ", ".join(f"{counts[status]} {status}" for status in Status if counts[status])
    print(
        f"{release}: {counts['found']} of {counts['wrong']} wrong ones found, "
        f"{counts['alarms']} of the other {counts['right']} judged mismatch; no output: {not_run}",
        flush=True,
    )


if __name__ == "__main__":
    with Checker(Settings(timeout=120)) as shared:
        for chosen in sys.argv[1:] or parse_toolchain("qnn").releases:
            measure(shared, chosen)
