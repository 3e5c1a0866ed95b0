"""Integers, tables, groups, tiles and scale rules, against NumPy models and torchao."""

import json
import pickle
from pathlib import Path
from statistics import NormalDist

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fewbits as fb

FIXTURE = Path(__file__).resolve().parents[1] / "fixtures/files/layout-2.safetensors"
TYPES = [
    "int8@auto-row",
    "int4,group=32",
    "uint4,group=32",
    "uint8@auto",
    "uint8@auto-row",
    "uint4,zero=8,group=20",
    "nf4,group=64",
    "e4m3fn,block=16x32",
    "e4m3fn@auto-row,scale_rule=rceil",
    "nvfp4,block=16x16",
    "mxfp8-e4m3,scale_rule=rceil",
]
MODES = {
    "nearest-even": np.rint,
    "nearest-away": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "toward-zero": np.trunc,
    "up": np.ceil,
    "down": np.floor,
}


def normal(*shape, seed=0, dtype=np.float32):
    rng = np.random.default_rng([seed, *shape])
    return (rng.standard_normal(shape) * 2.0 ** rng.integers(-3, 3, shape[-1]) + 0.5).astype(dtype)


def per_block(reduce, x, block):
    for axis, length in enumerate(block):
        x = reduce.reduceat(x, range(0, x.shape[axis], length), axis)
    return x


