import math
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import fewbits as fb

ROOT = Path(__file__).resolve().parents[2]

CHECK_CAPTURES = """
import sys
from pathlib import Path
import numpy as np
import fewbits as fb

total = 0
for path in Path(sys.argv[1]).glob("*.npz"):
    device, operands, partials = path.stem.split("_")
    a, b, c, d = map(np.load(path).get, "abcd")
    ours = fb.matmul(a[:, None, :], b[:, :, None], c[:, None, None], operands=operands,
                     accumulate=f"{device},partials={partials}").ravel()
    assert (ours.view(np.uint32) == d.view(np.uint32)).all(), path.name
    total += len(d)
print(total)
"""


def assert_same_bits(actual, expected):
    expected = np.where(np.isnan(expected), np.nan, expected).astype(np.float32)
    np.testing.assert_array_equal(actual.view(np.uint32), expected.view(np.uint32))


@pytest.mark.parametrize("isa", [fb.instruction_set(), "scalar"])
def test_every_hardware_capture_matches(python, data_dir, isa):
    count = python("-c", CHECK_CAPTURES, data_dir / "tensor-cores", env={"FEWBITS_ISA": isa})
    assert int(count) == 32_000


@pytest.mark.parametrize(
    ("operands", "accumulate", "expected"),
    [
        ("fp16", "exact", -0.875),
        ("fp16", "v100", 0),
        ("fp16", "a100", -0.5),
        ("fp16", "h100", -0.75),
        ("fp16", "mi300", -0.5),
        ("e5m2", "ada", 0),
        ("e5m2", "h100", 0),
        ("e5m2", "b200", -0.75),
        ("e5m2fnuz", "mi300", -1),
    ],
)
def test_one_sum_tells_the_devices_apart(operands, accumulate, expected):
    a, b = [[-(2**13), -0.5, -0.25, -0.125]], [[2**10], [1], [1], [1]]
    result = fb.matmul(a, b, [[2**23]], operands=operands, accumulate=accumulate)
    assert_same_bits(result, np.array([[expected]]))


@pytest.mark.parametrize(
    ("a", "b", "c", "accumulate", "expected"),
    [
        ([math.inf, 1], [0, 1], 0, "h100", math.nan),
        ([math.inf, -math.inf], [1, 1], 0, "mi300", math.nan),
        ([math.inf, 1], [-1, 1], 5, "a100", -math.inf),
        ([2.0**127, 2.0**127], [1, 1], 0, "h100", math.inf),
        ([2.0**127, 2.0**127], [4, -4], 0, "h100", 0),
        ([2.0**64], [2.0**64], -(2.0**127), "h100", 2.0**127),
        ([2.0**64], [2.0**64], -(2.0**127), "mi300", math.inf),
        ([2.0**64, -(2.0**64)], [2.0**64, 2.0**64], 0, "mi300", math.nan),
        ([2.0**64], [2.0**64], -math.inf, "mi300", math.nan),
        ([-0.0], [1], -0.0, "h100", 0),
        ([3, 8], [8, 4], -1, "rdna3", 55 + 2.0**-18),
        ([2.0**-130], [2.0**100], 0, "rdna3", 0),
        ([-(2.0**-100)], [2.0**-30], 0, "rdna3", 0),
        ([-0.0], [1], -0.0, "rdna3", 0),
        ([2.0**-130], [2.0**-10], 0, "h100", 2.0**-140),
        ([-(2.0**-100)], [2.0**-55], 0, "h100", 0),
    ],
)
def test_edges_of_the_range(a, b, c, accumulate, expected):
    result = fb.matmul([a], np.array([b]).T, [[c]], operands="bf16", accumulate=accumulate)
    assert_same_bits(result, np.array([[expected]]))


def test_a_missing_pair_lists_what_the_device_has():
    with pytest.raises(ValueError, match="a100 takes no e4m3fn operands; it has fp16, bf16, tf32"):
        fb.matmul([[1]], [[1]], operands="e4m3fn", accumulate="a100")


@pytest.mark.parametrize(("partials", "dtype"), [("fp32", np.float32), ("fp16", np.float16)])
def test_promote_and_split_k_add_separate_chains(partials, dtype):
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((5, 200)), rng.standard_normal((200, 7))

    def chain(options="", begin=0, end=None):
        accumulate = f"h100,partials={partials}{options}"
        return fb.matmul(a[:, begin:end], b[begin:end], operands="fp16", accumulate=accumulate)

    assert_same_bits(chain(",promote=128"), chain(end=128) + chain(begin=128))
    # 13 steps of 16, as 7 and 6.
    halves = chain(end=112).astype(dtype) + chain(begin=112).astype(dtype)
    assert_same_bits(chain(",split_k=2"), halves)


