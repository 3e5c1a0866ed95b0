"""einsum, and the functions that it can spell. Operands are contracted from left to right."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch

from fewbits.torch._products.site import Product, Site

# One label for each axis of a tensor.
Labels: TypeAlias = list[Any]


def _parse(equation: str, operands: Sequence[torch.Tensor]) -> tuple[list[Labels], Labels]:
    """The axes under an ellipsis are labelled -1, -2 and so on, from the right."""

    def labels(term: str, hidden: int) -> Labels:
        head, dots, tail = term.partition("...")
        return [*head, *(range(-hidden, 0) if dots else ()), *tail]

    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    hidden = [
        operand.ndim - len(term.replace("...", ""))
        for term, operand in zip(terms, operands, strict=True)
    ]
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    inputs = [labels(term, count) for term, count in zip(terms, hidden, strict=True)]
    return inputs, labels(right, max(hidden))


def _rearranged(tensor: torch.Tensor, labels: Labels, wanted: Labels) -> torch.Tensor:
    """Takes diagonals, sums the axes that are not wanted, and puts the others in order."""
    letters = {label: chr(ord("a") + i) for i, label in enumerate(dict.fromkeys(labels))}
    source, target = ("".join(letters[label] for label in side) for side in (labels, wanted))
    return torch.einsum(f"{source}->{target}", tensor)


def _contract(
    multiply: Callable[..., torch.Tensor],
    left: tuple[torch.Tensor, Labels],
    right: tuple[torch.Tensor, Labels],
    needed: Labels,
) -> tuple[torch.Tensor, Labels]:
    (a, of_a), (b, of_b) = left, right
    shared = [label for label in dict.fromkeys(of_a) if label in of_b]
    batch = [label for label in shared if label in needed]
    summed = [label for label in shared if label not in needed]
    rows, columns = (
        [label for label in dict.fromkeys(own) if label in needed and label not in shared]
        for own in (of_a, of_b)
    )
    a = _rearranged(a, of_a, batch + rows + summed)
    b = _rearranged(b, of_b, batch + summed + columns)
    first, a_cut, b_cut = len(batch), len(batch + rows), len(batch + summed)
    depth = torch.broadcast_shapes(a.shape[a_cut:], b.shape[first:b_cut])
    row_shape, column_shape, k = a.shape[first:a_cut], b.shape[b_cut:], math.prod(depth)
    a = a.expand(*a.shape[:a_cut], *depth) if summed else a
    b = b.expand(*b.shape[:first], *depth, *column_shape) if summed else b
    a = a.reshape(*a.shape[:first], math.prod(row_shape), k)
    b = b.reshape(*b.shape[:first], k, math.prod(column_shape))
    # Without a sum it is a product of elements, which no matrix unit computes.
    result = multiply(a, b, None) if summed else a * b
    return result.reshape(
        (*result.shape[:first], *row_shape, *column_shape)
    ), batch + rows + columns


def _of_labels(
    operands: Sequence[torch.Tensor], inputs: list[Labels], output: Labels, bias: Any = None
) -> Product:
    def needed_after(step: int) -> Labels:
        return output + [label for labels in inputs[step + 1 :] for label in labels]

    def emulate(site: Site) -> torch.Tensor:
        total, is_weight = (operands[0], inputs[0]), site.is_weight(operands[0])
        for step in range(1, len(operands)):
            multiply: Callable[..., torch.Tensor] = site.multiply
            if not site.is_weight(operands[step]):
                multiply = site.multiply_from_left if is_weight else lambda a, b, _: a @ b
                is_weight = False
            total = _contract(multiply, total, (operands[step], inputs[step]), needed_after(step))
        result = _rearranged(*total, output).contiguous()
        return result if bias is None else result + bias

    def count(_: torch.Tensor) -> Any:
        sizes: dict[Any, Any] = {}
        total = 0
        for step, operand in enumerate(operands):
            for label, size in zip(inputs[step], operand.shape, strict=True):
                sizes[label] = sizes.get(label, 1) if size == 1 else size
            kept = {label: size for label, size in sizes.items() if label in needed_after(step)}
            total += math.prod(sizes.values()) if step and len(kept) < len(sizes) else 0
            sizes = kept
        return total

    return Product(emulate, count, factors=operands)


def einsum(equation: str, *operands: Any, path: Any = None) -> Product:
    tensors = operands[0] if isinstance(operands[0], list | tuple) else operands
    return _of_labels(tensors, *_parse(equation, tensors))


def tensordot(a: torch.Tensor, b: torch.Tensor, dims: Any = 2, of_b: Any = None) -> Product:
    dims = dims.tolist() if isinstance(dims, torch.Tensor) else dims
    if of_b is not None:  # The operator takes two lists.
        dims = dims, of_b
    elif isinstance(dims, int) or len(dims) == 1:
        count = dims if isinstance(dims, int) else dims[0]
        dims = range(-count, 0), range(count)
    left, right = list(range(a.ndim)), list(range(a.ndim, a.ndim + b.ndim))
    for i, j in zip(*dims, strict=True):
        right[j] = left[i]
    output = [label for label in left + right if (label in left) != (label in right)]
    return _of_labels([a, b], [left, right], output)


def inner(input: torch.Tensor, other: torch.Tensor) -> Product:
    return tensordot(input, other, ([-1], [-1]) if input.ndim and other.ndim else 0)


def multi_dot(tensors: Sequence[torch.Tensor]) -> Product:
    inputs = [[i, i + 1] for i in range(len(tensors))]
    inputs[0], inputs[-1] = inputs[0][-tensors[0].ndim :], inputs[-1][: tensors[-1].ndim]
    return _of_labels(tensors, inputs, inputs[0][:-1] + inputs[-1][1:])


def bilinear(
    input1: torch.Tensor, input2: torch.Tensor, weight: torch.Tensor, bias: Any = None
) -> Product:
    operands = [input1, weight, input2]
    return _of_labels(operands, *_parse("...i,oij,...j->...o", operands), bias)


PRODUCTS: dict[str, Callable[..., Product]] = {
    "einsum": einsum,
    "tensordot": tensordot,
    "inner": inner,
    "linalg_multi_dot": multi_dot,
    "bilinear": bilinear,
}
