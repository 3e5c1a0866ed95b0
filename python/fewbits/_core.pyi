from collections.abc import Sequence
import os
from typing import Any, SupportsIndex

import numpy.typing

import fewbits._types


def version() -> str: ...

def run_command(arguments: Sequence[bytes]) -> int: ...

def set_threads(n: int) -> None:
    """Limit the threads that one call may use; 0 means one per core."""

def instruction_set() -> str:
    """The kernels in use: avx512, avx2, neon or scalar."""

class Format:
    """
    The values of one element: floating point of at most 32 bits, integers or a table.
    """

    def __init__(self, exp: int, man: int, bias: int | None = None, *, subnormals: bool = True, specials: str = 'ieee') -> None:
        """
        Make a format from its exponent and fraction bits.

        `specials` is ieee, fn, fnuz, p3109 or none.
        """

    @staticmethod
    def parse(text: fewbits._types.NumberType) -> Format:
        """
        Read a name with optional overrides, such as 'e6m9,bias=31,specials=none'.
        """

    @property
    def exp(self) -> int: ...

    @property
    def man(self) -> int: ...

    @property
    def bias(self) -> int: ...

    @property
    def subnormals(self) -> bool: ...

    @property
    def specials(self) -> str: ...

    @property
    def bits(self) -> int: ...

    @property
    def max(self) -> float:
        """The largest finite value."""

    @property
    def lowest(self) -> float:
        """The least finite value."""

    @property
    def smallest_normal(self) -> float: ...

    @property
    def smallest_subnormal(self) -> float:
        """
        The smallest positive value; the smallest normal if there are no subnormals.
        """

    @property
    def eps(self) -> float:
        """2 ** -man."""

    def __eq__(self, other: object, /) -> bool: ...

    def __hash__(self) -> int: ...

    def __str__(self) -> str: ...

    def __repr__(self) -> str: ...

    def __getstate__(self) -> str: ...

    def __setstate__(self, arg: str, /) -> None: ...

class Stochastic:
    """Stochastic rounding, for a `rounding=` argument."""

    def __init__(self, seed: SupportsIndex | None = None, *, offset: SupportsIndex = 0, bits: int | None = None, variant: str = 'truncate', random: numpy.typing.ArrayLike | None = None, density: str = 'uniform', loc: float = 0.0, spread: float = 1.0, low: float | None = None, high: float | None = None, p_down: float = 0.5) -> None:
        """
        Element i, in C order, uses draw `offset + i` of the seed's stream.

        Without a seed, each cast takes a fresh one. `bits` (1 to 32) limits the random bits,
        and `variant` (truncate, half-up or half-even) cuts a value's position to as many.
        `random` holds integers below 2**bits that replace the stream. `density`, with `loc`,
        `spread`, `low`, `high` and `p_down`, shapes the noise as popfloat does.
        """

    def __repr__(self) -> str: ...

    def __getstate__(self) -> dict: ...

    def __setstate__(self, arg: dict, /) -> None: ...

def quantize(x: numpy.typing.ArrayLike, fmt: fewbits._types.NumberType, *, scale: numpy.typing.ArrayLike | None = None, rounding: str | Stochastic | None = None, overflow: str | None = None, out: numpy.typing.NDArray[Any] | None = None) -> numpy.typing.NDArray[Any]:
    """
    Round each x / scale once to `fmt`, and return the real values: stored value * scale.

    The result is float64 for float64 input, and float32 otherwise. `scale` is a number or
    an array that broadcasts. `rounding` is nearest-even (the default), nearest-away,
    toward-zero, up, down, odd or a Stochastic. `overflow` is ieee, saturate, propagate or
    nan; by default formats of at most 8 bits saturate, and wider ones follow ieee.
    """

def encode(x: numpy.typing.ArrayLike, fmt: fewbits._types.NumberType, *, scale: numpy.typing.ArrayLike | None = None, rounding: str | Stochastic | None = None, overflow: str | None = None, out: numpy.typing.NDArray[Any] | None = None) -> numpy.typing.NDArray[Any]:
    """
    Round as `quantize` does, and return the codes as uint8, uint16 or uint32.
    """

