"""Casts of Dask arrays, with the bits of one call on the whole array."""

import dataclasses
import itertools
import re
import secrets
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import NDArray

import fewbits as fb
from fewbits import _core
from fewbits._dask_graph import read_again
from fewbits._interop import refuse_masks
from fewbits._types import NumberType

__all__ = ["quantize"]

_Index = tuple[int, ...]


def _runs(origin: _Index, chunk: _Index, whole: _Index) -> Iterator[tuple[_Index, int]]:
    """The parts of a chunk that are unbroken in the array's C order, and where each starts."""
    last_cut_axis = max((axis for axis, n in enumerate(chunk) if n != whole[axis]), default=0)
    for index in np.ndindex(chunk[:last_cut_axis]):
        first = 0
        for start, step, length in itertools.zip_longest(origin, index, whole, fillvalue=0):
            first = first * length + int(start) + step
        yield index, first


def _with_whole_index(message: str, origin: _Index, leading: _Index) -> str:
    """An error about the part `leading` of a chunk, with its index counted in the whole array."""

    def shifted(found: re.Match[str]) -> str:
        index = (*leading, *map(int, found[1].split(",")))
        if len(index) != len(origin):
            return found[0]
        return f"at {[int(start) + step for start, step in zip(origin, index, strict=True)]}"

    return re.sub(r"at \[([\d, ]+)\]", shifted, message)


@dataclasses.dataclass(frozen=True)
class _ChunkCast:
    fmt: NumberType
    # A mode, or the arguments of a Stochastic but for `random`.
    rounding: str | dict[str, Any] | None
    overflow: str | None
    dtype: np.dtype[Any]

    def __call__(
        self, x: Any, scale: Any, random: Any, reach: Any, extremes: Any, block_info: Any = None
    ) -> NDArray[Any]:
        refuse_masks(x, "x")
        x = np.asarray(x)
        origin = tuple(start for start, _ in block_info[0]["array-location"])
        parts: Iterable[tuple[_Index, int]] = [((), 0)]
        if isinstance(self.rounding, dict) and random is None and x.size:
            parts = _runs(origin, x.shape, block_info[0]["shape"])
        own = tuple(map(slice, x.shape))
        if extremes is not None:
            # A piece of a row that ends with the whole row's extremes gets that row's scale.
            x = np.concatenate([x, extremes], -1)
            if random is not None:
                random = np.concatenate([random, np.zeros_like(random, shape=extremes.shape)], -1)
        out = np.empty(x.shape, self.dtype)
        for index, first in parts:
            part: Any = (*index, ...)
            part_scale = scale[part] if np.ndim(scale) else scale
            try:
                self._cast(x[part], part_scale, self._rounding(first, random), reach, out[part])
            except ValueError as error:
                raise ValueError(_with_whole_index(str(error), origin, index)) from None
        return np.asarray(out[own], order="C")

    def _rounding(self, first: int, random: Any) -> str | fb.Stochastic | None:
        if not isinstance(self.rounding, dict):
            return self.rounding
        offset = (self.rounding["offset"] + first) % 2**64
        return fb.Stochastic(**self.rounding | {"offset": offset}, random=random)

    def _cast(self, x: Any, scale: Any, rounding: Any, reach: Any, out: NDArray[Any]) -> None:
        if reach is None:
            fb.quantize(
                x, self.fmt, scale=scale, rounding=rounding, overflow=self.overflow, out=out
            )
        else:
            _core._quantize_part(
                x, self.fmt, rounding, self.overflow, float(reach.real), float(reach.imag), out
            )


def _chunked_like(x: da.Array, value: Any) -> Any:
    """A per-element argument in x's chunks. A single number stays one."""
    if np.ndim(value) == 0:
        return value
    return da.broadcast_to(da.asarray(value), x.shape).rechunk(x.chunks)


