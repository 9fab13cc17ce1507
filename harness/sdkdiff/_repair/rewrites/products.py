"""Products of vectors, of stacks of matrices and of two activations, as plainer ones."""

import numpy as np

from sdkdiff._graph.edit import attribute
from sdkdiff._repair.rewrite import Price, Site, known, require, rewrite
from sdkdiff._repair.rewrites._operators import (
    integers,
    reduced,
    reshaped,
    size_of,
    squeezed,
    swapped,
    transposed,
    unsqueezed,
    with_one_free_size,
)

_MOST_PRODUCTS = 1 << 22
"""Held in memory at once, where a MatMul would sum them as it goes."""


@rewrite("vector-as-matrix", "MatMul")
def vector_as_matrix(site: Site) -> str:
    """A vector becomes a matrix of one row or one column."""
    require(1 in (len(site.shape(name)) for name in site.node.input))
    (left, _), (right, _) = _matrices(site)
    return _without_vector_axes(site, site.again(site.node, left, right))


@rewrite("matmul-in-3d", "MatMul")
def matmul_in_3d(site: Site) -> str:
    """Both factors become stacks of equally many matrices."""
    factors, shape = _matrices(site), site.shape(site.node.output[0])
    require(any(len(own) != 3 for _, own in factors) or factors[0][1][0] != factors[1][1][0])
    batch = shape[: max(len(own) for _, own in factors) - 2]
    stacks = []
    for name, own in factors:
        whole = name
        if size_of(own[:-2]) != size_of(batch):
            require(site.graph.opset >= 8)
            whole = site.add("Expand", name, integers([*map(known, batch), 1, 1]), like=name)
        stacks.append(reshaped(site, whole, with_one_free_size((size_of(batch), *own[-2:]))))
    return reshaped(site, site.again(site.node, *stacks), with_one_free_size(shape))


@rewrite("matmul-transposed", "MatMul", price=Price.ARITHMETIC)
def matmul_transposed(site: Site) -> str:
    """The factors are transposed and change places, which puts a constant on the other side."""
    factors = _matrices(site)
    left, right = (swapped(site, name, len(own), len(own) - 2, len(own) - 1) for name, own in factors)
    rank = max(len(own) for _, own in factors)
    return _without_vector_axes(site, swapped(site, site.again(site.node, right, left), rank, rank - 2, rank - 1))


@rewrite("matmul-as-sum", "MatMul", price=Price.ARITHMETIC)
def matmul_as_sum(site: Site) -> str:
    """A small MatMul becomes Mul and ReduceSum."""
    (left, first), (right, second) = _matrices(site)
    require(np.prod([size or 1 for size in (*site.shape(site.node.output[0]), first[-1])]) <= _MOST_PRODUCTS)
    rank = max(len(first), len(second))
    products = site.add("Mul", unsqueezed(site, left, [len(first)]), unsqueezed(site, right, [len(second) - 2]))
    return _without_vector_axes(site, squeezed(site, reduced(site, "ReduceSum", products, [rank - 1]), [rank - 1]))


@rewrite("einsum-as-matmul", "Einsum")
def einsum_as_matmul(site: Site) -> str:
    """An Einsum of one or two tensors becomes Transpose, ReduceSum and MatMul."""
    terms, arrow, result = attribute(site.node, "equation").replace(" ", "").partition("->")
    names = list(site.node.input)
    require(len(names) <= 2)
    # Digits stand for the axes of an ellipsis.
    spare = max(
        len(site.shape(name)) - len(term.replace("...", "")) for name, term in zip(names, terms.split(","), strict=True)
    )
    result = (
        result
        if arrow
        else "..." + "".join(sorted(each for each in terms if each.isalpha() and terms.count(each) == 1))
    )
    *letters, result = (term.replace("...", "0123456789"[:spare]) for term in (*terms.split(","), result))
    sizes: dict[str, int | None] = {}
    for at, (name, term) in enumerate(zip(names, letters, strict=True)):
        require(len(set(term)) == len(term) == len(site.shape(name)))
        require(
            all(sizes.setdefault(letter, size) == size for letter, size in zip(term, site.shape(name), strict=True))
        )
        if lone := [
            axis for axis, letter in enumerate(term) if (terms + result).count(letter) == 1 and letter.isalpha()
        ]:
            names[at] = squeezed(site, reduced(site, "ReduceSum", name, lone), lone)
            letters[at] = "".join(letter for axis, letter in enumerate(term) if axis not in lone)

    def ordered(x: str, now: str, wanted: str) -> str:
        require(sorted(now) == sorted(wanted))
        return x if now == wanted else transposed(site, x, [now.index(letter) for letter in wanted])

    if len(names) == 1:
        return ordered(names[0], letters[0], result)
    first, second = letters
    batch, summed = (
        "".join(each for each in first if each in second and (each in result) == kept) for kept in (True, False)
    )
    rows, columns = ("".join(each for each in own if each not in other) for own, other in (letters, letters[::-1]))

    def stack(x: str, now: str, *groups: str) -> str:
        shape = [size_of([sizes[letter] for letter in group]) for group in groups]
        return reshaped(site, ordered(x, now, "".join(groups)), with_one_free_size(shape))

    product = site.add(
        "MatMul", stack(names[0], first, batch, rows, summed), stack(names[1], second, batch, summed, columns)
    )
    kept = batch + rows + columns
    return ordered(reshaped(site, product, with_one_free_size([sizes[letter] for letter in kept])), kept, result)


def _matrices(site: Site) -> list[tuple[str, tuple[int | None, ...]]]:
    """Each factor with at least two axes, and its shape."""
    factors = []
    for axis, name in enumerate(site.node.input):
        shape = site.shape(name)
        is_vector = len(shape) == 1
        factors.append(
            (unsqueezed(site, name, [axis]), (*shape[:axis], 1, *shape[axis:])) if is_vector else (name, shape)
        )
    return factors


def _without_vector_axes(site: Site, product: str) -> str:
    ranks = [len(site.shape(name)) for name in site.node.input]
    return squeezed(site, product, [max(2, *ranks) - 2 + at for at, rank in enumerate(ranks) if rank == 1])
