import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import fewbits as fb

equal = np.testing.assert_array_equal

# Element type, largest value and fraction bits.
MX = {
    "mxfp8-e4m3": (ml_dtypes.float8_e4m3fn, 448, 3),
    "mxfp8-e5m2": (ml_dtypes.float8_e5m2, 57344, 2),
    "mxfp6-e3m2": (ml_dtypes.float6_e3m2fn, 28, 2),
    "mxfp6-e2m3": (ml_dtypes.float6_e2m3fn, 7.5, 3),
    "mxfp4": (ml_dtypes.float4_e2m1fn, 6, 1),
    "mxint8": (np.int8, 127 / 64, 6),
}
RULES = ["floor", "ceil", "even", "rceil"]
CHOOSING = [*MX, "nvfp4", "e4m3fn@auto", "e5m2@auto-row", "fp16@auto-row"]


def varied(*shape, seed=0):
    rng = np.random.default_rng(seed)
    return (rng.standard_normal(shape) * 2.0 ** rng.integers(-6, 6, shape)).astype(np.float32)


def floor_log2(q):
    guess = q.numerator.bit_length() - q.denominator.bit_length()
    return guess if Fraction(2) ** guess <= q else guess - 1


def exact_scale_code(a, fmt, rule):
    if a == 0:
        return 0
    a, largest = Fraction(float(a)), Fraction(MX[fmt][1])
    if rule == "even":
        step = Fraction(2) ** (floor_log2(a) - MX[fmt][2])
        a = math.floor(a / step + Fraction(1, 2)) * step
    if rule == "rceil":
        exponent = -floor_log2(largest / a)
    else:
        exponent = (-floor_log2(1 / a) if rule == "ceil" else floor_log2(a)) - floor_log2(largest)
    return min(max(exponent, -127), 127) + 127


def block_maxima(x, length, axis):
    return np.maximum.reduceat(abs(x), np.arange(0, x.shape[axis], length), axis=axis)


