"""Arithmetic, functions, comparisons and choices."""

from functools import partial
from typing import Any

import torch

from fewbits._recording import shapes
from fewbits._recording.rules.site import RULES, Site, rule
from fewbits._recording.tape import Operand, Value


def _function(op: str, site: Site, *inputs: Operand) -> Value:
    if op in ("sin", "cos") and isinstance(inputs[0], Value):
        site.tape.as_table(inputs[0])
    return site.tape.compute(op, *inputs)


def _selection(op: str, site: Site, *inputs: Operand, **options: Any) -> Value:
    if options or site.dtype == torch.bool:
        raise shapes.NoRuleError
    result = site.tape.select(op, *(_stored(x, site.dtype) for x in inputs))
    return site.wrapped(result) if op in ("neg", "abs") else result


def _stored(x: Operand, dtype: torch.dtype) -> Operand:
    """A number as PyTorch compares it with a tensor, or puts it in one."""
    return x if isinstance(x, Value) or not dtype.is_floating_point else shapes.as_stored(x, dtype)


def _comparison(op: str, site: Site, x: Value, y: Operand) -> Value:
    return site.tape.test(op, x, _stored(y, x.dtype))


def _bits(op: str, site: Site, x: Operand, y: Operand) -> Value:
    result = site.tape.compute(op, x, y)
    return site.wrapped(result) if op == "shift-left" else result


def _logical(op: str, site: Site, x: Value, y: Value) -> Value:
    return site.tape.test(op, site.converted(x, torch.bool), site.converted(y, torch.bool))


for _op in (
    "exp",
    "exp2",
    "expm1",
    "log",
    "log2",
    "log1p",
    "sqrt",
    "rsqrt",
    "reciprocal",
    "sin",
    "cos",
    "erf",
    "tanh",
    "sigmoid",
    "silu",
    "fmod",
    "remainder",
):
    RULES[_op] = partial(_function, _op)
for _op in ("neg", "abs", "sign", "floor", "ceil", "trunc", "round", "relu", "maximum", "minimum"):
    RULES[_op] = partial(_selection, _op)
for _op in ("eq", "ne", "lt", "le", "gt", "ge"):
    RULES[_op] = partial(_comparison, _op)
for _op in ("and", "or", "xor"):
    RULES[f"bitwise_{_op}"] = partial(_bits, _op)
    RULES[f"logical_{_op}"] = partial(_logical, _op)
for _op in ("left", "right"):
    RULES[f"bitwise_{_op}_shift"] = RULES[f"__{_op[0]}shift__"] = partial(_bits, f"shift-{_op}")


def _arithmetic(site: Site, op: str, x: Operand, y: Operand) -> Value:
    result = site.tape.compute(op, x, y)
    # Positions in 32 bits are common, and far from wrapping.
    return result if site.dtype == torch.int32 and op != "mul" else site.wrapped(result)


@rule("add")
def _add(site: Site, x: Value, y: Operand, alpha: Operand = 1) -> Value:
    return _arithmetic(site, "add", x, site.scaled(y, alpha))


@rule("sub")
def _sub(site: Site, x: Value, y: Operand, alpha: Operand = 1) -> Value:
    return _arithmetic(site, "sub", x, site.scaled(y, alpha))


@rule("rsub")
def _rsub(site: Site, x: Value, y: Operand, alpha: Operand = 1) -> Value:
    return _arithmetic(site, "sub", y, site.scaled(x, alpha))


@rule("mul")
def _mul(site: Site, x: Value, y: Operand) -> Value:
    return _arithmetic(site, "mul", x, y)


@rule("div")
def _div(site: Site, x: Value, y: Operand, *, rounding_mode: str | None = None) -> Value:
    quotient = site.tape.compute("div", x, y)
    return quotient if rounding_mode is None else site.tape.select(rounding_mode, quotient)


RULES["floor_divide"] = partial(_div, rounding_mode="floor")


@rule("pow")
def _pow(site: Site, x: Operand, y: Operand) -> Value:
    if not site.dtype.is_floating_point:
        raise shapes.NoRuleError
    return site.tape.compute("mul", x, x) if y == 2 else site.tape.compute("pow", x, y)


@rule("gelu")
def _gelu(site: Site, x: Value, *, approximate: str = "none") -> Value:
    return site.tape.compute("gelu" if approximate == "none" else "gelu-tanh", x)


@rule("elu")
def _elu(site: Site, x: Value, alpha: float = 1, scale: float = 1, inner: float = 1) -> Value:
    """Kernels subtract 1 from the exponential, where PyTorch's decomposition has expm1."""
    tape = site.tape
    below = tape.compute("sub", tape.compute("exp", tape.compute("mul", x, inner)), 1)
    branches = tape.compute("mul", x, scale), tape.compute("mul", below, alpha * scale)
    return tape.select("where", tape.test("gt", x, 0), *branches)


@rule("clamp", "clamp_min")
def _clamp(site: Site, x: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    x = x if min is None else _selection("maximum", site, x, min)
    return x if max is None else _selection("minimum", site, x, max)


@rule("clamp_max")
def _clamp_max(site: Site, x: Value, max: Operand) -> Value:
    return _selection("minimum", site, x, max)


@rule("where")
def _where(site: Site, condition: Value, x: Operand, y: Operand) -> Value:
    return site.tape.select("where", condition, _stored(x, site.dtype), _stored(y, site.dtype))


@rule("masked_fill")
def _masked_fill(site: Site, x: Value, mask: Value, value: Operand) -> Value:
    return _where(site, mask, value, x)


@rule("logical_not")
def _not(site: Site, x: Value) -> Value:
    return site.tape.test("not", x)


@rule("bitwise_not")
def _invert(site: Site, x: Value) -> Value:
    return _not(site, x) if x.dtype == torch.bool else site.wrapped(site.tape.compute("xor", x, -1))


@rule("isnan")
def _is_nan(site: Site, x: Value) -> Value:
    return site.tape.test("ne", x, x)


@rule("isinf")
def _is_inf(site: Site, x: Value) -> Value:
    return site.tape.test("eq", site.tape.select("abs", x, dtype=x.dtype), torch.inf)


@rule("_to_copy", "clone", "lift_fresh_copy")
def _copy(site: Site, x: Value, *_: Any, **__: Any) -> Value:
    return site.converted(x, site.dtype)


@rule("copy")
def _copy_into(site: Site, _: Value, source: Operand, *__: Any) -> Value:
    if not isinstance(source, Value):
        return shapes.full(site.tape, site.shape, source, site.dtype)
    return shapes.broadcast(site.tape, site.converted(source, site.dtype), site.shape)


RULES["fill"] = _copy_into
