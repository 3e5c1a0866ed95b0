"""Convolutions, as products of patches and filters. Along k, channels run fastest."""

import math
from collections.abc import Callable
from typing import Any

import torch

from fewbits.torch._products.site import Product, Site


def _per_axis(value: Any, axes: int) -> list[int]:
    listed = list(value) if isinstance(value, list | tuple) else [value]
    return listed * axes if len(listed) == 1 else listed


def _spans(weight: torch.Tensor, dilation: Any) -> list[int]:
    """The distance from a filter's first tap to its last, along each axis."""
    steps = _per_axis(dilation, weight.ndim - 2)
    return [step * (taps - 1) for step, taps in zip(steps, weight.shape[2:], strict=True)]


def _correlate(
    site: Site,
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    margins: list[tuple[int, int]],
    steps: tuple[Any, Any],
    groups: int,
) -> torch.Tensor:
    """`margins` are the zeros before and after each axis. `steps` are the stride and dilation."""
    axes = weight.ndim - 2
    if x.ndim == axes + 1:
        return _correlate(site, x[None], weight, bias, margins, steps, groups)[0]
    if x.ndim != weight.ndim or x.shape[1] != groups * weight.shape[1]:
        raise RuntimeError(
            f"filters of shape {list(weight.shape)} in {groups} groups do not fit an input of "
            f"shape {list(x.shape)}"
        )
    stride, dilation = (_per_axis(step, axes) for step in steps)
    # Padded with the channels last, so that patches are gathered in long runs.
    sides = [0, 0, *(side for pair in reversed(margins) for side in pair)]
    patches = torch.nn.functional.pad(x.movedim(1, -1), sides).contiguous()
    for axis, span in enumerate(_spans(weight, dilation)):
        patches = patches.unfold(1 + axis, span + 1, stride[axis])[..., :: dilation[axis]]
    places = patches.shape[: 1 + axes]
    # From [batch, *places, channels, *taps] to [groups, batch * places, taps * channels].
    patches = patches.movedim(1 + axes, -1).unflatten(-1, (groups, -1)).movedim(-2, 0)
    filters = weight.movedim(1, -1).flatten(1).unflatten(0, (groups, -1))
    rows = patches.reshape(groups, math.prod(places), filters.shape[-1])
    result = site.multiply(rows, filters.mT, None if bias is None else bias.view(groups, 1, -1))
    return result.transpose(0, 1).reshape(*places, weight.shape[0]).movedim(-1, 1).contiguous()


def conv(
    input: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Product:
    def emulate(site: Site) -> torch.Tensor:
        if padding == "same":
            margins = [(span // 2, span - span // 2) for span in _spans(weight, dilation)]
        else:
            sides = _per_axis(0 if padding == "valid" else padding, weight.ndim - 2)
            margins = [(side, side) for side in sides]
        return _correlate(site, input, weight, bias, margins, (stride, dilation), groups)

    return Product(emulate, lambda y: y.numel() * math.prod(weight.shape[1:]), [input], [weight])


def conv_transpose(
    input: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Product:
    """A convolution with flipped filters, over an input that has zeros between its values."""

    def emulate(site: Site) -> torch.Tensor:
        axes = weight.ndim - 2
        spread = input
        for axis, step in zip(range(-axes, 0), _per_axis(stride, axes), strict=True):
            length = (spread.shape[axis] - 1) * step + 1
            spread = torch.nn.functional.pad(spread.movedim(axis, -1)[..., None], (0, step - 1))
            spread = spread.flatten(-2)[..., :length].movedim(-1, axis)
        cuts, extras = _per_axis(padding, axes), _per_axis(output_padding, axes)
        margins = [
            (span - cut, span - cut + extra)
            for span, cut, extra in zip(_spans(weight, dilation), cuts, extras, strict=True)
        ]
        filters = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
        flipped = filters.flip(list(range(-axes, 0)))
        return _correlate(site, spread, flipped, bias, margins, (1, dilation), groups)

    return Product(
        emulate, lambda _: input.numel() * math.prod(weight.shape[1:]), [input], [weight]
    )


def convolution(
    input: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
) -> Product:
    if not transposed:
        return conv(input, weight, bias, stride, padding, dilation, groups)
    return conv_transpose(input, weight, bias, stride, padding, output_padding, groups, dilation)


PRODUCTS: dict[str, Callable[..., Product]] = {
    **{f"conv{axes}d": conv for axes in (1, 2, 3)},
    **{f"conv_transpose{axes}d": conv_transpose for axes in (1, 2, 3)},
    "convolution": convolution,
}
