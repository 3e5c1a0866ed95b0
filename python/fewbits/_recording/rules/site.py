"""What a rule is given, and the table of rules."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import torch

from fewbits._recording.tape import Operand, Shape, Tape, Value

# It takes the site, and the operation's arguments with a Value for each tensor.
Rule = Callable[..., Value | list[Value]]
RULES: dict[str, Rule] = {}

_Rule = TypeVar("_Rule", bound=Rule)


def rule(*names: str) -> Callable[[_Rule], _Rule]:
    """For all overloads of these operations, and their forms that work in place."""

    def register(function: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


@dataclass
class Site:
    tape: Tape
    results: list[torch.Tensor]  # Only their shapes and types count.
    values_of: Callable[[Value], torch.Tensor]

    @property
    def shape(self) -> Shape:
        return tuple(self.results[0].shape)

    @property
    def dtype(self) -> torch.dtype:
        return self.results[0].dtype

    def scaled(self, x: Operand, factor: Operand) -> Operand:
        return x if factor == 1 else self.tape.compute("mul", x, factor)

    def wrapped(self, x: Value) -> Value:
        """What an integer type keeps of an exact result."""
        if x.dtype == torch.bool:
            return self.tape.test("ne", x, 0)
        if x.dtype.is_floating_point or x.dtype.itemsize == 8:
            return x
        info, tape = torch.iinfo(x.dtype), self.tape
        if info.min == 0:
            return tape.compute("and", x, info.max, dtype=x.dtype)
        low = tape.compute("and", x, 2 * info.max + 1, dtype=x.dtype)
        return tape.compute(
            "add", tape.compute("xor", low, -info.min, dtype=x.dtype), info.min, dtype=x.dtype
        )

    def converted(self, x: Value, dtype: torch.dtype) -> Value:
        if x.dtype == dtype:
            return x
        if dtype == torch.bool:
            return self.tape.test("ne", x, 0)
        if dtype.is_floating_point:
            cast = self.tape.compute("cast", x, dtype=dtype)
            is_wider = x.dtype.is_floating_point and x.dtype.itemsize < dtype.itemsize
            cast.is_exact = x.is_exact and is_wider
            # It rounds nothing, and must not pass for a permission to round again.
            cast.rounds = not is_wider
            return cast
        whole = self.tape.compute("trunc" if x.dtype.is_floating_point else "cast", x, dtype=dtype)
        fits = (
            x.dtype == torch.bool
            or x.dtype.is_floating_point
            or (x.dtype.itemsize < dtype.itemsize and dtype.is_signed)
        )
        return whole if fits else self.wrapped(whole)
