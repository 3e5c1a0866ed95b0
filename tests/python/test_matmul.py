"""The product's front and its FMA-chain accumulators, against chains written out in NumPy."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fewbits as fb

DTYPES = {
    "fp32": np.float32,
    "fp16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3fn": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "f143": ml_dtypes.float8_e4m3fnuz,
    "f152": ml_dtypes.float8_e5m2fnuz,
    "e3m2": ml_dtypes.float6_e3m2fn,
    "e2m1": ml_dtypes.float4_e2m1fn,
}

# VmHWM, unlike getrusage, does not start from the parent's peak.
MEMORY_GROWTH = """
import re, sys, numpy as np, fewbits as fb
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
a, b = np.ones((3072, 64), np.float16), np.ones((64, 3072), np.float16)
before = peak()
fb.matmul(a, b, operands="fp16", accumulate=sys.argv[1])
print(peak() - before)
"""


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, dtype=np.float32)


def integers(*shape):
    return np.rint(3 * normal(*shape))


def rounded(x, name):
    return np.asarray(x).astype(DTYPES[name]).astype(np.float32)


def assert_same_bits(actual, expected):
    assert actual.dtype == np.float32
    assert actual.shape == np.shape(expected)
    assert_array_equal(actual.view(np.uint32), np.asarray(expected, np.float32).view(np.uint32))


def fma(a, b, c):
    """The float64 product is exact, and a sum rounded to odd is then safe to round again."""
    product, c = np.broadcast_arrays(np.float64(a) * np.float64(b), np.float64(c))
    total = product + c
    part = total - product
    error = (product - (total - part)) + (c - part)
    moves = (error != 0) & (total.view(np.int64) % 2 == 0)
    return np.where(moves, np.nextafter(total, np.copysign(np.inf, error)), total).astype("f4")


def chain(a, b, c=0.0, every=None, to=None):
    total = np.broadcast_to(np.float32(c), (len(a), b.shape[1]))
    for k in range(len(b)):
        total = fma(a[:, k, None], b[k], total)
        if every and ((k + 1) % every == 0 or k + 1 == len(b)):
            total = to(total)
    return total


def half(x):
    return rounded(x, "fp16")


@pytest.mark.parametrize("name", DTYPES)
@pytest.mark.parametrize("shape", [(1, 70, 130), (5, 67, 17), (19, 611, 81)])
def test_fp32_is_one_chain_in_ascending_k(name, shape):
    m, k, n = shape
    a, b, c = normal(m, k), normal(k, n), normal(m, n)
    expected = chain(rounded(a, name), rounded(b, name), c)
    assert_same_bits(fb.matmul(a, b, c, operands=name), expected)


def test_a_row_does_not_depend_on_its_batch():
    a, b = normal(800, 300), normal(300, 600)
    whole = fb.matmul(a, b, operands="e4m3fn")
    for rows in (slice(0, 1), slice(770, 773), slice(400, 430)):
        assert_same_bits(fb.matmul(a[rows], b, operands="e4m3fn"), whole[rows])


def test_two_operand_types_with_scales_bias_and_output():
    a, b, bias = normal(7, 40), normal(40, 9), normal(9)
    first, second = np.float32(0.0123), np.float32(0.25)
    sums = chain(rounded(a / first, "e4m3fn"), rounded(b / second, "e5m2"))
    actual = fb.matmul(a, b, bias=bias, operands=["e4m3fn@0.0123", "e5m2@2^-2"], output="bf16")
    assert_same_bits(actual, rounded(sums * (first * second) + bias, "bf16"))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((5,), (5,)),
        ((5,), (5, 3)),
        ((4, 5), (5,)),
        ((5,), (2, 3, 5, 70)),
        ((2, 3, 4, 5), (5,)),
        ((2, 3, 4, 5), (5, 6)),
        ((4, 5), (3, 5, 6)),
        ((2, 1, 4, 5), (3, 5, 6)),
        ((3, 4, 5), (1, 1, 5, 6)),
        ((0, 5), (5, 3)),
        ((4, 0), (0, 3)),
        ((0,), (0,)),
        ((4, 5), (5, 0)),
        ((0, 4, 5), (1, 5, 3)),
        ((1, 4, 5), (0, 5, 3)),
    ],
)
@pytest.mark.parametrize("accumulate", ["fp32", "exact", "fp16/4,split_k=2"])
def test_shapes_follow_numpy(a, b, accumulate):
    a, b = integers(*a), integers(*b)
    expected = np.matmul(a, b)
    c, bias = integers(*expected.shape), integers(*expected.shape[-1:])
    actual = fb.matmul(a, b, c, bias=bias, operands="fp16", accumulate=accumulate)
    assert actual.shape == expected.shape
    assert_array_equal(actual, expected + c + bias)


@pytest.mark.parametrize("shape", [(), (1,), (4, 1), (2, 1, 6), (4, 6)])
def test_c_and_bias_broadcast(shape):
    a, b, added = integers(2, 4, 5), integers(5, 6), np.float64(integers(*shape))
    assert_array_equal(fb.matmul(a, b, added, bias=added), a @ b + 2 * added)


LAYOUTS = {
    "column-major": lambda x: np.swapaxes(np.swapaxes(x, -1, -2).copy(), -1, -2),
    "fortran": np.asfortranarray,
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "strided": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
    "unaligned": lambda x: np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_layout_does_not_matter(layout, dtype):
    a, b = normal(2, 3, 70).astype(dtype), normal(2, 70, 131).astype(dtype)
    arrange = LAYOUTS[layout]
    for operands in ("fp32", "fp16", "mxfp4", "e4m3fn@auto-row", "bf16,rounding=stochastic,seed=1"):
        expected = fb.matmul(a, b, operands=operands)
        assert_same_bits(fb.matmul(arrange(a), arrange(b), operands=operands), expected)


def test_float64_operands_round_once():
    assert fb.matmul([1.3125 + 2.0**-30], [1.0], operands="e4m3fn") == 1.375


@pytest.mark.parametrize("output", ["fp32", "fp16", "e4m3fn", "e4m3fnuz"])
@pytest.mark.parametrize("rows", [1, 8])
def test_nan_is_the_positive_quiet_one(output, rows):
    a = np.tile(np.float32([np.inf, 1]), (rows, 1))
    b = np.tile(np.float32([[0, 1, 1], [1, -np.inf, -np.nan]]), 30)
    actual = fb.matmul(a, b, operands="e5m2,overflow=ieee", output=output)
    assert (actual.view(np.uint32) == 0x7FC00000).all()


@pytest.mark.parametrize("accumulate", ["fp32", "exact"])
@pytest.mark.parametrize("output", ["e2m1", "e3m2@auto"])
def test_nan_is_an_error_where_the_output_has_none(accumulate, output):
    a = np.ones((500, 2), np.float32)
    a[[7, 499], 0] = np.nan
    with pytest.raises(ValueError, match=r"at \[7, 0\] is NaN"):
        fb.matmul(a, np.ones((2, 700)), accumulate=accumulate, output=output)


@pytest.mark.parametrize("accumulate", ["fp32", "b200", "fp16/16", "exact"])
@pytest.mark.parametrize("operands", ["nvfp4", "mxfp4"])
def test_padding_a_single_block_with_zeros_changes_nothing(accumulate, operands):
    a, b = normal(9, 16), normal(16, 20)
    padded = np.pad(a, [(0, 0), (0, 48)]), np.pad(b, [(0, 48), (0, 0)])
    options = {"operands": operands, "accumulate": accumulate}
    assert_array_equal(fb.matmul(a, b, **options), fb.matmul(*padded, **options))


def test_an_exact_products_output_scale_is_float32():
    a, b = integers(30, 8), integers(8, 30)
    scale = np.float32(0.3)
    expected = ((a @ b) / np.float64(scale)).astype(np.float16).astype(np.float32) * scale
    assert_array_equal(fb.matmul(a, b, accumulate="exact", output="fp16@0.3"), expected)


@pytest.mark.parametrize("accumulate", ["fp32", "fp16/16", "h100,promote=128", "exact"])
def test_working_memory_is_the_result_and_a_fixed_amount(python, accumulate):
    grown = python("-c", MEMORY_GROWTH, accumulate, env={"FEWBITS_THREADS": "1"})
    result_mib = 3072 * 3072 * 4 / 2**20
    assert result_mib - 4 < float(grown) < result_mib + 16


@pytest.mark.parametrize(
    ("accumulate", "operands", "every", "partials"),
    [
        ("fp16/16", "fp16", 16, "fp16"),
        ("fp16/1", "fp16", 1, "fp16"),
        ("fp16/7", "e4m3fn", 7, "fp16"),
        ("fp16/300", "e5m2", 300, "fp16"),
        ("bf16/6", "bf16", 6, "bf16"),
        ("bf16/1000", "fp32", 1000, "bf16"),
        ("ipu", "fp16", 16, "fp16"),
        ("ipu", "f143", 32, "fp16"),
    ],
)
def test_rounded_partials(accumulate, operands, every, partials):
    a, b, c = normal(14, 655), normal(655, 70), normal(14, 70)
    expected = chain(
        rounded(a, operands), rounded(b, operands), c, every, lambda x: rounded(x, partials)
    )
    assert_same_bits(fb.matmul(a, b, c, operands=operands, accumulate=accumulate), expected)


@pytest.mark.parametrize(
    ("rounding", "expected"),
    [("nearest-even", 2048), ("up", 2056), ("down", 2048), ("odd", 2050), ("nearest-away", 2056)],
)
def test_rounding_of_partials(rounding, expected):
    ones = np.ones(4)
    assert fb.matmul(ones, ones, 2048, accumulate=f"fp16/1,rounding={rounding}") == expected


def test_stochastic_partials_do_not_stall():
    a, b = np.ones((30, 1000)), np.full((1000, 100), 0.25)
    text = "fp16/1,rounding=stochastic"
    actual = fb.matmul(a, b, 2048, accumulate=text + ",seed=5")
    # Each of 1000 steps adds 2 with chance 1/8, so the deviation is 2 sqrt(1000 x 7/64) = 20.9.
    assert abs(actual.mean() - 2298) < 5 * 20.9 / np.sqrt(actual.size)
    assert 19 < actual.std() < 23
    assert_same_bits(fb.matmul(a[:7], b, 2048, accumulate=text + ",seed=5"), actual[:7])
    assert (fb.matmul(a, b, 2048, accumulate=text) != fb.matmul(a, b, 2048, accumulate=text)).any()


@pytest.mark.parametrize("partials", ["fp16", "bf16"])
def test_partials_stay_near_their_real_value(partials):
    """The stored values' sums are far beyond fp16."""
    a, b = rounded(60 * normal(8, 96), "e4m3fn"), rounded(60 * normal(96, 70), "e4m3fn")
    rows, columns = np.abs(normal(8, 1)) / 64, np.abs(normal(1, 70)) / 64
    rest, exponent = np.frexp(rows * columns)
    total = np.zeros((8, 70), np.float32)
    for k in range(96):
        total = fma(np.ldexp(a[:, k, None], exponent - 1), b[k], total)
        total = rounded(total, partials) if k % 32 == 31 else total
    actual = fb.matmul(codes(a, scales=rows), codes(b, scales=columns), accumulate=f"{partials}/32")
    assert_same_bits(actual, total * (2 * rest))


