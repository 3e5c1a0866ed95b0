import pickle

import ml_dtypes
import numpy as np
import pytest

import fewbits as fb

equal = np.testing.assert_array_equal


def random_codes(*shape):
    return np.random.default_rng(0).integers(0, 0x7F, shape, dtype=np.uint8)


def stored(codes):
    return codes.view(ml_dtypes.float8_e4m3fn).astype(np.float32)


@pytest.mark.parametrize("scales_shape", [(), (1,), (300,), (130, 1), (2, 1, 1), (2, 1, 300)])
def test_scales_broadcast(scales_shape):
    codes = random_codes(2, 130, 300)
    scales = np.random.default_rng(1).uniform(0.5, 2, scales_shape).astype(np.float32)
    t = fb.Quantized(codes, "e4m3fn", scales, tensor_scale=0.3)
    want = stored(codes) * scales * np.float32(0.3)
    equal(t.dequantize(), want, strict=True)
    equal(t.T.dequantize(), want.swapaxes(1, 2))


@pytest.mark.parametrize("block", [(128, 128), (1, 32), (7,), (32, 1), (2, 3, 500)])
def test_scales_per_block(block):
    codes = random_codes(3, 130, 300)
    whole = (1,) * (3 - len(block)) + block
    index = np.ix_(*(np.arange(n) // b for n, b in zip(codes.shape, whole, strict=True)))
    scales = np.random.default_rng(1).integers(120, 135, [i.max() + 1 for i in index], np.uint8)
    want = stored(codes) * 2.0 ** (scales[index] - 127.0)
    t = fb.Quantized(codes, "e4m3fn", scales, block=block, scale_format="e8m0")
    assert t.block == whole
    equal(t.dequantize("float64"), want, strict=True)
    equal(t.T.dequantize(), want.swapaxes(1, 2))
    typed = codes.view(ml_dtypes.float8_e4m3fn), scales.view(ml_dtypes.float8_e8m0fnu)
    equal(fb.Quantized(typed[0], "e4m3fn", typed[1], block=block), want)


@pytest.mark.parametrize("fmt", ["mxint8", "mxfp4", "nvfp4", "f143@2^-3", "bf16", "e5m2@auto-row"])
@pytest.mark.parametrize("axis", [0, 1])
def test_rebuilding_and_pickling(fmt, axis):
    t = fb.block_quantize(np.random.default_rng(2).standard_normal((40, 70)), fmt, axis=axis)
    parts = (t.codes, t.fmt, t.scales)
    options = {"block": t.block, "scale_format": t.scale_format, "tensor_scale": t.tensor_scale}
    inferred = fb.Quantized(*parts, tensor_scale=t.tensor_scale)
    for again in (fb.Quantized(*parts, **options), inferred, pickle.loads(pickle.dumps(t))):
        assert repr(again) == repr(t)
        equal(np.asarray(again), t.dequantize(), strict=True)


def test_arrays_are_shared_and_lists_are_taken():
    codes = random_codes(4, 4)
    assert np.shares_memory(fb.Quantized(codes, "e4m3fn").codes, codes)
    equal(fb.Quantized([2, 15], "e2m1@0.5"), [0.5, -3])
    equal(fb.Quantized([2, 15], "e2m1", 2), [2, -12])
    assert np.asarray(fb.Quantized([2], "e2m1"), dtype=int).tolist() == [1]


def test_results_may_overwrite_the_codes():
    values = np.arange(3000, dtype=np.float32)
    t = fb.Quantized(values.view(np.uint32)[::-1], "fp32", 2.0)
    equal(t.dequantize(out=values), 2 * np.arange(3000)[::-1])


def test_scales_may_be_negative_or_zero_and_have_offsets():
    t = fb.Quantized([[1, 2], [3, 4]], "uint4", [[-0.5], [0]], offsets=[[1], [-2]])
    equal(t.dequantize(), [[0.5, 0], [-2, -2]])
    equal(fb.matmul([1, 1], t.T), [0.5, -4])


def test_a_pickle_of_the_first_release_opens():
    t = fb.Quantized.__new__(fb.Quantized)
    t.__setstate__((np.uint8([2, 15]), "e2m1", np.float32([3, 1]), [1], "fp32", 0.5))
    equal(t.dequantize(), [1.5, -3])


CODES = np.zeros((2, 64), np.uint8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        *[
            (lambda s=s: fb.Quantized(CODES, "e5m2", s), "finite and within float32")
            for s in (np.inf, np.nan, 1e-60)
        ],
        (lambda: fb.Quantized(CODES, "e5m2", tensor_scale=0), "tensor_scale must be positive"),
        (lambda: fb.Quantized(CODES, "e5m2", np.ones((2, 2))), "give the shape of a block"),
        (lambda: fb.Quantized(CODES, "e5m2", np.ones((2, 1)), block=(1, 32)), r"shape \[2, 2\]"),
        (lambda: fb.Quantized(CODES, "e5m2", block=(0, 32)), "positive length"),
        (lambda: fb.Quantized(CODES, "e5m2", block=(1, 1, 32)), "at most 2 axes"),
        (lambda: fb.Quantized(CODES, "e5m2", CODES), "give their scale_format"),
        (lambda: fb.Quantized(CODES, "e5m2", 0.5, scale_format="e8m0"), "must be integers"),
        (lambda: fb.Quantized(CODES, "e5m2@2", 2.0), "remove one"),
        (lambda: fb.Quantized(CODES, "mxfp4"), "need their scales"),
        (lambda: fb.Quantized(CODES, "nvfp4", CODES[:, :2]), "one scale for 16 elements"),
        (lambda: fb.Quantized([0x21], "e2m1"), "unpack packed codes first"),
        (lambda: fb.Quantized([0.5], "e2m1"), "must be integers"),
        (lambda: fb.pack([16], "e2m1"), "run from 0 to 15"),
        (lambda: fb.unpack(CODES, "e2m1", 257), "128 bytes hold 256 codes"),
        (lambda: fb.unpack(CODES, "e2m1", 2**62), "128 bytes hold 256 codes"),
        (lambda: fb.unpack(CODES, "e2m1", -1), "negative"),
        (lambda: fb.unpack([300], "e2m1", 1), "must be bytes"),
    ],
)
def test_wrong_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_packed_layouts():
    assert fb.pack([1, 2, 3], "e2m1").tolist() == [0x21, 0x03]
    assert fb.pack([1, 2, 3, 4], "e3m2").tolist() == [0x81, 0x30, 0x10]
    assert fb.unpack(b"\x21\x03", "mxfp4", 3).tolist() == [1, 2, 3]


@pytest.mark.parametrize("fmt", ["e2m1", "e2m3", "e2m2", "e4m3fn", "e5m6", "tf32", "fp32"])
@pytest.mark.parametrize("count", [0, 1, 7, 255, 9001])
def test_packing_is_a_little_endian_bit_stream(fmt, count):
    bits = fb.Format.parse(fmt).bits
    codes = np.random.default_rng(3).integers(0, 2**bits, count)
    stream = np.packbits((codes[:, None] >> np.arange(bits)) & 1, bitorder="little")
    equal(fb.pack(codes, fmt), stream, strict=True)
    equal(fb.unpack(stream, fmt, count), codes)


def test_integer_scales_of_a_block_format_are_codes_at_any_width():
    one_and_a_half = np.full(32, 3, np.uint8)
    assert (fb.Quantized(one_and_a_half, "mxfp4", [128]).dequantize() == 3).all()


@pytest.mark.parametrize("fmt", ["fp16@auto", "e4m3fn@auto", "e5m2@auto-row", "e3m2@auto", "nvfp4"])
def test_the_largest_float32_stays_finite(fmt):
    x = np.float32([np.finfo(np.float32).min, 1])
    np.testing.assert_allclose(fb.quantize(x, fmt)[0], x[0], rtol=2**-22)


def test_a_subnormal_tensor_scale_survives_flush_to_zero(torch):
    tiny = 2.0**-140
    torch.set_flush_denormal(True)
    try:
        tensor = pickle.loads(pickle.dumps(fb.Quantized([1], "e2m1", tensor_scale=tiny)))
        scale = tensor.tensor_scale
    finally:
        torch.set_flush_denormal(False)
    assert scale == tiny


@pytest.mark.parametrize("dtype", ["f4", "f2", "e4m3fn", "tf32", "int32"])
def test_a_results_dtype_is_an_arithmetic_type(dtype):
    with pytest.raises(ValueError, match="dtype must be float16, bfloat16"):
        fb.decode([1], "e2m1", dtype=dtype)
