"""Writing any value inside a toolchain's name, where `,` ends an option and `+` ends a list's item.

They are written `%2C` and `%2B`, as in a URL, which no shell changes. Only what would otherwise be lost is decoded, so
a folder called `my%20runs` or a command holding `%s` needs no care.
"""

import re

SPACES = " \t\r\n"
_SPACE_CODE = "%(?:20|09|0[AD])"
_ESCAPE = re.compile(rf"%2[BC5]|\A{_SPACE_CODE}|{_SPACE_CODE}\Z", re.IGNORECASE)
_NEEDS_ESCAPE = rf"%(?=2[BC50]|0[9AD])|\A[{SPACES}]|[{SPACES}]\Z|,"
_IN_VALUE = re.compile(_NEEDS_ESCAPE, re.IGNORECASE)
_IN_ITEM = re.compile(rf"{_NEEDS_ESCAPE}|\+", re.IGNORECASE)


class Typed(str):
    """Text from a toolchain's name or a flag, whose escapes are yet to be read."""

    __slots__ = ()


def escape(text: str, *, in_list: bool = False) -> str:
    return (_IN_ITEM if in_list else _IN_VALUE).sub(lambda match: f"%{ord(match[0]):02X}", text)


def unescape(text: str) -> str:
    return _ESCAPE.sub(lambda match: chr(int(match[0][1:], 16)), text.strip(SPACES))
