"""fb.check and assert_rounding: what a reference may do, and what the caller gets."""

import json
import math
import pickle
import signal
import subprocess
import sys
import time
from functools import partial

import pytest

import fewbits as fb


@pytest.fixture
def normal(torch):
    generator = torch.Generator().manual_seed(0)
    return lambda *shape, dtype=torch.bfloat16: torch.randn(shape, generator=generator).to(dtype)


def assert_just_healthy(actual, reference, *inputs, **options):
    fb.testing.assert_rounding(actual, reference, *inputs, **options)
    assert fb.check(actual * 1.25, reference, *inputs, **options).verdict == "fault"


def attention(q, k, v, shift=0):
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    hidden = scores.new_ones(scores.shape[-2:]).triu(1 + shift).bool()
    return scores.masked_fill(hidden, -math.inf).softmax(-1) @ v


def test_importing_fewbits_does_not_load_pytorch(python):
    python("-c", "import sys, fewbits; fewbits.check; assert 'torch' not in sys.modules")


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_terms_may_be_added_in_any_order(torch, normal, dtype):
    x, y, z = (normal(64, 64, dtype=getattr(torch, dtype)) for _ in range(3))
    assert_just_healthy(x + z + y, lambda x, y, z: x + y + z, x, y, z)
    assert fb.check(x + z, lambda x, y, z: x + y + z, x, y / 8, z).verdict == "fault"


def test_a_boundary_may_part_two_scores_that_lie_alike(torch):
    def attend(q, k, v):
        return (q @ k.T).softmax(-1) @ v

    # Each query's scores are near 20 and 19, and 1/2048 of a step to either side of a boundary.
    q = torch.tensor([[1, 1, 2**-14]] * 4).bfloat16()
    k = torch.tensor([[20, 2**-4, 1], [19, 2**-4, -1]]).bfloat16()
    v = torch.tensor([[1, -3, 2, 0], [-3, 9, -5, 1]]).bfloat16()
    assert (q @ k.T)[0].tolist() == [20.125, 19]
    assert fb.check(attend(q, k, v), attend, q, k, v, must_see=1).verdict == "rounding"


def test_a_sum_may_be_rounded_before_its_bias(normal):
    def wide(x, w, bias):
        return bias.float().addmm(x.float(), w.float())

    x, w, bias = normal(32, 64), normal(64, 48), normal(48) * 8
    assert_just_healthy(x @ w + bias, wide, x, w, bias)


def test_zero_points_may_be_stored_with_their_scales_applied(torch, normal):
    def weight(codes, zeros, scales):
        return ((codes.int() - zeros).to(scales.dtype) * scales).flatten(1)

    def product(x, *parts):
        return x @ weight(*parts).T

    generator = torch.Generator().manual_seed(0)
    codes = torch.randint(16, (48, 4, 128), generator=generator, dtype=torch.uint8)
    zeros = torch.randint(6, 10, (48, 4, 1), generator=generator, dtype=torch.uint8)
    x, scales = normal(20, 512) + 1, normal(48, 4, 1).exp() / 100
    for shift, verdict in {0: "rounding", 1: "fault"}.items():
        w = (codes * scales.float() - (zeros + shift) * scales).bfloat16().flatten(1)
        assert fb.check(w, weight, codes, zeros, scales).verdict == verdict
        assert fb.check(x @ w.T, product, x, codes, zeros, scales).verdict == verdict


def test_keywords_closures_and_modules(torch, normal):
    x, gain, layer = normal(6, 32), normal(16), torch.nn.Linear(32, 16).bfloat16()

    def reference(x, *, power):
        return (layer(x) * gain) ** power

    assert_just_healthy(reference(x, power=2), reference, x, kwargs={"power": 2})
    assert_just_healthy(layer(x), layer, x)


def test_autocast_may_round_a_float32_bias(torch, normal):
    x, layer = normal(16, 8), torch.nn.Linear(8, 64)
    with torch.autocast("cpu", torch.bfloat16):
        actual = layer(x)
    assert_just_healthy(actual, lambda x: layer(x.float()), x)
    assert_just_healthy(layer(x.float()).bfloat16(), lambda x: layer(x.float()), x)


def test_an_operation_that_writes_and_returns_keeps_its_result(torch, normal):
    x, norm = normal(12, 6), torch.nn.BatchNorm1d(6).bfloat16()
    actual = torch.nn.functional.batch_norm(x.float(), None, None, training=True).bfloat16()
    assert_just_healthy(actual, norm, x)
    assert not norm.running_mean.any()


def test_each_output_has_a_verdict(normal):
    x = normal(8, 40)

    def reference(x):
        return {"soft": x.softmax(-1), "rest": (x.sum(0), x.argmax(-1))}

    actual = reference(x)
    fb.testing.assert_rounding(actual, reference, x)
    actual["rest"] = (2 * x.sum(0), x.argmax(-1))
    stages = fb.check(actual, reference, x).to_dict()["stages"]
    assert [each["verdict"] for each in stages if each["checked"]] == [
        "rounding",
        "fault",
        "rounding",
    ]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_branch_on_values_takes_the_path_of_these_inputs(normal, sign):
    def reference(x):
        return x[x > 0.5 * sign].exp() if x.mean() > 0 else x.tanh()

    x = normal(200) + sign
    assert_just_healthy(reference(x), reference, x)


