"""Tensors that are made of nothing but numbers. They stay steps, so that causes can edit masks."""

from typing import Any

from fewbits._recording import shapes
from fewbits._recording.rules.site import Site, rule
from fewbits._recording.tape import Number, Value


@rule("zeros", "zeros_like", "new_zeros", "zero", "empty", "empty_like", "new_empty")
def _zeros(site: Site, *_: Any, **__: Any) -> Value:
    return shapes.full(site.tape, site.shape, 0, site.dtype)


@rule("ones", "ones_like", "new_ones")
def _ones(site: Site, *_: Any, **__: Any) -> Value:
    return shapes.full(site.tape, site.shape, 1, site.dtype)


@rule("full", "full_like", "new_full", "scalar_tensor")
def _full(site: Site, *arguments: Any, **_: Any) -> Value:
    return shapes.full(site.tape, site.shape, arguments[-1], site.dtype)


@rule("arange")
def _arange(site: Site, *bounds: Number, **_: Any) -> Value:
    start, step = bounds[0] if len(bounds) > 1 else 0, bounds[2] if len(bounds) > 2 else 1
    steps = site.scaled(shapes.iota(site.tape, site.shape[0]), step)
    return site.tape.number(steps if start == 0 else site.tape.compute("add", steps, start))


def _triangle(site: Site, x: Value, diagonal: int, comparison: str) -> Value:
    tape = site.tape
    rows = shapes.iota(tape, x.shape[-2], 1)
    if diagonal != 0:
        rows = tape.compute("add", rows, diagonal, dtype=rows.dtype)
    return tape.select("where", tape.test(comparison, shapes.iota(tape, x.shape[-1]), rows), x, 0)


@rule("tril")
def _tril(site: Site, x: Value, diagonal: int = 0) -> Value:
    return _triangle(site, x, diagonal, "le")


@rule("triu")
def _triu(site: Site, x: Value, diagonal: int = 0) -> Value:
    return _triangle(site, x, diagonal, "ge")
