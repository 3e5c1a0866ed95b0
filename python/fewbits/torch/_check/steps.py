"""A tape that knows in which module each step was taken."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import torch

from fewbits._recording import Permissions, shapes
from fewbits._recording.rearranging import ODD_FACTOR
from fewbits._recording.tape import PRODUCTS, Operand, Tape, Value, ancestors
from fewbits.torch._arithmetic import Arithmetic
from fewbits.torch._check.codes import Codes
from fewbits.torch._check.declarations import Declarations
from fewbits.torch._check.watching import Call
from fewbits.torch._check.weights import Matrices
from fewbits.torch._history import is_delayable, with_scale_for

_ROOTS = frozenset({"layer-norm", "rsqrt", "sqrt"})
_MOVES = frozenset({"reshape", "transpose", "broadcast", "slice", "concat", "cast"})


@dataclass(eq=False)
class Step:
    call: Call
    number: int
    multiply_adds: int
    is_work: bool  # It does more than move values.
    is_data: bool
    is_covered: bool = False
    weight_type: str | None = None  # If it is not the declared one.


def _multiply_adds(value: Value) -> int:
    # Those that PyTorch computes for us, such as `_grouped_mm`, have their own names.
    if value.op == "matmul" or "mm" in (value.op or "").split("_"):
        return value.size * value.inputs[0].shape[-1]
    if value.op in ("conv2d", "convolution"):
        return value.size * math.prod(value.inputs[1].shape[1:])
    return 0


def _is_root(value: Value) -> bool:
    if value.op != "pow":
        return value.op in _ROOTS
    exponent = value.inputs[1]
    return exponent.op is None and exponent.size == 1 and abs(float(exponent.given)) == 0.5


class ModelTape(Tape):
    def __init__(self, declarations: Declarations, matrices: Matrices, codes: Codes) -> None:
        call = Call("")
        super().__init__(declarations.of(call).permissions)
        self.call, self.declarations = call, declarations
        self.steps: list[Step] = []
        self.step_of: WeakKeyDictionary[Value, Step] = WeakKeyDictionary()
        self.weights: set[str] = set()  # The names of their values.
        self.copied: set[str] = set()  # Those of them that the model holds just so.
        self.frequencies: set[str] = set()  # Those that positions are multiplied by.
        self.sorters: set[Call] = set()  # Calls that have sorted integers.
        self.norms: dict[tuple[str, int], Call] = {}  # Calls that have taken a root.
        self._matrices, self.codes = matrices, codes

    def stage(
        self,
        op: str,
        inputs: Sequence[Operand],
        shape: Sequence[int],
        dtype: torch.dtype,
        rounds: bool,
        keys: dict[str, Any],
    ) -> Value:
        self.permissions = self.declarations.of(self.call).permissions
        if op not in PRODUCTS:
            return self._noted(super().stage(op, inputs, shape, dtype, rounds, keys))
        a, b, *bias = map(self.number, inputs)
        declared = self.declarations.of(self.call)
        kind = declared.weight_type
        if kind is None:  # The operands' own cast is then the one to the working type.
            return self._product(op, [a, b, *bias], shape, dtype, keys)
        sizes = None
        if op == "matmul" and b.rank == 2 and self.is_changed_weight(b):
            values = b.given if b.op is None else self.replay(b)
            rows = values if keys.get("transpose_b") else values.T
            sizes = self._matrices.largest_by_row(rows)
            is_coded = sizes is None and declared.takes_plain_weights and {*keys} <= {"transpose_b"}
            if is_coded and (stand_in := self.codes.stand_in(rows, self.call, kind)) is not None:
                return self._by_codes(a, stand_in, b.name, bias, shape, dtype)
        a, b = (self.as_stored(x) if self.is_weight(x) else x for x in (a, b))
        if sizes is None or not is_delayable(kind):
            return self._product(op, [a, b, *bias], shape, dtype, keys)
        # Each of the model's matrices has a scale of its own, whichever of our columns it holds.
        parts = []
        for largest in sizes.unique().tolist():
            columns = (sizes == largest).nonzero()[:, 0]
            own = [self._columns(b, int(not keys.get("transpose_b")), columns)]
            own += [self._columns(x, x.rank - 1, columns) for x in bias]
            parts.append(self._product(op, [a, *own], (*shape[:-1], len(columns)), dtype, keys))
            self.step_of[parts[-1]].weight_type = with_scale_for(kind, largest)
        last, order = len(shape) - 1, sizes.argsort(stable=True)
        return self._columns(shapes.concat(self, parts, last), last, order.argsort())

    def _product(
        self,
        op: str,
        inputs: list[Value],
        shape: Sequence[int],
        dtype: torch.dtype,
        keys: dict[str, Any],
    ) -> Value:
        return self._noted(super().stage(op, inputs, shape, dtype, True, keys))

    def _by_codes(
        self,
        x: Value,
        rows: torch.Tensor,
        name: str,
        bias: list[Value],
        shape: Sequence[int],
        dtype: torch.dtype,
    ) -> Value:
        """The model may apply its scales to the codes or to their sum, and round either."""
        codes = self.tensor(rows / ODD_FACTOR**2, f"{name}, as the model has it", True)
        self.weights.add(codes.name)
        self.copied.add(codes.name)
        weight = self.compute("mul", codes, ODD_FACTOR, dtype=dtype)
        total = self._product("matmul", [x, weight], shape, dtype, {"transpose_b": True})
        self.step_of[total].weight_type = self.permissions.working
        scaled = self.compute("mul", total, ODD_FACTOR, dtype=dtype)
        return self.compute("add", scaled, *bias, dtype=dtype) if bias else scaled

    def _noted(self, value: Value) -> Value:
        assert value.op is not None
        step = Step(
            self.call, len(self.steps), _multiply_adds(value), value.op not in _MOVES, value.is_data
        )
        self.step_of[value] = step
        self.steps.append(step)
        # Of the roots of weights alone, only batch norm's has an epsilon.
        is_root = value.is_data and _is_root(value)
        if is_root and (hasattr(self.call.module, "running_var") or not self.is_weight(value)):
            self.norms[self.call.name, self.call.number] = self.call
        return value

    def _columns(self, x: Value, axis: int, columns: torch.Tensor) -> Value:
        is_all = (
            x.rank == 0 or x.shape[axis] == 1 or torch.equal(columns, torch.arange(x.shape[axis]))
        )
        return x if is_all else shapes.gather(self, x, axis, columns)

    def is_weight(self, value: Value) -> bool:
        """Whether it is made of weights and numbers alone."""
        leaves = [x for x in ancestors([value]) if x.op is None and x.rank > 0]
        return any(x.name in self.weights for x in leaves) and all(
            x.name in self.weights or not (x.is_data or x.has_positions) for x in leaves
        )

    def is_changed_weight(self, value: Value) -> bool:
        """Whether the model holds it in another form, if at all."""
        names = {x.name for x in ancestors([value])} & self.weights
        return not names <= self.copied and self.is_weight(value)

    def as_table(self, angles: Value) -> None:
        super().as_table(angles)
        if not angles.is_data:
            self.frequencies |= {x.name for x in ancestors([angles])} & self.weights

    def case(self, results: Sequence[Value]) -> dict[str, Any]:
        self._stages = 0  # The limit is that of one case, and a model makes many.
        return super().case(results)

    def permissions_of(self, value: Value) -> Permissions:
        return self.declarations.of(self.step_of[value].call).permissions

    def emulation_of(self, value: Value) -> Arithmetic | None:
        """What `emulate` does in this step, with the operands in the step's order."""
        if value.op not in PRODUCTS or not value.is_data:
            return None
        declared = self.declarations.of(self.step_of[value].call)
        if declared.with_weights is None and declared.attention is None:
            return None
        first, second = map(self.is_weight, value.inputs[:2])
        if not (first or second):
            return declared.attention
        found = declared.with_weights
        return found if found is None or second else replace(found, operands=found.operands[::-1])

    def _entry(self, value: Value, is_wide_result: bool) -> dict[str, Any]:
        entry = super()._entry(value, is_wide_result)
        if emulated := self.emulation_of(value):
            entry |= {"operands": list(emulated.operands), "accumulate": emulated.accumulate}
            entry["output"] = emulated.output or entry["output"]
        if kind := self.step_of[value].weight_type:
            entry["operands"][1] = kind
        return entry
