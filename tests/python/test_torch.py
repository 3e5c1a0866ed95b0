import pickle

import ml_dtypes
import numpy as np
import pytest

import fewbits as fb


@pytest.fixture
def fbt(torch, require):
    torch.manual_seed(0)
    return require("fewbits.torch")


def to_fp8(torch, x):
    return x.detach().to(torch.float8_e4m3fn).float()


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16", "float8_e5m2"])
def test_tensors_of_every_float_type_and_layout_go_in(torch, dtype):
    x = torch.randn(7, 5, generator=torch.Generator().manual_seed(1)).to(getattr(torch, dtype)).T
    expected = x.double().numpy().astype(ml_dtypes.float8_e4m3fn)
    np.testing.assert_array_equal(fb.encode(x, "e4m3fn"), expected.view(np.uint8))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_tensor_is_not_copied(torch, dtype):
    x = torch.tensor([[1.3, 2.6], [5.2, 0.4]], dtype=getattr(torch, dtype)).T
    assert fb.quantize(x, "e2m1", out=x) is x
    assert x.tolist() == [[1.5, 6], [3, 0.5]]


def test_a_tensor_elsewhere_is_refused(torch):
    with pytest.raises(ValueError, match="is on meta"):
        fb.gelu(torch.ones(2, device="meta"))


@pytest.mark.parametrize("order", ["torch, fewbits", "fewbits, torch"])
def test_both_thread_pools_work_in_either_import_order(torch, python, order):
    script = f"""import {order}
x = torch.full((1 << 21,), 2.6)
print(fewbits.quantize(x * 2, "e2m1").max())
print((x.view(2048, -1) @ torch.zeros(1024, 64)).sum().item())
"""
    assert python("-c", script).split() == ["6.0", "0.0"]


def test_the_package_does_not_import_torch(python):
    assert python("-c", "import sys, fewbits; print('torch' in sys.modules)").strip() == "False"


def test_quantize_passes_the_gradient_straight_through(torch, fbt):
    x, grad = torch.randn(4, 9, requires_grad=True), torch.randn(4, 9)
    y = fbt.quantize(x, "e4m3fn")
    assert torch.equal(y, to_fp8(torch, x))
    assert torch.equal(torch.autograd.grad(y, x, grad)[0], grad)
    cast = torch.autograd.grad(fbt.quantize(x, "e4m3fn", grad_fmt="e5m2"), x, grad)[0]
    assert torch.equal(cast, grad.to(torch.float8_e5m2).float())
    assert fbt.quantize(x.bfloat16(), "e4m3fn").dtype == torch.bfloat16


@pytest.mark.parametrize(("a_shape", "b_shape"), [((2, 3, 8), (8, 5)), ((8,), (2, 8, 5))])
def test_matmul_has_the_gradients_of_the_cast_operands(torch, fbt, a_shape, b_shape):
    ours = [torch.randn(shape, requires_grad=True) for shape in (a_shape, b_shape, (5,))]
    theirs = [to_fp8(torch, ours[0]), to_fp8(torch, ours[1]), ours[2].detach()]
    a, b, bias = (tensor.requires_grad_() for tensor in theirs)
    expected = a @ b + bias
    y = fbt.matmul(ours[0], ours[1], bias=ours[2], operands="e4m3fn", accumulate="exact")
    torch.testing.assert_close(y, expected)
    grad = torch.randn_like(y)
    torch.testing.assert_close(
        torch.autograd.grad(y, ours, grad), torch.autograd.grad(expected, theirs, grad)
    )


def test_gradients_of_a_shared_operand_and_beside_a_frozen_one(torch, fbt):
    x = torch.tensor([[1.0, 2.0], [3.0, 4.0]], dtype=torch.bfloat16, requires_grad=True)
    for b in (x, x.detach()):
        ours = torch.autograd.grad(fbt.matmul(x, b, operands="e4m3fn").sum(), x)
        torch.testing.assert_close(ours, torch.autograd.grad((x @ b).sum(), x))


