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
