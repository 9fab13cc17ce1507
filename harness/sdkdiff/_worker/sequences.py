"""The loop of a model whose state is fed back. The state stays here. The main process calls these by name."""

from typing import Any, Dict, List

import numpy as np

from .job import Sample
from .steps import Loaded, run_samples

SKETCH = "the state"
"""Among a step's outputs, some values of all its state: enough to follow its error, however large a cache grows."""
_VALUES_IN_A_SKETCH = 4096


class Carried:
    def __init__(self, links: Dict[str, str], noise: float, seed: int) -> None:
        self.links, self.noise, self.random = links, noise, np.random.RandomState(seed)
        self.inputs: Dict[str, Sample] = {}
        """Of each sequence: what its next step is fed, but for what that gives itself."""


def begin(loaded: Loaded, links: Dict[str, str], noise: float = 0.0, seed: int = 0) -> None:
    """New sequences. With no links the state is inside the runtime. `noise` is added to each new value of the state."""
    loaded.carried = Carried(links, noise, seed)
    if not links:
        loaded.load()


def advance(loaded: Loaded, rounds: List[Dict[str, Sample]], shown: List[List[Any]]) -> List[Dict[str, Any]]:
    """A round has the next step of some sequences. `shown` are the rounds and sequences whose inputs are wanted too."""
    carried: Carried = loaded.carried
    fed = []
    if not carried.links:  # A program that takes a batch keeps its state for as long as that lasts.
        for key, step in (item for steps in rounds for item in steps.items()):
            carried.inputs[key] = dict(carried.inputs.get(key, {}), **step)
            fed.append((key, carried.inputs[key]))
        rows = run_samples(loaded, [sample for _, sample in fed])
        return [{key: {"outputs": row}} for (key, _), row in zip(fed, rows)]
    results = []
    for number, steps in enumerate(rounds):
        fed = [(key, dict(carried.inputs.get(key, {}), **step)) for key, step in steps.items()]
        rows = run_samples(loaded, [sample for _, sample in fed])
        if len(rows) != len(fed):
            loaded.job.fail("it gave outputs for {} of {} samples".format(len(rows), len(fed)))
        result = {}
        for (key, sample), row in zip(fed, rows):
            state = {name: _next(loaded, sample[name], row, output) for name, output in carried.links.items()}
            carried.inputs[key] = dict(sample, **state)
            outputs = {name: array for name, array in row.items() if name not in carried.links.values()}
            outputs[SKETCH] = _sketch([state[name] for name in sorted(state)])
            result[key] = {"outputs": outputs, "inputs": sample if [number, key] in shown else None}
        results.append(result)
    return results


def _next(loaded: Loaded, before: Any, outputs: Sample, output: str) -> Any:
    """An empty output leaves the state as it was, as that of Whisper's decoder does for the encoder's keys."""
    if output not in outputs:
        loaded.job.fail("the output {} is missing, so it cannot be fed back".format(output))
    after, carried = outputs[output], loaded.carried
    if not after.size:
        return before
    if after.ndim > before.ndim and set(after.shape[: after.ndim - before.ndim]) == {1}:  # TIDL pads to six axes.
        after = after.reshape(after.shape[after.ndim - before.ndim :])
    after = after.astype(before.dtype, copy=False)
    if not carried.noise or after.dtype.kind != "f" or after.ndim != before.ndim:
        return after
    # What a cache held already is copied, and so is not rounded again.
    is_new = np.ones(after.shape, bool)
    shared = tuple(slice(min(sizes)) for sizes in zip(before.shape, after.shape))
    is_new[shared] = after[shared] != before[shared]
    after = after.copy()
    after[is_new] *= 1 + carried.noise * carried.random.standard_normal(int(is_new.sum()))
    return after


def _sketch(state: List[Any]) -> Any:
    most = max(_VALUES_IN_A_SKETCH // len(state), 1)
    return np.concatenate([array.ravel()[:: array.size // most | 1] for array in state]).astype(np.float32)
