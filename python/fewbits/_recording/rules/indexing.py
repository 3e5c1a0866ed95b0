"""Reading and writing by indices."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from fewbits._recording import shapes
from fewbits._recording.rules.site import RULES, Site, rule
from fewbits._recording.tape import Value


@rule("index_select")
def _index_select(site: Site, x: Value, dim: int, index: Value) -> Value:
    return shapes.reshape(
        site.tape, shapes.gather(site.tape, x, shapes.axis_of(x, dim), index), site.shape
    )


@rule("embedding")
def _embedding(site: Site, weight: Value, indices: Value, *_: Any) -> Value:
    return shapes.gather(site.tape, weight, 0, indices)


@rule("gather")
def _gather(site: Site, x: Value, dim: int, index: Value, **_: Any) -> Value:
    axis = shapes.axis_of(x, dim)
    if index.rank != x.rank:
        raise shapes.NoRuleError
    for other in set(range(x.rank)) - {axis}:
        x = shapes.cut(site.tape, x, other, slice(index.shape[other]))
    return site.tape.move("gather-elements", [x, index], index.shape, axis=axis)


def _without_masks(site: Site, indices: Sequence[Value | None]) -> list[Value | None]:
    """A mask becomes the places that it holds for these inputs, as a branch would."""
    plain: list[Value | None] = []
    for index in indices:
        if index is None or index.dtype not in (torch.bool, torch.uint8):
            plain.append(index)
        elif index.rank == 0:
            raise shapes.NoRuleError
        else:
            plain += [
                site.tape.tensor(places, "places") for places in site.values_of(index).nonzero().T
            ]
    return plain


@rule("index")
def _index(site: Site, x: Value, indices: Sequence[Value | None]) -> Value:
    tape = site.tape
    chosen = {
        axis: index for axis, index in enumerate(_without_masks(site, indices)) if index is not None
    }
    first, count = min(chosen), len(chosen)
    if count == 1:
        return shapes.gather(tape, x, first, chosen[first])
    if max(chosen) - first >= count:
        # Indices that stand apart put their axes first.
        x = shapes.permute(tape, x, [*chosen, *(a for a in range(x.rank) if a not in chosen)])
        first = 0
    extents = x.shape[first : first + count]
    step = partial(tape.compute, dtype=torch.int64)
    places = tape.number(0)
    for extent, index in zip(extents, chosen.values(), strict=True):
        places = step("add", step("mul", places, extent), step("remainder", index, extent))
    merged = shapes.reshape(
        tape, x, (*x.shape[:first], math.prod(extents), *x.shape[first + count :])
    )
    return shapes.gather(tape, merged, first, places)


def _by_places(name: str, site: Site, *arguments: Any, **options: Any) -> Value:
    """An operation that only copies floats shows where they go when it is run on their places."""
    accumulates = name == "index_put" and (len(arguments) > 3 and arguments[3])
    if (
        not site.dtype.is_floating_point
        or options
        or accumulates
        or any(isinstance(x, float) for x in arguments)
    ):
        raise shapes.NoRuleError
    parts = [shapes.full(site.tape, [1], 0, site.dtype)]

    def numbered(value: Value) -> torch.Tensor:
        if not value.dtype.is_floating_point:
            if not value.is_exact:
                raise shapes.NoRuleError
            return site.values_of(value).to(value.dtype)
        first = sum(part.size for part in parts)
        parts.append(shapes.reshape(site.tape, value, [value.size]))
        return torch.from_numpy(
            np.arange(first, first + value.size, dtype=float).reshape(value.shape)
        )

    places = getattr(torch.ops.aten, name)(*tree_map_only(Value, numbered, arguments))
    return shapes.gather(site.tape, shapes.concat(site.tape, parts, 0), 0, places.long())


for _name in (
    *("index_put", "index_copy", "masked_scatter", "slice_scatter", "select_scatter"),
    *("diagonal_scatter", "reflection_pad1d", "reflection_pad2d", "replication_pad1d"),
    *("replication_pad2d", "im2col", "upsample_nearest2d"),
):
    RULES[_name] = partial(_by_places, _name)
