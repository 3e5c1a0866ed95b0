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


def test_another_gelu_than_the_one_that_the_reference_spells_out(torch):
    def formula(x):
        return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))

    torch.manual_seed(3)
    x, gelu = torch.randn(40, 72).bfloat16() * 2, torch.nn.functional.gelu
    for healthy in (formula(x), gelu(x, approximate="tanh")):
        fb.testing.assert_rounding(healthy, formula, x)
    for name, y in {"gelu-quick": x * (1.702 * x).sigmoid(), "the erf form": gelu(x)}.items():
        fault = fb.check(y, formula, x).first_fault
        assert fault.cause == "activation-variant"
        assert name in fault.detail


@pytest.mark.parametrize("base", [1e6, 73000])
def test_another_base_than_that_of_the_frequencies(torch, base):
    def turned(x, rates):
        angles = torch.arange(len(x))[:, None] * rates
        return (x * angles.cos() + x.flip(1) * angles.sin()).to(x.dtype)

    torch.manual_seed(3)
    x, powers = torch.randn(64, 32).bfloat16(), -torch.arange(32) / 32
    fault = fb.check(turned(x, base**powers), turned, x, 1e4**powers).first_fault
    assert fault[1:] == ("constant", f"the base of the frequencies rates is {base:.0f}, not 10000")


def test_batch_norm_where_values_equal_their_mean(torch):
    torch.manual_seed(3)
    norm = torch.nn.BatchNorm2d(16).bfloat16().eval()
    norm.running_mean.uniform_(10, 14)
    norm.running_var.uniform_(1, 9)
    x = (torch.randn(2, 16, 8, 8) + 12).bfloat16()
    y = norm(x).detach()
    fb.testing.assert_rounding(y, norm, x)
    norm.bias.data.uniform_(-1, 1)
    assert fb.check(y, norm, x).first_fault.cause == "missing-bias"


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