def per_element(scales, length, x, axis):
    return np.take(scales, np.arange(x.shape[axis]) // length, axis=axis)


def elements(quotients, fmt):
    """Codes and stored values."""
    dtype, largest, _ = MX[fmt]
    clipped = np.clip(quotients, -largest, largest).astype(np.float32)
    stored = np.rint(clipped * 64).astype(dtype) if fmt == "mxint8" else clipped.astype(dtype)
    return stored.view(np.uint8), stored.astype(np.float32) / (64 if fmt == "mxint8" else 1)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("fmt", MX)
def test_scale_rules_beside_every_threshold(fmt, rule):
    _, largest, bits = MX[fmt]
    marks = np.outer(
        [1, 2 - 2.0 ** -(bits + 1), largest / 2 ** math.floor(math.log2(largest))],
        2.0 ** np.array([-149, -140, -128, -127, -126, -125, -118, -111, 0, 126, 127]),
    )
    for dtype in (np.float32, np.float64):
        at = marks.ravel().astype(dtype)
        a = np.concatenate([at, np.nextafter(at, dtype(0)), np.nextafter(at, dtype(np.inf))])
        t = fb.block_quantize(np.outer(a, np.eye(32, dtype=dtype)[7]), fmt, scale_rule=rule)
        assert t.scales.ravel().tolist() == [exact_scale_code(v, fmt, rule) for v in a]


SHAPES = [((2100,), 0), ((5, 96), 1), ((3, 4133), -1), ((70, 3), 0), ((2, 33, 530), 1), ((1,), 0)]


@pytest.mark.parametrize(("shape", "axis"), SHAPES)
@pytest.mark.parametrize("fmt", MX)
def test_mx_along_any_axis_and_length(fmt, shape, axis):
    x = varied(*shape)
    exponents = np.frexp(block_maxima(x, 32, axis))[1] - math.frexp(MX[fmt][1])[1]
    scales = per_element(2.0**exponents, 32, x, axis)
    codes, stored = elements(x / scales, fmt)
    for same in (x, x.astype(np.float64), np.asfortranarray(x.astype(">f4"))):
        t = fb.block_quantize(same, fmt, axis=axis)
        equal(t.scales, exponents + 127)
        equal(t.codes, codes, strict=True)
        equal(t.dequantize(), stored * scales)


@pytest.mark.parametrize(("shape", "axis"), SHAPES)
def test_nvfp4_along_any_axis_and_length(shape, axis):
    x = varied(*shape)
    g = abs(x).max() / np.float32(2688)
    s = np.minimum(block_maxima(x, 16, axis) / 6 / g, 448).astype(ml_dtypes.float8_e4m3fn)
    each = per_element(s.astype(np.float32), 16, x, axis)
    codes, stored = elements(np.divide(x, each * g, out=np.zeros_like(x), where=each > 0), "mxfp4")
    t = fb.block_quantize(x, "nvfp4", axis=axis)
    assert t.tensor_scale == g
    equal(t.scales, s.view(np.uint8))
    equal(t.codes, codes)
    equal(t.dequantize(), stored * each * g)


@pytest.mark.parametrize(("shape", "axis"), SHAPES)
def test_automatic_scales(shape, axis):
    x = varied(*shape)
    for fmt, largest in (("@auto", abs(x).max()), ("@auto-row", abs(x).max(axis, keepdims=True))):
        t = fb.block_quantize(x, "e4m3fn" + fmt, axis=axis)
        scales = largest / np.float32(448)
        codes, stored = elements(x / scales, "mxfp8-e4m3")
        equal(t.scales, scales, strict=True)
        equal(t.codes, codes)
        equal(t.dequantize(), stored * scales)


@pytest.mark.parametrize("fmt", MX)
def test_elements_beside_every_tie(fmt):
    largest = MX[fmt][1]
    marks = np.float32(np.outer(2.0 ** np.arange(-19, 16), np.arange(128, 256) / 128)).ravel()
    marks = marks[marks < 2.0 ** math.frexp(largest)[1]]
    near = np.concatenate([marks, np.nextafter(marks, 0), np.nextafter(marks, np.inf)])
    x = np.stack([near, -near, np.full_like(near, largest)], axis=1)
    equal(fb.block_quantize(x / 8, fmt).codes, elements(x, fmt)[0])


@pytest.mark.parametrize("fmt", MX)
def test_mx_agrees_with_gfloat(fmt, require):
    gfloat, formats = require("gfloat"), require("gfloat.formats")
    name = {"mxfp4": "mxfp4_e2m1"}.get(fmt, fmt.replace("-", "_"))
    info = getattr(formats, f"format_info_{name}")
    x = varied(20, 32)
    theirs = np.array(
        [gfloat.quantize_block(info, row, gfloat.compute_scale_amax) for row in x.astype(float)]
    )
    if fmt == "mxint8":  # gfloat may use the code -128.
        limit = 127 / 64 * 2.0 ** (np.frexp(abs(x).max(1, keepdims=True))[1] - 1)
        theirs = np.maximum(theirs, -limit)
    equal(fb.quantize(x, fmt), theirs)


@pytest.mark.parametrize("rule", RULES)
def test_mx_agrees_with_torchao(rule, torch, require):
    mx = require("torchao.prototype.mx_formats.mx_tensor")
    x = varied(64, 256)
    types = [torch.float8_e4m3fn, torch.float8_e5m2, "fp6_e3m2", "fp6_e2m3", torch.float4_e2m1fn_x2]
    for fmt, dtype in zip(MX, types, strict=False):
        scales, codes = mx.to_mx(torch.from_numpy(x), dtype, 32, mx.ScaleCalculationMode(rule))
        t = fb.block_quantize(x, fmt, scale_rule=rule)
        equal(t.scales, scales.view(torch.uint8))
        ours = fb.pack(t.codes, fmt) if fmt == "mxfp4" else t.codes.ravel()
        equal(ours, codes.view(torch.uint8).ravel())


def test_nvfp4_agrees_with_torchao(torch, require):
    nv = require("torchao.prototype.mx_formats.nvfp4_tensor")
    x = torch.from_numpy(varied(64, 256))
    scales, codes = nv.nvfp4_quantize(x, 16, nv.per_tensor_amax_to_scale(x.abs().max()))
    t = fb.block_quantize(x, "nvfp4")
    equal(t.scales, scales.view(torch.uint8))
    equal(fb.pack(t.codes, "nvfp4"), codes.view(torch.uint8).ravel())


def test_tiny_blocks_stay_numbers():
    t = fb.block_quantize(np.float32([2.0**-122, -3 * 2.0**-126]), "mxfp8-e4m3")
    assert (t.scales.tolist(), t.codes.tolist()) == ([0], [0x60, 0xCC])
    equal(t.dequantize(), [2.0**-122, -3 * 2.0**-126])


@pytest.mark.parametrize("special", [np.nan, -np.nan, np.inf, -np.inf])
@pytest.mark.parametrize(
    ("fmt", "length", "code"), [("mxfp8-e4m3", 32, 255), ("mxint8", 32, 255), ("nvfp4", 16, 0x7F)]
)
def test_a_special_in_any_lane_makes_its_block_nan(fmt, length, code, special):
    x = np.where(np.eye(length + 1, length), special, 1.5).astype(np.float32)
    for t in (fb.block_quantize(x, fmt), fb.block_quantize(x.T, fmt, axis=0).T):
        assert (t.scales[:-1] == code).all()
        assert not t.codes[:-1].any()
        assert np.isnan(t.dequantize()[:-1]).all()
        np.testing.assert_allclose(t.dequantize()[-1], 1.5, rtol=1e-6)


def test_zero_and_tiny_nvfp4_blocks():
    x = np.zeros((3, 16), np.float32)
    x[0, :2], x[2, :2] = (21, 7), (3 * 2.0**-14, 2.0**-16)
    t = fb.block_quantize(x, "nvfp4")
    assert t.tensor_scale == 1 / 128
    equal(t.dequantize(), x)
    assert fb.block_quantize(np.zeros(20), "nvfp4").tensor_scale == 1
    assert fb.block_quantize([1e6] * 16 + [-1e-3], "nvfp4").codes[-1] == 0


def test_ragged_last_block_and_zeros():
    assert fb.block_quantize([1.0] * 32 + [96.0], "mxfp4").scales.tolist() == [125, 131]
    assert fb.block_quantize(np.zeros(33), "mxfp4").scales.tolist() == [0, 0]


def test_mxint8_is_twos_complement_and_stops_at_127():
    assert fb.block_quantize([-1.999, 1.999, -1, -1e-9], "mxint8").codes.tolist() == [
        129,
        127,
        192,
        0,
    ]
    equal(fb.Quantized(np.int8([-128, -1]), "mxint8", np.uint8([127])).dequantize(), [-2, -1 / 64])


def test_float64_is_rounded_once():
    assert fb.block_quantize([256, 1.3125 + 2**-30], "mxfp8-e4m3").codes[1] == 0x3B


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("rounding", ["up", "odd", "stochastic"])
def test_other_roundings_draw_by_position_in_c_order(rounding, axis):
    x = varied(70, 600)
    rounding = fb.Stochastic(5, offset=3) if rounding == "stochastic" else rounding
    t = fb.block_quantize(x, "mxfp6-e2m3", axis=axis, rounding=rounding)
    scales = per_element(2.0 ** (t.scales - 127.0), 32, x, axis)
    equal(t.codes, fb.encode(x, "e2m3", scale=scales, rounding=rounding))
    assert (t.codes != fb.block_quantize(x, "mxfp6-e2m3", axis=axis).codes).mean() > 0.05


@pytest.mark.parametrize("fmt", CHOOSING)
def test_quantize_gives_the_real_values_in_any_output(fmt):
    x = varied(7, 2090)
    t = fb.block_quantize(x, fmt)
    equal(fb.quantize(x, fmt).view(np.uint32), t.dequantize().view(np.uint32))
    equal(fb.quantize(x, fmt, out=np.empty(x.shape, "f2", order="F")), t.dequantize("float16"))
    wide = x.astype(np.float64)
    equal(fb.quantize(wide, fmt), fb.block_quantize(wide, fmt).dequantize("float64"), strict=True)
    equal(fb.quantize(x, fmt, out=x), t.dequantize())


@pytest.mark.parametrize("fmt", CHOOSING)
def test_single_numbers_and_empty_tensors(fmt):
    assert fb.quantize(1.5, fmt) == fb.block_quantize(1.5, fmt).dequantize("float64")
    assert fb.quantize(1.5, fmt) == pytest.approx(1.5)
    for shape in ((0,), (3, 0), (0, 40)):
        assert fb.block_quantize(np.zeros(shape), fmt).T.dequantize().shape == shape[::-1]


@pytest.mark.parametrize("scaling", ["@auto", "@auto-row"])
def test_automatic_scales_pass_over_specials_and_never_overflow(scaling):
    equal(fb.quantize([np.nan, -np.inf, 896, 2], "e4m3fn" + scaling), [np.nan, np.nan, 896, 2])
    for fmt in ("fp32{}", "bf16{}", "fp16{},rounding=up", "e4m3fn{},overflow=nan,rounding=up"):
        for a in np.geomspace(1e-30, 1e30, 101, dtype=np.float32):
            assert fb.quantize(a, fmt.format(scaling)) == pytest.approx(a, rel=0.13, abs=0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fb.block_quantize([1], "mxfp4", axis=1), "no axis 1"),
        (lambda: fb.block_quantize([1], "mxfp4", scale_rule="round"), "unknown scale rule"),
        (lambda: fb.block_quantize([1], "nvfp4", scale_rule="ceil"), "for the MX formats"),
        (lambda: fb.quantize([1], "mxfp4", scale=2.0), "remove scale"),
        (lambda: fb.quantize([1], "mxfp4", overflow="ieee"), "always saturate"),
        (lambda: fb.quantize([[1, 2], [3, np.nan]], "e2m1@auto-row"), r"\[1, 1\] is NaN"),
        (lambda: fb.block_quantize([1, np.nan], "e2m1@auto"), r"\[1\] is NaN"),
    ],
)
def test_wrong_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("fmt", ["mxfp4", "mxint8", "nvfp4"])
@pytest.mark.parametrize("length", [1, 17, 100, 1003, 1025])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_rows_with_a_short_last_block_are_cast_like_padded_ones(fmt, length, dtype):
    x = np.random.default_rng(length).standard_t(3, (301, length)).astype(dtype)
    x[5], x[6, -1], x[300, 0] = 0, np.nan, np.inf
    ragged = fb.block_quantize(x, fmt)
    padded = fb.block_quantize(np.pad(x, [(0, 0), (0, -length % 32)]), fmt)
    assert np.array_equal(ragged.codes, padded.codes[:, :length])
    assert np.array_equal(ragged.scales, padded.scales[:, : ragged.scales.shape[1]])


