"""The stages that a recording has made so far."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fewbits import _core
from fewbits._recording.permissions import Permissions, is_narrow_format

# As in a case file.
MOST_STAGES = 16384
PRODUCTS = ("matmul", "conv2d")

Shape = tuple[int, ...]
Number = bool | int | float


class TooLongError(ValueError):
    """The reference has more steps than a case may."""


@dataclass(eq=False)
class Value:
    """A tensor of the case, or a stage."""

    name: str
    shape: Shape
    dtype: torch.dtype
    inputs: tuple["Value", ...] = ()
    op: str | None = None
    keys: dict[str, Any] = field(default_factory=dict)
    given: Any = None  # The array or number, if it is no stage.
    rounds: bool = False
    is_data: bool = False  # It depends on the kernel's floats.
    is_exact: bool = True  # No rounding lies on the way, so PyTorch has the replay's values.
    has_positions: bool = False  # It depends on integers.
    has_matrices: bool = False  # It depends on floats with more than one long axis.

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


Operand = Value | Number


def ancestors(values: Iterable[Value]) -> list[Value]:
    """They, and all that they depend on, each after its inputs."""
    order: dict[Value, None] = {}
    stack = [(value, False) for value in reversed(list(values))]
    while stack:
        value, is_ready = stack.pop()
        if is_ready:
            order[value] = None
        elif value not in order:
            stack += [(value, True), *((each, False) for each in reversed(value.inputs))]
    return list(order)


def _unmoved(value: Value) -> Value:
    while value.op in ("reshape", "transpose", "slice", "cast"):
        value = value.inputs[0]
    return value


class Tape:
    def __init__(self, permissions: Permissions) -> None:
        self.permissions = permissions
        # Those of the operation that is being translated.
        self.dtype = torch.float32
        self.source = "reference"
        self._counts: dict[str, int] = {}
        self._stages = 0

    def fresh_name(self, stem: str) -> str:
        while (count := self._counts.get(stem, 0)) > 0:
            self._counts[stem] = count + 1
            stem = f"{stem}_{count + 1}"
        self._counts[stem] = 1
        return stem

    def tensor(self, tensor: torch.Tensor, name: str = "tensor", is_data: bool = False) -> Value:
        given = tensor.detach().cpu()
        is_float = given.is_floating_point()
        return Value(
            self.fresh_name(name),
            tuple(given.shape),
            given.dtype,
            given=given.view(torch.uint8) if given.dtype == torch.bool else given,
            is_data=is_data and is_float,
            has_positions=not is_float,
            has_matrices=is_float and sum(extent > 1 for extent in given.shape) > 1,
        )

    def number(self, number: Operand) -> Value:
        if isinstance(number, Value):
            return number
        dtype = torch.float64 if isinstance(number, float) else torch.int64
        return Value(self.fresh_name("constant"), (), dtype, given=float(number))

    def stage(
        self,
        op: str,
        inputs: Sequence[Operand],
        shape: Sequence[int],
        dtype: torch.dtype,
        rounds: bool,
        keys: dict[str, Any],
    ) -> Value:
        self._stages += 1
        # Many steps, such as those that only serve a branch, do not reach the case.
        if self._stages > 4 * MOST_STAGES:
            raise _too_long()
        given = tuple(map(self.number, inputs))
        if op in PRODUCTS and len(given) == 3:
            given = (*given[:2], self.as_stored(given[2]))
        return Value(
            self.fresh_name(op),
            tuple(shape),
            dtype,
            given,
            op,
            keys | {"source": self.source},
            rounds=rounds,
            is_data=any(each.is_data for each in given),
            is_exact=all(each.is_exact for each in given)
            and not (rounds and dtype.is_floating_point),
            has_positions=op == "iota" or any(each.has_positions for each in given),
            has_matrices=any(each.has_matrices for each in given),
        )

    def compute(
        self,
        op: str,
        *inputs: Operand,
        shape: Sequence[int] | None = None,
        dtype: torch.dtype | None = None,
        **keys: Any,
    ) -> Value:
        """A step that may round. By default its inputs broadcast."""
        if shape is None:
            shape = np.broadcast_shapes(*(x.shape for x in inputs if isinstance(x, Value)))
        return self.stage(op, inputs, shape, dtype or self.dtype, True, keys)

    def as_stored(self, x: Value) -> Value:
        """A kernel may keep a wide weight or bias in its working type, as autocast does."""
        is_wide = x.dtype.is_floating_point and x.dtype.itemsize > 2
        if not (self.permissions.is_narrow and is_wide and x.is_exact) or x.op == "cast":
            return x
        return self.compute("cast", x, dtype=x.dtype, output=self.permissions.working)

    def select(self, op: str, *inputs: Operand, **keys: Any) -> Value:
        """A step whose results are among its inputs, or their negatives."""
        value = self.compute(op, *inputs, **keys)
        tensors = [x for x in inputs if isinstance(x, Value) and x.dtype != torch.bool]
        if all(x.dtype == value.dtype for x in tensors):
            value.rounds = False
            value.is_exact = all(x.is_exact for x in value.inputs)
        return value

    def test(self, op: str, *inputs: Operand) -> Value:
        return self.compute(op, *inputs, dtype=torch.bool)

    def move(
        self, op: str, inputs: Sequence[Value], result: Sequence[int], /, **keys: Any
    ) -> Value:
        dtype = inputs[0].dtype if inputs else torch.int64
        return self.stage(op, inputs, result, dtype, False, keys)

    def foreign(
        self,
        op: str,
        inputs: Sequence[Value],
        shape: Shape,
        dtype: torch.dtype,
        callback: Callable[[list[NDArray[np.float64]]], Any],
    ) -> Value:
        return self.stage(op, inputs, shape, dtype, True, {"callback": callback, "shape": shape})

    def as_table(self, angles: Value) -> None:
        """Keeps angles that are positions times a vector of frequencies out of the working
        precision, even if the frequencies are inputs: no healthy kernel rounds them so."""
        if angles.is_data and angles.has_positions and not angles.has_matrices:
            for value in ancestors([angles]):
                value.is_data = value.is_data and value.op is None

    def case(self, results: Sequence[Value]) -> dict[str, Any]:
        values = ancestors(results)
        wide = {_unmoved(x) for x in results if not is_narrow_format(x.keys.get("output"))}
        stages = [self._entry(value, value in wide) for value in values if value.op is not None]
        if len(stages) > MOST_STAGES:
            raise _too_long()
        tensors = {value.name: value.given for value in values if value.op is None}
        return {"tensors": tensors, "stage": stages}

    def replay(self, value: Value) -> torch.Tensor:
        """Its values in float64."""
        last = self.move("reshape", [value], value.shape, shape=value.shape)
        last.keys["actual"] = np.broadcast_to(np.uint8(0), value.shape)
        return torch.from_numpy(_core._replay(self.case([last])))

    def permissions_of(self, value: Value) -> Permissions:
        return self.permissions

    def _entry(self, value: Value, is_wide_result: bool) -> dict[str, Any]:
        assert value.op is not None
        entry: dict[str, Any] = {
            "name": value.name,
            "op": value.op,
            "inputs": [x.name for x in value.inputs],
        }
        permissions = self.permissions_of(value)
        if value.rounds:
            is_foreign = "callback" in value.keys
            entry |= permissions.keys(value.op, value.dtype, value.is_data, is_foreign)
        # A kernel may store a sum in its working type, even before the bias, as `x @ w + b` does.
        is_stored = value.op in PRODUCTS and value.is_data and not is_wide_result
        if is_stored and permissions.is_narrow and entry["output"] == "fp32":
            entry["output"] = permissions.working
        return entry | value.keys


def _too_long() -> TooLongError:
    return TooLongError(
        f"the reference has more than {MOST_STAGES} steps, which is the limit; check a shorter "
        "sequence, or write its loops as operations on whole tensors"
    )