def spread(grid, block, shape):
    return grid[np.ix_(*(np.arange(n) // length for n, length in zip(shape, block, strict=True)))]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("fmt", "least", "most", "zero"),
    [
        ("int8", -128, 127, 0),
        ("int4", -8, 7, 0),
        ("uint4", 0, 15, 0),
        ("uint4,zero=3", 0, 15, 3),
        ("int8,zero=-5", -128, 127, -5),
        ("uint16", 0, 65535, 0),
    ],
)
def test_integers_round_then_add_their_zero_and_saturate(fmt, least, most, zero, mode):
    x = np.concatenate([np.arange(-300, 300, 0.25), [65534.5, 1e30, np.inf, -np.inf, -0.0]])
    integers = np.clip(MODES[mode](x) + zero, least, most)
    for dtype in (np.float32, np.float64):
        codes = fb.encode(x.astype(dtype) / 4, fmt, scale=0.25, rounding=mode)
        assert_array_equal(codes, integers % (most - least + 1))
        assert_array_equal(fb.quantize(x.astype(dtype), fmt, rounding=mode), integers - zero)
        assert_array_equal(fb.decode(codes, fmt, scale=3, dtype=dtype), 3 * (integers - zero))
    assert_array_equal(fb.decode(integers.astype(np.int32), fmt), integers - zero)


def test_signed_codes_may_be_negative_numbers():
    q = np.int8([-8, -1, 7, 3])
    assert fb.pack(q, "int4").tolist() == [0xF8, 0x37]
    assert fb.Quantized(q, "int4", 2.0).codes.tolist() == [8, 15, 7, 3]
    assert fb.decode(q.astype(ml_dtypes.int4), "int4").tolist() == q.tolist()
    assert fb.decode(q, "int12").tolist() == q.tolist()
    with pytest.raises(ValueError, match=r"code at \[0\] is -9, but those of int4 run from -8"):
        fb.decode([-9], "int4")


def test_nf4_is_qloras_quantiles_and_rounds_to_the_nearest():
    edge = 0.9677083
    positive, negative = (
        np.vectorize(NormalDist().inv_cdf)(np.linspace(edge, 0.5, n)[:-1]) for n in (9, 8)
    )
    table = fb.decode(range(16), "nf4", dtype="float64")
    assert_allclose(table, np.sort([*positive, 0, *-negative]) / positive[0], atol=2e-7)

    middles = np.float32((table[1:] + table[:-1]) / 2)
    x = np.concatenate([np.nextafter(middles, -2), np.nextafter(middles, 2), normal(999) / 3])
    assert_array_equal(fb.encode(x, "nf4"), np.abs(x[:, None] - table).argmin(1))
    inside = x[np.abs(x) < 1]
    assert_array_equal(fb.encode(inside, "nf4", rounding="up"), np.searchsorted(table, inside))


@pytest.mark.parametrize("fmt", ["int4@0.25", "nf4", "uint4,group=4"])
def test_stochastic_rounding_is_unbiased(fmt):
    x = np.tile(np.float32([-0.6, 0.3, 0.11, 0.9]), (20_000, 1))
    assert_allclose(fb.quantize(x, fmt, rounding=fb.Stochastic(1)).mean(0), x[0], atol=0.004)


BLOCKS = [
    ("@auto", (70, 150), -1, (70, 150)),
    ("@auto-row", (70, 150), 0, (70, 1)),
    ("@auto-row", (70, 160), -1, (1, 160)),
    (",group=128", (70, 300), -1, (1, 128)),
    (",group=48", (3, 4500), -1, (1, 48)),
    (",group=5", (7, 23), -1, (1, 5)),
    (",group=1", (7, 23), -1, (1, 1)),
    (",group=4096", (2, 5000), -1, (1, 4096)),
    (",group=32", (2, 70, 600), 1, (1, 32, 1)),
    (",block=128x128", (130, 1100), -1, (128, 128)),
    (",block=4x600", (2, 9, 1300), -1, (1, 4, 600)),
    (",block=4x16", (40, 30), 0, (16, 4)),
    (",block=16x16", (50,), -1, (16,)),
]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("scales", "shape", "axis", "block"), BLOCKS)
def test_each_block_gets_its_own_scale_and_zero_point(scales, shape, axis, block, dtype):
    x = normal(*shape, dtype=dtype)
    largest = per_block(np.maximum, np.abs(x), block)

    def cast(fmt, scale):
        t = fb.block_quantize(x, fmt + scales, axis=axis)
        assert t.block == block
        assert_array_equal(t.scales, scale)
        if axis == -1:
            assert_array_equal(fb.quantize(x, fmt + scales), t.dequantize(dtype), strict=True)
        return t, spread(scale, block, shape).astype(dtype)

    t, s = cast("int4", np.float32(largest / 7))
    assert_array_equal(t.dequantize(dtype), np.rint(x / s) * s)

    t, s = cast("e4m3fn", np.float32(largest / 448))
    if dtype == np.float32:
        assert_array_equal(t.codes, (x / s).astype(ml_dtypes.float8_e4m3fn).view(np.uint8))

    low = np.minimum(per_block(np.minimum, x, block), 0)
    scale = np.float32((np.maximum(per_block(np.maximum, x, block), 0) - low) / 15)
    t, s = cast("uint4", scale)
    zero = np.rint(-low / scale)
    assert_array_equal(t.zero_points, zero)
    z = spread(zero, block, shape)
    assert_array_equal(t.codes, np.clip(np.rint(x / s) + z, 0, 15))
    assert_array_equal(t.dequantize(dtype), (t.codes - z) * s)


@pytest.mark.parametrize(
    ("fmt", "mapping", "least", "most"),
    [
        ("int8", "SYMMETRIC", -127, 127),
        ("int4", "SYMMETRIC", -7, 7),
        ("uint4", "ASYMMETRIC", 0, 15),
    ],
)
def test_integer_groups_equal_torchaos(torch, require, fmt, mapping, least, most):
    ao = require("torchao.quantization.quant_primitives")
    x, block = torch.from_numpy(normal(32, 256)), (1, 64)
    limits = (torch.int8, least, most)
    scale, zero = ao.choose_qparams_affine(x, ao.MappingType[mapping], block, *limits)
    codes = ao.quantize_affine(x, block, scale, zero, *limits)
    t = fb.block_quantize(x, fmt + ",group=64")
    assert_array_equal(t.scales, scale.reshape(32, 4))
    assert_array_equal(t.dequantize(), ao.dequantize_affine(codes, block, scale, zero, *limits))


def test_row_scales_that_are_powers_of_two_equal_torchaos(torch, require):
    x = torch.from_numpy(normal(200, 40) * normal(200, 1, seed=1))
    to_scale = require("torchao.float8.float8_utils").amax_to_scale
    inverse = to_scale(x.abs().amax(1, keepdim=True), torch.float8_e4m3fn, True)
    t = fb.block_quantize(x, "e4m3fn@auto-row,scale_rule=rceil")
    assert_array_equal(t.scales, 1 / inverse)
    assert_array_equal(t.codes, (x * inverse).to(torch.float8_e4m3fn).view(torch.uint8))


@pytest.mark.parametrize("rule", ["floor", "ceil", "even", "rceil"])
def test_a_rule_in_the_type_is_that_of_the_argument_and_of_mx(rule):
    x = normal(8, 96)
    expected = fb.block_quantize(x, "mxfp8-e4m3", scale_rule=rule).dequantize()
    assert_array_equal(fb.quantize(x, f"mxfp8-e4m3,scale_rule={rule}"), expected)
    assert_array_equal(fb.quantize(x, f"e4m3fn,group=32,scale_rule={rule}"), expected)


@pytest.mark.parametrize("rows", [1, 16])
def test_nvfp4_in_transformer_engines_order(rows):
    x = np.float32(normal(256, 512).astype(ml_dtypes.bfloat16))
    one, block = np.float32(1), (rows, 16)
    inverse = 2688 / np.abs(x).max()
    scales = per_block(np.maximum, np.abs(x), block) * (inverse * (one / 6))
    scales = scales.astype(ml_dtypes.float8_e4m3fn)
    factors = one / (np.float32(scales) * (one / inverse))
    codes = (x * spread(factors, block, x.shape)).astype(ml_dtypes.float4_e2m1fn)
    t = fb.block_quantize(x, f"nvfp4,block={rows}x16,scale_rule=transformer-engine")
    assert t.tensor_scale == one / inverse
    assert_array_equal(t.scales, scales.view(np.uint8))
    assert_array_equal(t.codes, codes.view(np.uint8))


@pytest.mark.parametrize("fmt", ["int8@auto", "int4,group=16", "uint4,group=16", "nf4,block=2x8"])
@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (-np.inf, "-inf")])
def test_what_an_integer_cannot_hold_is_an_error_that_costs_nothing(fmt, value, name):
    x = normal(3, 64)
    x[2, 5] = value
    kept = x.copy()
    for cast in (lambda: fb.quantize(x, fmt, out=x), lambda: fb.block_quantize(x, fmt)):
        with pytest.raises(ValueError, match=rf"at \[2, 5\] is {name}"):
            cast()
    with pytest.raises(ValueError, match=r"at \[5, 2\]"):
        fb.matmul(np.ones(64), x.T, operands=("fp32", fmt))
    assert_array_equal(x, kept)


