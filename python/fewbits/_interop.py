"""Other libraries' arrays and types, as the native module needs them."""

import functools
import importlib.util
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

# The types of ml_dtypes and PyTorch whose elements are codes of a Format.
_CODED_TYPES = (
    *("bfloat16", "float8_e3m4", "float8_e4m3", "float8_e4m3b11fnuz", "float8_e4m3fn"),
    *("float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
    *("float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"),
)
# kDLCPU, and the pinned memory of kDLCUDAHost and kDLROCMHost.
_DLPACK_HOST_DEVICES = (1, 3, 11)
# kDLCUDA and kDLCUDAManaged.
_DLPACK_CUDA_DEVICES = (2, 13)


def as_array(value: Any, name: str, for_writing: bool) -> tuple[Any, str | None]:
    """A NumPy array over the same elements, and their format where NumPy has no such type.

    An object that has only DLPack is returned as it is, for the native module to import.
    """
    if is_cuda_tensor(value):
        raise ValueError(f"{name} is a CUDA tensor, but {_why_not_cuda()}")
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        if for_writing:
            prepare_to_write(value, name)
        return _from_torch(torch, value, name)
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        if (device := value.__dlpack_device__()[0]) not in _DLPACK_HOST_DEVICES:
            raise ValueError(f"{name} is on DLPack device {int(device)}; move it to the CPU")
        return value, None
    if for_writing and not isinstance(value, np.ndarray):
        raise TypeError(f"{name} must be an array, not {type(value).__name__}")
    refuse_masks(value, name)
    array = np.asanyarray(value)
    refuse_masks(array, name)
    array = np.asarray(array)
    if array.dtype.name in _CODED_TYPES:
        return array, array.dtype.name
    is_foreign = array.dtype.type.__module__ == "ml_dtypes"
    if is_foreign and "complex" not in array.dtype.name and not for_writing:
        # Exact for its narrow integers and unsigned floats.
        return array.astype(np.int8 if "int" in array.dtype.name else np.float32), None
    return array, None


def refuse_masks(value: Any, name: str) -> None:
    # A Dask array shows the type of its chunks.
    parts = value if isinstance(value, list | tuple) else [getattr(value, "_meta", value)]
    kinds = set(map(type, parts))
    if any(issubclass(kind, np.ma.MaskedArray) for kind in kinds):
        raise TypeError(f"{name} is a masked array, whose mask would be lost; use .filled()")
    if list in kinds or tuple in kinds:
        for part in parts:
            refuse_masks(part, name)


def prepare_to_write(value: Any, name: str) -> None:
    """Tells autograd that a tensor changes, as PyTorch's own `out=` does."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        return
    if value.is_neg():
        raise ValueError(f"{name} is a view that negates its memory; use .resolve_neg()")
    if not value.is_inference():
        torch.autograd.graph.increment_version(value)


def _from_torch(torch: Any, tensor: Any, name: str) -> tuple[NDArray[Any], str | None]:
    if tensor.device.type != "cpu":
        raise ValueError(f"{name} is on {tensor.device}, but this needs it on the CPU; use .cpu()")
    plain, element = torch_codes(torch, tensor, name)
    return plain.numpy(), element


def torch_codes(torch: Any, tensor: Any, name: str) -> tuple[Any, str | None]:
    """A tensor over the same elements, and their format where NumPy has no such type."""
    if tensor.is_nested or tensor.layout != torch.strided:
        raise TypeError(f"{name} is sparse or nested; make it a dense tensor")
    if tensor.is_complex() or tensor.is_quantized:
        raise TypeError(f"{name} must hold real numbers of at most 64 bits, not {tensor.dtype}")
    tensor = tensor.detach().resolve_neg()
    dtype = str(tensor.dtype).removeprefix("torch.")
    if dtype.endswith("_x2"):
        raise TypeError(f"{name} holds two values a byte; use fewbits.unpack on its uint8 view")
    if dtype in _CODED_TYPES:
        return tensor.view(torch.int16 if dtype == "bfloat16" else torch.uint8), dtype
    return tensor, None


def is_cuda_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        return bool(value.is_cuda)
    find_device = getattr(type(value), "__dlpack_device__", None)
    return find_device is not None and find_device(value)[0] in _DLPACK_CUDA_DEVICES


@functools.cache
def has_cuda_back_end() -> bool:
    return importlib.util.find_spec("fewbits._cuda_core") is not None


def _why_not_cuda() -> str:
    if has_cuda_back_end():
        return "this needs it on the CPU; use .cpu() or .get()"
    return (
        "this build of fewbits has no CUDA back end; move it to the CPU, or install from the "
        "source folder with: pip install . -C cmake.define.FEWBITS_CUDA=ON"
    )


def type_text(value: object, name: str) -> str:
    """The name of a NumPy, ml_dtypes or PyTorch type. A text stays as it is."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return np.dtype(value).name
    if type(value).__module__ == "torch" and type(value).__name__ == "dtype":
        return str(value).removeprefix("torch.")
    shown = type(value).__name__ if hasattr(value, "shape") else repr(value)
    raise TypeError(f"{name} must be a text such as 'e4m3fn', a Format or a dtype, not {shown}")


def ml_dtype(format_text: str) -> np.dtype[Any]:
    """The ml_dtypes type of a format that NumPy lacks."""
    from fewbits._core import Format

    try:
        import ml_dtypes
    except ImportError:
        raise ValueError(f"NumPy has no {format_text} type; install ml_dtypes") from None
    for name in _CODED_TYPES:
        if str(Format.parse(name)) == format_text:
            scalar: type[np.generic] = getattr(ml_dtypes, name)
            return np.dtype(scalar)
    raise ValueError(f"neither NumPy nor ml_dtypes has a type for {format_text}")
