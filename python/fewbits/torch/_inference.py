"""A linear layer's product where nothing records it. A generated token has hundreds of these, and
the general way, through the mode, autograd and the operator, takes as long as their arithmetic."""

import functools
from typing import Any

import torch
from torch import _C as native
from torch.autograd import forward_ad

from fewbits._core import matmul
from fewbits.torch._arithmetic import Arithmetic
from fewbits.torch._number_types import is_stochastic

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


def _wants_only_values() -> bool:
    return (
        not native.is_grad_enabled()
        # Both are off in a Function's forward, which its backward may repeat.
        and (native._is_fwd_grad_enabled() or native.is_inference_mode_enabled())
        and forward_ad._current_level < 0
        and not native._are_functorch_transforms_active()
        and not native._len_torch_dispatch_stack()
        and native._len_torch_function_stack() == 1  # The emulation's own mode.
        and native._get_tracing_state() is None
    )


@functools.lru_cache(maxsize=256)
def _output_type(dtype: torch.dtype, *fields: Any) -> str | None:
    """None unless the result has this dtype and needs no draws."""
    arithmetic, like = Arithmetic(*fields), torch.empty(0, dtype=dtype, device="cpu")
    settings = arithmetic.settings(like)
    fits = arithmetic.result_dtype(like) == dtype and not any(map(is_stochastic, settings))
    return settings[-1] if fits else None


def linear_at_once(
    arithmetic: Arithmetic, x: Any, weight: Any, bias: Any
) -> tuple[torch.Tensor | None, int]:
    """The result and its multiply-adds. None leaves the product to the general way."""
    if type(x) not in _PLAIN_TYPES or type(weight) not in _PLAIN_TYPES:
        return None, 0
    if not (bias is None or type(bias) in _PLAIN_TYPES) or not _wants_only_values():
        return None, 0
    with native.DisableTorchFunction():
        dtype, operands, accumulate = x.dtype, arithmetic.operands, arithmetic.accumulate
        output = _output_type(dtype, operands, accumulate, arithmetic.output)
        if output is None or not x.is_cpu or weight.dtype is not dtype or weight.ndim != 2:
            return None, 0
        try:
            # NumPy's own arrays reach the native module soonest.
            a, b = (x.numpy(), weight.numpy().T) if dtype is torch.float32 else (x, weight.t())
            sums = matmul(a, b, bias=bias, operands=operands, accumulate=accumulate, output=output)
        except (TypeError, RuntimeError):  # The general way names the layer, and what is wrong.
            return None, 0
        result = torch.from_numpy(sums)
        return result if dtype is torch.float32 else result.to(dtype), sums.size * b.shape[0]