@pytest.mark.parametrize("fmt", TYPES)
def test_zeros_single_numbers_and_empty_tensors(fmt):
    assert_array_equal(fb.quantize(np.zeros((2, 40)), fmt), np.zeros((2, 40)))
    assert_allclose(fb.block_quantize(np.float32(-1.75), fmt).dequantize(), -1.75, 1e-6)
    assert fb.block_quantize(np.zeros((3, 0)), fmt).dequantize().shape == (3, 0)


@pytest.mark.parametrize("fmt", ["uint4@auto", "uint8,group=2"])
def test_a_zero_point_does_not_move_the_widest_range_to_infinity(fmt):
    x = np.float32([-3.4e38, 3.4e38])
    assert_allclose(fb.quantize(x, fmt), x, 1 / 7)


@pytest.mark.parametrize("fmt", [*TYPES, "int8", "nf4@3"])
@pytest.mark.parametrize("rows", [1, 9])
def test_products_have_their_groups_along_k(fmt, rows):
    a, b = normal(rows, 150), normal(150, 70, seed=1)
    left, right = fb.block_quantize(a, fmt), fb.block_quantize(b, fmt, axis=0)
    real_a, real_b = left.dequantize("float64"), right.dequantize("float64")
    bound = 2.0**-24 * (np.abs(real_a) @ np.abs(real_b))
    for accumulate, roundings in [("exact", 1), ("fp32", 20)]:
        y = fb.matmul(a, b, operands=fmt, accumulate=accumulate)
        assert (np.abs(y - real_a @ real_b) <= roundings * bound).all()
        assert_array_equal(fb.matmul(left, right, accumulate=accumulate), y)
        assert_array_equal(fb.matmul(a, b.T.copy().T, operands=fmt, accumulate=accumulate), y)


@pytest.mark.parametrize("fmt", TYPES)
def test_a_layer_is_its_steps(fmt):
    x, up, down = normal(5, 70), normal(70, 130), normal(130, 40)
    for types in ({"operands": fmt, "output": "bf16"}, {"operands": "fp16", "output": fmt}):
        hidden = fb.quantize(np.maximum(fb.matmul(x, up, **types), 0), types["output"])
        mlp = fb.Mlp(up, down, activation="relu", **types)
        assert_array_equal(mlp(x), fb.matmul(hidden, down, **types))


