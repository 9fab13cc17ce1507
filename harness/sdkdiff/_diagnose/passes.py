"""Finding optimiser passes whose turning off gets round a failure.

Candidates are those that the profile lists and those that B says it applied. Two things keep this from being one
bisection: with a pass off another may take its place with the same fault, and B may need some passes to compile at all.
"""

from collections.abc import Callable, Collection, Sequence

from sdkdiff._diagnose.trials import Trial

_MOST_ROUNDS = 4
"""Of turning off whatever took the place of the last ones."""
_MOST_TRIED_ALONE = 6
_WORDS_IN_PASS_NAMES = {
    "QuantizeLinear": ("qdq", "quant"),
    "DequantizeLinear": ("qdq", "quant"),
    "AveragePool": ("averagepool", "avgpool"),
    "BatchNormalization": ("batchnorm", "bn"),
    "LayerNormalization": ("layernorm",),
    "Erf": ("gelu",),
}

Without = Callable[[list[str]], Trial | None]


def curing_passes(start: Trial, listed: Sequence[str], operators: Collection[str], without: Without) -> list[str]:
    """Some that get round it together, the likeliest first, or none. `operators` are those at fault."""
    words = [_WORDS_IN_PASS_NAMES.get(operator, (operator.lower(),)) for operator in set(operators)]

    def affinity(name: str) -> int:
        return sum(any(word in name.lower() for word in choices) for choices in words)

    passes = sorted(dict.fromkeys((*start.passes, *listed)), key=affinity, reverse=True)
    for names in ([name for name in passes if affinity(name)], passes):
        if names and (found := _with_successors(names, start, without)):
            return found
    all_off = without(passes) if passes else None
    if all_off and all_off.status is not start.status:
        alone = (_with_successors([name], start, without) for name in passes[:_MOST_TRIED_ALONE])
        return next(filter(None, alone), [])
    return []


def _with_successors(names: list[str], start: Trial, without: Without) -> list[str]:
    for _ in range(_MOST_ROUNDS):
        trial = without(names)
        if trial and trial.works_around:
            return names
        successors = [name for name in trial.passes if name not in (*names, *start.passes)] if trial else []
        if not successors:
            break
        names = [*names, *successors]
    return []
