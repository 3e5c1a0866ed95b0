"""Each cause is planted in a simulated device, and must be found, located and named."""

import os
import re

import numpy as np
import pytest
from simulated_device import (
    FORMATS,
    Device,
    Type,
    as_float32,
    draw_layer,
    draw_product,
    layer_case,
    make_case,
    product_case,
    rounded,
)

import fewbits as fb

SEED = int(os.environ.get("FEWBITS_DIAGNOSIS_SEED", "0"))

IPU = Device(Type("f143", 0.25), "fp16/16", Type("fp16"), split=2)
FP8 = Device(Type("e4m3fn"), "fp32", Type("bf16"), order="shuffled")
HALF = Device(Type("fp16"), "fp32", Type("fp16"), tensor_core="a100")
BRAIN = Device(Type("bf16"), "fp32", Type("bf16"), bias_at="rounded")
HOPPER = Device(Type("e4m3fn", "auto"), "h100,promote=128", Type("bf16"))
DEVICES = [IPU, FP8, HALF, BRAIN, HOPPER]
every_device = pytest.mark.parametrize(
    "device", DEVICES, ids=["ipu", "fp8", "half", "brain", "hopper"]
)


class Product:
    """A product whose steps a test puts together wrongly."""

    def __init__(self, device, rows=24, k=200, columns=56, **data):
        self.device = device
        self.rng = np.random.default_rng([SEED, rows, k, columns])
        self.a, self.b, self.bias = draw_product(self.rng, rows, k, columns, **data)

    def operands(self):
        return self.device.cast_operands(self.a, self.b, self.rng)

    def sum(self, a=None, b=None):
        cast = self.operands()
        with np.errstate(all="ignore"):
            return self.device.sum(
                cast[0] if a is None else a, cast[1] if b is None else b, self.rng
            )

    def finish(self, total=None):
        with np.errstate(all="ignore"):
            return self.device.finish(self.sum() if total is None else total, self.bias, self.rng)

    def run_on(self, **changes):
        return self.device.but(**changes).matmul(self.a, self.b, self.bias, self.rng)

    def expect(self, actual, cause, detail=""):
        return expect(
            product_case(self.device, self.a, self.b, self.bias, actual), "y", cause, detail
        )


def expect(case, stage, cause, detail=""):
    result = fb.diagnose(case).to_dict()
    assert result["verdict"] == "fault", result["sentence"]
    fault = result["first_fault"]
    assert (fault["stage"], fault["cause"]) == (stage, cause), result["sentence"]
    assert re.search(detail, fault["detail"]), result["sentence"]
    assert result["sentence"].startswith(f"{stage}: {fault['detail']}")
    return result


@every_device
@pytest.mark.parametrize("factor", [0.25, 1.03, -1, 448, 0.0883883])
def test_tensor_scale(device, factor):
    p = Product(device, columns=int(40 + abs(factor)) % 97)
    result = p.expect(p.finish(p.sum() * factor), "scale")
    found = re.search(r"multiplied by (\S+)", result["first_fault"]["detail"])
    assert float(found[1]) == pytest.approx(factor, rel=1e-3)


