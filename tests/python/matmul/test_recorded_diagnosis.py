"""The diagnosis on what real GPUs computed, and its search for the split that they used."""

from collections import Counter

import gpu_products
import numpy as np
import pytest

import fewbits as fb


def diagnosed(a, b, actual, bias=None, **stage):
    tensors = {"a": a, "b": b} | ({} if bias is None else {"bias": bias})
    stage |= {"name": "y", "op": "matmul", "inputs": list(tensors), "actual": actual}
    return fb.diagnose({"version": 1, "tensors": tensors, "stage": [stage]}).to_dict()


def diagnose_recording(recording):
    """It is told the device and the promotion, and nothing of the splits."""
    stage = {"accumulate": recording.device, "output": recording["out_format"]}
    if "c" in recording.arrays:
        operands = [recording[f"{x}_format"] + ",overflow=ieee" for x in "ab"]
        a, b, c = recording.operand("a"), recording.operand("b"), recording["c"].view(np.float32)
        return diagnosed(a, b, recording.result, c, operands=operands, **stage)
    *scales, scale_result = recording["scales"]
    a, b = (
        fb.Quantized(recording[x], recording[f"{x}_format"], scale)
        for x, scale in zip("ab", scales, strict=True)
    )
    actual = recording.result
    if recording["out"].itemsize == 1:
        unit = np.float32(1) / scale_result
        actual, stage["output"] = actual * unit, f"{stage['output']}@{float(unit)!r}"
    return diagnosed(a, b, actual, **stage)


def test_no_hardware_recording_is_a_fault(data_dir):
    verdicts = Counter()
    for recording in gpu_products.recordings(data_dir / "gpu-products"):
        if recording["provenance"] == "model":
            continue
        result = diagnose_recording(recording)
        assert result["verdict"] != "fault", recording["file"]
        verdicts[result["verdict"]] += 1
        # An FP8 output's multiplier cannot be declared exactly, since a cast divides.
        if "c" not in recording.arrays and recording["out"].itemsize > 1:
            assert result["stages"][0]["matching_devices"], recording["file"]
    assert verdicts["rounding"] > 50 * verdicts["undecided"]


H100_SPLIT = "h100,promote=128,split_k=4,tile=128"


@pytest.mark.parametrize(
    ("operands", "output", "declared", "used"),
    [
        ("e4m3fn@auto", "fp32", "h100,promote=128", H100_SPLIT),
        ("e4m3fn@auto-row", "fp32", "h100,promote=128", H100_SPLIT),
        ("e5m2", "bf16", "ada", "ada,split_k=7,tile=64,cut=interleaved,reduce=folded"),
        ("fp16", "fp32", "a100", "a100,split_k=3"),
        ("bf16", "fp32", "fp32", "rdna3"),
        ("mxfp8-e4m3", "fp32", "fp32", "b200"),
        ("nvfp4,block=16x16", "fp32", "b200", "b200,split_k=2"),
    ],
)
@pytest.mark.parametrize("as_codes", [False, True])
def test_the_order_that_a_kernel_used_is_named(operands, output, declared, used, as_codes):
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((2, 20, 1920)), rng.standard_normal((1920, 40))
    # Pieces of one size would add up exactly, in any order.
    sizes = 2.0 ** -(np.arange(1920) // 128 % 5 * 2)
    a, b = a * sizes, b * sizes[:, None]
    if as_codes:
        a, b = fb.block_quantize(a, operands), fb.block_quantize(b, operands, axis=0)
    actual = fb.matmul(a, b, operands=operands, accumulate=used, output=output)
    result = diagnosed(a, b, actual, operands=operands, accumulate=declared, output=output)
    assert result["verdict"] == "rounding"
    assert used in result["stages"][0]["matching_devices"]


def test_scales_whose_product_underflows_are_no_fault():
    a = np.random.default_rng(3).integers(1, 8, (16, 32)) * 2.0**-65
    stage = {"operands": "e5m2@2^-75", "accumulate": "ada", "output": "fp32"}
    assert diagnosed(a, a.T, np.zeros((16, 16), np.float32), **stage)["verdict"] == "rounding"


def test_a_split_that_is_lost_is_a_fault():
    rng = np.random.default_rng(1)
    a, b = rng.standard_normal((16, 2048)), rng.standard_normal((2048, 32))
    actual = fb.matmul(a[:, :1536], b[:1536], operands="e4m3fn", accumulate=H100_SPLIT)
    result = diagnosed(
        a, b, actual, operands="e4m3fn", accumulate="h100,promote=128", output="fp32"
    )
    assert result["verdict"] == "fault"


@pytest.mark.parametrize("data", ["normal", "positive", "integers", "spread"])
@pytest.mark.parametrize(
    ("device", "operands"),
    [("rdna3", "fp16"), ("rdna3", "bf16"), ("b200", "mxfp8-e4m3"), ("b200", "nvfp4")],
)
def test_the_noise_covers_any_order_and_no_more(device, operands, data):
    rng = np.random.default_rng(2)
    draw = {
        "normal": rng.standard_normal,
        "positive": rng.random,
        "integers": lambda shape: rng.integers(-8, 9, shape).astype(float),
        "spread": lambda shape: rng.standard_normal(shape) * 2.0 ** rng.integers(-16, 6, shape),
    }[data]
    for k in (32, 256, 4096):
        a, b = draw((24, k)), draw((k, 32))
        order = (32 * rng.permutation(k // 32)[:, None] + np.arange(32)[::-1]).ravel()
        actual = fb.matmul(a[:, order], b[order], operands=operands, accumulate=device)
        stage = {"operands": operands, "accumulate": device, "output": "fp32"}
        a, b = fb.block_quantize(a, operands), fb.block_quantize(b, operands, axis=0)
        assert diagnosed(a, b, actual, **stage)["verdict"] == "rounding", k
        assert diagnosed(a, b, actual * np.float32(1.001), **stage)["verdict"] == "fault", k