def test_a_backward_pass(torch, normal):
    def gradient(q, k, v, upstream):
        q = q.detach().requires_grad_()
        return torch.autograd.grad(attention(q, k, v), q, upstream)[0]

    inputs = normal(4, 2, 24, 16).unbind()
    assert_just_healthy(gradient(*(x.float() for x in inputs)).bfloat16(), gradient, *inputs)


@pytest.mark.parametrize("sharpness", [1, 3])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_fused_attention_is_healthy_backward(torch, normal, dtype, sharpness):
    def gradients(forward):
        def run(q, k, v, upstream):
            inputs = [x.detach().requires_grad_() for x in (q, k, v)]
            return torch.autograd.grad(forward(*inputs), inputs, upstream)

        return run

    q, k, v, upstream = normal(4, 1, 2, 48, 64, dtype=getattr(torch, dtype))
    inputs = q * sharpness, k * sharpness, v, upstream
    fused = gradients(partial(torch.nn.functional.scaled_dot_product_attention, is_causal=True))
    fb.testing.assert_rounding(fused(*inputs), gradients(attention), *inputs)


def test_usual_forms_that_lose_a_few_digits_of_float32(torch, normal):
    x = 2 * normal(16, 300, dtype=torch.float32)
    assert_just_healthy(2 * (2 * x).sigmoid() - 1, torch.tanh, x)
    assert_just_healthy(x.where(x > 0, x.exp() - 1), torch.nn.functional.elu, x)
    x, log2e = x + 60, math.log2(math.e)
    powers = (x * log2e - x.amax(-1, True) * log2e).exp2()
    for actual in ((x - x.logsumexp(-1, True)).exp(), powers / powers.sum(-1, True)):
        assert_just_healthy(actual, lambda x: x.softmax(-1), x)
    x = torch.full((4, 1024), 3.3).bfloat16()
    norm = partial(torch.layer_norm, normalized_shape=[1024])
    assert fb.check(norm(x), norm, x).verdict != "fault"


def test_a_near_tie_may_go_either_way_but_gives_no_nan(torch, normal):
    def route(x, table):
        return table[(x * 1.1).argmax(-1)]

    x, table = normal(20, 8), normal(8, 16)
    x[3, :2] = 9
    actual = route(x, table)
    actual[3] = table[1]
    assert "near tie may go either way: 16 elements" in fb.check(actual, route, x, table).sentence
    actual[3] = math.nan
    assert fb.check(actual, route, x, table).verdict == "fault"


def test_nothing_but_nan_proves_nothing(torch):
    x = torch.full((4, 8), math.nan)
    assert fb.check(x, torch.exp, x).verdict == "undecided"


def test_integers_wrap_around(torch):
    def step(x):
        return (x * 1664525 + 1013904223) % 97

    for dtype in (torch.int32, torch.int64):
        x = torch.arange(9000, 9100, dtype=dtype)
        fb.testing.assert_rounding(step(x), step, x)


def test_a_step_of_an_optimiser_leaves_no_trace(torch, normal):
    def optimiser(**options):
        weight = torch.nn.Parameter(torch.linspace(-1, 1, 99))
        weight.grad = torch.linspace(3, 4, 99).sin()
        return weight, torch.optim.AdamW([weight], **options)

    (actual, fused), (weight, plain) = optimiser(fused=True), optimiser()
    fused.step()
    assert_just_healthy(actual.detach(), lambda: plain.step() or weight)
    assert not plain.state
    assert torch.equal(weight, torch.linspace(-1, 1, 99))


def test_an_input_that_numpy_shares_may_be_changed_in_place(normal):
    x = normal(9).float().numpy()
    before = x.copy()
    fb.testing.assert_rounding(2 * x, lambda x: x.__imul__(2), x)
    assert (x == before).all()


def test_packed_integers_and_fp8(torch, normal):
    def reference(x, packed, scale):
        w = torch.stack([packed & 15, packed >> 4], -1).flatten(1).bfloat16() - 8
        return x.bfloat16() @ (w * scale)

    packed = (normal(64, 12).float() * 500).long().to(torch.uint8)
    inputs = normal(5, 64, dtype=torch.float8_e4m3fn), packed, normal(24)
    assert_just_healthy(reference(*inputs), reference, *inputs)


def test_operands_are_a_permission(torch, normal):
    x, w = normal(16, 64), normal(64, 16)
    fp8 = torch.matmul(*(each.to(torch.float8_e4m3fn).bfloat16() for each in (x, w)))
    assert fb.check(fp8, torch.matmul, x, w).first_fault.cause == "rounding-mode"
    for actual in (fp8, x @ w):
        assert_just_healthy(actual, torch.matmul, x, w, operands="e4m3fn")


