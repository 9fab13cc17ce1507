"""A language model in its users' terms, with the same tokens forced on every side."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from sdkdiff._cases.case import Sequences
from sdkdiff._cases.sequences.language import Decoder
from sdkdiff._check.difference import ChangedText, Predictions
from sdkdiff._check.sequences.rollout import Rollout, Step
from sdkdiff._core.outcome import Array, Sample

_NINETY_FIVE_PERCENT = 1.96
_TOKENS_OF_CONTEXT = 8
_MOST_TEXTS = 50


def predictions(
    sequences: Sequences, a: Rollout, b: Rollout, right: Callable[[Step], Sample], *, of_source: bool
) -> Predictions | None:
    """Over the last position of each step. None if a side's logits have another shape than the right ones."""
    decoder = sequences.decoder
    assert decoder
    divergences, agreements = [], []
    changed: dict[int, ChangedText] = {}
    for step in a:
        samples = right(step), a[step], b[step]
        logits = [decoder.last_logits(sample) for sample in samples if decoder.logits in sample]
        if len(logits) < len(samples) or len({each.shape for each in logits}) > 1:
            return None
        truth, *sides = map(_log_probabilities, logits)
        with np.errstate(invalid="ignore"):
            terms = [np.where(np.isneginf(truth), 0, np.exp(truth) * (truth - side)) for side in sides]
        divergences.append(np.nan_to_num([each.sum(axis=1) for each in terms], nan=math.inf, posinf=math.inf))
        tops = np.array([each.argmax(axis=1) for each in logits])
        agreements.append(tops[1:] == tops[0])
        # Within a prompt that is fed a token at a time, the prediction is thrown away.
        first = len(sequences.steps[step.sequence]) - 1 if sequences.new_tokens else 0
        if step.sequence not in changed and step.number >= first and (rows := np.flatnonzero(tops[1] != tops[2])).size:
            before = _context(decoder, a, step, int(rows[0]))
            old, new = (decoder.text([int(top)]) for top in tops[1:, rows[0]])
            changed[step.sequence] = ChangedText(
                sequences.names[step.sequence], step.number - first + 1, before, old, new
            )
    kl_a, kl_b = np.hstack(divergences)
    with np.errstate(invalid="ignore"):
        margin = _NINETY_FIVE_PERCENT * float(np.std(kl_b - kl_a, ddof=min(len(kl_a) - 1, 1))) / math.sqrt(len(kl_a))
    top_a, top_b = map(float, np.hstack(agreements).mean(axis=1))
    texts = tuple(changed.values())[:_MOST_TEXTS]
    figures = max(float(kl_a.mean()), 0), max(float(kl_b.mean()), 0), margin, top_a, top_b
    return Predictions(len(kl_a), of_source, *figures, len(changed), texts)


def _log_probabilities(logits: Array) -> Array:
    with np.errstate(invalid="ignore"):
        shifted = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))


def _context(decoder: Decoder, rollout: Rollout, step: Step, row: int) -> str:
    fed = [each[decoder.tokens.name][row] for each in rollout.steps[step.sequence][: step.number + 1]]
    return decoder.text(np.concatenate(fed)[-_TOKENS_OF_CONTEXT:].tolist())


def generated_texts(sequences: Sequences, rollout: Rollout) -> Sequence[Sample]:
    """For each prompt, as one output that labels can be held to."""
    decoder, texts = sequences.decoder, []
    assert decoder
    assert decoder.tokenizer
    for at in range(len(sequences.steps)):
        tops = [decoder.last_logits(rollout[Step(at, number)]).argmax(axis=1) for number in range(rollout.done(at))]
        rows = [decoder.tokenizer.text(row.tolist(), special=False) for row in np.transpose(tops)]
        texts.append({"text": np.array(rows, object)})
    return texts
