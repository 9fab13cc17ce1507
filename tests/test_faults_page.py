"""The page of real faults is what the known issues say."""

from fnmatch import fnmatchcase

from benchmarks import faults
from sdkdiff._cases.corpus import builtin_cases
from sdkdiff._toolchains.toolchain import parse_toolchain


def test_the_page_is_up_to_date():
    assert faults.PAGE.read_text(encoding="utf-8") == faults.page(), "run python -m benchmarks.faults"


def test_each_fault_names_releases_cases_and_options_that_exist():
    names = [ref.name for ref in builtin_cases()]
    for fault in (fault for found in faults.real_faults().values() for fault in found):
        assert all(any(fnmatchcase(name, case) for name in names) for case in fault.cases), fault
        for issue in fault.issues:
            parse_toolchain(f"{fault.sdk}@{fault.releases[-1]}:{issue.workaround}")
