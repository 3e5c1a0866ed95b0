"""What a kind of product gives to `emulate`, and what it gets."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch


class UnsupportedError(Exception):
    """Says why this call cannot be emulated."""


@dataclasses.dataclass(frozen=True)
class Site:
    """One call that is being emulated."""

    # multiply(x, weight, bias) is the emulated x @ weight + bias.
    multiply: Callable[[torch.Tensor, torch.Tensor, torch.Tensor | None], torch.Tensor]
    is_weight: Callable[[torch.Tensor], bool]

    def multiply_from_left(
        self, weight: torch.Tensor, x: torch.Tensor, bias: torch.Tensor | None
    ) -> torch.Tensor:
        """weight @ x + bias, where each still gets the number type of its own kind."""
        turned = [operand.mT if operand.ndim > 1 else operand for operand in (x, weight)]
        if min(weight.ndim, x.ndim) == 1:
            return self.multiply(turned[0], turned[1], bias)
        bias = None if bias is None else torch.atleast_2d(bias).mT
        return self.multiply(turned[0], turned[1], bias).mT.contiguous()


@dataclasses.dataclass(frozen=True)
class Product:
    """One call of a PyTorch function that multiplies and sums."""

    # Gives the function's result by way of `Site.multiply`.
    emulate: Callable[[Site], Any]
    # The multiply-adds, given the result.
    count: Callable[[Any], Any]
    # The operands that may be activations or weights.
    factors: Sequence[torch.Tensor] = ()
    # Those that the function itself calls weights, wherever they come from.
    weights: Sequence[torch.Tensor] = ()
