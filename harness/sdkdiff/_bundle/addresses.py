"""Masking whatever in a log could be the address or the name of a machine. In doubt, it is masked."""

import ipaddress
import re

SDK_SOURCE = re.compile(r"[\w-]+\.(?:c|cc|cpp|cu|h|hpp)")
_MASK = "<address>"
_ADDRESSES = re.compile(
    r"""
    \b\w+://\S+                                                         # a URL
    | \b[\w.+-]+@[A-Za-z][\w-]*(?:\.[\w-]+)*                            # user@host, port@host, mail
    | (?<![\d.])\d{1,3}(?:\.\d{1,3}){3}(?!\.?\d)(?::\d+)?               # IPv4
    | (?<![0-9a-f])[0-9a-f]{2}(?:[:-][0-9a-f]{2}){5,}(?![0-9a-f])       # MAC
    | \b[0-9a-f]{4}(?:\.[0-9a-f]{4}){2}\b                               # MAC, as switches print it
    | \b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b                   # UUID
    | \b(?=\d*[a-f])(?=[a-f]*\d)[0-9a-f]{12,}\b                         # a host id or a serial number
    """,
    re.VERBOSE | re.IGNORECASE,
)
_MAYBE_IPV6 = re.compile(r"(?<![0-9a-z])((?:[0-9a-f]{0,4}:){2,7}[0-9a-f]{0,4})(?![0-9a-z])(?:%[\w.-]+)?", re.IGNORECASE)
_DOTTED = re.compile(r"(?<![\w.-])[\w-]+(?:\.[\w-]+)*\.[^\W\d_]{2,}\d*(?![\w(-]|\.\w)(?::\d+)?")
_PUBLIC_DOTTED = ("ai.onnx", "com.microsoft", "com.ms.", "onnxruntime.", "openvino.", "numpy.")
_BARE_HOSTS = re.compile(
    r"""
    (?<![\w.<-])[A-Za-z][\w-]*:(?:22|80|443|\d{4,5})\b(?!:)                       # host:port
    | (?<![\w.-])(?!x86-|utf-)(?=[a-z-]*\d)[a-z][a-z\d]*(?:-[a-z\d]+)+(?![\w-]|\.\d)   # lab-board-07
    """,
    re.VERBOSE,
)
_LABELS = r"host(?:[ _-]?(?:name|id))?|server|board|machine|serial(?:[ _-]?(?:number|no))?|user(?:name)?"
_LABELLED = re.compile(
    rf"""
    ( (?<![a-z])(?:{_LABELS}|token|password|secret|(?:api|licen[cs]e)[ _-]?key)["']?\ *[:=]\ *["']?
    | \b(?:hostname|(?:to|resolve|unknown)\ host|connect(?:ed|ing|ion)?\ to(?!\ host\b))\ ["']?
    | \b(?:{_LABELS})\ ["']?(?=[a-z][\w.-]*[\d-])                       # but not "host memory"
    ) \w[^\s,;:'"()]*
    """,
    re.VERBOSE | re.IGNORECASE,
)


def without_addresses(text: str) -> str:
    """Before times are masked, since an address can look like one."""
    return _MAYBE_IPV6.sub(_if_ipv6, _ADDRESSES.sub(_MASK, text))


def without_host_names(text: str) -> str:
    """After paths are masked, since a file's name looks like a host's."""
    return _BARE_HOSTS.sub(_MASK, _LABELLED.sub(rf"\1{_MASK}", _DOTTED.sub(_unless_public, text)))


def _if_ipv6(match: re.Match[str]) -> str:
    # A colon after it, or before it, may be punctuation.
    for candidate in (match[1], match[1].removesuffix(":"), match[1].removeprefix(":")):
        try:
            ipaddress.IPv6Address(candidate)
        except ValueError:
            continue
        return _MASK if candidate != "::" else match[0]
    return match[0]


def _unless_public(match: re.Match[str]) -> str:
    name = match[0].partition(":")[0]
    is_source = SDK_SOURCE.fullmatch(name)
    return match[0] if is_source or name.startswith(_PUBLIC_DOTTED) else _MASK
