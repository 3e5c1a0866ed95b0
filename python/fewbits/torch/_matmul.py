"""A product whose derivatives are those of a float32 product of the cast operands."""

from collections.abc import Callable
from typing import Any

import torch

from fewbits._core import Quantized
from fewbits._types import NumberType
from fewbits.torch import _operators
from fewbits.torch._arithmetic import Arithmetic, OperandTypes
from fewbits.torch._quantize import straight_through
from fewbits.torch._quantized_product import is_quantized, multiply_quantized


def _as_cast(
    values: torch.Tensor, draws: torch.Tensor | None, types: tuple[str, str], is_b: bool
) -> torch.Tensor:
    """An operand as the forward pass cast it, in float32."""
    if types[1 if is_b else 0] == "fp32":
        return values.float()
    return straight_through(values, _operators.operand(values.detach(), draws, *types, is_b))


class _Product(torch.autograd.Function):
    """Of operands with at least two axes."""

    generate_vmap_rule = True

    @staticmethod
    def forward(
        a: torch.Tensor,
        b: torch.Tensor,
        bias: torch.Tensor | None,
        draws: torch.Tensor | None,
        arithmetic: Arithmetic,
        dtype: torch.dtype,
    ) -> torch.Tensor:
        return _operators.matmul(a, b, bias, draws, *arithmetic.settings(a), dtype)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: torch.Tensor) -> None:
        a, b, bias, draws, arithmetic, _ = inputs
        ctx.save_for_backward(a, b, draws)
        ctx.operands = arithmetic.operands
        ctx.bias_shape = None if bias is None else bias.shape

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        a, b, draws = ctx.saved_tensors
        grad = grad.float()
        of_a = of_b = of_bias = None
        with torch.autocast(grad.device.type, enabled=False):
            if ctx.needs_input_grad[0]:
                of_a = (grad @ _as_cast(b, draws, ctx.operands, True).mT).sum_to_size(a.shape)
            if ctx.needs_input_grad[1]:
                cast = _as_cast(a, draws, ctx.operands, False)
                if b.ndim == 2:  # Without one gradient for each matrix of a.
                    of_b = cast.flatten(0, -2).T @ grad.flatten(0, -2)
                else:
                    of_b = (cast.mT @ grad).sum_to_size(b.shape)
            if ctx.bias_shape is not None and ctx.needs_input_grad[2]:
                of_bias = grad.sum_to_size(ctx.bias_shape)
        return of_a, of_b, of_bias, None, None, None


class _ProductBothWays(_Product):
    """With forward-mode derivatives, which torch.compile refuses."""

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: torch.Tensor) -> None:
        _Product.setup_context(ctx, inputs, output)
        ctx.save_for_forward(inputs[0], inputs[1], inputs[3])
        ctx.dtype = output.dtype

    @staticmethod
    def jvp(ctx: Any, of_a: Any, of_b: Any, of_bias: Any, *_: Any) -> torch.Tensor:
        a, b, draws = ctx.saved_tensors
        with torch.autocast(a.device.type, enabled=False):
            tangent = of_a.float() @ _as_cast(b, draws, ctx.operands, True)
            tangent = tangent + _as_cast(a, draws, ctx.operands, False) @ of_b.float()
        return (tangent if of_bias is None else tangent + of_bias).to(ctx.dtype)


def with_matrix_axes(
    product: Callable[..., torch.Tensor],
    a: torch.Tensor,
    b: torch.Tensor,
    bias: torch.Tensor | None,
) -> torch.Tensor:
    """Calls product(a, b, bias) with a vector as one row of a, or one column of b."""
    if a.ndim == 0 or b.ndim == 0:
        raise ValueError("cannot multiply a tensor without axes")
    has_rows, has_columns = a.ndim > 1, b.ndim > 1
    if bias is not None and not has_columns:
        bias = bias.unsqueeze(-1)
    if bias is not None and bias.ndim and not has_rows:
        bias = bias.unsqueeze(-2)
    if b is a:
        b = b.view_as(b)  # torch.compile refuses one tensor as two arguments.
    result = product(a if has_rows else a.unsqueeze(0), b if has_columns else b.unsqueeze(1), bias)
    result = result if has_rows else result.squeeze(-2)
    return result if has_columns else result.squeeze(-1)


def multiply(
    arithmetic: Arithmetic,
    a: torch.Tensor,
    b: torch.Tensor,
    bias: torch.Tensor | None,
    *,
    keep_stated_seeds: bool = False,
) -> torch.Tensor:
    """Layers do not keep a stated seed: with the same draws at each step, errors would add up."""
    function = _Product if torch.compiler.is_compiling() else _ProductBothWays
    settings = arithmetic.draws(a, keep_stated_seeds), arithmetic, arithmetic.result_dtype(a)
    return with_matrix_axes(lambda *operands: function.apply(*operands, *settings), a, b, bias)


def matmul(
    a: "torch.Tensor | Quantized",
    b: "torch.Tensor | Quantized",
    *,
    bias: torch.Tensor | None = None,
    operands: OperandTypes = "fp32",
    accumulate: str = "fp32",
    output: "NumberType | None" = None,
) -> torch.Tensor:
    """`fewbits.matmul` as a tensor of a's type, or float32 if that type lacks values of `output`.

    The gradients are those of a float32 product of the cast operands, passed straight through.
    A `Quantized` is taken as it is, and has no gradient.
    """
    arithmetic = Arithmetic.of(operands, accumulate, output)
    if is_quantized(a) or is_quantized(b):
        return multiply_quantized(arithmetic, a, b, bias)
    return multiply(arithmetic, a, b, bias, keep_stated_seeds=True)