def decode(codes: numpy.typing.ArrayLike, fmt: fewbits._types.NumberType, *, scale: numpy.typing.ArrayLike | None = None, dtype: fewbits._types.NumberType = 'float32', out: numpy.typing.NDArray[Any] | None = None) -> numpy.typing.NDArray[Any]:
    """
    Return the real value of each code: its stored value * scale.

    `codes` holds integers, or is an ml_dtypes or PyTorch array of the format itself.
    `dtype` is float16, bfloat16, float32 or float64.
    """

class Quantized:
    """
    Codes with their scales, as a kernel holds them: one code per element, one scale per block.

    A real value is (stored value - zero point) * scale * `tensor_scale` + offset.
    """

    def __init__(self, codes: numpy.typing.ArrayLike, fmt: fewbits._types.NumberType, scales: numpy.typing.ArrayLike = 1, *, block: Sequence[int] | None = None, scale_format: fewbits._types.NumberType = 'fp32', tensor_scale: float = 1.0, zero_points: numpy.typing.ArrayLike | None = None, offsets: numpy.typing.ArrayLike | None = None) -> None:
        """
        Share existing codes and scales.

        `block` is a shape such as (1, 32) or (128, 128); without it the scales broadcast.
        Scales in a narrower `scale_format` are codes too. A block format such as mxfp4 brings
        its own block length and scale format. `zero_points` are codes of an integer `fmt`, and
        `offsets` real values, each in the shape of the scales.
        """

    @property
    def codes(self) -> numpy.typing.NDArray[Any]:
        """One unsigned integer per element."""

    @property
    def scales(self) -> numpy.typing.NDArray[Any]:
        """One per block: float32 values, or codes of `scale_format`."""

    @property
    def tensor_scale(self) -> float: ...

    @property
    def zero_points(self) -> numpy.typing.NDArray[Any] | None:
        """One code per block, or None."""

    @property
    def offsets(self) -> numpy.typing.NDArray[Any] | None:
        """One per block, or None."""

    @property
    def fmt(self) -> str:
        """The name of the block format, or else of the codes' format."""

    @property
    def scale_format(self) -> str: ...

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def block(self) -> tuple[int, ...]:
        """Elements per scale along each axis."""

    @property
    def T(self) -> Quantized:
        """The same tensor with the last two axes exchanged. Nothing is copied."""

    def dequantize(self, dtype: fewbits._types.NumberType = 'float32', *, out: numpy.typing.NDArray[Any] | None = None) -> numpy.typing.NDArray[Any]:
        """Return the real values, as float16, bfloat16, float32 or float64."""

    def __array__(self, dtype: fewbits._types.NumberType | None = None, copy: bool | None = None) -> numpy.typing.NDArray[Any]: ...

    def __repr__(self) -> str: ...

    def __getstate__(self) -> tuple[object, ...]: ...

    def __setstate__(self, arg: tuple[object, ...], /) -> None: ...

def block_quantize(x: numpy.typing.ArrayLike, fmt: fewbits._types.NumberType, *, axis: int = -1, scale_rule: str | None = None, rounding: str | Stochastic | None = None) -> Quantized:
    """
    Cast to any number type, and keep the codes with their scales.

    Blocks, groups and the rows of @auto-row lie along `axis`.
    `scale_rule` and `rounding` replace those of the type.
    """

def choose_scale(x: numpy.typing.ArrayLike, fmt: fewbits._types.NumberType, *, method: str = 'max', power_of_two: bool = False, axis: int | Sequence[int] | None = None) -> Any:
    """
    Return a scale for casting x to `fmt`: real value = stored value * scale.

    `method` max maps the largest magnitude to the format's largest value; mse looks for
    the least squared error. Without `axis` the result is a float. With it, elements along
    that axis (or axes) share a scale, and the result is an array that broadcasts to x.
    """

def hadamard(x: numpy.typing.ArrayLike, *, axis: int = -1, inverse: bool = False) -> numpy.typing.NDArray[Any]:
    """
    Rotate each run of 16 along `axis`, as `hadamard=16` does before a cast.

    Zeros first fill the axis up to a multiple of 16.
    """

def _cast_damage(x: numpy.typing.ArrayLike, cast: Quantized) -> tuple[int, int, float, float]: ...

