"""Runtimes' exceptions as one line that a person can read in a table. The log keeps the original."""

import re

_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : "
    r"|Load model from \S+ (?:failed:)?"
    r"|Exception from \S+:\d+:| at \S+\.[ch]pp:\d+"
    # A source line, then the C++ signature of the function that it is in.
    r"|\S+\.(?:cc|cpp|h):\d+ (?:[^()]*?onnxruntime::[^()]*\((?:[^()]|\([^()]*\))*\)"
    r"(?: const)?(?: \[with [^\]]*\])?|\w+) ?"
)


def one_line(error: Exception) -> str:
    return " ".join(_NOISE.sub("", str(error)).split())
