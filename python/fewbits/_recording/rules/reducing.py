"""Sums, extremes and rankings."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from fewbits._recording import shapes
from fewbits._recording.rules.site import RULES, Site, rule
from fewbits._recording.tape import Value

Dims = int | Sequence[int] | None


def axes_of(x: Value, dims: Dims) -> list[int]:
    if dims is None or x.rank == 0 or (not isinstance(dims, int) and len(dims) == 0):
        return list(range(x.rank))
    return sorted(dim % x.rank for dim in ([dims] if isinstance(dims, int) else dims))


def reduced(site: Site, op: str, x: Value, dims: Dims, keepdim: bool) -> Value:
    axes = axes_of(x, dims)
    shape = [
        1 if axis in axes else extent
        for axis, extent in enumerate(x.shape)
        if keepdim or axis not in axes
    ]
    step = site.tape.select if op in ("max", "min") else site.tape.compute
    return step(op, x, shape=shape, axis=axes, keepdims=keepdim)


def _sum(
    op: str,
    site: Site,
    x: Value,
    dims: Dims = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
) -> Value:
    total = reduced(site, op, x if dtype is None else site.converted(x, dtype), dims, keepdim)
    return site.wrapped(total)


def _extreme(
    op: str, site: Site, x: Value, dims: Dims = None, keepdim: bool = False
) -> Value | list[Value]:
    values = reduced(site, op, x, dims, keepdim)
    if len(site.results) == 1:
        return values
    assert isinstance(dims, int)
    return [values, _place(op == "max", site, x, dims)]


def _truth(op: str, site: Site, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    if not isinstance(dims, int | None) and len(dims) == 0:
        raise shapes.NoRuleError
    return reduced(site, op, site.converted(x, torch.bool), dims, keepdim)


def _place(
    largest: bool, site: Site, x: Value, dim: int | None = None, keepdim: bool = False
) -> Value:
    flat = shapes.reshape(site.tape, x, [x.size]) if dim is None else x
    if not largest and flat.dtype.is_floating_point:
        # A NaN wins either way, but a sort puts it last.
        flat, largest = site.tape.select("neg", flat, dtype=flat.dtype), True
    return shapes.reshape(site.tape, _ranking(site, flat, 1, dim or 0, largest)[1], site.shape)


RULES.update({op: partial(_sum, op) for op in ("sum", "mean")})
RULES.update({name: partial(_extreme, name[-3:]) for name in ("amax", "amin", "max", "min")})
RULES.update({"any": partial(_truth, "max"), "all": partial(_truth, "min")})
RULES.update({"argmax": partial(_place, True), "argmin": partial(_place, False)})


@rule("topk")
def _ranking(
    site: Site, x: Value, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> list[Value]:
    axis = shapes.axis_of(x, dim)
    shape = shapes.with_extent(x, axis, k)
    places = site.tape.compute(
        "topk", x, shape=shape, dtype=torch.int64, k=k, axis=axis, largest=largest, indices=True
    )
    # PyTorch may break ties in another way than the replay does.
    places.is_exact = False
    return [site.tape.move("gather-elements", [x, places], shape, axis=axis), places]


@rule("sort")
def _sort(
    site: Site, x: Value, dim: int = -1, descending: bool = False, *, stable: Any = None
) -> list[Value]:
    return _ranking(site, x, x.shape[shapes.axis_of(x, dim)], dim, descending)


def variance_and_mean(
    site: Site, x: Value, dims: Dims, correction: float, keepdim: bool
) -> list[Value]:
    tape = site.tape
    count = math.prod(x.shape[axis] for axis in axes_of(x, dims))
    mean = reduced(site, "mean", x, dims, True)
    centred = tape.compute("sub", x, mean)
    squares = reduced(site, "sum", tape.compute("mul", centred, centred), dims, keepdim)
    return [
        tape.compute("div", squares, max(count - correction, 0)),
        shapes.reshape(tape, mean, squares.shape),
    ]


def _spread(
    is_root: bool,
    site: Site,
    x: Value,
    dims: Dims = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
) -> list[Value]:
    variance, mean = variance_and_mean(
        site, x, dims, 1 if correction is None else correction, keepdim
    )
    return [site.tape.compute("sqrt", variance) if is_root else variance, mean][: len(site.results)]


RULES.update(
    {name: partial(_spread, name[0] == "s") for name in ("var", "var_mean", "std", "std_mean")}
)


@rule("linalg_vector_norm")
def _norm(
    site: Site, x: Value, order: float = 2, dims: Dims = None, keepdim: bool = False, **_: Any
) -> Value:
    if order != 2:
        raise shapes.NoRuleError
    return site.tape.compute(
        "sqrt", reduced(site, "sum", site.tape.compute("mul", x, x), dims, keepdim)
    )
