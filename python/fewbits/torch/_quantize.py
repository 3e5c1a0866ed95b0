"""A cast whose gradient passes straight through."""

import json
from typing import Any

import numpy as np
import torch

import fewbits as fb
from fewbits._types import NumberType
from fewbits.torch import _operators
from fewbits.torch._number_types import (
    arithmetic_dtype,
    as_gradient_type,
    draw_seeds,
    has_seed,
    holds_casts,
    is_stochastic,
    text_of,
)


class _StraightThrough(torch.autograd.Function):
    """Has the value of `cast` and the derivatives of `x`."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: torch.Tensor, cast: torch.Tensor, grad_fmt: str | None) -> torch.Tensor:
        return cast.detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: torch.Tensor) -> None:
        ctx.grad_fmt, ctx.dtype = inputs[2], output.dtype

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return (grad if ctx.grad_fmt is None else _cast_gradient(grad, ctx.grad_fmt)), None, None


class _StraightThroughBothWays(_StraightThrough):
    """With forward-mode derivatives, which torch.compile refuses."""

    @staticmethod
    def jvp(ctx: Any, tangent: torch.Tensor, *_: Any) -> torch.Tensor:
        return tangent.to(ctx.dtype, copy=True)


def straight_through(
    x: torch.Tensor, cast: torch.Tensor, grad_fmt: str | None = None
) -> torch.Tensor:
    function = _StraightThrough if torch.compiler.is_compiling() else _StraightThroughBothWays
    return function.apply(x, cast, grad_fmt)


def _cast_gradient(grad: torch.Tensor, fmt: str) -> torch.Tensor:
    values, is_finite = grad.detach(), grad.isfinite()
    draws = draw_seeds(1) if is_stochastic(fmt) else None
    finite = torch.where(is_finite, values, 0)
    cast = _operators.quantize(finite, None, None, draws, fmt, None, None, None, grad.dtype)
    return straight_through(grad, torch.where(is_finite, cast, values))


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _unpack(rounding: fb.Stochastic) -> tuple[str, torch.Tensor | None, bool]:
    """Its other settings as JSON, its own draws, and whether it needs a seed."""
    settings = rounding.__getstate__()
    random = settings.pop("random")
    if random is not None:
        return json.dumps(settings), torch.from_numpy(random.astype(np.int64)), False
    return json.dumps(settings), None, settings["seed"] is None


def _scale_tensor(scale: Any) -> torch.Tensor | None:
    if scale is None or isinstance(scale, torch.Tensor):
        return None if scale is None else scale.detach()
    if isinstance(scale, int | float):
        return torch.tensor(scale, dtype=torch.float64, device="cpu")
    return torch.from_numpy(np.asarray(scale).astype(np.float64))


def quantize(
    x: torch.Tensor,
    fmt: NumberType,
    *,
    scale: Any = None,
    rounding: str | fb.Stochastic | None = None,
    overflow: str | None = None,
    grad_fmt: "NumberType | None" = None,
) -> torch.Tensor:
    """`fewbits.quantize` as a tensor of x's type, or float32 if that type lacks some results.

    The gradient passes straight through, cast to the number type `grad_fmt` if that is given. A
    gradient that overflows, or is not finite, comes out as Inf or NaN.
    """
    text = text_of(fmt, "fmt")
    gradient = None if grad_fmt is None else as_gradient_type(text_of(grad_fmt, "grad_fmt"))
    stochastic, random, needs_seed = None, None, False
    if isinstance(rounding, fb.Stochastic):
        stochastic, random, needs_seed = _unpack(rounding)
        rounding = "stochastic"
    elif rounding is None:
        needs_seed = is_stochastic(text) and not has_seed(text)
    elif not isinstance(rounding, str):
        raise TypeError(f"rounding must be a text or a Stochastic, not {type(rounding).__name__}")
    elif text_of(rounding, "rounding") == "stochastic":
        stochastic, needs_seed = "{}", True

    dtype = arithmetic_dtype(x)
    if dtype.itemsize < 4 and not (
        isinstance(scale, int | float | None)
        and holds_casts(dtype, dtype, text, scale=scale, rounding=rounding, overflow=overflow)
    ):
        dtype = torch.float32
    draws = draw_seeds(1) if needs_seed else None
    cast = _operators.quantize(
        x.detach(), _scale_tensor(scale), random, draws, text, rounding, stochastic, overflow, dtype
    )
    return straight_through(x, cast, gradient)