def test_inputs_and_random_state_are_left_alone(torch, normal):
    cache = normal(8, 16)

    def reference(x):
        cache[2:4] += x.mul_(3)
        return cache * 2

    x = normal(2, 16)
    before = x.clone(), cache.clone(), torch.get_rng_state()
    actual = 2 * torch.cat([cache[:2], cache[2:4] + 3 * x, cache[4:]])
    assert_just_healthy(actual, reference, x)
    assert all(map(torch.equal, before, (x, cache, torch.get_rng_state())))


def test_outputs_without_noise_are_decided_exactly(torch, normal):
    x = normal(4, 8)
    fb.testing.assert_rounding(x[:0], torch.exp, x[:0])
    fb.testing.assert_rounding(0 * x, lambda x: x - x, x)
    assert fb.check(x.argmax(-1) + 1, lambda x: x.argmax(-1), x).verdict == "fault"
    assert_just_healthy(x[0, 0].exp(), torch.exp, x[0, 0])
    x[1, 3] = math.nan
    fb.testing.assert_rounding(x.argmin(-1), lambda x: x.argmin(-1), x)


def test_an_operation_without_a_rule_calls_back_and_cannot_be_saved(torch, normal, tmp_path):
    x = normal(8, 30)
    assert_just_healthy(torch.atan(x), torch.atan, x)
    with pytest.raises(ValueError, match="atan"):
        fb.check(torch.atan(x), torch.atan, x).save(tmp_path / "case")


@pytest.mark.parametrize("name", ["cross_entropy", "logsumexp", "softplus", "hardswish"])
def test_common_layers_are_taken_apart(torch, normal, tmp_path, name):
    x, labels = normal(12, 50), torch.arange(12)
    reference = {
        "cross_entropy": lambda x: torch.nn.functional.cross_entropy(x, labels, reduction="none"),
        "logsumexp": lambda x: x.logsumexp(-1),
    }.get(name) or getattr(torch.nn.functional, name)
    fb.check(reference(x), reference, x).save(tmp_path / "case")
    assert fb.diagnose(tmp_path / "case").verdict == "rounding"


def test_a_failure_names_the_line_and_can_be_reproduced(normal, command, tmp_path):
    q, k, v = normal(3, 2, 20, 16).unbind()
    with pytest.raises(AssertionError, match=r"^test_check\.py:\d+: .*one key too many") as failure:
        fb.testing.assert_rounding(attention(q, k, v, shift=1), attention, q, k, v)
    result = failure.value.diagnosis
    assert result.first_fault.cause == "mask"
    assert "one key too many" in result.to_html()
    assert pickle.loads(pickle.dumps(result)).to_dict() == result.to_dict()
    result.save(tmp_path / "case")
    again = command("diagnose", tmp_path / "case", "--json", "-")
    assert again.returncode == 1
    assert json.loads(again.stdout)["first_fault"] == result.to_dict()["first_fault"]


def test_pytest_shows_no_frame_of_ours(torch, tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import torch, fewbits as fb\n"
        "def test_it():\n"
        "    x = torch.linspace(0, 1, 50)\n"
        "    fb.testing.assert_rounding(2 * x.exp(), torch.exp, x)\n"
    )
    shown = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True
    ).stdout
    assert "multiplied by 2" in shown
    assert "fewbits/" not in shown


def test_mistakes_get_a_clear_error(torch, normal):
    x = normal(4, 8)
    with pytest.raises(ValueError, match=r"\[8, 4\].*\[4, 8\]"):
        fb.check(x.T, torch.exp, x)
    with pytest.raises(ValueError, match="the reference is random"):
        fb.check(x, torch.nn.Dropout(), x)
    with pytest.raises(TypeError, match="must be a function"):
        fb.check(x, x)
    with pytest.raises(ValueError, match=r"the reference raised .*cannot be multiplied"):
        fb.check(x, torch.mm, x, x)

    def endless(x):
        while True:
            x = x + 1

    with pytest.raises(ValueError, match="16384"):
        fb.check(x, endless, x)


def test_one_wrong_element_is_seen_in_a_result_that_is_only_sampled(normal):
    q, k, v = normal(3, 4, 700, 32).unbind()
    actual = attention(q.float(), k.float(), v.float()).bfloat16()
    fb.testing.assert_rounding(actual, attention, q, k, v)
    actual[2, 611, 7] += 0.02
    fault = fb.check(actual, attention, q, k, v).first_fault
    assert fault.cause == "region"
    assert "head 2" in fault.detail
    assert "611" in fault.detail


LONG_CHECK = """
import signal, torch, fewbits as fb
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits SIG_IGN.
x = torch.ones(4096, 4096).bfloat16()
def reference(y):
    for _ in range(200):
        y = (y @ x).tanh()
    print("recorded", flush=True)
    return y
fb.check(x, reference, x)
"""


def test_ctrl_c_stops_a_long_check(torch):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", LONG_CHECK], **pipes) as child:
        try:
            assert child.stdout.readline() == "recorded\n"
            time.sleep(1)
            child.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in child.communicate(timeout=60)[1]
        finally:
            child.kill()