def wide_values(rng, shape, fmt, exponents, specials=0.0):
    x = rng.standard_normal(shape) * 2.0 ** rng.integers(*exponents, shape)
    x[rng.random(shape) < 0.2] = 0
    x = np.where(rng.random(shape) < specials, rng.choice([np.inf, -np.inf, np.nan], shape), x)
    return fb.quantize(x, fmt).astype(np.float32)


TORCH_NAMES = {
    "fp16": "float16",
    "bf16": "bfloat16",
    "tf32": "float32",
    "fp32": "float32",
    "e4m3fn": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "e4m3fnuz": "float8_e4m3fnuz",
    "e5m2fnuz": "float8_e5m2fnuz",
}


def simulate(torch, instruction, *operands):
    tensors = [torch.from_numpy(x).to(getattr(torch, TORCH_NAMES[fmt])) for x, fmt in operands]
    return instruction(*tensors).float().numpy()


@pytest.mark.parametrize(
    ("device", "a_type", "b_type", "partials", "kind", "architecture", "name"),
    [
        ("v100", "fp16", "fp16", "fp32", "MMA", "Volta", "m8n8k4.f32.f16.f16.f32"),
        ("v100", "fp16", "fp16", "fp16", "MMA", "Volta", "m8n8k4.f16.f16.f16.f16"),
        ("a100", "fp16", "fp16", "fp16", "MMA", "Ampere", "m16n8k16.f16.f16.f16.f16"),
        ("a100", "bf16", "bf16", "fp32", "MMA", "Ampere", "m16n8k16.f32.bf16.bf16.f32"),
        ("a100", "tf32", "tf32", "fp32", "MMA", "Ampere", "m16n8k8.f32.tf32.tf32.f32"),
        ("ada", "e4m3fn", "e5m2", "fp32", "MMA", "Ada Lovelace", "m16n8k32.f32.e4m3.e5m2.f32"),
        ("h100", "fp16", "fp16", "fp16", "WGMMA", "Hopper", "m64n8k16.f16.f16.f16"),
        ("h100", "bf16", "bf16", "fp32", "WGMMA", "Hopper", "m64n8k16.f32.bf16.bf16"),
        ("h100", "tf32", "tf32", "fp32", "WGMMA", "Hopper", "m64n8k8.f32.tf32.tf32"),
        ("h100", "e5m2", "e4m3fn", "fp32", "WGMMA", "Hopper", "m64n8k32.f32.e5m2.e4m3"),
        ("h100", "e5m2", "e5m2", "fp16", "WGMMA", "Hopper", "m64n8k32.f16.e5m2.e5m2"),
        ("b200", "e4m3fn", "e5m2", "fp32", "TCGen05MMA", "Blackwell",
         "m64n8k32.kind::f8f6f4.f32.e4m3.e5m2"),
    ],
)  # fmt: skip
def test_nvidia_equals_mma_sim_where_captures_do_not_reach(
    torch, require, device, a_type, b_type, partials, kind, architecture, name
):
    instruction = getattr(require("mmasim.nv_ptx.sim"), kind)(architecture, name)
    rng = np.random.default_rng(1)
    ranges = [(-3, 3), (-18, -8), (-16, 8)]
    if a_type in ("bf16", "tf32"):
        ranges += [(-78, -66), (58, 64), (-135, 10)]
    for low, high in ranges:
        a = wide_values(rng, (24, 96), a_type, (low, high), 0.002)
        b = wide_values(rng, (96, 24), b_type, (low, high), 0.002)
        c = wide_values(rng, (24, 24), partials, (2 * low, 2 * high), 0.02)
        ours = fb.matmul(
            a, b, c, operands=[a_type, b_type], accumulate=f"{device},partials={partials}"
        )
        assert_same_bits(
            ours, simulate(torch, instruction, (a, a_type), (b, b_type), (c, partials))
        )


@pytest.mark.parametrize(
    ("fmt", "length", "name"),
    [
        ("fp16", 8, "f32_16x16x16_f16"),
        ("bf16", 8, "f32_16x16x16_bf16"),
        ("tf32", 4, "f32_16x16x8_xf32"),
        ("e4m3fnuz", 16, "f32_16x16x32_fp8_fp8"),
        ("e5m2fnuz", 16, "f32_16x16x32_bf8_bf8"),
    ],
)
def test_mi300_equals_mma_sim(torch, require, fmt, length, name):
    instruction = require("mmasim.amd.sim").MFMA("CDNA3", name)
    rng = np.random.default_rng(2)
    for low, high in [(-3, 3), (-18, -8), (-16, 8)] + [(-78, -60), (58, 66)] * (
        fmt in ("bf16", "tf32")
    ):
        a = wide_values(rng, (100, length), fmt, (low, high), 0.005)
        b = wide_values(rng, (length, 100), fmt, (low, high), 0.005)
        c = wide_values(rng, (100, 100), "fp32", (2 * low - 20, 2 * high + 12), 0.01)
        ours = fb.matmul(a, b, c, operands=fmt, accumulate="mi300")
        theirs = simulate(torch, instruction, (a, fmt), (b, fmt), (c, "fp32"))
        assert_same_bits(ours, theirs)