def pack(codes: numpy.typing.ArrayLike, fmt: fewbits._types.NumberType) -> numpy.typing.NDArray[Any]:
    """
    Return the codes, in C order, as a little-endian bit stream in flat uint8.
    """

def unpack(packed: numpy.typing.ArrayLike, fmt: fewbits._types.NumberType, count: int) -> numpy.typing.NDArray[Any]:
    """Return the first `count` codes of a stream that `pack` wrote, flat."""

def gelu(x: numpy.typing.ArrayLike, approximate: str = 'none', *, out: numpy.typing.NDArray[Any] | None = None) -> numpy.typing.NDArray[Any]:
    """
    GELU in float32, within 4 ULP for every input.

    `approximate` is none (the erf form), tanh, or quick: x * sigmoid(1.702 * x).
    """

def silu(x: numpy.typing.ArrayLike, *, out: numpy.typing.NDArray[Any] | None = None) -> numpy.typing.NDArray[Any]:
    """x * sigmoid(x) in float32, within 4 ULP for every input."""

def geglu(x: numpy.typing.ArrayLike, other: numpy.typing.ArrayLike | None = None, approximate: str = 'none', *, swapped: bool = False, out: numpy.typing.NDArray[Any] | None = None) -> numpy.typing.NDArray[Any]:
    """
    gelu(x) * other in float32.

    Without `other`, each row is halved and the first half is activated. `swapped` activates
    the second half, or `other`, instead.
    """

def swiglu(x: numpy.typing.ArrayLike, other: numpy.typing.ArrayLike | None = None, *, swapped: bool = False, out: numpy.typing.NDArray[Any] | None = None) -> numpy.typing.NDArray[Any]:
    """silu(x) * other in float32, with the arguments of `geglu`."""

def matmul(a: numpy.typing.ArrayLike | Quantized, b: numpy.typing.ArrayLike | Quantized, c: numpy.typing.ArrayLike | None = None, *, bias: numpy.typing.ArrayLike | None = None, operands: fewbits._types.NumberType | Sequence[fewbits._types.NumberType] = 'fp32', accumulate: str = 'fp32', output: fewbits._types.NumberType = 'fp32') -> numpy.typing.NDArray[Any]:
    """
    Multiply as an accelerator would, with the shapes of numpy.matmul; returns float32.

    `a` and `b` are cast to `operands` (one number type or a pair), unless Quantized.
    `accumulate` sums their products from `c`. The sum is scaled, `bias` is added, and
    the result is rounded to `output`.
    """

def scaled_mm(a: numpy.typing.ArrayLike, b: numpy.typing.ArrayLike, scale_a: numpy.typing.ArrayLike, scale_b: numpy.typing.ArrayLike, *, accumulate: str, output: fewbits._types.NumberType, scale_result: numpy.typing.ArrayLike | None = 1, bias: numpy.typing.ArrayLike | None = None) -> numpy.typing.NDArray[Any]:
    """
    Multiply two FP8 arrays as torch._scaled_mm does; returns the stored values as float32.

    `accumulate` names the GPU and the order of its sums, such as 'h100,promote=128'. The
    scales are single numbers, or one for each row of `a` and each column of `b`. An FP8
    `output` is multiplied by `scale_result`, and saturates.
    """

class _LinearProduct:
    def __init__(self, arg0: fewbits._types.NumberType | Sequence[fewbits._types.NumberType], arg1: str, arg2: fewbits._types.NumberType, /) -> None: ...

    def run(self, x: object, weight: object, bias: object | None) -> numpy.typing.NDArray[Any]: ...