@pytest.mark.parametrize("scale", ["@auto", "@auto-row"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_automatic_scale_keeps_an_infinity_visible(scale, dtype):
    x = np.array([[1, -np.inf, 7, np.inf]], dtype)
    for cast in (fb.quantize, lambda x, fmt: fb.block_quantize(x, fmt).dequantize()):
        np.testing.assert_array_equal(cast(x, "e5m2" + scale), x)
        np.testing.assert_array_equal(cast(x, "e4m3fn" + scale), [[1, np.nan, 7, np.nan]])
        np.testing.assert_array_equal(cast(x, f"e3m2{scale},overflow=saturate"), [[1, -7, 7, 7]])
        with pytest.raises(ValueError, match=r"at \[0, 1\] is -inf, which e3m2@auto"):
            cast(x, "e3m2" + scale)


def test_an_array_of_the_format_and_a_narrow_out_keep_an_infinity():
    x = np.array([np.inf, 2], ml_dtypes.float8_e5m2)
    assert fb.quantize(x, "e5m2").tolist() == [np.inf, 2]
    assert fb.block_quantize(x, "e5m2").codes.tolist() == x.view(np.uint8).tolist()
    assert fb.quantize([-np.inf, 4], "fp16", out=x).tolist() == [-np.inf, 4]


@pytest.mark.parametrize(
    "fmt",
    [
        *["mxfp4", "nvfp4", "nvfp4,block=16x16", "nvfp4,hadamard=16", "q4_0", "uint4,group=16"],
        *["e4m3fn@auto", "uint4@auto", "int8@auto-row", "e2m1@auto,scale_rule=floor,rounding=up"],
    ],
)
@pytest.mark.parametrize("shape", [(16,), (3, 40), (0, 5)])
def test_a_few_values_are_quantized_as_they_are_into_out(fmt, shape):
    x = np.random.default_rng(0).standard_t(3, shape).astype(np.float32)
    assert fb.quantize(x, fmt).tobytes() == fb.quantize(x, fmt, out=np.empty_like(x)).tobytes()