def test_mi300_keeps_31_bits_below_the_leading_bit_of_the_total():
    # c + the products is a tie in float32, unless the last term survives.
    def result(first, second, last, c):
        a, b = [[first, second, last]], [[1], [2.0**-11], [2.0**-16]]
        return fb.matmul(a, b, [[c]], operands="bf16", accumulate="mi300").item()

    # The total rises above c's binade.
    assert result(2.0**-7, 2.0**-12, 2.0**-14, 2 - 2.0**-7) == 2 + 2.0**-22
    assert result(2.0**-7, 2.0**-12, 2.0**-15, 2 - 2.0**-7) == 2
    # It falls below, so that the 32nd bit under c's label counts.
    assert result(-(2.0**-9), 2.0**-14, 2.0**-16, 1) == 1 - 2.0**-9 + 2.0**-24
    assert result(-(2.0**-9), 2.0**-14, 2.0**-17, 1) == 1 - 2.0**-9


def nearest_float32(value):
    near = np.float32(value)
    around = [near, np.nextafter(near, np.float32(-np.inf)), np.nextafter(near, np.float32(np.inf))]
    return min(around, key=lambda x: (abs(Fraction(float(x)) - value), x.view(np.uint32) & 1))


def test_exact_takes_block_scales_tensor_scales_and_bias_unrounded():
    rng = np.random.default_rng(3)
    fractions = np.vectorize(lambda x: Fraction(float(x)), otypes=[object])

    def operand(shape, block, tensor_scale):
        codes = fb.encode(rng.standard_normal(shape) * 50, "e4m3fn")
        scales = rng.random(-(-np.array(shape) // block), dtype=np.float32)
        spread = np.kron(scales, np.ones(block))[: shape[0], : shape[1]]
        real = fractions(fb.decode(codes, "e4m3fn")) * fractions(spread)
        stored = fb.Quantized(codes, "e4m3fn", scales, block=block, tensor_scale=tensor_scale)
        return stored, real * Fraction(float(np.float32(tensor_scale)))

    a, real_a = operand((3, 300), (1, 128), 0.37)
    b, real_b = operand((300, 6), (100, 4), 1.9)
    sums = real_a @ real_b
    # The second bias leaves only what float32 cannot hold of each sum.
    for bias in (np.float32([1, 2, 3, 4, 5, 6]), -sums.astype(np.float32)):
        expected = np.vectorize(nearest_float32)(sums + fractions(bias))
        assert_same_bits(fb.matmul(a, b, bias=bias, accumulate="exact"), expected)


def test_exact_rounds_once():
    a, b = [[1, 2.0**-11, 2.0**-70]], [[1], [1], [2.0**-70]]
    assert fb.matmul(a, b, accumulate="exact", output="fp16") == 1 + 2.0**-10
    assert fb.matmul(a, b, [[-1]], bias=[-(2.0**-11)], accumulate="exact") == 2.0**-140


@pytest.mark.parametrize("output", ["mxfp4", "mxfp8-e4m3", "bf16,rounding=stochastic,seed=5"])
def test_exact_casts_the_whole_result_as_quantize_does(output):
    rng = np.random.default_rng(4)
    # These sums are exact in float64.
    a = fb.quantize(rng.standard_normal((2, 30, 64)), "e4m3fn")
    b = fb.quantize(rng.standard_normal((2, 64, 600)), "e4m3fn")
    ours = fb.matmul(a, b, operands="e4m3fn", accumulate="exact", output=output)
    assert_same_bits(ours, fb.quantize(a @ b, output))


def test_the_example_shows_why_hopper_promotes(python, require, tmp_path):
    require("matplotlib")
    picture = tmp_path / "growth.png"
    lines = python(ROOT / "examples" / "error_growth.py", picture).splitlines()
    column = lines[1].split().index("4096") - len(lines[1].split())
    percent = {
        tuple(words[:2]): float(words[column]) for words in map(str.split, lines[2:-1]) if words
    }
    assert 2 < percent["e4m3fn", "h100"] < 10
    assert 0.025 < percent["e4m3fn", "h100,promote=128"] < 0.1
    assert percent["e4m3fn", "exact"] <= 100 * 2.0**-24
    assert picture.read_bytes().startswith(b"\x89PNG")
