"""Checking any kernel against a reference in plain PyTorch."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fewbits._diagnosis import MUST_SEE, Diagnosis
from fewbits._types import NumberType


def check(
    actual: Any,
    reference: Callable[..., Any],
    *inputs: Any,
    kwargs: Mapping[str, Any] | None = None,
    working: "NumberType | None" = None,
    operands: "NumberType | Sequence[NumberType] | None" = None,
    accumulate: str = "fp32",
    must_see: float = MUST_SEE,
) -> Diagnosis:
    """Tell whether `actual` is `reference(*inputs, **kwargs)` but for rounding, and if not, why.

    There is no tolerance to choose. `reference` is any PyTorch function or module, and `inputs`
    keep the kernel's types. `actual` is a tensor, or a nest of them like the reference's result.

    `working` is the narrowest format in which the kernel may keep intermediates: by default the
    narrowest float of at least 16 bits among the inputs and `actual`. `operands` is what products
    may cast their operands to, and `accumulate` how they may sum. Each is a permission: a kernel
    that is more accurate passes. The verdict is `undecided` unless a relative error of `must_see`
    would have shown.
    """
    __tracebackhide__ = True
    from fewbits._recording import Permissions, diagnosed, recorded  # This loads PyTorch.

    permissions = Permissions.stated(working, operands, accumulate)
    tape, results = recorded(actual, reference, inputs, dict(kwargs or {}), permissions)
    return diagnosed(tape, results, must_see)
