"""Healthy kernels that arrange the reference's algebra in another way, and so round other values.

Their noise would blur the causes, so it is only tried on a fault that looks like more noise.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from fewbits._diagnosis import Diagnosis, diagnose
from fewbits._recording.tape import PRODUCTS, Tape, Value, ancestors

Entry = dict[str, Any]

# What more noise than was expected passes for.
_NOISE_LIKE_CAUSES = ("unknown", "region", "accumulator", "rounding-mode", "scale")
# It moves a value off its grid, and every working format holds it.
ODD_FACTOR = 171 / 128
_SUMS = ("add", "sub")


def _uncast(value: Value) -> Value:
    while value.op == "cast" and value.dtype.itemsize > 1:
        value = value.inputs[0]
    return value


def _long_sums(values: list[Value]) -> set[Value]:
    """The steps of each sum of three or more terms whose partial sums nothing else takes."""
    uses = Counter(x for value in values for x in value.inputs)
    found = set()
    for value in values:
        if value.op in _SUMS and value.is_data:
            for inner in value.inputs:
                if inner.op in _SUMS and inner.is_data and uses[inner] == 1:
                    found |= {value, inner}
    return found


def _scores(values: list[Value]) -> set[Value]:
    """The last products before each softmax.

    Two scores that lie alike between their neighbours are rounded alike by nearly all simulated
    devices, and yet a boundary parts them in a few of many rows. Kernels that scale the operands
    first show how far that goes.
    """
    behind: dict[Value, set[Value]] = {}
    for value in values:
        found = [behind.get(x, set()) for x in value.inputs]
        behind[value] = {value} if value.op == "matmul" else set().union(*found)
    return {x for value in values if value.op in ("softmax", "exp") for x in behind[value]}


class _Rearranged:
    def __init__(
        self, tape: Tape, results: Sequence[Value], is_weight: Callable[[Value], bool]
    ) -> None:
        self._tape, self.case = tape, tape.case(results)
        self._stages: list[Entry] = []
        values = [x for x in ancestors(results) if x.op is not None]
        sums, scores = _long_sums(values), _scores(values)
        # A norm's gains can be folded into the weights of a product before or after it.
        has_gains = any(
            x.op in ("mul", "div", "layer-norm")
            and any(y.size > 1 and is_weight(y) for y in x.inputs)
            for x in values
        )
        for value, entry in zip(values, self.case["stage"], strict=True):
            if value in sums:
                entry = self._with_rounded(value, entry, lambda x: x.is_data and x not in sums)
            elif value in scores:
                entry = self._with_rounded(value, entry, lambda x: x.is_data)
            elif value.op in PRODUCTS and has_gains:
                entry = self._with_rounded(value, entry, is_weight)
            elif value.op == "mul":
                entry = self._with_scaled_zero_points(value, entry)
            self._stages.append(entry)
        self.differs = len(self._stages) > len(values)
        needed = {x.name for x in results}
        for stage in reversed(self._stages):
            needed.update(stage["inputs"] if stage["name"] in needed else ())
        self.case["stage"] = [stage for stage in self._stages if stage["name"] in needed]

    def _add(self, like: Value, op: str, inputs: list[str], **keys: Any) -> str:
        name = self._tape.fresh_name(op)
        self._stages.append(
            {"name": name, "op": op, "inputs": inputs, "source": like.keys["source"], **keys}
        )
        return name

    def _with_rounded(self, value: Value, entry: Entry, chosen: Callable[[Value], bool]) -> Entry:
        """Rounds inputs on another scale. That stands for a partial sum as large as each term, or
        for operands that were multiplied by something before they were stored."""
        factor = self._tape.number(ODD_FACTOR)
        self.case["tensors"][factor.name] = factor.given
        keys = self._tape.permissions_of(value).keys("mul", value.dtype, True, False)

        def rounded(x: Value) -> str:
            scaled = self._add(value, "mul", [x.name, factor.name], **keys)
            return self._add(value, "div", [scaled, factor.name], output="fp64")

        return entry | {"inputs": [rounded(x) if chosen(x) else x.name for x in value.inputs]}

    def _with_scaled_zero_points(self, value: Value, entry: Entry) -> Entry:
        """Kernels for integer weights compute (q - z) s as q s - z s, with z s stored."""
        for steps, scale in (value.inputs, value.inputs[::-1]):
            steps = _uncast(steps)
            is_codes = steps.op == "sub" and steps.inputs[0].has_positions
            if is_codes and scale.is_data and not steps.inputs[0].is_data:
                keys = {key: entry[key] for key in ("compute", "output") if key in entry}
                terms = [
                    self._add(value, "mul", [x.name, scale.name], **keys) for x in steps.inputs
                ]
                return entry | {"op": "sub", "inputs": terms}
        return entry


def diagnosed(
    tape: Tape,
    results: Sequence[Value],
    must_see: float,
    is_weight: Callable[[Value], bool] = lambda _: False,
) -> Diagnosis:
    """`is_weight` tells the values that a kernel may have worked on before it stored them."""
    first = diagnose(tape.case(results), must_see=must_see)
    if first.first_fault is None or first.first_fault.cause not in _NOISE_LIKE_CAUSES:
        return first
    other = _Rearranged(tape, results, is_weight)
    second = diagnose(other.case, must_see=must_see) if other.differs else first
    return second if second.verdict == "rounding" else first
