"""Tensors inside tuples, dicts and other containers."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from fewbits._interop import as_array


def is_array(value: Any) -> bool:
    return isinstance(value, torch.Tensor | np.ndarray | np.generic) or hasattr(value, "__dlpack__")


def as_tensor(value: Any, name: str) -> torch.Tensor:
    """A PyTorch tensor with the same type and values, where they lie if that can be."""
    if isinstance(value, torch.Tensor):
        return value
    if not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__"):
        return torch.from_dlpack(value)
    array, coded = as_array(value, name, False)
    array = np.array(array, dtype=array.dtype.newbyteorder("="), order="C")
    if coded is None:
        return torch.from_numpy(array)
    if not hasattr(torch, coded):
        raise TypeError(f"{name} holds {coded}, which PyTorch lacks; decode it first")
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, coded))


def _children(nest: Any) -> dict[str, Any] | None:
    if isinstance(nest, Mapping):
        return {f"[{key!r}]": item for key, item in nest.items()}
    if isinstance(nest, list | tuple):
        return {f"[{place}]": item for place, item in enumerate(nest)}
    if dataclasses.is_dataclass(nest) and not isinstance(nest, type):
        return {f".{field.name}": getattr(nest, field.name) for field in dataclasses.fields(nest)}
    return None


def leaves(nest: Any, path: str) -> dict[str, Any]:
    """Each thing in it but None, by the path that leads there."""
    children = _children(nest)
    if children is None:
        return {} if nest is None else {path: nest}
    return {
        name: leaf
        for key, item in children.items()
        for name, leaf in leaves(item, path + key).items()
    }


def with_arrays(change: Callable[[Any], Any], nest: Any) -> Any:
    """A copy in which each array is changed. Objects of other classes stay as they are."""
    if is_array(nest):
        return change(nest)
    if type(nest) is dict:
        return {key: with_arrays(change, item) for key, item in nest.items()}
    if type(nest) in (list, tuple):
        return type(nest)(with_arrays(change, item) for item in nest)
    if isinstance(nest, tuple) and hasattr(nest, "_fields"):
        return type(nest)(*(with_arrays(change, item) for item in nest))
    return nest