@pytest.mark.parametrize(("device", "expected"), [("v100", 0.0), ("a100", -0.5), ("h100", -0.75)])
def test_linear_uses_the_accumulator(torch, fbt, device, expected):
    layer = fbt.Linear(5, 1, bias=False, operands="fp16", accumulate=device)
    layer.weight.data = torch.tensor([[2.0**11, 1, 1, 1, 2.0**11]])
    layer = pickle.loads(pickle.dumps(layer))
    x = torch.tensor([[-(2.0**12), -0.5, -0.25, -0.125, 2.0**12]])
    assert layer(x).item() == expected
    assert device in repr(layer)


@pytest.mark.parametrize("seed", ["", ",seed=3"])
def test_the_backward_pass_sees_the_draws_of_the_forward_pass(torch, fbt, seed):
    identity, b = torch.eye(16, requires_grad=True), torch.randn(16, 16)
    drawn = fbt.matmul(identity, b, operands="e4m3fn,rounding=stochastic" + seed)
    drawn.backward(torch.eye(16))
    assert torch.equal(identity.grad, drawn.T)


def test_a_wrong_gradient_type_is_reported_at_once(torch, fbt):
    with pytest.raises(ValueError, match="unknown format"):
        fbt.quantize(torch.ones(2), "fp16", grad_fmt="e5n2")


STOCHASTIC = "e4m3fn,rounding=stochastic"


def stochastic_calls(torch, fbt):
    layer = fbt.Linear(16, 16, operands=f"{STOCHASTIC},seed=1")
    w = layer.weight.detach()
    return [
        lambda x: fbt.quantize(x, STOCHASTIC),
        lambda x: fbt.quantize(x, "e4m3fn", rounding="stochastic"),
        lambda x: fbt.quantize(x, "e4m3fn", rounding=fb.Stochastic(bits=4)),
        lambda x: fbt.matmul(x, w, operands=STOCHASTIC),
        lambda x: fbt.matmul(x, w, accumulate="bf16/1, Rounding=Stochastic"),
        lambda x: fbt.matmul(x, w, output=STOCHASTIC),
        layer,
    ]


def test_draws_are_new_at_each_call_and_follow_manual_seed(torch, fbt):
    x = torch.randn(8, 16)
    for call in stochastic_calls(torch, fbt):
        torch.manual_seed(5)
        first, second = call(x), call(x)
        torch.manual_seed(5)
        assert torch.equal(call(x), first)
        assert not torch.equal(first, second)


def test_a_stated_seed_gives_a_function_the_bits_of_its_namesake(torch, fbt):
    x, fmt, state = torch.randn(16, 16), f"{STOCHASTIC},seed=9", torch.get_rng_state()
    assert np.array_equal(fbt.quantize(x, fmt), fb.quantize(x, fmt))
    assert np.array_equal(fbt.matmul(x, x, operands=fmt), fb.matmul(x, x, operands=fmt))
    for rounding in (fb.Stochastic(3, offset=7), fb.Stochastic(bits=2, random=np.arange(16) % 4)):
        options = {"rounding": rounding, "scale": np.linspace(0.1, 1, 16)}
        assert np.array_equal(fbt.quantize(x, "e2m3", **options), fb.quantize(x, "e2m3", **options))
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_repeats_the_draws(torch, fbt, require, reentrant):
    checkpoint = require("torch.utils.checkpoint").checkpoint
    x, factor = torch.randn(8, 16), torch.ones(8, 16, requires_grad=True)
    for call in stochastic_calls(torch, fbt):
        factor.grad = None
        y = checkpoint(lambda f, call=call: call(x) * f, factor, use_reentrant=reentrant)
        y.sum().backward()
        assert torch.equal(factor.grad, y)


