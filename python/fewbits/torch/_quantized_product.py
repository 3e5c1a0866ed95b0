"""A product with an operand that is cast already. That operand is a constant."""

from typing import Any

import torch

import fewbits as fb
from fewbits._cuda import CudaQuantized
from fewbits.torch._arithmetic import Arithmetic
from fewbits.torch._number_types import seeded
from fewbits.torch._operators import for_each_sample


def is_quantized(operand: Any) -> bool:
    return isinstance(operand, fb.Quantized | CudaQuantized)


def _detached(value: Any) -> Any:
    return value.detach() if isinstance(value, torch.Tensor) else value


class _QuantizedProduct(torch.autograd.Function):
    @staticmethod
    def forward(a: Any, b: Any, bias: Any, draws: Any, settings: Any, dtype: Any) -> torch.Tensor:
        *operands, accumulate, output = seeded(settings, draws)
        a, b, bias = map(_detached, (a, b, bias))
        result = fb.matmul(a, b, bias=bias, operands=operands, accumulate=accumulate, output=output)
        return torch.as_tensor(result).to(dtype)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: torch.Tensor) -> None:
        ctx.shapes = [None if value is None else tuple(value.shape) for value in inputs[:3]]
        ctx.constant = inputs[0] if is_quantized(inputs[0]) else inputs[1]

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        a_shape, b_shape, bias_shape = ctx.shapes
        needs_a, needs_b, needs_bias = ctx.needs_input_grad[:3]
        grad = grad.float()
        of_a = of_b = None
        of_bias = grad.sum_to_size(bias_shape) if needs_bias else None
        grad = grad if len(b_shape) > 1 else grad.unsqueeze(-1)
        grad = grad if len(a_shape) > 1 else grad.unsqueeze(-2)
        if needs_a or needs_b:
            real = torch.as_tensor(ctx.constant.dequantize())
        with torch.autocast(grad.device.type, enabled=False):
            if needs_a:
                of_a = (grad @ (real.mT if real.ndim > 1 else real[None])).sum_to_size(a_shape)
            if needs_b:
                of_b = (real.mT if real.ndim > 1 else real[:, None]) @ grad
                of_b = (of_b if len(b_shape) > 1 else of_b.squeeze(-1)).sum_to_size(b_shape)
        return of_a, of_b, of_bias, None, None, None

    @staticmethod
    def vmap(info: Any, axes: Any, *arguments: Any) -> tuple[torch.Tensor, int]:
        return for_each_sample(_QuantizedProduct.apply, info, axes, *arguments)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def multiply_quantized(arithmetic: Arithmetic, a: Any, b: Any, bias: Any) -> torch.Tensor:
    """The result's type follows the operand that is a tensor, if there is one."""
    tensors = [operand for operand in (a, b) if not is_quantized(operand)]
    like = tensors[0] if tensors else torch.empty(0, dtype=torch.float32)
    draws = arithmetic.draws(like, keep_stated_seeds=True)
    return _QuantizedProduct.apply(
        a, b, bias, draws, arithmetic.settings(like), arithmetic.result_dtype(like)
    )
