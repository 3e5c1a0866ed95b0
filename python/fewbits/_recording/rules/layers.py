"""Products, convolutions, softmax and norms."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from fewbits._recording import shapes
from fewbits._recording.rules.reducing import reduced, variance_and_mean
from fewbits._recording.rules.site import RULES, Site, rule
from fewbits._recording.tape import Number, Value


def _product(site: Site, a: Value, b: Value, *bias: Value, **factors: Any) -> Value:
    """`b` may be a vector."""
    tape = site.tape
    if b.rank == 1:
        columns = [shapes.reshape(tape, x, (*x.shape, 1)) for x in (b, *bias)]
        return shapes.reshape(tape, _product(site, a, *columns, **factors), site.shape)
    shape = (*a.shape[:-1], b.shape[-1])
    if b.op == "transpose" and b.keys["axes"] == shapes.swapped(b, -2, -1):
        return site.wrapped(
            tape.compute("matmul", a, b.inputs[0], *bias, shape=shape, transpose_b=True, **factors)
        )
    return site.wrapped(tape.compute("matmul", a, b, *bias, shape=shape, **factors))


@rule("mm", "bmm", "mv", "dot", "_int_mm")
def _multiply(site: Site, a: Value, b: Value, *_: Any) -> Value:
    return _product(site, a, b)


@rule("addmm", "baddbmm", "addmv")
def _multiply_add(
    site: Site, c: Value, a: Value, b: Value, *_: Any, beta: Number = 1, alpha: Number = 1
) -> Value:
    factors = {name: float(x) for name, x in {"alpha": alpha, "beta": beta}.items() if x != 1}
    return _product(site, a, b, c, **factors)


@rule("_scaled_mm")
def _scaled_mm(
    site: Site,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    bias: Value | None = None,
    *_: Any,
    **__: Any,
) -> Value:
    is_plain = a_scale.size == b_scale.size == 1 or (a_scale.shape, b_scale.shape) == (
        (a.shape[0], 1),
        (1, b.shape[1]),
    )
    if not is_plain or site.dtype.itemsize == 1:
        raise shapes.NoRuleError
    # The sum is in the range of the codes, which may be far beyond the result's.
    site.tape.dtype = a_scale.dtype
    scaled = site.tape.compute(
        "mul", _product(site, a, b), site.tape.compute("mul", a_scale, b_scale)
    )
    return scaled if bias is None else site.tape.compute("add", scaled, bias)


@rule("convolution")
def _convolution(
    site: Site,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    _: Any,
    groups: int,
) -> Value:
    if transposed or x.rank > 4 or not site.dtype.is_floating_point:
        raise shapes.NoRuleError
    keys = {"stride": list(stride), "padding": list(padding), "dilation": list(dilation)}
    shape = site.shape
    if x.rank == 3:
        x, weight = (
            shapes.reshape(site.tape, t, (*t.shape[:2], 1, t.shape[2])) for t in (x, weight)
        )
        keys = {key: [int(key != "padding"), value[0]] for key, value in keys.items()}
        shape = (*shape[:2], 1, shape[2])
    inputs = [x, weight] if bias is None else [x, weight, bias]
    result = site.tape.compute("conv2d", *inputs, shape=shape, dtype=None, groups=groups, **keys)
    return shapes.reshape(site.tape, result, site.shape)


def _softmax(op: str, keys: dict[str, Any], site: Site, x: Value, dim: int, *_: Any) -> Value:
    return site.tape.compute(op, x, axis=shapes.axis_of(x, dim), **keys)


RULES["_softmax"] = partial(_softmax, "softmax", {})
RULES["_safe_softmax"] = partial(_softmax, "softmax", {"empty_rows": "zero"})
RULES["_log_softmax"] = partial(_softmax, "log-softmax", {})


@rule("native_layer_norm")
def _layer_norm(
    site: Site, x: Value, shape: Sequence[int], weight: Value | None, bias: Value | None, eps: float
) -> list[Value]:
    tape = site.tape
    axes = list(range(x.rank - len(shape), x.rank))
    if eps < 0:
        raise shapes.NoRuleError
    parameters = [] if weight is None else [weight] if bias is None else [weight, bias]
    y = tape.compute("layer-norm", x, *parameters, axis=axes, eps=float(eps))
    if weight is None and bias is not None:
        y = tape.compute("add", y, bias)
    # Only a backward pass uses these.
    variance, mean = variance_and_mean(site, x, axes, 0, True)
    return [y, mean, tape.compute("rsqrt", tape.compute("add", variance, eps))]


def _terms_of_mean(site: Site, grad: Value, weights: Value) -> Value | None:
    """Fused attention takes the mean of `grad` from its stored output, so that the errors of the
    two do not cancel. That is the noisier of the two ways."""
    tape, product = site.tape, grad
    while product.op == "reshape" or (product.op == "cast" and product.dtype.itemsize > 1):
        product = product.inputs[0]
    if product.op != "matmul" or product.shape[-1] != grad.shape[-1] or "alpha" in product.keys:
        return None
    upstream, values, *bias = product.inputs
    if bias or upstream.shape[:-1] != product.shape[:-1]:
        return None
    rows = shapes.reshape(tape, weights, product.shape)
    is_turned = not product.keys.get("transpose_b")
    output = tape.compute("matmul", rows, values, shape=upstream.shape, transpose_b=is_turned)
    terms = tape.compute("mul", output, upstream)
    return shapes.reshape(tape, terms, (*grad.shape[:-1], upstream.shape[-1]))


@rule("_softmax_backward_data")
def _softmax_backward(site: Site, grad: Value, weights: Value, dim: int, *_: Any) -> Value:
    tape = site.tape
    is_last = shapes.axis_of(grad, dim) == grad.rank - 1
    terms = _terms_of_mean(site, grad, weights) if is_last else None
    mean = reduced(site, "sum", terms or tape.compute("mul", grad, weights), dim, True)
    return tape.compute("mul", weights, tape.compute("sub", grad, mean))