def test_vmap_gives_each_sample_its_own_scales_and_obeys_randomness(torch, fbt):
    x, w = torch.randn(3, 4, 16), torch.randn(16, 5)

    def layer(x):
        return fbt.matmul(fbt.quantize(x, "e5m2@auto"), w, bias=w[0], operands="e2m3@auto")

    assert torch.equal(torch.vmap(layer, 1)(x), torch.stack([layer(row) for row in x.unbind(1)]))
    assert torch.vmap(layer)(x[:0]).shape == (0, 4, 5)
    for randomness, are_equal in [("same", True), ("different", False)]:
        cast = torch.vmap(lambda x: fbt.quantize(x, STOCHASTIC), randomness=randomness)
        assert torch.equal(*cast(x[0].expand(2, 4, 16))) == are_equal


def test_function_transforms_see_the_cast_weights(torch, fbt):
    x, w = torch.randn(16), torch.randn(16, 5)
    cast = to_fp8(torch, w)

    def layer(x, w=w):
        return fbt.matmul(fbt.quantize(x, "e4m3fn"), w, bias=w[0], operands="e4m3fn")

    assert torch.equal(torch.func.jacrev(layer)(x), cast.T)
    assert torch.equal(torch.func.jacfwd(layer)(x), cast.T)
    hessian = torch.func.hessian(lambda x: layer(x).square().sum())(x)
    torch.testing.assert_close(hessian, 2 * cast @ cast.T)
    rows = torch.randn(3, 16)
    each = torch.vmap(torch.func.grad(lambda w, x: layer(x, w)[1]), (None, 0))(w, rows)
    assert torch.equal(each[:, 1:, 1], to_fp8(torch, rows)[:, 1:])


def test_compile_makes_one_graph_with_the_same_bits_and_gradients(torch, fbt):
    layer = fbt.Linear(32, 4, operands=["mxfp4", torch.float16], output="bf16")
    fmt = fb.Format(4, 3)

    def model(x):
        return layer(fbt.quantize(x, fmt, scale=0.5, grad_fmt="e5m2")).relu_()

    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    x = torch.randn(2, 3, 32, requires_grad=True)
    inputs = [x, *layer.parameters()]
    assert torch.equal(compiled(x), model(x))
    torch.testing.assert_close(
        *(torch.autograd.grad(f(x).sum(), inputs) for f in (compiled, model))
    )


def test_the_operators_keep_the_promises_that_inductor_relies_on(torch, fbt):
    x, operators = torch.randn(4, 3, 8).transpose(0, 1), torch.ops.fewbits
    for operator, arguments in [
        (operators.quantize, (x, None, None, None, "fp32", None, None, None, torch.float32)),
        (operators.matmul, (x, x.mT, None, None, "mxfp4", "fp16", "fp32", "fp16", torch.float16)),
        (operators.operand, (x, None, "fp16", "mxfp4", True)),
    ]:
        torch.library.opcheck(operator, arguments, test_utils=("test_schema", "test_faketensor"))


def test_compiled_code_draws_anew_and_follows_its_arguments(torch, fbt):
    x = torch.randn(16, 16).bfloat16()
    product = torch.compile(fbt.matmul, backend="aot_eager", fullgraph=True)
    assert not torch.equal(*(product(x, x, operands=STOCHASTIC) for _ in range(2)))
    cast = torch.compile(fbt.quantize, backend="aot_eager")
    for fmt, options in [
        (fb.Format(4, 3), {"scale": 0.5}),
        (fb.Format(3, 2), {"scale": 0.5}),
        ("e2m3", {"scale": 0.3}),
        ("e2m3", {"scale": 0.7, "rounding": fb.Stochastic(1)}),
        ("e2m3", {"scale": 0.7, "rounding": fb.Stochastic(2)}),
    ]:
        assert np.array_equal(cast(x, fmt, **options).float(), fb.quantize(x, fmt, **options))


def test_autocast_changes_neither_the_product_nor_its_gradient(torch, fbt):
    layer, x = fbt.Linear(16, 4, operands="fp16"), torch.randn(8, 16, requires_grad=True)
    y = layer(x)
    with torch.autocast("cpu"):
        inside = layer(x)
        grads = torch.autograd.grad(inside.sum(), [x, layer.weight])
    assert torch.equal(inside, y)
    assert all(map(torch.equal, grads, torch.autograd.grad(y.sum(), [x, layer.weight])))