def codes(values, **options):
    return fb.Quantized(values.astype(DTYPES["e4m3fn"]).view(np.uint8), "e4m3fn", **options)


def test_promote_adds_pieces_in_float32():
    a, b, c = half(normal(9, 150)), half(normal(150, 66)), normal(9, 66)
    pieces = [
        chain(a[:, k : k + 40], b[k : k + 40], c * (k == 0), 16, half) for k in (0, 40, 80, 120)
    ]
    assert_same_bits(fb.matmul(a, b, c, accumulate="fp16/16,promote=40"), sum(pieces))


@pytest.mark.parametrize(
    ("accumulate", "cuts", "every", "to"),
    [
        ("fp32,split_k=4", (0, 26, 52, 77, 102), None, np.float32),
        ("fp16/16,split_k=3", (0, 48, 80, 102), 16, half),
        ("fp16/64,split_k=9", (0, 64, 102), 64, half),
    ],
)
def test_split_k_adds_ranges_in_the_accumulators_precision(accumulate, cuts, every, to):
    a, b, c = normal(9, 102), normal(102, 66), normal(9, 66)
    total = np.float32(0)
    for begin, end in itertools.pairwise(cuts):
        total = to(total + chain(a[:, begin:end], b[begin:end], c * (begin == 0), every, to))
    assert_same_bits(fb.matmul(a, b, c, accumulate=accumulate), total)


