"""`hadamard=16`, beside SciPy's matrix."""

import numpy as np
import pytest
import scipy.linalg

import fewbits as fb

SIGNS = np.array([1 if sign == "+" else -1 for sign in "+++-+------+-+--"])
ROTATION = SIGNS[:, None] * scipy.linalg.hadamard(16) / 4


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


def rotated(x, axis=-1, matrix=ROTATION):
    x = np.moveaxis(x, axis, -1)
    padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % 16)])
    result = (padded.reshape(-1, 16).astype(np.float64) @ matrix).reshape(padded.shape)
    return np.moveaxis(result, -1, axis).astype(np.promote_types(x.dtype, np.float32))


@pytest.mark.parametrize("shape", [(16,), (3, 2100), (40, 300), (5, 32, 7), (0, 20), (4, 0)])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_the_rotation_along_each_axis_in_any_layout(shape, dtype):
    for x in (normal(*shape, dtype=dtype), normal(*shape, dtype=dtype).T[::-1]):
        for axis in range(x.ndim):
            np.testing.assert_array_equal(fb.hadamard(x, axis=axis), rotated(x, axis), strict=True)
            back = fb.hadamard(x, axis=axis, inverse=True)
            np.testing.assert_array_equal(back, rotated(x, axis, ROTATION.T))


def test_float64_stays_float64():
    x = normal(20, 37, dtype=np.float64)
    np.testing.assert_allclose(fb.hadamard(x, axis=0), rotated(x, 0), rtol=0, atol=1e-14)


@pytest.mark.parametrize("shapes", [((9, 64), (64, 5)), ((2, 9, 37), (37, 20)), ((21,), (21,))])
@pytest.mark.parametrize("order", "CF")
def test_a_product_casts_the_rotated_operands(shapes, order):
    a, b = (normal(*shape).copy(order) for shape in shapes)
    expected = fb.matmul(rotated(a), rotated(b, 0), operands="nvfp4")
    np.testing.assert_array_equal(fb.matmul(a, b, operands="nvfp4,hadamard=16"), expected)
    np.testing.assert_allclose(fb.matmul(a, b, operands="fp32,hadamard=16"), a @ b, atol=1e-5)


def test_quantize_rotates_back():
    x = normal(6, 40)
    expected = rotated(fb.quantize(rotated(x), "mxfp4"), -1, ROTATION.T)[:, :40]
    np.testing.assert_array_equal(fb.quantize(x, "mxfp4,hadamard=16", out=x), expected)


X = np.ones((16, 16), np.float32)
TYPE = "fp16,hadamard=16"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fb.quantize(X, "fp16,hadamard=32"), "must be 16"),
        (lambda: fb.matmul(X, X, operands=[TYPE, "fp16"]), "both operands have it"),
        (lambda: fb.matmul(X, fb.block_quantize(X, "fp16"), operands=TYPE), "take a Quantized"),
        (lambda: fb.matmul(X, X, output="nvfp4,hadamard=16"), "only quantize"),
        (lambda: fb.block_quantize(X, "nvfp4,hadamard=16"), "only quantize"),
        (lambda: fb.encode(X, TYPE), "only quantize"),
        (lambda: fb.decode([1], TYPE), "only quantize"),
        (lambda: fb.Quantized([1], TYPE), "only quantize"),
        (lambda: fb.choose_scale(X, TYPE), "only quantize"),
        (lambda: fb.Mlp(X, X, operands="fp32,hadamard=16"), "only quantize"),
        (lambda: fb.save("rotated.safetensors", {"x": X}, fmt=TYPE), "only quantize"),
    ],
)
def test_a_rotation_that_would_not_cancel_is_refused(call, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=message):
        call()
