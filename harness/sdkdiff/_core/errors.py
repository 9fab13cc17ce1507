"""Errors that are the user's to fix. Any other exception is a bug in sdkdiff and keeps its traceback."""

import difflib
from collections.abc import Iterable

OUR_BUG = "this is a bug in sdkdiff, and says nothing about your model or SDK"
_MOST_NAMES_LISTED = 12


class UsageError(Exception):
    """Bad input. The message names the file or argument, the cause and the fix."""


class CaseError(UsageError):
    """One case cannot be used. In a run of many cases it becomes a `broken` row and the others go on."""


class SetupError(UsageError):
    """A toolchain cannot be installed or started on this machine."""


def suggest(typed: str, valid: Iterable[str]) -> str:
    """A sentence with the valid names nearest to `typed`, or with the first few when none is near."""
    names = list(dict.fromkeys(valid))
    by_folded = {name.casefold(): name for name in names}
    near = difflib.get_close_matches(typed.casefold(), by_folded, n=3, cutoff=0.6)
    if near:
        return f"Did you mean {' or '.join(by_folded[name] for name in near)}?"
    if not names:
        return "There is none to choose from."
    more = ", ..." if len(names) > _MOST_NAMES_LISTED else "."
    return f"Choose from {', '.join(names[:_MOST_NAMES_LISTED])}{more}"