def _reach(x: da.Array, fmt: NumberType) -> da.Array:
    """How far the finite values reach below and above zero, as the two parts of one number."""

    def of_chunk(chunk: Any, **_: Any) -> NDArray[np.complex128]:
        return np.full((1,) * np.ndim(chunk), complex(*_core._reach(chunk, fmt)))

    def of_all(parts: Any, **options: Any) -> Any:
        return np.max(parts.real, **options) + 1j * np.max(parts.imag, **options)

    return da.reduction(x, of_chunk, of_all, dtype=np.complex128)


def _row_extremes(x: da.Array) -> da.Array:
    """The least and the greatest of 0 and each row's finite values, in x's own type."""

    def of_chunk(chunk: Any, **_: Any) -> NDArray[Any]:
        values = np.asarray(chunk)
        options: Any = {"axis": -1, "initial": 0, "where": np.isfinite(values)}
        return np.stack([values.min(**options), values.max(**options)], -1)

    return da.reduction(x, of_chunk, of_chunk, -1, keepdims=True, dtype=x.dtype, output_size=2)


def _in_whole_blocks(x: da.Array, block: list[int]) -> da.Array:
    """The same array, with chunks that end along the last axes where blocks do."""
    chunks = {}
    for axis, length in zip(reversed(range(x.ndim)), reversed(block), strict=False):
        ends = np.minimum(-(-np.cumsum(x.chunks[axis]) // length) * length, x.shape[axis])
        chunks[axis] = tuple(np.diff(np.unique(ends), prepend=0).tolist())
    return x.rechunk(chunks)


def quantize(
    x: Any,
    fmt: NumberType,
    *,
    scale: Any = None,
    rounding: str | fb.Stochastic | None = None,
    overflow: str | None = None,
) -> da.Array:
    """`fewbits.quantize` on a Dask array, lazily. `scale` may be a Dask array too."""
    refuse_masks(x, "x")
    refuse_masks(scale, "scale")
    x = da.asarray(x)
    if np.isnan(x.size):
        raise ValueError("the chunk sizes of x are unknown; call x.compute_chunk_sizes() first")
    block, needs_reach, is_stochastic, seed = _core._type_traits(fmt)
    has_row_scales = bool(block) and block[0] > sys.maxsize
    cuts_rows = has_row_scales and x.ndim > 0 and x.numblocks[-1] > 1

    if rounding is None and is_stochastic:
        rounding = fb.Stochastic(seed)
    elif isinstance(rounding, str) and rounding.strip().lower() == "stochastic":
        rounding = fb.Stochastic()
    settings: Any = rounding
    random = None
    if isinstance(rounding, fb.Stochastic):
        settings = rounding.__getstate__()
        random = settings.pop("random")
        if settings["seed"] is None and random is None:
            settings["seed"] = secrets.randbits(64)
    if len(block) == 2 and x.ndim > 1 and isinstance(settings, dict) and random is None:
        # Seeded draws go to runs that are unbroken in C order, which must hold whole tiles.
        rows = max(block[0], x.chunksize[-2] * x.chunksize[-1] // max(x.shape[-1], 1))
        x = x.rechunk({x.ndim - 2: rows - rows % block[0], x.ndim - 1: -1})
    if block and not has_row_scales:
        x = _in_whole_blocks(x, block)

    # A trial on one element reports wrong arguments now, and gives the result's type.
    dtype = fb.quantize(
        np.ones((1,) * x.ndim, x.dtype),
        fmt,
        scale=None if scale is None else 1.0,
        rounding=None if isinstance(rounding, fb.Stochastic) else rounding,
        overflow=overflow,
    ).dtype
    reach = _reach(x, fmt) if needs_reach else None
    extremes = _row_extremes(x) if cuts_rows else None
    random = _chunked_like(x, random)
    if (measured := extremes if reach is None else reach) is not None:
        # Or every chunk would wait in memory until the last one had been measured.
        x = read_again(x, measured)
        random = read_again(random, measured) if isinstance(random, da.Array) else random
    return da.map_blocks(
        _ChunkCast(fmt, settings, overflow, dtype),
        *(x, _chunked_like(x, scale), random, reach, extremes),
        chunks=x.chunks,
        meta=np.empty((0,) * x.ndim, dtype),
    )
