"""RNN, GRU and LSTM with nothing left to a default, or step by step."""

import numpy as np

from sdkdiff._core.outcome import Array
from sdkdiff._graph.builder import Operand
from sdkdiff._graph.edit import attribute, operand
from sdkdiff._repair.rewrite import Price, Site, known, require, rewrite
from sdkdiff._repair.rewrites._operators import clipped, concatenated, reshaped, sliced, transposed

_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_BIAS, _LENGTHS, _STATE, _PEEPHOLES = 3, 4, 5, 7
_MOST_STEPS = 128
"""Each is about twenty nodes."""


@rewrite("explicit-state", *_ACTIVATIONS)
def explicit_state(site: Site) -> list[str]:
    """A recurrent layer is given the zeros that its bias and initial state default to."""
    node, (directions, rows, _) = site.node, site.fixed_shape(site.node.input[1])
    require(not attribute(node, "layout"))
    state = directions, known(site.shape(node.input[0])[1]), site.fixed_shape(node.input[2])[2]
    shapes = {_BIAS: (directions, 2 * rows), **dict.fromkeys(_state_slots(site), state)}
    require(not all(operand(node, slot) for slot in shapes))
    inputs: list[Operand] = [operand(node, slot) for slot in range(_PEEPHOLES + 1)]
    for slot, shape in shapes.items():
        inputs[slot] = operand(node, slot) or site.typed(np.zeros(shape), like=node.input[0])
    return site.again_with_all_outputs(*inputs)


@rewrite("unroll", *_ACTIVATIONS, price=Price.ARITHMETIC)
def unroll(site: Site) -> list[str]:
    """A recurrent layer becomes MatMuls and activations for each step."""
    node, x, batch_first = site.node, site.node.input[0], attribute(site.node, "layout")
    steps = known(site.shape(x)[1 if batch_first else 0])
    require(0 < steps <= _MOST_STEPS and not attribute(node, "input_forget"))
    require(not operand(node, _LENGTHS) or (site.constant(node.input[_LENGTHS]) == steps).all())
    starts = [operand(node, slot) for slot in _state_slots(site)]
    if batch_first:
        x, *starts = (name and transposed(site, name, [1, 0, 2]) for name in (x, *starts))
    directions = {"forward": [1], "reverse": [-1], "bidirectional": [1, -1]}[attribute(node, "direction", "forward")]
    runs = [_Direction(site, at).run(x, starts, range(steps)[::order]) for at, order in enumerate(directions)]
    results = []
    for at, name in enumerate(node.output):
        if name:
            result = concatenated(site, [run[at] for run in runs], 0 if at else 1)
            results.append(transposed(site, result, [1, 0, 2] if at else [2, 0, 1, 3]) if batch_first else result)
    return results


def _state_slots(site: Site) -> range:
    return range(_STATE, _STATE + (2 if site.node.op_type == "LSTM" else 1))


class _Direction:
    """Each gate has a MatMul of its own, so that no tensor mixes the ranges of several."""

    def __init__(self, site: Site, number: int) -> None:
        node, usual = site.node, _ACTIVATIONS[site.node.op_type]
        self._site, self._number = site, number
        weights, recurrence = (site.floats(name)[number] for name in node.input[1:3])
        self._width = recurrence.shape[1]
        gates = len(weights) // self._width
        bias = site.floats(node.input[_BIAS])[number] if operand(node, _BIAS) else np.zeros(2 * len(weights))
        self._weights, self._recurrence = (
            [self._stored(part.T) for part in np.split(whole, gates)] for whole in (weights, recurrence)
        )
        self._biases = np.split(bias, 2 * gates)
        self._peepholes = np.split(site.floats(node.input[_PEEPHOLES])[number], 3) if operand(node, _PEEPHOLES) else []
        named = [name.decode() for name in attribute(node, "activations", [])]
        self._functions = named[number * len(usual) :][: len(usual)] or usual
        require(set(self._functions) <= {"Sigmoid", "Tanh", "Relu"})
        self._resets_last = bool(attribute(node, "linear_before_reset"))

    def run(self, x: str, starts: list[str], steps: range) -> list[str]:
        """The node's outputs, for this direction alone."""
        site, width, count = self._site, self._width, len(self._weights)
        fed = []
        for gate, weights in enumerate(self._weights):
            # A GRU may put its last gate's second bias behind the reset.
            bias = self._biases[gate] + (0 if self._resets_last and gate == 2 else self._biases[count + gate])
            fed.append(site.add("Add", site.add("MatMul", x, weights), self._stored(bias)))
        state = [name and self._row(name, self._number) for name in starts]
        hidden = {}
        for step in steps:
            gates = [self._row(each, step) for each in fed]
            zeros = "" if all(state) else site.add("Sub", gates[0], gates[0])
            state = self._step(gates, *(name or zeros for name in state))
            hidden[step] = reshaped(site, state[0], [1, 1, -1, width])
        sequence = concatenated(site, [hidden[step] for step in sorted(hidden)], 0)
        return [sequence, *(reshaped(site, name, [1, -1, width]) for name in state)]

    def _step(self, fed: list[str], hidden: str, cell: str = "") -> list[str]:
        add = self._site.add

        def summed(gate: int, state: str = hidden) -> str:
            return add("Add", fed[gate], add("MatMul", state, self._recurrence[gate]))

        def gated(gate: int, cell: str) -> str:
            peeped = (
                add("Add", summed(gate), add("Mul", cell, self._stored(self._peepholes[gate])))
                if self._peepholes
                else summed(gate)
            )
            return self._activated(0, peeped)

        if cell:
            kept = add("Mul", gated(2, cell), cell)
            cell = add("Add", kept, add("Mul", gated(0, cell), self._activated(1, summed(3))))
            return [add("Mul", gated(1, cell), add(self._functions[2], cell)), cell]
        update = self._activated(0, summed(0))
        if len(fed) == 1:
            return [update]
        reset = self._activated(0, summed(1))
        if self._resets_last:
            recurred = add("Add", add("MatMul", hidden, self._recurrence[2]), self._stored(self._biases[-1]))
            fresh = self._activated(1, add("Add", fed[2], add("Mul", reset, recurred)))
        else:
            fresh = self._activated(1, summed(2, add("Mul", reset, hidden)))
        return [add("Add", fresh, add("Mul", update, add("Sub", hidden, fresh)))]

    def _activated(self, function: int, x: str) -> str:
        if limit := attribute(self._site.node, "clip"):
            x = clipped(self._site, x, self._typed(-limit), self._typed(limit))
        return self._site.add(self._functions[function], x)

    def _row(self, x: str, at: int) -> str:
        return reshaped(self._site, sliced(self._site, x, [at], [at + 1], [0]), [-1, self._width])

    def _typed(self, values: Array | float) -> Array:
        return self._site.typed(values, like=self._site.node.input[0])

    def _stored(self, values: Array) -> str:
        return self._site.store(self._typed(values))
