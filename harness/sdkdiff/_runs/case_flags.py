"""The flags with which a command about one case sees it as a run of many did."""

from sdkdiff._core.arguments import flag_words
from sdkdiff._runs.records import CaseRecord, Header


def flags_for(header: Header, case: CaseRecord) -> tuple[str, ...]:
    """Without those that were for other cases, which such a command would refuse."""
    rules = header.repeat_flags[len(flag_words(header.input_flags)) :]
    inputs = dict(header.input_flags) if case.takes_flags else {}
    if isinstance(shapes := inputs.get("shape"), list):
        inputs["shape"] = [text for text in shapes if text not in case.idle_shapes]
    return (*flag_words(inputs), *rules)
