"""Views, and copies in another order. A view without a rule is read from its strides."""

from collections.abc import Sequence
from typing import Any

import torch

from fewbits._recording import shapes
from fewbits._recording.rules.site import Site, rule
from fewbits._recording.tape import Number, Value


@rule("view", "_unsafe_view", "_reshape_alias", "squeeze", "unsqueeze", "detach", "alias")
def _view(site: Site, x: Value, *_: Any) -> Value:
    return shapes.reshape(site.tape, x, site.shape)


@rule("expand")
def _expand(site: Site, x: Value, *_: Any, **__: Any) -> Value:
    return shapes.broadcast(site.tape, x, site.shape)


@rule("permute")
def _permute(site: Site, x: Value, dims: Sequence[int]) -> Value:
    return shapes.permute(site.tape, x, dims)


@rule("transpose", "t")
def _transpose(site: Site, x: Value, first: int = 0, second: int = -1) -> Value:
    return x if x.rank < 2 else shapes.permute(site.tape, x, shapes.swapped(x, first, second))


@rule("slice")
def _slice(
    site: Site,
    x: Value,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Value:
    return shapes.cut(site.tape, x, shapes.axis_of(x, dim), slice(start, end, step))


@rule("select")
def _select(site: Site, x: Value, dim: int, index: int) -> Value:
    one = _slice(site, x, dim, index, index + 1 or None)
    return shapes.reshape(site.tape, one, site.shape)


@rule("split", "split_with_sizes", "unbind")
def _split(site: Site, x: Value, *arguments: Any) -> list[Value]:
    is_unbound = site.results[0].dim() < x.rank
    dims = arguments if is_unbound else arguments[1:]
    axis = shapes.axis_of(x, dims[0] if dims else 0)
    parts, start = [], 0
    for result in site.results:
        end = start + (1 if is_unbound else result.shape[axis])
        parts.append(shapes.reshape(site.tape, _slice(site, x, axis, start, end), result.shape))
        start = end
    return parts


@rule("unfold")
def _unfold(site: Site, x: Value, dim: int, size: int, step: int) -> Value:
    if size == 0:
        raise shapes.NoRuleError
    return site.tape.move(
        "windows", [x], site.shape, axis=shapes.axis_of(x, dim), size=size, step=step
    )


@rule("cat")
def _cat(site: Site, parts: Sequence[Value], dim: int = 0) -> Value:
    filled = [site.converted(part, site.dtype) for part in parts if part.size > 0]
    return shapes.concat(site.tape, filled, shapes.axis_of(filled[0], dim))


@rule("stack")
def _stack(site: Site, parts: Sequence[Value], dim: int = 0) -> Value:
    shape = list(site.shape)
    shape[dim] = 1
    return _cat(site, [shapes.reshape(site.tape, part, shape) for part in parts], dim)


@rule("flip")
def _flip(site: Site, x: Value, dims: Sequence[int]) -> Value:
    for axis in (shapes.axis_of(x, dim) for dim in dims):
        x = shapes.gather(site.tape, x, axis, torch.arange(x.shape[axis]).flip(0))
    return x


@rule("repeat")
def _repeat(site: Site, x: Value, repeats: Sequence[int]) -> Value:
    extents = (1,) * (len(repeats) - x.rank) + x.shape
    pairs = [
        (n, extent) if n > 1 else (extent,) for n, extent in zip(repeats, extents, strict=True)
    ]
    single = shapes.reshape(
        site.tape, x, [e for pair in pairs for e in (1, pair[-1])[-len(pair) :]]
    )
    copies = shapes.broadcast(site.tape, single, [e for pair in pairs for e in pair])
    return shapes.reshape(site.tape, copies, site.shape)


@rule("constant_pad_nd")
def _pad(site: Site, x: Value, pad: Sequence[int], value: Number = 0) -> Value:
    for back, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True)):
        axis = x.rank - 1 - back
        x = shapes.cut(site.tape, x, axis, slice(max(-before, 0), x.shape[axis] + min(after, 0)))
        if x.size == 0:
            raise shapes.NoRuleError
        margins = [
            [shapes.full(site.tape, shapes.with_extent(x, axis, width), value, x.dtype)]
            if width > 0
            else []
            for width in (before, after)
        ]
        x = shapes.concat(site.tape, [*margins[0], x, *margins[1]], axis)
    return x
