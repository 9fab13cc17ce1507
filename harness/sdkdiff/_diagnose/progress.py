"""What `explain` tells its caller while it works: on a vendor's compiler, a search takes minutes."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass
class Progress:
    on_finding: Callable[[str], None] = lambda sentence: None
    stage: str = ""
    """What the runs now being made are for."""
