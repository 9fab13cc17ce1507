"""Writes cases/faults.md from the known issues of real SDKs. With --check, runs each fault and its workaround."""

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from sdkdiff._cases.corpus import builtin_cases
from sdkdiff._check.checker import Checker, Settings
from sdkdiff._check.observation import observe
from sdkdiff._runs.known import Issue, builtin_path, family_and_range, read_known_file
from sdkdiff._toolchains import catalogue
from sdkdiff._toolchains.toolchain import parse_toolchain, split_assignments

PAGE = Path(__file__).parents[1] / "cases" / "faults.md"
# Listed under the toolchain that shows it, so that its runs pass, and counted under the SDK that has it.
_ANOTHER_SDKS = "A fault of "
_CASES_SHOWN = 2
_INTRODUCTION = """# Real faults

What real SDK releases get wrong on the built-in corpus: {total} faults, each with a cause of its own in its SDK.
The causes are model-labelled, from the error, the guilty rule or pass, and the options that get round it. Cases that
fail for one cause share a row. A clean refusal is not a fault, and emulated errata are left out.

Not every release was run. For `acuity` they were 6.27.0 and 6.57.1, for `nncase` 2.4.0 and 2.11.0, and for
`onnx2tf` 2.6.9 at float32. Where two were run, a fault that both show is listed for all releases. The cases tagged
`unseen` are listed only for the release that they were found in.

`python -m benchmarks.faults` writes this page from `cases/known-issues.toml`. With `--check SDK`, it runs the first
case of each row on the newest release that has the fault, and again with the workaround. Where that is empty, no
option is known to help: try [`sdkdiff repair`](../docs/repair.md).
"""


@dataclass(frozen=True)
class Fault:
    """The known issues of one SDK that give one reason."""

    sdk: str
    issues: tuple[Issue, ...]

    @property
    def cases(self) -> list[str]:
        return list(dict.fromkeys(case for issue in self.issues for case in _items(issue.case)))

    @property
    def releases(self) -> list[str]:
        affected = {release for issue in self.issues for release in _releases_of(issue)}
        return [release for release in catalogue.releases(self.sdk) if release in affected]


def real_faults() -> dict[str, list[Fault]]:
    grouped: dict[tuple[str, str], list[Issue]] = defaultdict(list)
    for issue in read_known_file(builtin_path()).issue:
        sdk, _ = family_and_range(issue.toolchain.partition(":")[0])
        is_real = sdk in catalogue.names() and not catalogue.shipped_profile(sdk, None).emulated
        if is_real and not issue.reason.startswith(_ANOTHER_SDKS):
            grouped[sdk, issue.reason].append(issue)
    by_sdk = defaultdict(list)
    for (sdk, _), issues in grouped.items():
        by_sdk[sdk].append(Fault(sdk, tuple(issues)))
    return dict(sorted(by_sdk.items()))


def page() -> str:
    faults = real_faults()
    lines = [_INTRODUCTION.format(total=sum(map(len, faults.values())))]
    lines += ["| SDK | Faults | In the newest release | With a workaround |", "|---|--:|--:|--:|"]
    for sdk, found in faults.items():
        newest = sum(catalogue.releases(sdk)[-1] in fault.releases for fault in found)
        worked_round = sum(bool(fault.issues[0].workaround) for fault in found)
        lines.append(f"| [{sdk}](#{sdk}) | {len(found)} | {newest} | {worked_round} |")
    for sdk, found in faults.items():
        lines += ["", f"## {sdk}", "", "| Fault | Releases | Status | Cases | Workaround |", "|---|---|---|---|---|"]
        lines += map(_row, found)
    return "\n".join(lines) + "\n"


def check(sdk: str) -> Iterator[str]:
    """A line for each fault that does not show, and for each workaround that does not help."""
    with Checker(Settings()) as checker:
        for fault in real_faults()[sdk]:
            issue = fault.issues[0]
            case = next(ref for ref in builtin_cases() if fnmatchcase(ref.name, fault.cases[0])).load()
            toolchain = parse_toolchain(f"{sdk}@{_releases_of(issue)[-1]}:{_options_of(issue)}")
            if not observe(checker, None, toolchain, case, confirm=False).b.status.faulty:
                yield f"{case.name} does not fail on {toolchain.name}"
            worked_round = toolchain.with_options(split_assignments(issue.workaround))
            if issue.workaround and not observe(checker, None, worked_round, case, confirm=False).b.status.passing:
                yield f"{case.name} does not pass on {worked_round.name}"


def _row(fault: Fault) -> str:
    issue, cases = fault.issues[0], fault.cases
    reason = issue.reason.replace("|", "\\|") + (f" ([report]({issue.link}))" if issue.link else "")
    releases = _as_ranges(fault.releases, catalogue.releases(fault.sdk))
    shown = ", ".join(f"`{case}`" for case in cases[:_CASES_SHOWN])
    cells = [
        reason,
        f"{releases}, with `{_options_of(issue)}`" if _options_of(issue) else releases,
        ", ".join(dict.fromkeys(status for each in fault.issues for status in _items(each.status))),
        f"{shown} and {len(cases) - _CASES_SHOWN} more" if len(cases) > _CASES_SHOWN else shown,
        f"`{issue.workaround}`" if issue.workaround else "",
    ]
    return f"| {' | '.join(cells)} |"


def _as_ranges(affected: list[str], listed: list[str]) -> str:
    if affected == listed:
        return "All"
    runs: list[list[str]] = []
    for release in affected:
        if runs and listed.index(release) == listed.index(runs[-1][-1]) + 1:
            runs[-1].append(release)
        else:
            runs.append([release])
    return ", ".join(run[0] if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in runs)


def _releases_of(issue: Issue) -> list[str]:
    sdk, versions = family_and_range(issue.toolchain.partition(":")[0])
    return [release for release in catalogue.releases(sdk) if versions is None or versions.contains(release)]


def _options_of(issue: Issue) -> str:
    return ",".join(filter(None, (issue.toolchain.partition(":")[2], issue.variant)))


def _items(value: str | tuple[str, ...]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else value


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", metavar="SDK", choices=list(real_faults()), help="Run this SDK's faults.")
    if sdk := parser.parse_args().check:
        problems = list(check(sdk))
        print(
            *problems, f"{len(real_faults()[sdk])} faults of {sdk} were run, with {len(problems)} problems.", sep="\n"
        )
        return int(bool(problems))
    PAGE.write_text(page(), encoding="utf-8")
    return 0


if __name__ == "__main__":
    sys.exit(main())
