"""Reading and writing tensor files."""

import operator
import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, overload

from numpy.typing import ArrayLike, NDArray

from fewbits import _core
from fewbits._core import Quantized
from fewbits._types import NumberType

_Path: TypeAlias = str | os.PathLike[str]
_Shape: TypeAlias = int | Sequence[int]


@overload
def load(
    path: _Path, key: str, *, dtype: "NumberType | None" = None, shape: _Shape | None = None
) -> NDArray[Any]: ...
@overload
def load(
    path: _Path, key: None = None, *, dtype: "NumberType | None" = None, shape: _Shape | None = None
) -> Any: ...
def load(
    path: _Path,
    key: str | None = None,
    *,
    dtype: "NumberType | None" = None,
    shape: _Shape | None = None,
) -> Any:
    """Read real values from a .npy, .npz, safetensors, GGUF or raw file, or a model's folder.

    Without a key, a .npy or raw file gives its array, and the others give a dict of all theirs.
    Arrays are float32 and have memory of their own; float64, integers and booleans keep their type.
    Scales are applied, whichever tool wrote them.
    `dtype` is the stored type, such as "bf16" or "e4m3fn@0.25", where the file does not tell it.
    `shape` is the shape of a raw file.
    """
    return _core._read_values(
        _checked_path(path), _checked_key(key), _little(dtype), _extents(shape)
    )


def load_quantized(
    path: _Path,
    key: str | None = None,
    *,
    dtype: "NumberType | None" = None,
    shape: _Shape | None = None,
) -> Quantized:
    """Read one tensor's codes and scales as they are stored. A file of one tensor needs no key."""
    return _core._read_codes(
        _checked_path(path), _checked_key(key), _little(dtype), _extents(shape)
    )


def save(
    path: _Path,
    tensors: ArrayLike | Quantized | Mapping[str, ArrayLike | Quantized],
    *,
    fmt: "NumberType | None" = None,
) -> None:
    """Write one tensor, or a dict of them. The file appears whole or not at all.

    Floating-point arrays are cast to `fmt`, if given; a Quantized is written as it is. A
    .safetensors file keeps codes and scales, a .npy file gets the real values, and any other
    ending gives raw codes.
    """
    keys: list[str] | None = None
    if isinstance(tensors, Mapping):
        for key in tensors:
            _check_name(key, "each key")
        keys = sorted(tensors)
        values = [tensors[key] for key in keys]
    else:
        values = [tensors]
    _core._write_tensors(_checked_path(path), keys, values, fmt)


def _checked_path(path: _Path) -> str:
    text = os.fsdecode(path)
    if "\0" in text:
        raise ValueError(f"the path {text!r} holds a null character")
    return text


def _check_name(name: object, what: str) -> None:
    if not isinstance(name, str):
        raise TypeError(f"{what} must be a text, not {type(name).__name__}")
    name.encode()  # A lone surrogate raises a ValueError.


def _checked_key(key: str | None) -> str | None:
    if key is not None:
        _check_name(key, "key")
    return key


def _little(dtype: Any) -> Any:
    if getattr(dtype, "byteorder", None) == ">":
        raise ValueError(
            f"dtype {dtype.str} is big-endian, but raw files are read as little-endian; "
            "use numpy.fromfile"
        )
    return dtype


def _extents(shape: Any) -> list[int] | None:
    if shape is None:
        return None
    try:
        extents = [operator.index(shape)]
    except TypeError:
        extents = [operator.index(extent) for extent in shape]
    if not all(0 <= extent < 2**63 for extent in extents):
        raise ValueError(f"each extent of shape must be from 0 to 2^63 - 1, not {extents}")
    return extents
