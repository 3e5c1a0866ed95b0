"""How a product is computed."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch

import fewbits as fb
from fewbits._types import NumberType
from fewbits.torch._number_types import (
    arithmetic_dtype,
    draw_seeds,
    format_of,
    has_seed,
    holds_casts,
    is_stochastic,
    text_of,
)

OperandTypes: TypeAlias = "NumberType | Sequence[NumberType]"


def pair_of(operands: OperandTypes, name: str) -> tuple[str, str]:
    listed: list[Any] = list(operands) if isinstance(operands, list | tuple) else [operands]
    if len(listed) not in (1, 2):
        raise ValueError(f"{name} takes one number type or two, not {len(listed)}")
    return text_of(listed[0], name), text_of(listed[-1], name)


@dataclasses.dataclass(frozen=True)
class Arithmetic:
    """The arguments of `fewbits.matmul`. In a layer, `operands` is (activations, weights).

    Without `output`, the sum is rounded to the type of the activations.
    """

    operands: tuple[str, str]
    accumulate: str
    output: str | None

    @staticmethod
    def of(operands: OperandTypes, accumulate: str, output: "NumberType | None") -> "Arithmetic":
        return Arithmetic(
            pair_of(operands, "operands"),
            text_of(accumulate, "accumulate"),
            None if output is None else text_of(output, "output"),
        )

    def checked(self) -> "Arithmetic":
        """Reports wrong settings now, and not at the first product."""
        options = {"accumulate": self.accumulate, "output": self.output or "fp32"}
        fb.matmul([[1.0]], [[1.0]], operands=self.operands, **options)
        return self

    def settings(self, a: torch.Tensor) -> tuple[str, str, str, str]:
        """The types of a and b, the accumulator and the output type."""
        return *self.operands, self.accumulate, self.output or format_of(a.dtype)

    def result_dtype(self, a: torch.Tensor) -> torch.dtype:
        """a's type, or float32 if that would round the output a second time."""
        dtype = arithmetic_dtype(a)
        fits = self.output is None or holds_casts(dtype, torch.float32, self.output)
        return dtype if fits else torch.float32

    def draws(self, a: torch.Tensor, keep_stated_seeds: bool) -> torch.Tensor | None:
        """What is mixed into the seed of each of `settings`, if any is new."""
        is_new = [
            is_stochastic(text) and not (keep_stated_seeds and has_seed(text))
            for text in self.settings(a)
        ]
        if not any(is_new):
            return None
        return draw_seeds(len(is_new)) * torch.tensor(is_new, device="cpu")
