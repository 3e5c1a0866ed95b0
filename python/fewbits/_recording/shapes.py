"""Steps that only move values."""

import math
from collections.abc import Sequence

import torch

from fewbits._recording.tape import Tape, Value


class NoRuleError(Exception):
    """A rule does not cover these arguments, so PyTorch has to compute the operation."""


def axis_of(x: Value, dim: int) -> int:
    if x.rank == 0:
        raise NoRuleError
    return dim % x.rank


def reshape(tape: Tape, x: Value, shape: Sequence[int]) -> Value:
    shape = tuple(shape)
    if x.op == "reshape" and x.inputs[0].shape == shape:
        return x.inputs[0]
    return x if x.shape == shape else tape.move("reshape", [x], shape, shape=shape)


def broadcast(tape: Tape, x: Value, shape: Sequence[int]) -> Value:
    shape = tuple(shape)
    if math.prod(shape) == x.size:
        return reshape(tape, x, shape)
    return tape.move("broadcast", [x], shape, shape=shape)


def permute(tape: Tape, x: Value, axes: Sequence[int]) -> Value:
    order = [axis % x.rank for axis in axes]
    if x.op == "transpose":
        x, order = x.inputs[0], [x.keys["axes"][axis] for axis in order]
    if order == sorted(order):
        return x
    return tape.move("transpose", [x], [x.shape[axis] for axis in order], axes=order)


def swapped(x: Value, first: int, second: int) -> list[int]:
    order = list(range(x.rank))
    order[first], order[second] = order[second], order[first]
    return order


def with_extent(x: Value, axis: int, *extents: int) -> tuple[int, ...]:
    return (*x.shape[:axis], *extents, *x.shape[axis + 1 :])


def cut(tape: Tape, x: Value, axis: int, part: slice) -> Value:
    start, stop, step = part.indices(x.shape[axis])
    count = len(range(start, stop, step))
    if count == x.shape[axis]:
        return x
    shape = with_extent(x, axis, count)
    return tape.move("slice", [x], shape, axis=axis, start=start, stop=max(start, stop), step=step)


def concat(tape: Tape, parts: Sequence[Value], axis: int) -> Value:
    if len(parts) == 1:
        return parts[0]
    shape = with_extent(parts[0], axis, sum(part.shape[axis] for part in parts))
    return tape.move("concat", parts, shape, axis=axis)


def gather(tape: Tape, x: Value, axis: int, indices: Value | torch.Tensor) -> Value:
    if not isinstance(indices, Value):
        indices = tape.tensor(indices, "places")
        indices.has_positions = False
    return tape.move("gather", [x, indices], with_extent(x, axis, *indices.shape), axis=axis)


def iota(tape: Tape, count: int, trailing: int = 0) -> Value:
    return reshape(tape, tape.move("iota", [], [count], count=count), [count] + [1] * trailing)


def as_stored(number: bool | int | float, dtype: torch.dtype) -> float:
    """What a tensor of this type holds once it is filled with the number."""
    return float(torch.tensor(number, dtype=torch.float64).to(dtype).double())


def full(tape: Tape, shape: Sequence[int], fill: bool | int | float, dtype: torch.dtype) -> Value:
    constant = tape.number(as_stored(fill, dtype))
    constant.dtype = dtype
    return broadcast(tape, constant, shape)