def spread(scales, block, shape):
    for axis, (length, extent) in enumerate(zip(block, shape, strict=True)):
        scales = np.repeat(scales, length, axis).take(range(extent), axis)
    return scales


@pytest.mark.parametrize(
    ("a_block", "b_block"),
    [((1, 128), (128, 128)), ((1, 32), (48, 1)), ((1, 300), (16, 1)), ((999, 64), (64, 999))],
)
def test_scales_that_change_along_k(a_block, b_block):
    a, b = rounded(normal(7, 300), "e4m3fn"), rounded(normal(300, 140), "e4m3fn")
    a_scales = np.abs(normal(-(-7 // a_block[0]), -(-300 // a_block[1])))
    b_scales = np.abs(normal(-(-300 // b_block[0]), -(-140 // b_block[1])))
    of_a, of_b = spread(a_scales, a_block, a.shape), spread(b_scales, b_block, b.shape)
    total = np.float32(0)
    cuts = sorted({*range(0, 300, a_block[1]), *range(0, 300, b_block[0]), 300})
    for begin, end in itertools.pairwise(cuts):
        total = fma(chain(a[:, begin:end], b[begin:end]), of_a[:, begin, None] * of_b[begin], total)
    actual = fb.matmul(
        codes(a, scales=a_scales, block=a_block, tensor_scale=0.3),
        codes(b, scales=b_scales, block=b_block, tensor_scale=7),
    )
    assert_same_bits(actual, total * (np.float32(0.3) * np.float32(7)))


@pytest.mark.parametrize(
    "name", ["mxfp4", "mxfp6-e2m3", "mxfp8-e5m2", "mxint8", "nvfp4", "f143@auto", "e4m3fn@auto-row"]
)
@pytest.mark.parametrize("b_shape", [(100, 70), (3, 100, 70), (100,)])
def test_blocks_lie_along_k(name, b_shape):
    a, b = normal(3, 5, 100) * np.exp2(normal(3, 5, 1)), normal(*b_shape)
    left = fb.block_quantize(a, name)
    right = fb.block_quantize(b, name, axis=max(len(b_shape) - 2, 0))
    actual = fb.matmul(a, b, operands=name)
    assert_same_bits(fb.matmul(left, right), actual)
    real_a, real_b = np.float64(left.dequantize()), np.float64(right.dequantize())
    # A sum of k rounded terms is within k x 2^-24 of the sum of their magnitudes.
    assert (np.abs(actual - real_a @ real_b) <= 100 * 2.0**-24 * (abs(real_a) @ abs(real_b))).all()


@pytest.mark.parametrize(
    "output", ["bf16,rounding=stochastic,seed=3", "e4m3fn@0.3", "e4m3fn@auto", "mxfp4", "nvfp4"]
)
def test_output_is_cast_like_the_whole_tensor(output):
    a, b = normal(2, 30, 20), normal(20, 600)
    assert_same_bits(fb.matmul(a, b, output=output), fb.quantize(fb.matmul(a, b), output))


def test_casts_with_one_seed_draw_in_c_order_from_streams_of_their_own():
    a, b, name = normal(5, 40), normal(40, 70), "e5m2,rounding=stochastic,seed="

    def cast(x, seed, stream):
        return fb.quantize(x, "e5m2", rounding=fb.Stochastic(seed, offset=stream << 60))

    actual = fb.matmul(a, b, operands=name + "9", output=name + "9")
    assert_same_bits(actual, cast(chain(cast(a, 9, 0), cast(b, 9, 1)), 9, 2))
    actual = fb.matmul(a, b, operands=(name + "9", name + "8"))
    assert_same_bits(actual, chain(cast(a, 9, 0), cast(b, 8, 0)))


def test_a_stochastic_square_is_unbiased():
    v = np.full(20_000, 1.25)  # The same draws would add the variance, 1/16.
    mean = fb.matmul(v, v, operands="e2m1,rounding=stochastic,seed=1") / v.size
    assert abs(mean - 1.25**2) < 0.015


@pytest.mark.parametrize("accumulate", ["fp32", "h100", "exact", "fp16/16"])
@pytest.mark.parametrize("operands", ["e5m2", "e5m2,rounding=stochastic", "e5m2@auto-row"])
def test_an_infinity_that_is_stored_in_the_operand_type_reaches_the_sum(operands, accumulate):
    a, b = np.array([[1, -np.inf], [1, 2]], DTYPES["e5m2"]), np.ones((2, 1), DTYPES["e5m2"])
    options = {"operands": operands, "accumulate": accumulate}
    np.testing.assert_allclose(fb.matmul(a, b, **options), [[-np.inf], [3]], 1e-3)
    np.testing.assert_allclose(fb.matmul(b.T, a.T, **options), [[-np.inf, 3]], 1e-3)


def test_a_real_or_a_stated_cast_still_saturates():
    a = np.array([np.inf], DTYPES["e5m2"])
    assert fb.matmul(a, [1], operands="e5m2,overflow=saturate") == 57344
    assert fb.matmul(np.float32(a), [1], operands="e5m2") == 57344


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        (((2, 3), (4, 5)), {}, "a has 3 columns, but b has 4 rows"),
        (((), (4, 5)), {}, "at least one axis"),
        (((2, 2, 3), (3, 3, 5)), {}, "batch axes"),
        (((2, 3), (3, 5)), {"bias": np.ones(4)}, "bias"),
        (((2, 3), (3, 5)), {"c": np.ones((2, 2, 5))}, "c "),
        (((2, 3), (3, 5)), {"c": 1, "operands": "e4m3fn@2"}, "scales are all 1"),
        (((2, 3), (3, 5)), {"operands": ["fp16"] * 3}, "one number type or two"),
        (((2, 3), (3, 5)), {"operands": "bf16@auto"}, "sums overflow float32; use plain bf16"),
        (((2, 3), (3, 5)), {"operands": "fp17"}, "fp16"),
        (((2, 3), (3, 5)), {"accumulate": "h101"}, "h100"),
    ],
)
def test_wrong_arguments_are_named(shapes, options, message):
    with pytest.raises(ValueError, match=message):
        fb.matmul(*map(np.ones, shapes), **options)


def test_a_long_row_with_a_ragged_weight_panel():
    """k is longer than a thread's scratch, which the one-row kernel fills with a."""
    a, b = integers(200_001), np.sign(normal(67, 200_001)).T
    for operands in ("fp16", ("bf16", "e4m3fn"), "e5m2"):
        left = rounded(a, "e5m2")
        assert_array_equal(fb.matmul(left, b, operands=operands), np.float64(left) @ b)
