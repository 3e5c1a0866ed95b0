"""Each kind of cause, in kernels that PyTorch computes."""

import math

import pytest

import fewbits as fb


def norm(x, weight, fault=None):
    squares = x[:, :64] if fault == "tail" else x
    mean = squares.square().sum(-1, keepdim=True) / x.shape[-1]
    y = x * (mean + (1e-2 if fault == "eps" else 1e-5)).rsqrt()
    return y if fault == "no weight" else y * (weight + 1 if fault == "one plus" else weight)


def gated(x, weight, fault=None):
    gate, up = (x * weight).chunk(2, -1)[:: -1 if fault == "swapped" else 1]
    return gate * gate.sigmoid() * up


def capped(x, weight, fault=None):
    y = (x + weight).tanh() if fault == "late cap" else x.tanh() + weight
    y = y.masked_fill(x[:1] > 0.3, math.nan)
    return y.nan_to_num() if fault == "swallowed" else y


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
@pytest.mark.parametrize(
    ("kernel", "fault", "cause", "words"),
    [
        (norm, "tail", "k-tail", "the last 8 of 72"),
        (norm, "eps", "constant", "0.01"),
        (norm, "no weight", "missing-step", "multiplication by weight"),
        (norm, "one plus", "offset", "1"),
        (gated, "swapped", "layout", "exchanged"),
        (capped, "late cap", "order", "before tanh"),
        (capped, "swallowed", "non-finite", "NaN"),
    ],
)
def test_the_cause_is_named(torch, kernel, fault, cause, words, dtype):
    torch.manual_seed(3)
    x, weight = (
        each.to(getattr(torch, dtype)) for each in (torch.randn(20, 72) / 4, torch.rand(72) + 1)
    )
    fb.testing.assert_rounding(kernel(x.float(), weight.float()).to(x.dtype), kernel, x, weight)
    result = fb.check(kernel(x, weight, fault), kernel, x, weight)
    assert result.verdict == "fault"
    assert result.first_fault.cause == cause, result.sentence
    assert words in result.sentence


def test_a_softmax_along_the_wrong_axis(torch):
    torch.manual_seed(3)
    x, v = torch.randn(2, 12, 20).bfloat16(), torch.randn(20, 8).bfloat16()
    fault = fb.check(x.softmax(1) @ v, lambda x, v: x.softmax(2) @ v, x, v).first_fault
    assert fault[1:] == ("layout", "softmax runs along axis 1, not 2")


def test_a_mask_of_zeros_that_is_off_by_one(torch):
    torch.manual_seed(3)
    q, k, v = torch.randn(3, 24, 16).half()
    result = fb.check((q @ k.T).tril(-1) @ v, lambda q, k, v: (q @ k.T).tril() @ v, q, k, v)
    assert result.first_fault.cause == "mask"
    assert "one key too few" in result.sentence


def test_edits_keep_the_shape_that_a_mask_or_a_bias_gives(torch):
    torch.manual_seed(3)
    x, places = torch.randn(1, 1, 12, 12), torch.arange(12)
    seen = (places <= places[:, None])[None, None]
    for reference in (lambda x: torch.where(seen, x[0, 0], -1e30), lambda x: x[0, 0] + x[:, :, :1]):
        assert fb.check(x.flip(-1) * x, reference, x).verdict == "fault"


def test_what_no_edit_explains_is_unknown_and_located(torch):
    torch.manual_seed(3)
    x = torch.randn(3, 16, 32).half()
    actual = x.softmax(-1)
    assert fb.check(actual.sort().values, lambda x: x.softmax(-1), x).first_fault.cause == "unknown"
    actual[1, 4:8] = 0
    sentence = fb.check(actual, lambda x: x.softmax(-1), x).sentence
    assert "index 1 of axis 0" in sentence
    assert "4-7" in sentence


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_mask_that_leaves_a_row_no_key(torch, dtype):
    torch.manual_seed(3)
    q, k, v = torch.randn(3, 2, 24, 16).to(getattr(torch, dtype))
    attention = torch.nn.functional.scaled_dot_product_attention
    actual = attention(q, k, v, attn_mask=torch.ones(24, 24, dtype=torch.bool).tril(-1))
    result = fb.check(actual, lambda q, k, v: attention(q, k, v, is_causal=True), q, k, v)
    assert result.first_fault.cause == "mask", result.sentence
