"""PopART's FP8 host conversions, without the Poplar SDK: `from fewbits import popart`.

Both directions multiply by `2 ** log2_scale`, so a round trip uses s, then -s.
"""

import enum
import math
import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from fewbits import _core

__all__ = [
    "DataType",
    "calculateScaleFromFloat16ToFloat8",
    "calculateScaleFromFloat32ToFloat8",
    "convertFromFloat8AsUInt8ToFloat16",
    "convertFromFloat8AsUInt8ToFloat32",
    "convertFromFloat8AsUInt8ToFloat64",
    "convertFromFloat16ToFloat8AsUInt8",
    "convertFromFloat32ToFloat8AsUInt8",
    "convertFromFloat64ToFloat8AsUInt8",
    "float8_143",
    "float8_152",
    "host_fp8_mse_scale",
    "host_fp8_mse_scale_pb",
    "host_pow2scale_cast_from_fp8",
    "host_pow2scale_cast_to_fp8",
]


class DataType(enum.Enum):
    FLOAT8_143 = "f143"
    FLOAT8_152 = "f152"
    FLOAT16 = "float16"
    FLOAT = "float32"
    DOUBLE = "float64"


float8_143 = DataType.FLOAT8_143
float8_152 = DataType.FLOAT8_152

# PopXL's histogram has a bin for each of these exponents. The last also takes all that is larger.
_EXPONENTS = np.arange(-126, 127)
_LARGEST_SCALE = 31

# What a dtype's name or its only field is called in ml_dtypes and in PopXL.
_DTYPE_NAMES = {
    "float8_e4m3fnuz": float8_143,
    "float8_e5m2fnuz": float8_152,
    "float8_143": float8_143,
    "float8_152": float8_152,
}


def _fp8(format: object) -> str:
    if format is not float8_143 and format is not float8_152:
        raise ValueError(
            f"the format must be DataType.FLOAT8_143 or DataType.FLOAT8_152, not {format!r}"
        )
    return DataType(format).value


def _factor(log2_scale: int) -> float:
    exponent = operator.index(log2_scale)
    if not -32 <= exponent < 32:
        raise ValueError(f"log2_scale must be from -32 to 31, not {exponent}")
    return 2.0**exponent


def _encode(
    format: object, array: ArrayLike, log2_scale: int, nan_on_overflow: bool
) -> NDArray[Any]:
    overflow = "ieee" if nan_on_overflow else "propagate"
    return _core.encode(array, _fp8(format), scale=1 / _factor(log2_scale), overflow=overflow)


def _decode(
    format: object, codes: ArrayLike, dtype: DTypeLike | DataType, log2_scale: int
) -> NDArray[Any]:
    real = np.dtype(dtype.value if isinstance(dtype, DataType) else dtype)
    if real.kind != "f":
        raise ValueError(f"the result must be float16, float32 or float64, not {real}")
    return _core.decode(codes, _fp8(format), scale=_factor(log2_scale), dtype=real)


def convertFromFloat32ToFloat8AsUInt8(
    format: DataType, array: ArrayLike, log2_scale: int = 0, nan_on_overflow: bool = True
) -> NDArray[np.uint8]:
    """The flat codes of `array * 2 ** log2_scale`, rounded once from the array's own type.

    A finite value beyond the largest becomes NaN, or else the largest. Inf is always NaN.
    """
    return _encode(format, array, log2_scale, nan_on_overflow).reshape(-1)


def convertFromFloat8AsUInt8ToFloat32(
    format: DataType, codes: ArrayLike, numpy_dtype: DTypeLike, log2_scale: int = 0
) -> NDArray[Any]:
    """The flat values of the codes times `2 ** log2_scale`, as `numpy_dtype`."""
    return _decode(format, codes, numpy_dtype, log2_scale).reshape(-1)


def _exponent_shares(values: NDArray[Any]) -> NDArray[np.float64]:
    """The share of the values in each bin. Zeros and float32's subnormals lie in none."""
    magnitudes = np.abs(values, dtype=np.float32)
    counted = np.minimum(
        magnitudes[~(magnitudes < 2.0 ** _EXPONENTS[0])], 2.0 ** _EXPONENTS[-1].item()
    )
    bins = np.frexp(counted)[1] - 1 - _EXPONENTS[0]
    return np.bincount(bins, minlength=_EXPONENTS.size) / max(values.size, 1)


