"""Whole products as cuBLASLt computes them: its cuts of k, its order of splits and its epilogue."""

import json
from functools import reduce

import gpu_products
import ml_dtypes
import numpy as np
import pytest

import fewbits as fb

E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2


def bits(values):
    return np.asarray(values, np.float32).view(np.uint32).tolist()


@pytest.mark.parametrize("isa", [fb.instruction_set(), "scalar"])
def test_one_call_reproduces_each_recording(python, data_dir, isa):
    printed = python(gpu_products.__file__, data_dir / "gpu-products", env={"FEWBITS_ISA": isa})
    outcome = json.loads(printed)
    assert outcome["missed"] == []
    assert outcome["count"] >= 234


def places_of_splits(k, splits, tile, cut):
    tiles = np.arange(k) // tile
    owners = tiles % splits if cut == "interleaved" else tiles // -(-(tiles[-1] + 1) // splits)
    return [np.flatnonzero(owners == split) for split in range(splits)]


def folded(parts):
    *others, total = parts
    half = (len(parts) + 1) // 2
    for i in range(min(half, len(others))):
        total = total + (others[i] + others[i + half] if i + half < len(others) else others[i])
    return total


@pytest.mark.parametrize("cut", ["contiguous", "interleaved"])
@pytest.mark.parametrize("order", ["ascending", "folded"])
@pytest.mark.parametrize(
    ("chain", "dtype"),
    [
        ("ada", np.float32),
        ("ada,promote=48", np.float32),
        ("h100,partials=fp16", np.float16),
        ("fp32", np.float32),
        ("fp16/16", np.float16),
    ],
)
def test_splits_are_separate_products_added_in_order(chain, dtype, order, cut):
    rng = np.random.default_rng(0)
    a = rng.standard_normal((7, 300)) * 2.0 ** rng.integers(-6, 4, 300)
    b, c = rng.standard_normal((300, 19)), rng.standard_normal((7, 19))
    for splits in [*range(1, 13), 19, 20, 21, 45]:
        parts = [
            fb.matmul(a[:, k], b[k], None if i else c, operands="e5m2", accumulate=chain)
            for i, k in enumerate(places_of_splits(300, splits, 32, cut))
        ]
        parts = [part.astype(dtype) for part in parts]
        expected = folded(parts) if order == "folded" else reduce(np.add, parts)
        name = f"{chain},split_k={splits},tile=32,cut={cut},reduce={order}"
        assert bits(fb.matmul(a, b, c, operands="e5m2", accumulate=name)) == bits(expected), name


def test_empty_splits_are_positive_zeros_and_cost_nothing():
    a, b = [[-(2.0**-100)]], [[2.0**-100]]
    assert np.signbit(fb.matmul(a, b, accumulate="fp32,split_k=2"))
    for promote in ["", ",promote=8"]:
        assert not np.signbit(fb.matmul(a, b, accumulate=f"fp32,split_k={2**40},tile=8{promote}"))


def test_interleaved_tiles_must_be_whole_steps():
    with pytest.raises(ValueError, match="takes 32 products a step"):
        fb.matmul([[1]], [[1]], operands="e5m2", accumulate="h100,tile=48,cut=interleaved")


def one_product(x, y, scale_a=1, scale_b=1, **options):
    a, b = np.array([[x]], E5M2), np.array([[y]], E5M2)
    return fb.scaled_mm(a, b, scale_a, scale_b, accumulate="ada", **options)[0, 0]


def test_the_epilogue():
    assert bits(one_product(0, 1, -1, output="fp32")) == bits(0.0)
    assert bits(one_product(3, 1, 0, -1, output="bf16")) == bits(0.0)
    assert bits(one_product(2.0**-16, 2.0**-16, -(2.0**-70), 2.0**-70, output="fp32")) == bits(-0.0)
    assert one_product(3, 1, output="fp16", scale_result=4) == 3
    assert one_product(3, 1, output="e4m3fn", scale_result=4) == 12
    assert one_product(-np.inf, 1, output="e5m2") == -57344
    assert one_product(1024, 1024, output="fp16") == np.inf
    assert bits(one_product(np.inf, 0, output="fp32")) == 0x7FFFFFFF
    assert one_product(np.inf, 0, output="fp16").astype(np.float16).view(np.uint16) == 0x7FFF


@pytest.mark.parametrize("accumulate", ["h100", "fp32", "exact"])
def test_row_scales_and_a_bias_round_once(accumulate):
    rng = np.random.default_rng(1)
    a, b = rng.integers(-4, 5, (5, 5)).astype(E4M3), rng.integers(-4, 5, (5, 70)).astype(E4M3)
    # Few enough bits that float64 holds every result, and float32 each product of scales.
    rows, columns = rng.integers(-4000, 4000, (5, 1)) / 64, rng.integers(1, 4000, (1, 70)) / 64
    bias = rng.integers(-(2**20), 2**20, 70) / 1024
    expected = a.astype(float) @ b.astype(float) * rows * columns + bias
    for of_a, of_b in [(rows, columns), (rows.ravel(), columns.ravel())]:
        ours = fb.scaled_mm(a, b, of_a, of_b, bias=bias, accumulate=accumulate, output="fp32")
        assert bits(ours) == bits(expected)


def test_takes_what_pytorch_takes(torch):
    a = torch.arange(-16.0, 16).reshape(2, 16).to(torch.float8_e4m3fn)
    b = (torch.arange(256.0) % 7).reshape(16, 16).to(torch.float8_e5m2).T
    scales = torch.tensor(0.25), torch.tensor([2.0])
    theirs = torch._scaled_mm(a, b, *scales, out_dtype=torch.bfloat16)
    ours = fb.scaled_mm(
        a, b, *scales, accumulate="b200", output=torch.bfloat16, scale_result=torch.tensor(3.0)
    )
    assert bits(ours) == bits(theirs.float())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"a": np.ones((2, 4), np.uint8)}, "a must be an FP8 array, not uint8"),
        ({"b": np.ones((4, 3), np.float32)}, "b must be an FP8 array, not fp32"),
        ({"b": np.ones((5, 3), E4M3)}, "a has 4 columns, but b has 5 rows"),
        ({"scale_a": np.ones((1, 4))}, "one for each row of a"),
        ({"scale_b": np.ones((4, 1))}, "one for each column of b"),
        ({"scale_b": np.ones(4)}, "scale_b: .* do not broadcast"),
        ({"scale_a": np.nan}, "scale_a: .* must be finite"),
        ({"scale_result": [1, 2]}, "scale_result must be one number"),
        ({"output": "e4m3fn@2"}, "scale_result scales an FP8 output"),
        ({"accumulate": "a100"}, "a100 takes no e4m3fn operands"),
    ],
)
def test_bad_arguments_are_named(change, message):
    arguments = {"a": np.ones((2, 4), E4M3), "b": np.ones((4, 3), E4M3), "scale_a": 1, "scale_b": 1}
    with pytest.raises(ValueError, match=message):
        fb.scaled_mm(**(arguments | {"accumulate": "h100", "output": "bf16"} | change))