class Mlp:
    """The layer activation(x @ w_up + b_up) @ w_down + b_down."""

    def __init__(self, w_up: numpy.typing.ArrayLike | Quantized, w_down: numpy.typing.ArrayLike | Quantized, *, b_up: numpy.typing.ArrayLike | None = None, b_down: numpy.typing.ArrayLike | None = None, w_gate: numpy.typing.ArrayLike | Quantized | None = None, activation: str = 'gelu-tanh', operands: fewbits._types.NumberType | Sequence[fewbits._types.NumberType] = 'fp16', accumulate: str = 'fp32', output: fewbits._types.NumberType = 'fp16') -> None:
        """
        Convert the [in, out] weights once, and keep them in their narrow format.

        A pair of `operands` is for the activations, then the weights. Every checkpoint is
        rounded to `output`. With `w_gate`, the hidden layer is activation(x @ w_gate) * up.
        """

    def __call__(self, x: numpy.typing.ArrayLike | Quantized) -> numpy.typing.NDArray[Any]:
        """Map [..., in] to float32 [..., out]."""

    def checkpoints(self, x: numpy.typing.ArrayLike | Quantized) -> dict[str, numpy.typing.NDArray[Any]]:
        """
        The values after each stage: 'up', 'act', 'down', and 'gate' if there is one.
        """

    @property
    def weight_bytes(self) -> int:
        """The memory that the weights' codes and scales take."""

class _Model:
    def __init__(self, path: str | os.PathLike) -> None: ...

    def names(self) -> list[str]: ...

    def shape(self, name: str) -> list[int]: ...

    def type(self, name: str) -> str: ...

    def values(self, name: str) -> numpy.typing.NDArray[Any]: ...

    def rows(self, name: str, begin: int, end: int) -> numpy.typing.NDArray[Any]: ...

    def quantized(self, name: str) -> Quantized: ...

def _fused_name(name: str) -> str: ...

def _export(model: str | os.PathLike, folder: str | os.PathLike, to: fewbits._types.NumberType, skip: Sequence[str]) -> tuple[str, str]: ...

def _read_values(path: str | os.PathLike, key: str | None, dtype: fewbits._types.NumberType | None, shape: Sequence[int] | None) -> Any: ...

def _read_codes(path: str | os.PathLike, key: str | None, dtype: fewbits._types.NumberType | None, shape: Sequence[int] | None) -> Quantized: ...

def _write_tensors(path: str | os.PathLike, keys: Sequence[str] | None, tensors: Sequence[numpy.typing.ArrayLike | Quantized], fmt: fewbits._types.NumberType | None) -> None: ...

class _Diagnosed:
    """A diagnosis and its case."""

    @property
    def verdict(self) -> str: ...

    @property
    def first_fault(self) -> tuple[str, str, str] | None: ...

    def to_text(self) -> str: ...

    def to_json(self) -> str: ...

    def to_html(self) -> str: ...

    def save(self, folder: bytes) -> None: ...

def _diagnose(case: object, from_stage: str | None, must_see: float | None, atol: float, rtol: float) -> _Diagnosed:
    """Of a dict, or of a path as bytes."""

def _check_sums(accumulate: str) -> None:
    """Raises ValueError unless a case may declare this accumulator."""

def _replay(case: object) -> numpy.typing.NDArray[Any]:
    """The last stage's values, in float64."""

def _compare(actual: numpy.typing.ArrayLike, reference: numpy.typing.ArrayLike, fmt: fewbits._types.NumberType | None, atol: float, rtol: float) -> tuple[str, str]:
    """The text and JSON of a comparison."""

def _matmul_failure(actual: numpy.typing.ArrayLike, a: numpy.typing.ArrayLike | Quantized, b: numpy.typing.ArrayLike | Quantized, bias: numpy.typing.ArrayLike | None, a_type: fewbits._types.NumberType, b_type: fewbits._types.NumberType, accumulate: str, output: fewbits._types.NumberType, must_see: float) -> str | None:
    """Why a product is wrong, or None."""

def _type_traits(fmt: fewbits._types.NumberType) -> tuple[list[int], bool, bool, int | None]: ...

def _reach(x: numpy.typing.ArrayLike, fmt: fewbits._types.NumberType) -> tuple[float, float]: ...

def _quantize_part(x: numpy.typing.ArrayLike, fmt: fewbits._types.NumberType, rounding: str | Stochastic | None, overflow: str | None, below: float, above: float, out: numpy.typing.NDArray[Any]) -> None: ...

def _use_cuda(back_end: object | None) -> None: ...

def _dequantize_on_gpu(tensor: object, dtype: fewbits._types.NumberType, out: numpy.typing.NDArray[Any] | None) -> numpy.typing.NDArray[Any]: ...
