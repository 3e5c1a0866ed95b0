"""Each op of a case file computes what PyTorch does, and says what is wrong with its keys."""

import math
import operator
import re

import numpy as np
import pytest

import fewbits as fb

UNARY = [
    *("abs", "neg", "sign", "floor", "ceil", "trunc", "round", "exp", "exp2", "expm1", "log"),
    *("log2", "log1p", "sqrt", "rsqrt", "reciprocal", "sin", "cos", "erf", "tanh", "sigmoid"),
]
BINARY = [
    *("add", "sub", "mul", "div", "pow", "maximum", "minimum", "fmod", "remainder"),
    *("eq", "ne", "lt", "le", "gt", "ge"),
]
BITS = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shift-left": operator.lshift,
    "shift-right": operator.rshift,
}


def normal(torch, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def assert_computes(expected, op, inputs, named=(), **keys):
    """The expected values pass, and no longer do with one of them changed."""
    tensors = {f"x{i}": x for i, x in enumerate(inputs)}
    stage = {"name": "y", "op": op, "inputs": list(tensors), **keys, **{k: k for k in dict(named)}}
    if not expected.is_floating_point():
        stage["output"], expected = "integer", expected.long()
    wrong = expected.contiguous().clone()
    wrong.view(-1)[wrong.isfinite().flatten().int().argmax()] += 1
    for actual, verdict in [(expected, "rounding"), (wrong, "fault")]:
        case = {"tensors": tensors | dict(named), "stage": [stage | {"actual": actual}]}
        result = fb.diagnose(case)
        assert result.verdict == verdict, result.sentence


@pytest.mark.parametrize("op", UNARY)
def test_functions(torch, op):
    x = 2 * normal(torch, 3, 5, 7)
    assert_computes(getattr(torch, op)(x), op, [x])


@pytest.mark.parametrize("op", BINARY)
def test_arithmetic_and_comparisons_broadcast(torch, op):
    x, y = (2 * normal(torch, 4, 1, 9)).round() / 2, (2 * normal(torch, 5, 1)).round() / 2 + 3
    y = y - 3 if len(op) == 2 else y
    assert_computes(getattr(torch, op)(x, y), op, [x, y])


@pytest.mark.parametrize("op", BITS)
def test_bit_operations(torch, op):
    x, y = torch.arange(-60, 60).view(12, 10), torch.arange(10)
    assert_computes(BITS[op](x, y), op, [x, y])


@pytest.mark.parametrize("axis", [0, -1, [0, 2]])
@pytest.mark.parametrize("op", ["sum", "mean", "max", "min"])
def test_reductions(torch, op, axis):
    x = normal(torch, 4, 5, 33)
    function = getattr(torch, f"a{op}" if op in ("max", "min") else op)
    for keepdims in (False, True):
        assert_computes(function(x, axis, keepdims), op, [x], axis=axis, keepdims=keepdims)


def test_selections(torch):
    x, y = normal(torch, 6, 20), normal(torch, 20)
    assert_computes(torch.where(x > 0, x, y), "where", [x > 0, x, y])
    assert_computes(x.topk(3).values, "topk", [x], k=3)
    smallest = x.topk(2, 0, largest=False).indices
    assert_computes(smallest, "topk", [x], k=2, axis=0, largest=False, indices=True)


def test_clamp(torch):
    x = normal(torch, 6, 20)
    for limits in [{"min": -0.3}, {"max": 1}, {"min": -1, "max": 0.7}]:
        assert_computes(x.clamp(**limits), "clamp", [x], **limits)


def test_movements(torch):
    x, places = normal(torch, 4, 6, 8), torch.tensor([[5, 0], [2, 2]])
    assert_computes(x.reshape(8, -1), "reshape", [x], shape=[8, -1])
    assert_computes(x.mT, "transpose", [x])
    assert_computes(x.permute(2, 0, 1), "transpose", [x], axes=[2, 0, 1])
    assert_computes(x[:, 1:-1:2], "slice", [x], axis=1, start=1, stop=-1, step=2)
    assert_computes(torch.cat([x, x[:, :2]], 1), "concat", [x, x[:, :2]], axis=1)
    assert_computes(x[:, places], "gather", [x, places], axis=1)
    assert_computes(x.gather(2, x.argsort()), "gather-elements", [x, x.argsort()], axis=2)
    assert_computes(x[0].expand(3, 6, 8), "broadcast", [x[0]], shape=[3, 6, 8])
    assert_computes(x.unfold(1, 3, 2), "windows", [x], axis=1, size=3, step=2)
    assert_computes(torch.arange(9), "iota", [], count=9)


def test_batched_products(torch):
    a, b, c = normal(torch, 3, 5, 24), normal(torch, 3, 24, 7), normal(torch, 3, 5, 7)
    assert_computes(c.baddbmm(a, b, alpha=0.3, beta=2), "matmul", [a, b, c], alpha=0.3, beta=2)
    assert_computes(a[:, None] @ b, "matmul", [a[:, None], b.mT], transpose_b=True)


@pytest.mark.parametrize(
    "keys", [{}, {"stride": 2, "padding": [1, 2]}, {"dilation": [2, 1], "groups": 2}]
)
def test_convolutions(torch, keys):
    x, bias = normal(torch, 2, 4, 9, 11), normal(torch, 6)
    w = normal(torch, 6, 4 // keys.get("groups", 1), 3, 2)
    assert_computes(torch.conv2d(x, w, bias, **keys), "conv2d", [x, w, bias], **keys)


def test_softmax_and_norms(torch):
    x, (weight, bias) = normal(torch, 5, 6, 40), normal(torch, 2, 40)
    assert_computes(x.softmax(1), "softmax", [x], axis=1)
    assert_computes(x.log_softmax(-1), "log-softmax", [x])
    assert_computes(torch.rms_norm(x, [40], weight, 0.1), "rms-norm", [x, weight], eps=0.1)
    expected = torch.layer_norm(x, [40], weight, bias, 0.1)
    assert_computes(expected, "layer-norm", [x, weight, bias], eps=0.1)


def test_rope_is_a_complex_rotation(torch):
    x = normal(torch, 2, 12, 16)
    angles = torch.arange(3, 15)[:, None] / 500 ** (torch.arange(8) / 8)
    turn = torch.polar(torch.ones(()), angles)
    adjacent = torch.view_as_real(torch.view_as_complex(x.view(2, 12, 8, 2)) * turn).flatten(2)
    assert_computes(adjacent, "rope", [x], pairing="adjacent", theta=500, offset=3)
    halves = torch.complex(*x.chunk(2, -1)) * turn
    halves = torch.cat([halves.real, halves.imag], -1)
    assert_computes(halves, "rope", [x, torch.arange(3, 15)], theta=500)
    assert_computes(halves, "rope", [x, angles.cos(), angles.sin()])


def test_attention(torch):
    q, (k, v) = normal(torch, 1, 4, 10, 16), normal(torch, 2, 1, 2, 14, 16)
    ahead = torch.arange(14) - torch.arange(10)[:, None]
    bias = normal(torch, 4, 10, 14)

    def check(mask, named=(), **keys):
        expected = torch.nn.functional.scaled_dot_product_attention(
            q, k, v, mask, scale=keys.get("scale"), enable_gqa=True
        )
        assert_computes(expected, "attention", [q, k, v], named, **keys)

    check(None, scale=0.1)
    check(ahead <= 0, causal=True, align="top-left")
    check((ahead <= 4) & (ahead > 1), causal=True, align="bottom-right", window=3)
    check(bias[0] > 0, {"mask": bias[0] > 0})
    check(bias, {"bias": bias})
    capped = 2 * (q[:, :2] @ k.mT / math.sqrt(16) / 2).tanh()
    assert_computes(capped.softmax(-1) @ v, "attention", [q[:, :2], k, v], soft_cap=2)


@pytest.mark.parametrize(
    ("op", "inputs", "key", "cause"),
    [
        ("softmax", '["x"]', "axis = 3", "there is no axis 3"),
        ("softmax", '["x"]', 'axis = "last"', "axis"),
        ("softmax", '["x"]', "eps = 1e-5", "eps"),
        ("rms-norm", '["x"]', "eps = -1", "cannot be -1"),
        ("reshape", '["x"]', "shape = [7, 7]", "has 64 elements"),
        ("transpose", '["x"]', "axes = [0, 0, 1]", "each axis"),
        ("slice", '["x"]', "stop = 99", "lies outside"),
        ("topk", '["x"]', "k = 99", "more than axis"),
        ("rope", '["x"]', 'pairing = "neox"', "halves"),
        ("attention", '["x", "long", "long"]', "causal = true", "ambiguous"),
        ("attention", '["x", "x", "x"]', 'mask = "long"', "does not fit scores"),
        ("attention", '["x", "x", "x"]', "window = 0", "window"),
    ],
)
def test_a_bad_key_is_named_with_its_line(command, tmp_path, op, inputs, key, cause):
    np.savez(tmp_path / "t.npz", x=np.ones((2, 4, 8)), long=np.ones((2, 6, 8)))
    (tmp_path / "case.toml").write_text(
        f'version = 1\ntensors = {{x = "t.npz:x", long = "t.npz:long"}}\n[[stage]]\nname = "y"\n'
        f'op = "{op}"\ninputs = {inputs}\n{key}\nactual = "t.npz:x"\n'
    )
    result = command("diagnose", tmp_path)
    assert result.returncode == 2
    assert re.search(rf"case\.toml:7: .*{re.escape(cause)}", result.stderr), result.stderr
