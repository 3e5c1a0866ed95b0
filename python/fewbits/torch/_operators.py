"""The native calls as torch.library operators. Each is a pure function: seeds come as tensors."""

import functools
import json
from collections.abc import Callable
from typing import Any

import torch

import fewbits as fb
from fewbits.torch._casts import rotated
from fewbits.torch._number_types import is_stochastic, rotates, seed_of, seeded, without_rotation

# Where a product's two operands have one seed, the draws of b begin here.
_SECOND_STREAM = 2**60


def for_each_sample(
    function: Callable[..., torch.Tensor], info: Any, axes: Any, *arguments: Any
) -> tuple[torch.Tensor, int]:
    """A rule for vmap. One call on the whole batch would share its scales, and shift its draws."""

    def sample(value: Any, axis: Any, index: int) -> Any:
        if not isinstance(axis, int):
            return value
        return value.select(axis, index) if info.batch_size else value.sum(axis) + 1

    results = [
        function(*(sample(*pair, index) for pair in zip(arguments, axes, strict=True)))
        for index in range(max(info.batch_size, 1))
    ]
    return torch.stack(results)[: info.batch_size], 0


def _operator(function: Callable[..., torch.Tensor]) -> Any:
    operator = torch.library.custom_op(f"fewbits::{function.__name__}", function, mutates_args=())
    operator.register_vmap(functools.partial(for_each_sample, operator))
    return operator


def _tensor(result: Any, like: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return torch.as_tensor(result, device=like.device).to(dtype)


def _refuse_meta(first: torch.Tensor, **others: torch.Tensor | None) -> None:
    """One meta argument takes a call to the fake, whose result would pass for real values."""
    for name, other in others.items():
        if other is not None and other.is_meta and not first.is_meta:
            raise ValueError(f"{name} is on meta, and so holds no values")


@_operator
def quantize(
    x: torch.Tensor,
    scale: torch.Tensor | None,
    random: torch.Tensor | None,
    draws: torch.Tensor | None,
    fmt: str,
    rounding: str | None,
    stochastic: str | None,
    overflow: str | None,
    dtype: torch.dtype,
) -> torch.Tensor:
    """`stochastic` replaces `rounding`. It holds the arguments of a Stochastic, as JSON."""
    mode: str | fb.Stochastic | None = rounding
    if stochastic is not None:
        settings = json.loads(stochastic)
        if draws is not None:
            settings["seed"] = int(draws)
        mode = fb.Stochastic(**settings, random=random)
    (fmt,) = seeded([fmt], draws)
    return _tensor(fb.quantize(x, fmt, scale=scale, rounding=mode, overflow=overflow), x, dtype)


@quantize.register_fake  # type: ignore[untyped-decorator]
def _(x: torch.Tensor, scale: Any, random: Any, *others: Any) -> torch.Tensor:
    _refuse_meta(x, scale=scale, random=random)
    return x.new_empty(x.shape, dtype=others[-1])


@_operator
def matmul(
    a: torch.Tensor,
    b: torch.Tensor,
    bias: torch.Tensor | None,
    draws: torch.Tensor | None,
    a_type: str,
    b_type: str,
    accumulate: str,
    output: str,
    dtype: torch.dtype,
) -> torch.Tensor:
    *operands, accumulate, output = seeded([a_type, b_type, accumulate, output], draws)
    result = fb.matmul(a, b, bias=bias, operands=operands, accumulate=accumulate, output=output)
    return _tensor(result, a, dtype)


@matmul.register_fake  # type: ignore[untyped-decorator]
def _(a: torch.Tensor, b: torch.Tensor, bias: Any, *others: Any) -> torch.Tensor:
    _refuse_meta(a, b=b, bias=bias)
    shape = torch.matmul(a.float(), b.float()).shape
    return a.new_empty(shape, dtype=others[-1])


@_operator
def operand(
    values: torch.Tensor, draws: torch.Tensor | None, a_type: str, b_type: str, is_b: bool
) -> torch.Tensor:
    """The real values, in float32, that `matmul` takes for one of its operands."""
    a_type, b_type = seeded([a_type, b_type], None if draws is None else draws[:2])
    rounding = None
    if is_b and is_stochastic(a_type) and is_stochastic(b_type):
        seed = seed_of(b_type)
        rounding = fb.Stochastic(seed, offset=_SECOND_STREAM if seed == seed_of(a_type) else 0)
    fmt, axis = (b_type, -min(values.ndim, 2)) if is_b else (a_type, -1)
    source = rotated(values, axis) if rotates(fmt) else values
    cast = fb.block_quantize(source, without_rotation(fmt), axis=axis, rounding=rounding)
    real = _tensor(cast.dequantize(), values, torch.float32)
    if not rotates(fmt):
        return real
    return rotated(real, axis, inverse=True).narrow(axis, 0, values.shape[axis]).contiguous()


@operand.register_fake  # type: ignore[untyped-decorator]
def _(values: torch.Tensor, *others: Any) -> torch.Tensor:
    return values.new_empty(values.shape, dtype=torch.float32)
