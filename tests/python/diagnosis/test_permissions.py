"""A declaration is a permission, and a pass must mean something."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import fewbits as fb

BF16 = {"operands": "bf16", "output": "bf16"}


def normal(*shape, sd=1.0):
    return np.random.default_rng(sum(shape)).normal(0, sd, shape).astype(np.float32)


def bf16(x):
    return x.astype(ml_dtypes.bfloat16).astype(np.float32)


def half(x):
    return x.astype(np.float16).astype(np.float32)


def diagnose(stages, **tensors):
    return fb.diagnose({"tensors": tensors, "stage": stages})


def product(actual, x, w, bias=None, **keys):
    tensors = {"x": x, "w": w} | ({} if bias is None else {"bias": bias})
    stage = {"name": "y", "op": "matmul", "inputs": list(tensors), "actual": actual}
    return diagnose([stage | keys], **tensors)


def assert_just_healthy(judge, actual):
    result = judge(actual)
    assert result.verdict == "rounding", result.sentence
    assert judge(actual * np.float32(1.25)).verdict == "fault"


@pytest.mark.parametrize("stores", list(itertools.product([bf16, np.float32], repeat=4)))
def test_any_intermediates_may_stay_in_float32(stores):
    x, a, b = bf16(normal(24, 48)), bf16(normal(48)), bf16(normal(24, 1))
    steps = [("mul", "a"), ("add", "b"), ("mul", "x"), ("sub", "a"), ("mul", "b")]
    tensors, y, stages = {"x": x, "a": a, "b": b}, x, []
    for (op, other), store in zip(steps, [*stores, bf16], strict=True):
        y = store({"mul": np.multiply, "add": np.add, "sub": np.subtract}[op](y, tensors[other]))
        last = stages[-1]["name"] if stages else "x"
        stages.append({"name": f"{last}'", "op": op, "inputs": [last, other], "output": "bf16"})
    assert_just_healthy(
        lambda y: diagnose([*stages[:-1], stages[-1] | {"actual": bf16(y)}], **tensors), y
    )


@pytest.mark.parametrize("mask", [0xFFFFFFFF, 0xFFFFE000], ids=["not rounded", "truncated"])
def test_tf32_operands(mask):
    x, w = normal(20, 300), normal(300, 30)
    a, b = ((each.view(np.uint32) & mask).view(np.float32) for each in (x, w))
    assert_just_healthy(lambda y: product(y, x, w, operands="tf32"), a @ b)


def test_many_short_splits_of_k():
    x, w = half(normal(24, 256)), half(normal(256, 24))
    y = np.zeros((24, 24), np.float32)
    for k in range(0, 256, 4):
        y = half(y + half(x[:, k : k + 4] @ w[k : k + 4]))
    keys = {"operands": "fp16", "accumulate": "fp16/64", "output": "fp16"}
    assert_just_healthy(lambda y: product(half(y), x, w, **keys), y)


def test_a_kernel_may_store_a_rounded_checkpoint_and_go_on_without_the_rounding():
    x, w = bf16(normal(24, 64)), bf16(normal(64, 40, sd=0.2))
    up = {"name": "up", "op": "matmul", "inputs": ["x", "w"], "actual": bf16(x @ w), **BF16}
    act = {"name": "act", "op": "silu", "inputs": ["up"], "output": "bf16"}
    y = x @ w / (1 + np.exp(-(x @ w)))
    assert_just_healthy(lambda y: diagnose([up, act | {"actual": bf16(y)}], x=x, w=w), y)


def test_an_approximate_tanh_is_healthy_only_in_a_16_bit_kernel():
    x = half(normal(64, 64, sd=2))
    tanh = np.tanh(0.7978845608 * (x + 0.044715 * x**3)) * (1 + 2**-11 * np.sin(40 * x))
    y = (x / 2 * (1 + np.clip(tanh, -1, 1))).astype(np.float32)
    act = {"name": "act", "op": "gelu-tanh", "inputs": ["x"]}
    assert_just_healthy(lambda y: diagnose([act | {"output": "fp16", "actual": half(y)}], x=x), y)
    assert diagnose([act | {"actual": y}], x=x).verdict == "fault"


@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
def test_what_follows_from_a_non_finite_input_is_judged(special):
    x, w, bias = bf16(normal(16, 32)), bf16(normal(32, 16)), bf16(normal(16, 16))
    bias[3, 5] = special
    y = bf16(x @ w + bias)
    assert product(y, x, w, bias, **BF16).verdict == "rounding"
    y[3, 5] = 0
    assert product(y, x, w, bias, **BF16).first_fault.cause == "non-finite"


def test_a_sum_that_no_order_rounds_must_be_exact():
    x, w = np.full((8, 2048), 0.5, np.float32), np.ones((2048, 8), np.float32)
    assert product(x @ w, x, w, operands="fp16").verdict == "rounding"
    assert product(x @ w - 0.25, x, w, operands="fp16").verdict == "fault"


def test_a_pass_must_have_been_able_to_see_must_see():
    x = bf16(normal(4, 8))
    y = bf16(bf16(np.exp(x)) / bf16(np.exp(x).sum(-1, keepdims=True)))
    stage = {"name": "y", "op": "softmax", "inputs": ["x"], "output": "bf16", "actual": y}
    case = {"tensors": {"x": x}, "stage": [stage]}
    assert fb.diagnose(case).verdict == "rounding"
    assert fb.diagnose(case, must_see=1e-4).verdict == "undecided"
    assert fb.diagnose(case | {"must_see": 1e-4}).verdict == "undecided"


def test_operands_that_saturate_are_mentioned():
    x, w = normal(8, 64, sd=900), normal(64, 8)
    fp8 = [np.clip(each, -448, 448).astype(ml_dtypes.float8_e4m3fn) for each in (x, w)]
    y = np.matmul(*(each.astype(np.float32) for each in fp8))
    assert "saturate at 448" in str(product(y, x, w, operands="e4m3fn"))


def test_winograd_is_healthy():
    x, w = half(normal(1, 32, 10, 10)), half(normal(8, 32, 3, 3, sd=0.1))
    b = np.float32([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]])
    g = np.float32([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2
    a = np.float32([[1, 1, 1, 0], [0, 1, -1, -1]])
    tiles = np.lib.stride_tricks.sliding_window_view(x[0], (4, 4), (1, 2))[:, ::2, ::2]
    sums = np.einsum("cyxij,ocij->oyxij", half(b @ tiles @ b.T), half(g @ w @ g.T))
    y = (a @ sums @ a.T).transpose(0, 1, 3, 2, 4).reshape(1, 8, 8, 8)
    conv = {"name": "y", "op": "conv2d", "inputs": ["x", "w"], "operands": "fp16", "output": "fp16"}
    assert_just_healthy(lambda y: diagnose([conv | {"actual": half(y)}], x=x, w=w), y)


def test_two_liberties_that_show_in_different_columns():
    a, b, bias = bf16(normal(32, 32)), normal(32, 1536), 4 * normal(1536)
    # The early rounding shows in the first columns, and the unrounded operand only in the last.
    a[:, 0], b[:, :1024] = 1, bf16(b[:, :1024])
    b[0, :1024], bias[:1024], bias[1024:] = 32, -32, 0
    stage = {"name": "y", "op": "matmul", "inputs": ["a", "b", "bias"], "operands": "tf32"}
    stage |= {"output": "bf16", "actual": bf16(bf16(a @ b) + bias)}
    result = fb.diagnose(
        {"version": 1, "tensors": {"a": a, "b": b, "bias": bias}, "stage": [stage]}
    )
    assert result.verdict == "rounding", result.sentence


@pytest.mark.parametrize("seed", [1114, 2998, 14662])
def test_a_crossing_that_all_rows_share(torch, seed):
    def scaled(x, c):
        scale = c[0] * c[1] * c[2] * c[3] * c[4] + 1
        return x * scale.to(torch.float8_e4m3fn).float()

    torch.manual_seed(seed)
    c, x = torch.randn(16).bfloat16(), torch.randn(16, 8)
    assert not torch.equal(scaled(x, c), scaled(x, c.float()))
    # One step of the scale is up to an eighth of it.
    assert fb.check(scaled(x, c), scaled, x, c, must_see=0.5).verdict == "rounding"
    assert fb.check(1.5 * scaled(x, c), scaled, x, c).verdict == "fault"


def test_a_boundary_between_two_scores():
    # Each query's scores are near 20 and 19, and 1/2048 of a step to either side of a boundary.
    q = np.float32([[1, 1, 2**-14]] * 4)
    k = np.float32([[20, 2**-4, 1], [19, 2**-4, -1]])
    v = np.float32([[1, -3, 2, 0], [-3, 9, -5, 1]])
    powers = np.exp(bf16(q @ k.T) - 20)
    actual = bf16(bf16(powers / powers.sum(-1, keepdims=True)) @ v)
    stage = {"name": "y", "op": "attention", "inputs": ["q", "k", "v"], "scale": 1, **BF16}
    case = {"version": 1, "tensors": {"q": q, "k": k, "v": v}, "stage": [stage]}
    for values, verdict in [(actual, "rounding"), (bf16(-actual), "fault")]:
        stage["actual"] = values
        result = fb.diagnose(case, must_see=1)
        assert result.verdict == verdict, result.sentence
