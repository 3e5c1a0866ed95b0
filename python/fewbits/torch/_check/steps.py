"""A tape that knows in which module each step was taken."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import torch

from fewbits._recording.tape import Operand, Tape, Value, ancestors
from fewbits.torch._arithmetic import Arithmetic
from fewbits.torch._check.declarations import Declarations
from fewbits.torch._check.watching import Call

_PRODUCTS = ("matmul", "conv2d")
_MOVES = frozenset({"reshape", "transpose", "broadcast", "slice", "cast"})


@dataclass(eq=False)
class Step:
    call: Call
    multiply_adds: int
    is_work: bool  # It does more than move values.
    is_data: bool
    is_covered: bool = False


def _multiply_adds(value: Value) -> int:
    # Those that PyTorch computes for us, such as `_grouped_mm`, have their own names.
    if value.op == "matmul" or "mm" in (value.op or "").split("_"):
        return value.size * value.inputs[0].shape[-1]
    if value.op in ("conv2d", "convolution"):
        return value.size * math.prod(value.inputs[1].shape[1:])
    return 0


class ModelTape(Tape):
    def __init__(self, declarations: Declarations, call: Call) -> None:
        super().__init__(declarations.of(call).permissions)
        self.call = call
        self.steps: list[Step] = []
        self.step_of: WeakKeyDictionary[Value, Step] = WeakKeyDictionary()
        self.weights: set[str] = set()  # The names of their values.
        self.frequencies: set[str] = set()  # Those of them that positions are multiplied by.
        self.sorters: set[Call] = set()  # Calls that have sorted integers.
        self._declarations = declarations

    def stage(
        self,
        op: str,
        inputs: Sequence[Operand],
        shape: Sequence[int],
        dtype: torch.dtype,
        rounds: bool,
        keys: dict[str, Any],
    ) -> Value:
        if op in _PRODUCTS:
            declared = self._declarations.of(self.call)
            # Otherwise the operands' own cast is the one to the working type.
            first = 0 if declared.permissions.operands or declared.with_weights else 2
            inputs = [*inputs[:first], *map(self._as_stored, inputs[first:])]
        value = super().stage(op, inputs, shape, dtype, rounds, keys)
        self.step_of[value] = Step(
            self.call, _multiply_adds(value), op not in _MOVES, value.is_data
        )
        self.steps.append(self.step_of[value])
        return value

    def _as_stored(self, x: Operand) -> Operand:
        """The model may keep a weight or a bias in the working type."""
        working = self._declarations.of(self.call).permissions.working
        is_wide = isinstance(x, Value) and x.name in self.weights and x.given.itemsize > 2
        if not isinstance(x, Value) or not is_wide or working in ("fp32", "fp64"):
            return x
        return self.compute("cast", x, dtype=x.dtype, output=working)

    def as_table(self, angles: Value) -> None:
        super().as_table(angles)
        if not angles.is_data:
            self.frequencies |= {x.name for x in ancestors([angles])} & self.weights

    def case(self, results: Sequence[Value]) -> dict[str, Any]:
        self._stages = 0  # The limit is that of one case, and a model makes many.
        return super().case(results)

    def emulation_of(self, value: Value) -> Arithmetic | None:
        """What `emulate` does in this step, with the operands in the step's order."""
        if value.op not in _PRODUCTS or not value.is_data:
            return None
        declared = self._declarations.of(self.step_of[value].call)
        first, second = (
            all(x.name in self.weights or x.op or x.rank == 0 for x in ancestors([operand]))
            for operand in value.inputs[:2]
        )
        if not (first or second):
            return declared.attention
        found = declared.with_weights
        return found if found is None or second else replace(found, operands=found.operands[::-1])

    def _entry(self, value: Value) -> dict[str, Any]:
        self.permissions = self._declarations.of(self.step_of[value].call).permissions
        entry = super()._entry(value)
        if emulated := self.emulation_of(value):
            entry |= {"operands": list(emulated.operands), "accumulate": emulated.accumulate}
            entry["output"] = emulated.output or entry["output"]
        return entry