def host_fp8_mse_scale(src: ArrayLike, dtype: DataType) -> tuple[float, int]:
    """PopXL's estimate of the least mean squared error, and the `log2_scale` to encode with.

    It looks only at a histogram of exponents. `fewbits.choose_scale` minimises the true error.
    """
    values = np.asarray(src)
    format = _core.Format.parse(_fp8(dtype))
    dropped_bits = (10 if values.dtype == np.float16 else 23) - format.man
    least = int(math.log2(format.smallest_subnormal))
    binades = int(math.log2(format.max)) - least + 1
    shares, sizes = _exponent_shares(values), 2.0**_EXPONENTS

    def estimate(scale: int) -> float:
        lowest = least + scale
        # PopXL clips to a value that it counts from the first bin, so clipping loses nearly all.
        clipped = sizes[scale + _LARGEST_SCALE + binades - 1]
        weights = np.select(
            [lowest > _EXPONENTS, lowest + binades > _EXPONENTS],
            [sizes**2, sizes**2 * 4.0**-dropped_bits],
            (sizes - clipped) ** 2,
        )
        # Added in PopXL's order, since equal sums decide the result.
        return float(np.cumsum([(sizes[0] / 2) ** 2, *(weights * shares)])[-1])

    errors = {scale: estimate(scale) for scale in range(-_LARGEST_SCALE, _LARGEST_SCALE + 1)}
    smallest = min(errors.values())
    ties = [scale for scale, error in errors.items() if error == smallest]
    return smallest, -ties[len(ties) // 2]


def host_fp8_mse_scale_pb(src: ArrayLike, dtype: DataType) -> int:
    """The `log2_scale` of `host_fp8_mse_scale` alone."""
    return host_fp8_mse_scale(src, dtype)[1]


def calculateScaleFromFloat32ToFloat8(array: ArrayLike, format: DataType) -> int:
    """The s in [-31, 31] that PopXL chooses for real = stored * 2 ** s.

    Encode with `log2_scale=-s`, and decode with `log2_scale=s`.
    """
    return -host_fp8_mse_scale_pb(array, format)


# The arguments carry their types, so one function serves every width.
convertFromFloat16ToFloat8AsUInt8 = convertFromFloat32ToFloat8AsUInt8
convertFromFloat64ToFloat8AsUInt8 = convertFromFloat32ToFloat8AsUInt8
convertFromFloat8AsUInt8ToFloat16 = convertFromFloat8AsUInt8ToFloat32
convertFromFloat8AsUInt8ToFloat64 = convertFromFloat8AsUInt8ToFloat32
calculateScaleFromFloat16ToFloat8 = calculateScaleFromFloat32ToFloat8


def host_pow2scale_cast_to_fp8(
    src: ArrayLike, dtype: DataType, log2_scale: int = 0, nan_on_overflow: bool = True
) -> NDArray[np.uint8]:
    """The codes of `src * 2 ** log2_scale` in src's shape. Their dtype remembers the format."""
    codes = _encode(dtype, src, log2_scale, nan_on_overflow)
    return codes.view(np.dtype(np.uint8, metadata={"format": dtype}))


def host_pow2scale_cast_from_fp8(
    src: NDArray[Any], dtype: DTypeLike | DataType, log2_scale: int = 0
) -> NDArray[Any]:
    """The values of a result of `host_pow2scale_cast_to_fp8`, times `2 ** log2_scale`."""
    src = np.asarray(src)
    name = "".join(src.dtype.names or src.dtype.name)
    metadata: dict[str, Any] = dict(src.dtype.metadata or ())
    format = metadata.get("format", _DTYPE_NAMES.get(name))
    if format is None or src.itemsize != 1:
        raise TypeError(
            f"src is plain {src.dtype}, which names no FP8 format; make it with "
            "host_pow2scale_cast_to_fp8, or use convertFromFloat8AsUInt8ToFloat32"
        )
    return _decode(format, src.view(np.uint8), dtype, log2_scale)