@pytest.mark.parametrize("grad_fmt", ["e5m2", "e4m3fn", "e2m1", "e4m3fn@auto", "mxfp4", "nvfp4"])
def test_a_gradient_that_is_not_finite_stays_so(torch, fbt, grad_fmt):
    x, grad = torch.ones(4, requires_grad=True), torch.tensor([np.inf, -np.inf, np.nan, 3])
    fbt.quantize(x, "fp16", grad_fmt=grad_fmt).backward(grad)
    torch.testing.assert_close(x.grad, grad, equal_nan=True)


@pytest.mark.parametrize(
    ("grad_fmt", "expected"),
    [("e5m2", np.inf), ("e4m3fn", np.nan), ("e5m2,overflow=saturate", 57344)],
)
def test_a_gradient_that_overflows_shows_it(torch, fbt, grad_fmt, expected):
    x = torch.ones((), requires_grad=True)
    (1e6 * fbt.quantize(x, "fp16", grad_fmt=grad_fmt)).backward()
    np.testing.assert_equal(x.grad.item(), expected)


@pytest.mark.parametrize(
    ("fmt", "scale", "dtype"),
    [
        ("e4m3fn", 0.25, "bfloat16"),
        ("mxfp4", None, "bfloat16"),
        ("fp16", None, "bfloat16"),
        ("e4m3fn", 0.3, "float32"),
        ("e4m3fn@auto", None, "float32"),
        ("nvfp4", None, "float32"),
    ],
)
def test_a_cast_is_not_rounded_again(torch, fbt, fmt, scale, dtype):
    x = torch.randn(4, 32).bfloat16()
    y = fbt.quantize(x, fmt, scale=scale)
    assert y.dtype == getattr(torch, dtype)
    assert np.array_equal(y.float(), fb.quantize(x, fmt, scale=scale))


@pytest.mark.parametrize(
    ("output", "dtype"),
    [(None, "bfloat16"), ("e5m2", "bfloat16"), ("fp16", "float32"), ("fp32", "float32")],
)
def test_a_stated_output_is_not_rounded_again(torch, fbt, output, dtype):
    a, b = torch.randn(2, 32, 32).bfloat16()
    y = fbt.matmul(a, b, output=output)
    assert y.dtype == getattr(torch, dtype)
    assert np.array_equal(y.float(), fb.matmul(a, b, output=output or "bf16"))


@pytest.mark.parametrize("bias_shape", [(), (3,), (2, 3)])
def test_a_bias_meets_the_product_with_a_vector(torch, fbt, bias_shape):
    a, v, bias = torch.randn(2, 3, 8), torch.randn(8), torch.randn(bias_shape)
    torch.testing.assert_close(fbt.matmul(a, v, bias=bias), a @ v + bias)
    torch.testing.assert_close(fbt.matmul(v, a.mT, bias=bias), a @ v + bias)


def run_example(name, capsys, monkeypatch, request):
    import runpy

    monkeypatch.setattr("sys.argv", [name])
    runpy.run_path(str(request.config.rootpath / "examples" / name), run_name="__main__")
    return capsys.readouterr().out


def test_perplexity_example(torch, require, download, capsys, monkeypatch, request):
    require("transformers")
    download("distilbert/distilgpt2", "model.safetensors")
    rows = run_example("perplexity.py", capsys, monkeypatch, request).splitlines()
    found = {label: float(value) for label, value in (row.rsplit(maxsplit=1) for row in rows)}
    assert found["FP32"] == pytest.approx(found["PyTorch"], abs=0.011)
    assert found["FP8 on an H100"] != found["FP8"]
    assert max(found["FP8"], found["FP8 on an H100"]) < min(found["MXFP4"], found["NVFP4"])
