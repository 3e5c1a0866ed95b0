import pickle

import ml_dtypes
import numpy as np
import pytest

from fewbits import popart

equal = np.testing.assert_array_equal
F143, F152 = popart.DataType.FLOAT8_143, popart.DataType.FLOAT8_152
TYPES = {F143: ml_dtypes.float8_e4m3fnuz, F152: ml_dtypes.float8_e5m2fnuz}


def encoder(width):
    return getattr(popart, f"convertFromFloat{width}ToFloat8AsUInt8")


@pytest.mark.parametrize("width", [16, 32, 64])
@pytest.mark.parametrize(
    ("fmt", "value", "log2_scale", "nan_on_overflow", "code"),
    [
        (F143, 0.75, 0, True, 0x3C),
        (F143, 0.75, -2, True, 0x2C),
        (F143, 0.75, 1, True, 0x44),
        (F143, 250, 0, False, 0x7F),
        (F143, 250, 0, True, 0x80),
        (F143, np.inf, 0, False, 0x80),
        (F143, -np.inf, 0, True, 0x80),
        (F143, 8.5, 0, True, 0x58),
        (F152, 0.25, 0, True, 0x38),
        (F152, 0.25, -3, True, 0x2C),
    ],
)
def test_known_values(width, fmt, value, log2_scale, nan_on_overflow, code):
    x = np.array([value], f"float{width}")
    equal(encoder(width)(fmt, x, log2_scale, nan_on_overflow), np.uint8([code]), strict=True)


def test_values_are_rounded_once():
    assert encoder(32)(F143, np.float32([8.50390625])) == 0x59
    assert encoder(64)(F143, [8.5 + 2**-40]) == 0x59


@pytest.mark.parametrize("log2_scale", [-32, -3, 0, 5, 31])
@pytest.mark.parametrize("fmt", TYPES)
def test_every_float16_and_every_code(fmt, log2_scale):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(64, 32, 32).transpose(2, 0, 1)
    codes = np.arange(256, dtype=np.uint8).reshape(16, 16).T
    with np.errstate(all="ignore"):
        want = (x.astype(np.float32) * 2.0**log2_scale).astype(TYPES[fmt]).view(np.uint8)
        equal(encoder(16)(fmt, x, log2_scale), want.ravel())
        for width in (16, 32, 64):
            decode = getattr(popart, f"convertFromFloat8AsUInt8ToFloat{width}")
            dtype = np.dtype(f"float{width}")
            values = (codes.view(TYPES[fmt]).astype(np.float64) * 2.0**log2_scale).astype(dtype)
            equal(decode(fmt, codes, dtype, log2_scale), values.ravel(), strict=True)


@pytest.mark.parametrize(
    ("fmt", "x", "scale"),
    [
        # F143 spans the exponents -10 to 7, and F152 -17 to 15. Scales that hold every value tie.
        (F143, [1, 250], 5),  # 0 to 10
        (F143, [1], 2),  # -7 to 10
        (F152, [1], 1),  # -15 to 17
        (F143, [0, 0], 0),  # All of them
        (F143, [2**-20, 2**12], 14),  # The small one is lost anyway: 5 to 22
        (F143, [2**-35], -28),  # -31 to -25
    ],
)
def test_the_scale_is_the_middle_one_of_those_that_popxl_finds_equal(fmt, x, scale):
    x = np.float32(x)
    assert popart.calculateScaleFromFloat32ToFloat8(x, fmt) == scale
    assert popart.host_fp8_mse_scale_pb(x, fmt) == popart.host_fp8_mse_scale(x, fmt)[1] == -scale


@pytest.mark.parametrize(("dtype", "dropped_bits"), [(np.float32, 20), (np.float16, 7)])
def test_popxls_metric_counts_each_value_as_the_start_of_its_binade(dtype, dropped_bits):
    metric, _ = popart.host_fp8_mse_scale(np.array([[1.5, -250], [0, 3]], dtype), F143)
    assert metric == (1 + 128**2 + 2**2) / 4 * 4.0**-dropped_bits


@pytest.mark.parametrize("fmt", TYPES)
def test_host_casts_keep_shape_and_format(fmt):
    x = np.float16([[1, -2, 3], [0.5, 6, 0]]).T
    codes = popart.host_pow2scale_cast_to_fp8(x, fmt, 3)
    equal(codes, encoder(16)(fmt, x, 3).reshape(3, 2))
    equal(popart.host_pow2scale_cast_from_fp8(codes, np.float16, -3), x, strict=True)
    part = pickle.loads(pickle.dumps(codes.T[1].copy()))
    equal(popart.host_pow2scale_cast_from_fp8(part, popart.DataType.FLOAT, -3), x.T[1])
    equal(popart.host_pow2scale_cast_from_fp8(x.astype(TYPES[fmt]), np.float64), x)


def test_wrong_arguments():
    for log2_scale in (-33, 32):
        with pytest.raises(ValueError, match="from -32 to 31"):
            encoder(32)(F143, [1], log2_scale)
    with pytest.raises(TypeError, match="integer"):
        encoder(32)(F143, [1], 0.5)
    with pytest.raises(ValueError, match="FLOAT8_143"):
        encoder(32)(popart.DataType.FLOAT, [1])
    with pytest.raises(ValueError, match="float16, float32 or float64"):
        popart.convertFromFloat8AsUInt8ToFloat32(F143, [1], np.int32)
    with pytest.raises(TypeError, match="names no FP8 format"):
        popart.host_pow2scale_cast_from_fp8(np.uint8([1]), np.float32)
