"""An operand's cast along k, apart from its product."""

from typing import Any

import torch

import fewbits as fb


def _is_column_major(values: torch.Tensor) -> bool:
    return values.ndim > 1 and not values.is_contiguous() and values.mT.is_contiguous()


def _other(axis: int) -> int:
    return -3 - axis


def rotated(values: torch.Tensor, axis: int, inverse: bool = False) -> torch.Tensor:
    """`axis` is -1 or -2, here and below. A transposed matrix is read in the order it lies in."""
    if _is_column_major(values):
        return rotated(values.mT, _other(axis), inverse).mT
    return torch.from_numpy(fb.hadamard(values.cpu(), axis=axis, inverse=inverse)).to(values.device)


def cast_as_it_lies(values: torch.Tensor, text: str, axis: int) -> tuple[Any, torch.Tensor, Any]:
    """The cast; then the values and the cast in the order of their memory, to be measured."""
    if _is_column_major(values):
        cast = fb.block_quantize(values.mT, text, axis=_other(axis))
        return cast.T, values.mT, cast
    values = values.contiguous()
    cast = fb.block_quantize(values, text, axis=axis)
    return cast, values, cast
