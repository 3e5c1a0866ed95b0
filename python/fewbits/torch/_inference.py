"""A linear layer's product where nothing records it. A generated token has hundreds of these, and
the general way, through the mode, autograd and the operator, takes as long as their arithmetic."""

import functools
from typing import Any

import torch
from torch import _C as native
from torch.autograd import forward_ad
from torch.utils.dlpack import to_dlpack

from fewbits._core import _LinearProduct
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
def _product(dtype: torch.dtype, *fields: Any) -> _LinearProduct | None:
    """None unless the result has this dtype and needs no draws."""
    arithmetic, like = Arithmetic(*fields), torch.empty(0, dtype=dtype, device="cpu")
    settings = arithmetic.settings(like)
    if arithmetic.result_dtype(like) != dtype or any(map(is_stochastic, settings)):
        return None
    return _LinearProduct(arithmetic.operands, arithmetic.accumulate, settings[-1])


def linear_at_once(
    arithmetic: Arithmetic, x: Any, weight: Any, bias: Any
) -> tuple[torch.Tensor | None, int]:
    """The result and its multiply-adds. None leaves the product to the general way."""
    if not _wants_only_values():
        return None, 0
    with native.DisableTorchFunction():
        for tensor in (x, weight) if bias is None else (x, weight, bias):
            # DLPack drops a pending negation.
            if type(tensor) not in _PLAIN_TYPES or tensor.is_neg():
                return None, 0
        dtype, shape = x.dtype, weight.shape
        product = _product(dtype, arithmetic.operands, arithmetic.accumulate, arithmetic.output)
        if product is None or not x.is_cpu or weight.dtype is not dtype or len(shape) != 2:
            return None, 0
        try:
            addend = None if bias is None else to_dlpack(bias)
            sums = product.run(to_dlpack(x), to_dlpack(weight), addend)
        except (TypeError, RuntimeError, BufferError):
            return None, 0  # The general way names the layer, and what is wrong.
        result = torch.from_numpy(sums)
        return result if dtype is torch.float32 else result.to(dtype), sums.size * shape[1]
