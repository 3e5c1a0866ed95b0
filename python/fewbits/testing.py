"""Assertions for test suites."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from fewbits import _core
from fewbits._check import check
from fewbits._diagnosis import MUST_SEE
from fewbits._types import NumberType

__all__ = ["assert_matmul", "assert_rounding"]


def assert_rounding(
    actual: Any,
    reference: Callable[..., Any],
    *inputs: Any,
    kwargs: Mapping[str, Any] | None = None,
    working: "NumberType | None" = None,
    operands: "NumberType | Sequence[NumberType] | None" = None,
    accumulate: str = "fp32",
    must_see: float = MUST_SEE,
) -> None:
    """Raise AssertionError unless `actual` is `reference(*inputs, **kwargs)` but for rounding.

    The arguments are those of `fewbits.check`. The message is the diagnosis, which the error also
    holds as `.diagnosis`. `undecided` fails too: a test that cannot see an error proves nothing.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line.
    result = check(
        actual,
        reference,
        *inputs,
        kwargs=kwargs,
        working=working,
        operands=operands,
        accumulate=accumulate,
        must_see=must_see,
    )
    if result.verdict != "rounding":
        error = AssertionError(str(result))
        error.diagnosis = result  # type: ignore[attr-defined]
        raise error


def assert_matmul(
    actual: ArrayLike,
    a: ArrayLike | _core.Quantized,
    b: ArrayLike | _core.Quantized,
    *,
    bias: ArrayLike | None = None,
    operands: "NumberType | list[NumberType] | tuple[NumberType, NumberType]",
    accumulate: str = "fp32",
    output: NumberType,
    must_see: float = MUST_SEE,
) -> None:
    """Raise AssertionError unless rounding accounts for the error of `actual` as `a @ b + bias`.

    There is no tolerance to choose: the allowed error follows from the declared arithmetic, for any
    order of summation. The message is the diagnosis. Data that cannot tell, because a relative
    error of `must_see` would pass, fails too.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line.
    types = operands if isinstance(operands, list | tuple) else [operands]
    if len(types) not in (1, 2):
        raise ValueError(f"operands takes one number type or two, not {len(types)}")
    failure = _core._matmul_failure(
        actual, a, b, bias, types[0], types[-1], accumulate, output, must_see
    )
    if failure is not None:
        raise AssertionError(failure)