def same_parts(ours, theirs):
    assert (ours.fmt, ours.block, ours.tensor_scale) == (
        theirs.fmt,
        theirs.block,
        theirs.tensor_scale,
    )
    for part in ("codes", "scales", "zero_points", "offsets"):
        assert_array_equal(np.ravel(getattr(ours, part)), np.ravel(getattr(theirs, part)))


@pytest.mark.parametrize("fmt", TYPES)
def test_parts_survive_files_pickles_and_the_constructor(fmt, tmp_path):
    x = normal(20, 70)
    t = fb.block_quantize(x, fmt)
    fb.save(tmp_path / "cast.safetensors", {"w": x}, fmt=fmt)
    fb.save(tmp_path / "kept.safetensors", {"w": t.T})
    same_parts(fb.load_quantized(tmp_path / "cast.safetensors", "w"), t)
    same_parts(fb.load_quantized(tmp_path / "kept.safetensors", "w").T, t)
    same_parts(pickle.loads(pickle.dumps(t)), t)
    rest = {"tensor_scale": t.tensor_scale, "zero_points": t.zero_points}
    same_parts(fb.Quantized(t.codes, fmt, t.scales, **rest), t)
    assert list(fb.load(tmp_path / "cast.safetensors")) == ["w"]


def test_a_file_of_layout_2_keeps_opening():
    tensors = fb.load(FIXTURE)
    assert {name: values.tolist() for name, values in tensors.items()} == {
        "int8": [[-64, 63.5], [2, -4]],
        "uint4": [[-1.5, 6, 2], [-30, 0, 1]],
        "nf4": [-1, 1, 3],
    }


def test_as_a_dtype_bare_int8_is_plain_integers(tmp_path):
    np.save(tmp_path / "q.npy", np.int8([-3, 7]))
    assert_array_equal(fb.load(tmp_path / "q.npy", dtype="int8"), np.int8([-3, 7]), strict=True)
    assert fb.load(tmp_path / "q.npy", dtype="int8@0.5").tolist() == [-1.5, 3.5]
    assert fb.load(tmp_path / "q.npy", dtype="int4").tolist() == [-3, 7]


def test_the_command_takes_these_types(command, tmp_path):
    x, source, target = normal(40, 256), tmp_path / "a.safetensors", tmp_path / "b.safetensors"
    fb.save(source, {"w": x})
    assert command("cast", source, target, "--to", "uint4,group=128").returncode == 0
    assert_array_equal(fb.load(target, "w"), fb.quantize(x, "uint4,group=128"))
    assert "one uint4 per 128 elements" in command("formats", "uint4,group=128").stdout
    listed = json.loads(command("formats", "int4", "2.5", "9", "--json", "-").stdout)
    assert [value["rounded"] for value in listed["values"]] == [2, 7]


@pytest.mark.parametrize(
    ("fmt", "message"),
    [
        ("int32", "2 to 16 bits"),
        ("uint4,zero=16", "from 0 to 15"),
        ("int4,bias=1", "unknown number type key 'bias'"),
        ("int4,group=0", "group must be a whole number from 1"),
        ("int4@0.5,group=32", "says twice"),
        ("int4,group=32,block=2x2", "says twice"),
        ("int4,block=2x4096", "at most 2048"),
        ("e4m3fn,scale_rule=rceil", "scales that come from the data"),
        ("mxfp4,scale_rule=max", "no power of two"),
        ("e4m3fn@auto,scale_rule=transformer-engine", "is for nvfp4"),
        ("int8,overflow=nan", "needs a format with NaN"),
    ],
)
def test_wrong_spellings_are_named(fmt, message):
    with pytest.raises(ValueError, match=message):
        fb.quantize([1], fmt)


def test_wrong_uses_are_named():
    with pytest.raises(ValueError, match="axis must be -1 or -2"):
        fb.block_quantize(np.ones((2, 2, 2)), "int4,block=2x2", axis=0)
    with pytest.raises(ValueError, match="need their zero points"):
        fb.Quantized([1, 2], "uint4,group=2", [0.5])
    with pytest.raises(ValueError, match="zero points are for integer types"):
        fb.Quantized([1, 2], "e2m1", 0.5, zero_points=1)
    with pytest.raises(ValueError, match="h100 takes no integers or tables"):
        fb.matmul([1], [1], operands="uint4,group=32", accumulate="h100")
    with pytest.raises(ValueError, match="floating-point format"):
        fb.matmul([1], [1], accumulate="int8/4")
