"""The usual slips of a hand-written tiled product with a GELU after it."""

import numpy as np
import pytest
from scipy.special import erf

import fewbits as fb

M, K, N, TILE = 40, 160, 56, 32


def gelu(x):
    return x / 2 * (1 + erf(x / np.sqrt(2)))


def kernel(x, w, bias, slip):
    if slip == "leading dimension":
        x = np.lib.stride_tricks.sliding_window_view(x.ravel(), K)[:: K - 1][:M]
    total = np.zeros((M, N), np.float32)
    for k in range(0, K, TILE):
        stale = k - TILE if slip == "stale tile" and k == 3 * TILE else k
        total += x[:, k : k + TILE] @ w[stale : stale + TILE]
        if slip == "bias for each tile" and k > 0:
            total += bias
        if slip == "GELU on a partial sum" and k + TILE < K:
            total = gelu(total)
    return gelu(total) + bias if slip == "bias after GELU" else gelu(total + bias)


@pytest.mark.parametrize("output", ["bf16", "fp16", "fp32"])
@pytest.mark.parametrize(
    ("slip", "cause", "words"),
    [
        (None, None, "no fault"),
        ("stale tile", "layout", "a stale tile of w: at k = 96-127"),
        ("leading dimension", "layout", "x is read with a leading dimension of 159 instead of 160"),
        ("bias for each tile", "offset", "added 5 times, once for each tile of 32"),
        ("bias after GELU", "order", "is added after gelu"),
        ("GELU on a partial sum", "order", "the partial sum after every 32 products"),
    ],
)
def test_the_slip_is_named(slip, cause, words, output):
    rng = np.random.default_rng(5)
    x, w, bias = (
        fb.quantize(rng.normal(0, sd, shape).astype(np.float32), "bf16")
        for sd, shape in [(1, (M, K)), (K**-0.5, (K, N)), (0.3, N)]
    )
    actual = fb.quantize(kernel(x, w, bias, slip), output)
    stages = [
        {"name": "sum", "op": "matmul", "inputs": ["x", "w", "bias"], "operands": "bf16"},
        {"name": "act", "op": "gelu", "inputs": ["sum"], "output": output, "actual": actual},
    ]
    result = fb.diagnose({"tensors": {"x": x, "w": w, "bias": bias}, "stage": stages})
    assert words in result.sentence
    assert (result.first_fault and result.first_fault.cause) == cause
