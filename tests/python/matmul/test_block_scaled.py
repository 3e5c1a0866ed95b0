"""Blackwell's steps that take block scales, against MMA-Sim."""

import numpy as np
import pytest

import fewbits as fb

M, K, N = 13, 320, 21
TORCH_TYPES = {"e4m3fn": "float8_e4m3fn", "e5m2": "float8_e5m2", "e8m0": "float8_e8m0fnu"}
PTX_NAMES = {"e4m3fn": "e4m3"}


def same_bits(ours, theirs):
    theirs = np.where(np.isnan(theirs), np.float32("nan"), theirs)
    np.testing.assert_array_equal(ours.view(np.uint32), theirs.view(np.uint32))


def operand(rng, lines, element, scale, block, scale_codes):
    """With k along the last axis."""
    values = rng.standard_normal((lines, K)) * 2.0 ** rng.integers(-3, 2, (lines, K))
    values *= rng.random((lines, K)) < rng.choice([0.05, 0.3, 1], (lines, 1))
    if element == "e5m2":
        values[rng.random(values.shape) < 0.001] = np.inf
    scales = rng.integers(*scale_codes, (lines, K // block), dtype=np.uint8)
    scales[-1, 3] = 0xFF if scale == "e8m0" else 0x7F
    codes = fb.encode(values, f"{element},overflow={'ieee' if element == 'e5m2' else 'saturate'}")
    return fb.Quantized(codes, element, scales, block=(1, block), scale_format=scale)


@pytest.mark.parametrize(
    ("a_type", "b_type", "scale", "block", "kind"),
    [
        ("e4m3fn", "e5m2", "e8m0", 32, "k32.kind::mxf8f6f4"),
        ("e2m3", "e3m2", "e8m0", 32, "k32.kind::mxf8f6f4"),
        ("e4m3fn", "e2m1", "e8m0", 32, "k32.kind::mxf8f6f4"),
        ("e2m1", "e2m1", "e8m0", 32, "k64.kind::mxf4"),
        ("e2m1", "e2m1", "e8m0", 16, "k64.kind::mxf4nvf4"),
        ("e2m1", "e2m1", "e4m3fn", 16, "k64.kind::mxf4nvf4"),
    ],
)
def test_b200_equals_mma_sim(torch, require, a_type, b_type, scale, block, kind):
    names = ".".join(PTX_NAMES.get(name, name) for name in (a_type, b_type))
    instruction = require("mmasim.nv_ptx.sim").TCGen05MMABlockScale(
        "Blackwell", f"m128n8{kind}.block{block}.f32.{names}.u{PTX_NAMES.get(scale, scale)}"
    )
    step = instruction.k

    def as_torch(codes, fmt):
        tensor = torch.from_numpy(np.array(codes))
        return tensor.view(getattr(torch, TORCH_TYPES[fmt])) if fmt in TORCH_TYPES else tensor

    def elements(q, fmt, k):
        codes = q.codes[:, k : k + step]
        if fmt == "e2m1":
            codes = codes[:, ::2] << 4 | codes[:, 1::2] if step == 64 else codes << 2
        return as_torch(codes, fmt)

    rng = np.random.default_rng(0)
    # Ordinary, widely spread, near underflow, near overflow, and all there are.
    ranges = [(124, 130), (110, 144), (48, 72), (172, 190), (0, 255)]
    for low, high in ranges if scale == "e8m0" else [(48, 64), (0, 12), (0, 127)]:
        a = operand(rng, M, a_type, scale, block, (low, high))
        b = operand(rng, N, b_type, scale, block, (low, high))
        size = np.clip(low + high - 254, -140, 110) if scale == "e8m0" else -8
        c = rng.standard_normal((M, N)) * 2.0 ** (size + rng.integers(-12, 12, (M, N)))
        c = np.float32(c * (rng.random((M, N)) < 0.7))
        c[0, 0] = c[-1, 1] = -np.inf
        theirs = torch.from_numpy(c)
        for k in range(0, K, step):
            of_a, of_b = (
                as_torch(q.scales[:, k // block : (k + step) // block], scale) for q in (a, b)
            )
            theirs = instruction(
                elements(a, a_type, k), elements(b, b_type, k).T, theirs, of_a, of_b.T
            )
        same_bits(fb.matmul(a, b.T, c, accumulate="b200"), theirs.numpy())


def spread(rng, *shape):
    return rng.standard_normal(shape) * 2.0 ** rng.integers(-12, 12, shape)


@pytest.mark.parametrize("operands", ["mxfp8-e4m3", "mxfp4", "nvfp4"])
def test_a_short_last_step_is_padded_with_zeros(operands):
    rng = np.random.default_rng(1)
    for k in (1, 20, 70, 273):
        a, b = spread(rng, 2, 3, k), spread(rng, k, 70)
        padded = np.pad(a, [(0, 0), (0, 0), (0, 320 - k)]), np.pad(b, [(0, 320 - k), (0, 0)])
        options = {"operands": operands, "accumulate": "b200"}
        same_bits(fb.matmul(a, b, **options), fb.matmul(*padded, **options))


def test_longer_blocks_repeat_their_scale():
    rng = np.random.default_rng(2)
    codes = fb.encode(rng.standard_normal((9, 512)), "e4m3fn")
    scales = rng.integers(115, 140, (9, 4), dtype=np.uint8)
    long = fb.Quantized(codes, "e4m3fn", scales, block=(1, 128), scale_format="e8m0")
    short = fb.Quantized(codes, "mxfp8-e4m3", scales.repeat(4, axis=1))
    same_bits(*(fb.matmul(q, q.T, accumulate="b200") for q in (long, short)))


def test_tensor_scales_follow_the_steps_and_forbid_c():
    rng = np.random.default_rng(3)
    a = fb.block_quantize(spread(rng, 4, 128), "nvfp4")
    bare = fb.Quantized(a.codes, "nvfp4", a.scales)
    scale = np.float32(a.tensor_scale) ** 2
    same_bits(*(fb.matmul(q, q.T, accumulate="b200") * s for q, s in [(a, 1), (bare, scale)]))
    with pytest.raises(ValueError, match="scales are all 1"):
        fb.matmul(a, a.T, 1, accumulate="b200")