@every_device
def test_row_column_and_block_scales(device):
    p = Product(device, rows=30, k=300)
    rows = np.ones((30, 1))
    rows[[4, 5, 17]] = 2
    p.expect(p.finish(p.sum() * rows), "scale", r"3 of 30 rows \(4-5, 17\) are multiplied by 2$")
    p.expect(p.finish(p.sum() * p.rng.uniform(0.5, 2, (30, 1))), "scale", "rows .*factors from")
    p.expect(p.finish(p.sum() * p.rng.uniform(0.5, 2, 56)), "scale", "columns .*factors from")
    a, _ = p.operands()
    one = np.where((np.arange(300) // 32) == 3, 0.5, 1)
    p.expect(p.finish(p.sum(a * one)), "scale", "k = 96-127 of 300 are multiplied by 0.5$")
    each = np.array([1.3, 0.7, 2.2])[np.arange(300) // 128]
    p.expect(p.finish(p.sum(a * each)), "scale", "blocks of 128 .* from 0.(7|699).* to 2.(2|199)")


def test_fn_read_as_fnuz():
    p = Product(FP8)
    a, b = p.operands()
    p.expect(p.finish(p.sum(a / 2, b / 2)), "scale", "0.25.*fn codes were read as fnuz")
    p.expect(p.finish(p.sum(a * 2, b)), "scale", "by 2 .*fnuz")
    # The code of -0 is fnuz's NaN.
    misread = np.where((a == 0) & np.signbit(a), np.nan, a / 2)
    p.a[2, 5], misread[2, 5] = -1e-5, np.nan
    result = p.expect(p.finish(p.sum(misread)), "scale", "codes of a are read as fnuz")
    assert result["stages"][0]["nan_count"] >= 56


@every_device
@pytest.mark.parametrize(
    ("rows", "k", "missing"), [(24, 1032, 8), (1, 333, 1), (9, 250, 37), (80, 64, 32)]
)
def test_k_tail(device, rows, k, missing):
    p = Product(device, rows, k)
    a, b = p.operands()
    count = f"{missing} " if missing > 1 else ""
    p.expect(
        p.finish(p.sum(a[:, :-missing], b[:-missing])), "k-tail", f"last {count}of {k} products"
    )


@every_device
def test_missing_bias(device):
    p = Product(device, data="heavy-tailed")
    p.bias = as_float32(p.bias / 20)
    p.expect(device.finish(p.sum()), "missing-bias", "bias is not added")


@every_device
@pytest.mark.parametrize("columns", [48, 70])
def test_transposed(device, columns):
    p = Product(device, k=48, columns=columns)
    a, b = p.operands()
    p.expect(p.finish(p.sum(a, b.reshape(columns, 48).T)), "transposed", "^b is read")
    p.expect(p.finish(p.sum(a.T.reshape(a.shape), b)), "transposed", "^a is read")


@pytest.mark.parametrize("k", [96, 700])
@pytest.mark.parametrize(
    ("device", "used"),
    [(IPU, "bf16/16"), (FP8, "bf16/32"), (HALF, "fp16/16"), (HALF, "fp16/1"), (BRAIN, "bf16/16")],
)
def test_accumulator(device, used, k):
    p = Product(device, k=k)
    p.expect(p.run_on(accumulate=used, tensor_core=None, split=3), "accumulator", f": .*{used[:4]}")


def test_hoppers_fp8_accumulator_is_less_than_fp32():
    p = Product(Device(Type("e4m3fn"), "fp32", Type("fp32")), k=512)
    p.expect(p.run_on(accumulate="h100"), "accumulator", "h100")


@pytest.mark.parametrize("device", [IPU, FP8, HALF], ids=["ipu", "fp8", "half"])
@pytest.mark.parametrize(
    ("mode", "verb"),
    [("toward-zero", "truncated"), ("up", "rounded up"), ("stochastic", "stochastically")],
)
def test_rounding_mode(device, mode, verb):
    p = Product(device, k=40)
    operands = Type(device.operands.name, device.operands.scale, mode)
    p.expect(p.run_on(operands=operands), "rounding-mode", f"a and b are .*{verb}")
    if device is not IPU:
        p.expect(
            p.run_on(output=Type(device.output.name, mode=mode)),
            "rounding-mode",
            f"result is .*{verb}",
        )


def test_tf32_in_place_of_fp32():
    p = Product(Device(Type("fp32"), "fp32", Type("fp32")))
    p.expect(
        p.run_on(operands=Type("tf32", mode="toward-zero")), "rounding-mode", "truncated to tf32"
    )


@pytest.mark.parametrize(
    ("device", "size"), [(IPU, 0.3), (FP8, 1), (HALF, 1e-4)], ids=["ipu", "fp8", "half"]
)
@pytest.mark.parametrize("when", ["before", "after"])
def test_flush_to_zero(device, size, when):
    p = Product(device, size=size)
    normal = 2.0 ** FORMATS[device.operands.name][1] * device.operands.scale
    a, b = p.operands()
    a, b = (
        np.where(abs(given if when == "before" else cast) < normal, 0, cast)
        for given, cast in [(p.a, a), (p.b, b)]
    )
    p.expect(p.finish(p.sum(a, b)), "flush-to-zero", when if device is not HALF else "")


def test_flushed_results():
    p = Product(HALF, size=1e-3)
    healthy = p.finish()
    p.expect(np.where(abs(healthy) < 2.0**-14, 0, healthy), "flush-to-zero", "of the result")


def test_overflow_of_operands():
    p = Product(FP8)
    p.a[3, 7], p.a[20, 100] = 300, -1000
    a, _ = p.operands()
    p.expect(p.finish(p.sum(np.clip(a, -240, 240))), "overflow", "of a saturate at 240")
    p.expect(
        p.finish(p.sum(np.where(abs(p.a) > 464, np.nan, a))),
        "overflow",
        "NaN instead of saturating",
    )
    p = Product(HALF, data="heavy-tailed")
    p.expect(p.finish(p.sum(np.clip(p.operands()[0], -6, 6))), "overflow", "of a saturate at 6$")


def test_overflow_of_sums():
    p = Product(Device(Type("fp16"), "fp32", Type("fp32")), size=3e4)
    p.expect(p.run_on(accumulate="fp16/16"), "overflow", "partial sums exceed the range of fp16")
    p.expect(np.clip(p.finish(), -65504, 65504), "overflow", "result saturates at 65504")
    a, b = p.operands()
    total = 0
    for k in range(0, 200, 8):
        total = np.clip(total + a[:, k : k + 8] @ b[k : k + 8], -4e4, 4e4)
    p.expect(p.finish(total), "overflow", r"partial sums saturate at about 4e\+04")


@every_device
def test_region(device):
    p = Product(device, rows=40, columns=72)
    for where, value, detail in [
        (np.s_[-1, -8:], 0, "zeros"),
        (np.s_[16:32, 32:48], p.rng.normal(size=(16, 16)), "16-31.*32-47"),
        (np.s_[:, 64:], np.nan, "NaNs in the last 8 columns"),
        (np.s_[32:], 0, "zeros in the last 8 rows"),
        (np.s_[7, 9], 9, r"\b7\b.*\b9\b"),
        (p.rng.random((40, 72)) < 0.02, 5.0, "scattered"),
    ]:
        actual = p.finish()
        actual[where] = value
        p.expect(rounded(actual, device.output.name), "region", detail)


@every_device
def test_faults_outside_the_list(device):
    p = Product(device)
    a, b = p.operands()
    p.expect(p.finish(p.sum() + np.roll(p.bias, 1) - p.bias), "unknown", "same in every row")
    p.expect(device.finish(p.sum(), p.bias + 0.05), "offset", "constant offset of 0.0(5|49)")
    p.expect(p.finish(p.sum(np.roll(a, 1, axis=1), b)), "unknown")
    p.expect(p.finish(p.sum() + p.rng.normal(0, 0.2, (24, 56))), "unknown", "times the expected")


@pytest.mark.parametrize("device", [IPU, HALF, BRAIN], ids=["ipu", "half", "brain"])
@pytest.mark.parametrize(
    ("declared", "used", "detail"),
    [
        ("gelu", "gelu-tanh", "gelu-tanh instead"),
        ("gelu-tanh", "gelu", "erf"),
        ("gelu-tanh", "poplar", "Poplar"),
        ("silu", "gelu-quick", "gelu-quick instead"),
    ],
)
def test_activation_variant(device, declared, used, detail):
    rng = np.random.default_rng(SEED)
    faults = {"act": lambda x: device.activate(x, used)}
    case = layer_case(device, draw_layer(rng, 16, 32, 90), declared, "all", rng, faults=faults)
    result = expect(case, "act", "activation-variant", detail)
    assert [stage["verdict"] for stage in result["stages"]] == ["rounding", "fault", "rounding"]


@every_device
@pytest.mark.parametrize("gated", [False, True])
@pytest.mark.parametrize("stage", ["up", "down"])
def test_causes_are_located_from_the_last_checkpoint_alone(device, gated, stage):
    rng = np.random.default_rng(SEED)
    tensors = draw_layer(rng, 20, 72, 136)

    def wrong(factor=1.0, keep=None, with_bias=True):
        def product(a, b, bias):
            a, b = device.cast_operands(a, b, rng)
            total = factor * device.sum(a[:, :keep], b[:keep], rng)
            return device.finish(total, bias if with_bias else None, rng)

        return layer_case(device, tensors, "gelu", (), rng, gated=gated, faults={stage: product})

    expect(wrong(keep=-5), stage, "k-tail", "last 5 of")
    expect(wrong(with_bias=False), stage, "missing-bias")
    expect(wrong(factor=0.5), stage, "scale", "by 0.5")


def test_a_fault_without_a_checkpoint_asks_for_one():
    rng = np.random.default_rng(SEED)
    faults = {"up": lambda a, b, bias: np.roll(HALF.matmul(a, b, bias), 1, axis=1)}
    case = layer_case(HALF, draw_layer(rng, 20, 40, 64), "gelu", (), rng, faults=faults)
    assert expect(case, "down", "unknown")["dump_next"] == "act"


def test_a_fault_of_a_single_row_among_many_is_named():
    p = Product(FP8, rows=700, k=40, columns=130)
    p.a[555, 3] = 400
    p.expect(p.finish(p.sum(np.clip(p.operands()[0], -240, 240))), "overflow", "240")


@every_device
def test_causes_are_named_in_a_product_too_wide_to_try_whole(device):
    p = Product(device, rows=90, k=120, columns=300)
    a, b = p.operands()
    factors = np.ones(300)
    factors[[7, 298]] = 3
    p.expect(p.finish(p.sum() * factors), "scale", r"2 of 300 columns \(7, 298\) .* by (3|2.99)")
    p.expect(p.finish(p.sum(a[:, :-3], b[:-3])), "k-tail", "last 3 of 120")
    p.expect(device.finish(p.sum()), "missing-bias")
    p.expect(p.finish(p.sum(b=b.reshape(300, 120).T)), "transposed")


def test_ties_are_reported():
    p = Product(HALF)
    # The last product is 1 x the bias, so either of them may be what is missing.
    p.bias = rounded(p.bias, "fp16")
    p.a[:, -1], p.b[-1] = 1, p.bias
    result = fb.diagnose(product_case(HALF, p.a, p.b, p.bias, HALF.finish(p.sum()))).to_dict()
    fault = result["first_fault"]
    assert {fault["cause"], *(tie["cause"] for tie in fault["ties"])} >= {"k-tail", "missing-bias"}


@pytest.mark.parametrize("size", [1e-5, 1e-3, 448, 3000])
def test_factors_of_any_size_are_fitted_and_excuse_nothing(size):
    p = Product(BRAIN.but(bias_at="end"), rows=32)
    p.bias = None
    factors = size * p.rng.uniform(0.7, 1.3, 56)
    detail = p.expect(p.finish(p.sum() * factors), "scale", "columns")["first_fault"]["detail"]
    found = re.search(r"from (\S+) to (\S+)", detail).groups()
    assert np.float64(found) == pytest.approx([factors.min(), factors.max()], rel=0.01)
    p.expect(p.finish(size * (p.sum() + p.rng.normal(0, 0.2, (32, 56)))), "unknown")


def test_rows_of_padding_make_no_region():
    p = Product(HALF, rows=32)
    p.a[20:] = 0
    a, b = p.operands()
    p.expect(p.finish(p.sum(np.roll(a, 1, axis=1), b)), "unknown")
    p.expect(p.run_on(accumulate="bf16/24", tensor_core=None), "accumulator", "is a bf16 value")


def test_a_truncating_sum_is_no_scale_error():
    p = Product(Device(Type("fp16"), "fp16/16", Type("fp16")), rows=32, k=512, columns=128)
    p.expect(p.run_on(accumulate="fp16/12,rounding=toward-zero"), "accumulator")


def test_a_small_offset_is_no_accumulator():
    p = Product(HALF, k=512)
    p.expect(p.finish(p.sum() + 0.003), "offset", "constant offset of 0.003")


def test_scales_of_operands_that_come_as_codes():
    rng = np.random.default_rng(SEED)
    a, b = (rounded(rng.normal(0, 50, shape), "e4m3fn") for shape in [(12, 384), (384, 256)])
    a[9:] = 0
    a_scales, b_scales = (as_float32(rng.uniform(1, 4, s) / 1000) for s in [(12, 3), (3, 2)])
    given = {
        "a": fb.Quantized(fb.encode(a, "e4m3fn"), "e4m3fn", a_scales, block=(1, 128)),
        "b": fb.Quantized(fb.encode(b, "e4m3fn"), "e4m3fn", b_scales, block=(128, 128)),
    }

    def case(left=a_scales, right=b_scales, codes=b):
        y = (a * left.repeat(128, 1)) @ (codes * right.repeat(128, 0).repeat(128, 1))
        stage = {"name": "y", "op": "matmul", "inputs": ["a", "b"], "output": "fp16"}
        return make_case(given, stage | {"actual": rounded(y, "fp16")})

    assert fb.diagnose(case()).verdict == "rounding"
    one_wrong = b_scales * [[1, 1], [1, 1], [1, 2]]
    expect(
        case(right=one_wrong), "y", "scale", "1 of the 6 .* by 2, first at column 128 and k = 256"
    )
    expect(case(right=b_scales.reshape(2, 3).T), "y", "scale", "4 of the 6 block scales of b")
    expect(case(left=np.roll(a_scales, 1, axis=0)), "y", "scale", "block scales of a")
    expect(case(left=a_scales**0), "y", "scale", "scales of a are not applied")
    both = (rounded(scales, "bf16") for scales in (a_scales, b_scales))
    expect(case(*both), "y", "scale", "both operands are rounded to bf16")
    expect(case(codes=b.reshape(256, 384).T), "y", "transposed", "^b is read")


@pytest.mark.parametrize("stage", ["up", "down"])
def test_a_narrow_sum_shows_through_the_noise_of_crossings(stage):
    rng = np.random.default_rng(SEED)
    faults = {stage: IPU.but(accumulate="bf16/16").matmul}
    case = layer_case(IPU, draw_layer(rng, 4, 192, 256), "gelu", (), rng, faults=faults)
    expect(case, stage, "accumulator", "has less precision .*bf16")


def test_two_rows_are_enough_for_a_fault_that_changes_many_codes():
    rng = np.random.default_rng(SEED)
    faults = {"act": lambda x: IPU.activate(x, "gelu-quick")}
    case = layer_case(IPU, draw_layer(rng, 2, 192, 512), "gelu", (), rng, faults=faults)
    expect(case, "act", "activation-variant", "gelu-quick")


def test_a_finite_result_of_nan_weights_is_a_fault():
    p = Product(HALF.but(output=Type("fp32")))
    actual = p.finish()
    p.b[3] = np.nan
    p.expect(actual, "non-finite", "the inputs give NaN in every element")
