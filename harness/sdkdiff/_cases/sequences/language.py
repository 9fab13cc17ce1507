"""A model that predicts tokens: its ports, the inputs that follow from a position, and its text."""

import functools
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sdkdiff._cases.files import read_limited_text
from sdkdiff._cases.signature import Port, input_ports, kind_of, output_ports
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._graph.model import AnyModel

_TOKENS = re.compile(r"(decoder_)?(input_ids|tokens)")
_BY_POSITION = re.compile(r"(decoder_)?attention_mask|position_ids|cache_position|use_cache_branch")
_ENDS_A_TEXT = re.compile(r"endoftext|end_of_(text|turn)|im_end|eot|eos|^</s>$|^<\|end\|>$", re.IGNORECASE)


@dataclass(frozen=True)
class Tokenizer:
    """The content of a `tokenizer.json`."""

    content: str

    @classmethod
    def read(cls, path: Path) -> "Tokenizer":
        tokenizer = cls(read_limited_text(path))
        try:
            _parsed(tokenizer.content)
        except (ImportError, AttributeError) as error:
            raise CaseError(f"{path}: needs the package tokenizers. Run: pip install 'tokenizers>=1.0'") from error
        except ValueError as error:
            raise CaseError(f"{path}: is not a tokenizer.json ({error}). Give the one beside the model.") from error
        return tokenizer

    @functools.cached_property
    def ends(self) -> frozenset[int]:
        added = json.loads(self.content).get("added_tokens", ())
        return frozenset(token["id"] for token in added if _ENDS_A_TEXT.search(token["content"]))

    def tokens(self, text: str) -> list[int]:
        return list(_parsed(self.content).encode(text, padding=None, truncation=None).ids)

    def text(self, tokens: Sequence[int], *, special: bool = True) -> str:
        return str(_parsed(self.content).decode(list(tokens), skip_special_tokens=not special))


@functools.lru_cache(maxsize=2)
def _parsed(content: str) -> Any:
    import tokenizers

    return tokenizers.Tokenizer.from_str(content).compile()


@dataclass(frozen=True)
class Decoder:
    tokens: Port
    logits: str
    by_position: tuple[Port, ...]
    """The inputs that a step may leave out, since the number of tokens so far gives them."""
    tokenizer: Tokenizer | None = None

    @classmethod
    def of(cls, model: AnyModel, tokenizer: Tokenizer | None = None) -> "Decoder | None":
        ports = input_ports(model)
        whole = [port for port in ports if port.dtype is not None and kind_of(port.dtype) == "integer"]
        tokens = [port for port in whole if _TOKENS.fullmatch(port.name) and len(port.dims or ()) == 2]
        logits = [port.name for port in output_ports(model) if "logits" in port.name]
        if not (tokens and logits):
            return None
        # A mask of a fixed size, or with more axes, is laid out as its exporter chose.
        derived = [port for port in ports if _BY_POSITION.fullmatch(port.name) and len(port.dims or ()) <= 2]
        derived = [port for port in derived if "mask" not in port.name or isinstance((port.dims or "?")[-1], str)]
        return cls(tokens[0], logits[0], tuple(derived), tokenizer)

    def prompt(self, tokens: Sequence[int]) -> list[Sample]:
        """One step, unless the model takes a token at a time."""
        row = np.array([tokens], self.tokens.dtype)
        parts = [row] if self.tokens.accepts(row.shape) else np.split(row, len(tokens), axis=1)
        if not self.tokens.accepts(parts[0].shape):
            raise CaseError(f"{self.tokens} takes neither {len(tokens)} tokens nor one. Give the steps with --inputs.")
        return [{self.tokens.name: part} for part in parts]

    def completed(self, steps: Sequence[Sample], past: int = 0) -> list[Sample]:
        """`past` tokens come before the first step."""
        done: list[Sample] = []
        for step in steps:
            done.append(self.following(done[-1] if done else {}, step, past))
            past += done[-1][self.tokens.name].shape[1]
        return done

    def following(self, before: Sample, step: Sample, past: int) -> Sample:
        """`step` with the inputs that it leaves out. A mask or positions that were given `before` go on from there."""
        tokens = step[self.tokens.name] if self.tokens.name in step else before[self.tokens.name]
        batch, count = tokens.shape
        derived = {}
        for port in (port for port in self.by_position if port.name not in step):
            if port.name == "use_cache_branch":
                array = np.full([1] * len(port.dims or ()), past > 0)
            elif "mask" in port.name:
                array = np.hstack([before.get(port.name, np.ones((batch, past))), np.ones((batch, count))])
            elif port.name in before:
                array = before[port.name][..., -1:] + 1 + np.arange(count)
            else:
                array = np.tile(past + np.arange(count), (batch, 1) if len(port.dims or ()) == 2 else 1)
            derived[port.name] = array.astype(port.dtype)
        return {**derived, **step, self.tokens.name: tokens}

    def last_logits(self, outputs: Sample) -> Array:
        """As [batch, vocabulary]."""
        logits = outputs[self.logits]
        return logits.reshape(logits.shape[-3:])[:, -1] if logits.ndim > 2 else np.atleast_2d(logits)

    def text(self, tokens: Sequence[int]) -> str:
        return self.tokenizer.text(tokens) if self.tokenizer else " ".join(map(str, tokens))
