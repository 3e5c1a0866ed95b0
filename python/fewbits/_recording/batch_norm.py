"""Batch norm with stored statistics, as kernels compute it."""

from typing import Any

import torch

FUNCTION = torch.ops.aten.native_batch_norm.default


def decomposed(
    x: torch.Tensor,
    weight: torch.Tensor | None,
    bias: torch.Tensor | None,
    mean: torch.Tensor,
    variance: torch.Tensor,
    training: bool,
    momentum: float,
    eps: float,
) -> Any:
    """One factor and one offset for each channel. Where x is near the mean, that leaves an error
    which PyTorch's own decomposition, by way of x - mean, would not permit."""
    if training:
        return FUNCTION.decompose(x, weight, bias, mean, variance, training, momentum, eps)
    wide, channels = torch.promote_types(x.dtype, torch.float32), (-1, *[1] * (x.dim() - 2))
    factor = (variance.to(wide) + eps).rsqrt()
    factor = factor if weight is None else factor * weight
    offset = -mean * factor if bias is None else -mean * factor + bias
    y = (x * factor.view(channels) + offset.view(channels)).to(x.dtype)
    return y, factor.new_empty(0), factor.new_empty(0)
