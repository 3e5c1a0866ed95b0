"""CUDA tensors, as the native module needs them: their common GPU, and their DLPack capsules."""

import dataclasses
import importlib
from typing import Any

import numpy as np

from fewbits import _core
from fewbits._core import Quantized
from fewbits._cuda_frameworks import Exported, Place, place_of
from fewbits._interop import has_cuda_back_end, is_cuda_tensor


def load_back_end() -> None:
    if has_cuda_back_end():
        _core._use_cuda(importlib.import_module("fewbits._cuda_core").back_end)


@dataclasses.dataclass(frozen=True, eq=False)
class CudaQuantized:
    """A Quantized whose codes and scales are CUDA tensors."""

    codes: Any
    fmt: str
    scales: Any
    block: tuple[int, ...]
    scale_format: str
    tensor_scale: float

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.codes.shape)

    @property
    def T(self) -> "CudaQuantized":
        """The same tensor with the last two axes exchanged. Nothing is copied."""
        if len(self.block) < 2:
            return self
        return dataclasses.replace(
            self,
            codes=self.codes.swapaxes(-1, -2),
            scales=self.scales.swapaxes(-1, -2) if self.scales.ndim else self.scales,
            block=(*self.block[:-2], self.block[-1], self.block[-2]),
        )

    def dequantize(self, dtype: Any = "float32", *, out: Any = None) -> Any:
        """Return the real values, on the same GPU."""
        return _core._dequantize_on_gpu(self, dtype, out)

    def cpu(self) -> Quantized:
        """Copy the codes and scales to the host."""
        with _gpu_of(self, "codes") as place:
            codes, scales = place.download(self.codes), place.download(self.scales)
        return Quantized(
            codes,
            self.fmt,
            scales,
            block=self.block,
            scale_format=self.scale_format,
            tensor_scale=self.tensor_scale,
        )


def is_on_gpu(value: Any) -> bool:
    return isinstance(value, CudaQuantized) or is_cuda_tensor(value)


def _is_single_number(value: Any) -> bool:
    return not isinstance(value, Quantized) and np.shape(value) == ()


def _gpu_of(value: Any, name: str) -> Place:
    place = place_of(value.codes if isinstance(value, CudaQuantized) else value)
    if place is None:
        raise TypeError(
            f"{name} is a CUDA tensor of neither PyTorch nor CuPy; wrap it with "
            "torch.from_dlpack or cupy.from_dlpack"
        )
    return place


def common_gpu(arguments: dict[str, Any]) -> Place | None:
    """The one GPU that holds every argument but single numbers and None; None if all are host's."""
    places = {name: _gpu_of(value, name) for name, value in arguments.items() if is_on_gpu(value)}
    if not places:
        return None
    first, place = next(iter(places.items()))
    for name, value in arguments.items():
        other = places.get(name)
        may_stay = other is None and (value is None or (name != "out" and _is_single_number(value)))
        if not may_stay and str(other) != str(place):
            raise ValueError(
                f"{first} is on {place}, but {name} is on {other or 'the CPU'}; move one of them"
            )
    return place


def export(place: Place, value: Any, name: str) -> Exported:
    """The real values of an argument. A single number from the host is copied to the GPU."""
    if isinstance(value, CudaQuantized):
        value = value.dequantize()
    return place.export(value if is_cuda_tensor(value) else place.upload(value), name)
