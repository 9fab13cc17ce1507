"""The words for one judged run, and for the difference between two."""

from enum import StrEnum


class Status(StrEnum):
    PASS = "pass"
    INCONCLUSIVE = "inconclusive"
    MISMATCH = "mismatch"
    UNSUPPORTED = "unsupported"
    ERROR = "error"
    CRASH = "crash"
    TIMEOUT = "timeout"
    FLAKY = "flaky"
    BROKEN = "broken"

    @property
    def passing(self) -> bool:
        return self in (Status.PASS, Status.INCONCLUSIVE)

    @property
    def faulty(self) -> bool:
        """The toolchain is at fault: it neither passed, nor refused cleanly, nor went unjudged."""
        return not self.passing and self not in (Status.UNSUPPORTED, Status.BROKEN)


class Change(StrEnum):
    UNKNOWN = "unknown"
    REGRESSED = "regressed"
    FIXED = "fixed"
    STILL_FAILING = "still-failing"
    DRIFTED = "drifted"
    SAME = "same"


class Agreement(StrEnum):
    """How B's outputs stand to A's."""

    IDENTICAL = "identical"
    CLOSE = "close"
    CHANGED = "changed"


class Worse(StrEnum):
    """The ways in which B can be worse than A."""

    VALUES = "values"
    TASK = "task"
    OFFLOAD = "offload"
    LATENCY = "latency"
    MEMORY = "memory"
    COMPILE_TIME = "compile-time"
    SIZE = "size"
