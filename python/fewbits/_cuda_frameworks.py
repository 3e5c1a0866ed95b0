"""The frameworks whose CUDA tensors we take. Each gives the stream and the memory of a call."""

import sys
from typing import Any, TypeAlias

import numpy as np

from fewbits._interop import torch_codes

# A tensor, its DLPack capsule, and its elements' format where the capsule shows integers instead.
Exported: TypeAlias = tuple[Any, Any, str | None]

# Asks an exporter not to synchronise. We work on its current stream, so there is no need.
_SAME_STREAM = -1
_DTYPE_NAMES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64"}


class Place:
    """One GPU of one framework. Within `with`, it is that framework's current device."""

    module: Any
    device: int
    _scope: Any

    def __enter__(self) -> "Place":
        self._scope.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self._scope.__exit__(None, None, None)

    def __str__(self) -> str:
        return f"cuda:{self.device} ({self.module.__name__})"

    def export(self, tensor: Any, name: str) -> Exported:
        return tensor, tensor.__dlpack__(stream=_SAME_STREAM), None

    def allocate(self, element: str, shape: list[int]) -> Exported:
        name = _DTYPE_NAMES.get(element, element)
        dtype = getattr(self.module, name, None) or getattr(self.module, f"float8_{name}", None)
        if dtype is None:
            raise ValueError(f"{self.module.__name__} has no {name} type; use float32")
        return self.export(self._empty(tuple(shape), dtype), "the result")

    def stream(self) -> int:
        raise NotImplementedError

    def upload(self, array: Any) -> Any:
        raise NotImplementedError

    def download(self, tensor: Any) -> Any:
        raise NotImplementedError

    def _empty(self, shape: tuple[int, ...], dtype: Any) -> Any:
        raise NotImplementedError


class _Torch(Place):
    def __init__(self, torch: Any, tensor: Any) -> None:
        self.module, self.device = torch, tensor.get_device()
        self._scope = torch.cuda.device(self.device)

    def stream(self) -> int:
        return int(self.module.cuda.current_stream(self.device).cuda_stream)

    def export(self, tensor: Any, name: str) -> Exported:
        plain, element = torch_codes(self.module, tensor, name)
        return tensor, plain.__dlpack__(stream=_SAME_STREAM), element

    def upload(self, array: Any) -> Any:
        return self.module.from_numpy(np.array(array)).cuda(self.device)

    def download(self, tensor: Any) -> Any:
        return tensor.cpu()

    def _empty(self, shape: tuple[int, ...], dtype: Any) -> Any:
        return self.module.empty(shape, dtype=dtype, device=f"cuda:{self.device}")


class _Cupy(Place):
    def __init__(self, cupy: Any, array: Any) -> None:
        self.module, self.device = cupy, array.device.id
        self._scope = cupy.cuda.Device(self.device)

    def stream(self) -> int:
        return int(self.module.cuda.get_current_stream().ptr)

    def upload(self, array: Any) -> Any:
        return self.module.asarray(array)

    def download(self, tensor: Any) -> Any:
        return tensor.get()

    def _empty(self, shape: tuple[int, ...], dtype: Any) -> Any:
        return self.module.empty(shape, dtype=dtype)


def place_of(value: Any) -> Place | None:
    """Where a CUDA tensor of PyTorch or CuPy lies; None for anything else."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch is not None and isinstance(value, torch.Tensor):
        return _Torch(torch, value) if value.is_cuda else None
    if cupy is not None and isinstance(value, cupy.ndarray):
        return _Cupy(cupy, value)
    return None
