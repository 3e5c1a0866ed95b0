"""The number types of the three products that train a layer."""

import dataclasses
import types
from collections.abc import Mapping, Sequence
from typing import Any

from fewbits._types import NumberType
from fewbits.torch._arithmetic import Arithmetic, OperandTypes, pair_of
from fewbits.torch._history import is_delayable
from fewbits.torch._number_types import as_gradient_type

# Each product's operands: activations, weights, and the gradient of the output.
OPERANDS = {"forward": ("x", "w"), "dgrad": ("g", "w"), "wgrad": ("g", "x")}


@dataclasses.dataclass(frozen=True, init=False)
class Recipe:
    """Types for the operands of `y = x @ w.T`, `dx = g @ w` and `dw = g.T @ x`, in that order.

    One type serves both operands of a product. With a `history`, an `@auto` scale comes from the
    largest magnitude of that many earlier steps.
    """

    forward: tuple[str, str]
    dgrad: tuple[str, str]
    wgrad: tuple[str, str]
    history: int

    def __init__(
        self, forward: OperandTypes, dgrad: OperandTypes, wgrad: OperandTypes, *, history: int = 0
    ) -> None:
        for name, given in zip(OPERANDS, (forward, dgrad, wgrad), strict=True):
            object.__setattr__(self, name, pair_of(given, name))
            Arithmetic(getattr(self, name), "exact", None).checked()
        if not isinstance(history, int) or history < 0:
            raise ValueError(f"history must be a number of steps, not {history!r}")
        if history and not any(map(is_delayable, (*self.forward, *self.dgrad, *self.wgrad))):
            raise ValueError(
                "history needs a type such as e4m3fn@auto: one scale, no zero point and no hadamard"
            )
        object.__setattr__(self, "history", history)


def _by_operand(x: str, w: str, g: str, history: int = 0) -> Recipe:
    return Recipe((x, w), (g, w), (g, x), history=history)


_E4M3, _E5M2 = "e4m3fn@auto", "e5m2@auto"
_ROWS, _RUNS = "e4m3fn@auto-row,scale_rule=rceil", "e4m3fn,group=128"
_MXFP8, _MXFP4 = "mxfp8-e4m3,scale_rule=rceil", "mxfp4,scale_rule=rceil"

RECIPES: Mapping[str, Recipe] = types.MappingProxyType(
    {
        "fp8": _by_operand(_E4M3, _E4M3, _E5M2),
        "fp8-rowwise": _by_operand(_ROWS, _ROWS, _ROWS),
        # TransformerEngine's default amax_history_len.
        "fp8-delayed": _by_operand(_E4M3, _E4M3, _E5M2, history=1024),
        "fp8-blockwise": _by_operand(_RUNS, "e4m3fn,block=128x128", _RUNS),
        "mxfp8": _by_operand(_MXFP8, _MXFP8, _MXFP8),
        "mxfp4": _by_operand(_MXFP4, _MXFP4, f"{_MXFP4},rounding=stochastic"),
        "nvfp4": Recipe(
            forward=("nvfp4", "nvfp4,block=16x16"),
            dgrad=("nvfp4,rounding=stochastic", "nvfp4,block=16x16"),
            wgrad=("nvfp4,rounding=stochastic,hadamard=16", "nvfp4,hadamard=16"),
        ),
    }
)


def recipe_of(recipe: Recipe | str) -> Recipe:
    if isinstance(recipe, Recipe):
        return recipe
    if not isinstance(recipe, str):
        raise TypeError(f"recipe must be a Recipe or a name, not {type(recipe).__name__}")
    if (found := RECIPES.get("".join(recipe.lower().split()))) is None:
        raise ValueError(f"unknown recipe {recipe!r}; use a Recipe or one of {', '.join(RECIPES)}")
    return found


@dataclasses.dataclass(frozen=True)
class Training:
    """A recipe with its accumulators: the arithmetic of each product, by its name."""

    products: dict[str, Arithmetic]
    history: int

    @staticmethod
    def of(
        recipe: Recipe, accumulate: str | Sequence[str], output: "NumberType | None"
    ) -> "Training":
        sums: Any = accumulate if isinstance(accumulate, list | tuple) else [accumulate] * 3
        if len(sums) != len(OPERANDS):
            raise ValueError(f"accumulate takes one accumulator or three, not {len(sums)}")
        products = {}
        for name, accumulator in zip(OPERANDS, sums, strict=True):
            left, right = getattr(recipe, name)
            if name == "forward":
                arithmetic = Arithmetic.of((left, right), accumulator, output)
            else:
                arithmetic = Arithmetic.of((as_gradient_type(left), right), accumulator, None)
            try:
                products[name] = arithmetic.checked()
            except ValueError as error:
                raise ValueError(f"the recipe's {name} product: {error}") from None
        return Training(products, recipe.history)
