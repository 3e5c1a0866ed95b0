"""Delayed scaling: a tensor's scale comes from the largest magnitudes of its earlier steps."""

import functools
import re

import numpy as np
import torch

import fewbits as fb
from fewbits._core import _type_traits
from fewbits.torch._number_types import rotates

# For each operand of each weight's products, the largest magnitudes, oldest first.
History = dict[str, tuple[float, ...]]


@functools.lru_cache(maxsize=256)
def is_delayable(text: str) -> bool:
    if rotates(text):
        return False
    block, has_tensor_scale, *_ = _type_traits(text)
    return has_tensor_scale and not block and fb.block_quantize([1.0], text).zero_points is None


def with_scale_for(text: str, largest: float) -> str:
    """The type with the fixed scale that `@auto` would give a tensor of this largest magnitude.

    Larger values saturate, as they do on the hardware, and an infinity stays one.
    """
    if largest == 0 or not is_delayable(text):
        return text
    scale = fb.block_quantize(np.array([largest], np.float32), text).scales.item()
    fixed = re.sub(r",scale_rule=[^,]*", "", text).replace("@auto", f"@{scale!r}")
    return fixed if ",overflow=" in fixed else f"{fixed},overflow=propagate"


def largest_in(history: History, weight: str, operand: str) -> float:
    """0 before the first step."""
    return max(history.get(f"{weight}:{operand}", ()), default=0)


def advance(history: History, weight: str, operand: str, values: torch.Tensor, length: int) -> None:
    """A step that overflowed is left out, or its scale would flush the later ones to zero."""
    if values.numel() == 0:
        return
    extremes = torch.stack([values.amin(), values.amax()]).float()
    if extremes.isfinite().all():
        key = f"{weight}:{operand}"
        history[key] = (*history.get(key, ()), extremes.abs().max().item())[-length:]
