"""Number types as texts, which operators can take and torch.compile can hold as constants."""

import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

import fewbits as fb
from fewbits._core import _type_traits
from fewbits._interop import type_text
from fewbits._types import NumberType

_SEED = re.compile(r",seed=([^,]*)")
_HADAMARD = re.compile(r",hadamard=[^,]*")
_NARROW_DTYPES = {torch.float16: "fp16", torch.bfloat16: "bf16"}


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _format_text(fmt: fb.Format) -> str:
    return str(fmt)


def text_of(fmt: NumberType, name: str) -> str:
    """One spelling, without capitals or spaces. It is not checked."""
    text = _format_text(fmt) if isinstance(fmt, fb.Format) else fmt
    if not isinstance(text, str):
        text = str(fmt)[len("torch.") :] if isinstance(fmt, torch.dtype) else type_text(fmt, name)
    return "".join(text.lower().split())


def is_stochastic(text: str) -> bool:
    return ",rounding=stochastic" in text


def has_seed(text: str) -> bool:
    return ",seed=" in text


def draw_seeds(count: int) -> torch.Tensor:
    """From PyTorch's CPU generator, which manual_seed sets and checkpointing restores."""
    return torch.randint(2**63 - 1, (count,), device="cpu")


def seed_of(text: str) -> int:
    stated = _SEED.search(text)
    return int(stated[1]) if stated else 0


def with_draw(text: str, draw: int) -> str:
    """A stochastic type with `draw` mixed into its seed. A draw of 0 keeps a stated seed."""
    if not is_stochastic(text):
        return text
    return f"{_SEED.sub('', text)},seed={seed_of(text) ^ draw}"


def seeded(settings: Sequence[str], draws: torch.Tensor | None) -> list[str]:
    numbers = [0] * len(settings) if draws is None else draws.tolist()
    return [with_draw(text, draw) for text, draw in zip(settings, numbers, strict=True)]


def rotates(text: str) -> bool:
    return ",hadamard=" in text


def without_rotation(text: str) -> str:
    return _HADAMARD.sub("", text)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def as_gradient_type(text: str) -> str:
    """Loss scaling must see an overflow, so a type with a fixed scale does not saturate."""
    block, has_tensor_scale, *_ = _type_traits(without_rotation(text))
    is_settled = block or has_tensor_scale or ",overflow=" in text or text == "fp32"
    return text if is_settled else f"{text},overflow=ieee"


def arithmetic_dtype(tensor: torch.Tensor) -> torch.dtype:
    """The tensor's type, or float32 where PyTorch does not compute in that."""
    is_usable = tensor.dtype.is_floating_point and tensor.dtype.itemsize > 1
    return tensor.dtype if is_usable else torch.float32


def format_of(dtype: torch.dtype) -> str:
    """The output type that rounds a product once, to this dtype."""
    return _NARROW_DTYPES.get(dtype, "fp32")


@torch.compiler.disable  # type: ignore[untyped-decorator]
@functools.lru_cache(maxsize=256)
def _holds_casts(dtype: torch.dtype, source: torch.dtype, fmt: str, **options: Any) -> bool:
    """Tries every value of a 16-bit source, or every exponent and sign of float32."""
    codes = np.arange(1 << 16, dtype=np.uint32)
    if source == torch.float32:
        values = (codes << 16 | (codes * 40503 & 0xFFFF)).view(np.float32)
    else:
        values = fb.decode(codes, source)
    values = values[np.isfinite(values)]
    if options.get("rounding") == "stochastic":
        options["rounding"] = fb.Stochastic(0)
    # Twice, since a scale from the data may be a power of two by chance.
    for probe in (values, values[abs(values) < 0.7]):
        results = fb.quantize(probe, with_draw(fmt, 0), **options)
        if not np.array_equal(fb.quantize(results, dtype), results, equal_nan=True):
            return False
    return True


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def holds_casts(dtype: torch.dtype, source: torch.dtype, fmt: str, **options: Any) -> bool:
    """Whether `dtype` has every value that `fewbits.quantize` can make of a `source` tensor."""
    return dtype not in _NARROW_DTYPES or _holds_casts(dtype, source, fmt, **options)
