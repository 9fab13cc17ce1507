"""Messages in as few writes as they can go in. For a small model, system calls cost more than its bytes do."""

from typing import Any, List

from . import wire

PIPE_BYTES = 1 << 16


def packets(message: object) -> List[Any]:
    """A large message stays in its chunks, since joining them would copy its tensors."""
    chunks = wire.encode_message(message)
    return [b"".join(chunks)] if len(chunks) > 1 and sum(map(len, chunks)) <= PIPE_BYTES else chunks
