"""The arguments and flags of every command that runs cases."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from sdkdiff._core.errors import UsageError
from sdkdiff._core.machine import default_jobs

if TYPE_CHECKING:
    from sdkdiff._check.checker import Settings

ToolchainA = Annotated[str, Argument(metavar="A", help="The toolchain that you trust, such as v8.6.")]
ToolchainB = Annotated[str, Argument(metavar="B", help="The toolchain in question, such as onnxruntime@1.22.1.")]
OneCase = Annotated[str, Argument(metavar="CASE", help="A built-in case, an .onnx file or a case folder.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="Where to write. Default: a new folder in reports/.")]
TimeLimit = Annotated[
    float | None, Option(metavar="SECONDS", help="Stop after this long, write what has finished, and exit 2.")
]
Variant = Annotated[
    str | None, Option(metavar="KEY=VALUE,...", help="The swept options to use. Default: the first that regressed.")
]


@dataclass(frozen=True)
class CheckFlags:
    jobs: Annotated[int | None, Option("--jobs", "-j", min=1, help="Runs made at once. Default: one per core.")] = None
    timeout: Annotated[
        float | None, Option(metavar="SECONDS", help="The time allowed for one compile and its runs. Default: 300.")
    ] = None
    no_cache: Annotated[bool, Option("--no-cache", help="Neither use nor store cached results.")] = False
    repeat: Annotated[int, Option(min=1, help="Run every case this many times, to find flaky toolchains.")] = 1
    reference: Annotated[
        str | None, Option(metavar="TOOLCHAIN", help="Judge against this toolchain's outputs instead of float.")
    ] = None
    exact: Annotated[bool, Option("--exact", help="Demand outputs equal to the reference bit for bit.")] = False
    atol: Annotated[
        list[str] | None, Option(metavar="[OUTPUT=]X", help="An absolute tolerance, in place of the noise budget.")
    ] = None
    rtol: Annotated[
        list[str] | None, Option(metavar="[OUTPUT=]X", help="A relative tolerance, in place of the noise budget.")
    ] = None

    @property
    def job_count(self) -> int:
        return self.jobs or default_jobs()

    def over(self, earlier: "CheckFlags") -> "CheckFlags":
        """With the rules of `earlier` wherever these give none. A tolerance takes the place of --exact."""
        return replace(
            self,
            timeout=earlier.timeout if self.timeout is None else self.timeout,
            reference=self.reference or earlier.reference,
            exact=self.exact or (earlier.exact and not (self.atol or self.rtol)),
            atol=_overlaid(earlier.atol, self.atol),
            rtol=_overlaid(earlier.rtol, self.rtol),
        )

    def settings(self, time_limit: float | None = None) -> "Settings":
        from sdkdiff._cases.case import Tolerance
        from sdkdiff._check.checker import Settings
        from sdkdiff._toolchains.runner import DEFAULT_TIMEOUT
        from sdkdiff._toolchains.toolchain import parse_toolchain
        from sdkdiff._verdict.verdict import Policy

        timeout = DEFAULT_TIMEOUT if self.timeout is None else self.timeout
        if not timeout > 0:
            raise UsageError(f"--timeout must be a positive number of seconds, not {timeout:g}.")
        absolute, relative = _by_output("--atol", self.atol), _by_output("--rtol", self.rtol)
        tolerances = {
            name: Tolerance(absolute.get(name, absolute.get("*", 0)), relative.get(name, relative.get("*", 0)))
            for name in {**absolute, **relative}
        }
        policy = Policy(parse_toolchain(self.reference) if self.reference else None, self.exact, tolerances)
        return Settings(timeout, not self.no_cache, self.repeat, policy, self.jobs, time_limit)


def _overlaid(earlier: list[str] | None, typed: list[str] | None) -> list[str] | None:
    """A tolerance for one output leaves those of the others."""
    if any("=" not in value for value in typed or ()):
        return typed
    return [*(earlier or ()), *(typed or ())] or None


def _by_output(flag: str, values: list[str] | None) -> dict[str, float]:
    limits = {}
    for value in values or ():
        output, _, number = value.rpartition("=")
        try:
            limit = float(number)
        except ValueError:
            limit = -1
        if not limit >= 0:
            raise UsageError(f"{flag} {value}: give a number of 0 or more, or OUTPUT=NUMBER.")
        limits[output or "*"] = limit
    return limits
