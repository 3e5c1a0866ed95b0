"""Training recipes, beside torchao and a NumPy model of NVFP4."""

import copy
import json
import runpy
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import scipy.linalg

import fewbits as fb

NAMES = ["fp8", "fp8-rowwise", "fp8-delayed", "fp8-blockwise", "mxfp8", "mxfp4", "nvfp4"]


@pytest.fixture
def fbt(torch, require):
    torch.manual_seed(0)
    return require("fewbits.torch")


@pytest.fixture
def nn(torch, fbt):
    return torch.nn


def step(model, x, g=None):
    """y, dx and the gradient of each parameter."""
    x = x.detach().requires_grad_()
    model.zero_grad()
    y = model(x)
    y.backward(y.detach().cos() if g is None else g)
    return [y.detach(), x.grad, *(parameter.grad for parameter in model.parameters())]


def assert_near(ours, theirs, limit=1e-6):
    for a, b in zip(ours, theirs, strict=True):
        a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
        assert a.shape == b.shape
        assert np.linalg.norm(a - b) <= limit * np.linalg.norm(b)


def mlp(nn):
    return nn.Sequential(nn.Linear(24, 40), nn.GELU(), nn.Linear(40, 24))


def module_of(nn, forward, **children):
    module = type("Model", (nn.Module,), {"forward": forward})()
    for name, child in children.items():
        setattr(module, name, child)
    return module


@pytest.mark.parametrize(("name", "peer"), [("fp8", "tensorwise"), ("fp8-rowwise", "rowwise")])
@pytest.mark.parametrize(("batch", "k", "n"), [((64,), 96, 32), ((3, 11), 50, 77)])
def test_fp8_beside_torchao(torch, nn, fbt, require, name, peer, batch, k, n):
    float8 = require("torchao.float8")
    layer, x, g = nn.Linear(k, n), torch.randn(*batch, k), torch.randn(*batch, n) * 1e-3
    config = float8.Float8LinearConfig.from_recipe_name(peer)
    object.__setattr__(config, "emulate", True)
    theirs = float8.convert_to_float8_training(copy.deepcopy(layer), config=config)
    with fbt.emulate(layer, recipe=name):
        assert_near(step(layer, x, g), step(theirs, x, g))


@pytest.mark.parametrize(("batch", "k", "n"), [((64,), 96, 32), ((2, 48), 32, 160)])
def test_mxfp8_beside_torchao(torch, nn, fbt, require, batch, k, n):
    mx = require("torchao.prototype.moe_training.mxfp8_linear")
    layer, x, g = nn.Linear(k, n, False), torch.randn(*batch, k), torch.randn(*batch, n) * 1e-3
    settings = (
        *(*[torch.float8_e4m3fn] * 3, 32, mx.KernelPreference.EMULATED),
        *(mx.MXFP8Dim0CastKernelChoice.TORCH, mx.MXFP8Dim1CastKernelChoice.TORCH),
        *(mx.ScaleCalculationMode.RCEIL, False),
    )
    weight = nn.Parameter(layer.weight.detach().clone())
    theirs = module_of(nn, lambda self, x: mx.mx_mm.apply(x, self.w, *settings), w=weight)
    with fbt.emulate(layer, recipe="mxfp8"):
        assert_near(step(layer, x, g), step(theirs, x, g))


def in_blocks(x, rows, columns, cast):
    """cast(blocks, their largest magnitudes), with k along the last axis."""
    padded = np.pad(x, [(0, -x.shape[0] % rows), (0, -x.shape[1] % columns)])
    blocks = padded.reshape(-1, rows, padded.shape[1] // columns, columns)
    real = cast(blocks, abs(blocks).max((1, 3), keepdims=True))
    return real.reshape(padded.shape)[: x.shape[0], : x.shape[1]].astype(np.float64)


def nearest(x, dtype):
    largest = float(ml_dtypes.finfo(dtype).max)
    return x.clip(-largest, largest).astype(dtype).astype(np.float32)


def nvfp4(x, rows=1):
    of_tensor = abs(x).max() / np.float32(6 * 448)

    def cast(blocks, largest):
        scale = nearest(largest / 6 / of_tensor, ml_dtypes.float8_e4m3fn)
        return nearest(blocks / (scale * of_tensor), ml_dtypes.float4_e2m1fn) * scale * of_tensor

    return in_blocks(x, rows, 16, cast)


def rotated(x):
    signs = np.array([1 if sign == "+" else -1 for sign in "+++-+------+-+--"])
    padded = np.pad(x, [(0, 0), (0, -x.shape[1] % 16)])
    runs = padded.reshape(-1, 16) * signs @ scipy.linalg.hadamard(16) / 4
    return runs.reshape(padded.shape).astype(np.float32)


def data(torch, nn, batch, k, n):
    """A layer, its input and gradient; and x, w and g as NumPy's matrices."""
    layer, x, g = nn.Linear(k, n, False), torch.randn(*batch, k), torch.randn(*batch, n)
    arrays = x.flatten(0, -2).numpy(), layer.weight.detach().numpy(), g.flatten(0, -2).numpy()
    return layer, x, g, arrays


@pytest.mark.parametrize(("batch", "k", "n"), [((64,), 96, 32), ((3, 11), 50, 77)])
def test_nvfp4_beside_numpy(torch, nn, fbt, batch, k, n):
    layer, *inputs, (x, w, g) = data(torch, nn, batch, k, n)
    named = fbt.RECIPES["nvfp4"]
    pairs = (named.forward, named.dgrad, named.wgrad)
    recipe = fbt.Recipe(*([t.replace(",rounding=stochastic", "") for t in pair] for pair in pairs))
    with fbt.emulate(layer, recipe=recipe):
        ours = [result.flatten(0, -2) for result in step(layer, *inputs)]
    dw = nvfp4(rotated(g.T)) @ nvfp4(rotated(x.T)).T
    assert_near(ours, [nvfp4(x) @ nvfp4(w, 16).T, nvfp4(g) @ nvfp4(w, 16), dw])


def test_blockwise_beside_numpy(torch, nn, fbt):
    def fp8(x, rows=1):
        kind = ml_dtypes.float8_e4m3fn
        return in_blocks(x, rows, 128, lambda x, top: nearest(x / (top / 448), kind) * (top / 448))

    layer, *inputs, (x, w, g) = data(torch, nn, (140,), 200, 150)
    with fbt.emulate(layer, recipe="fp8-blockwise"):
        ours = step(layer, *inputs)
    assert_near(ours, [fp8(x) @ fp8(w, 128).T, fp8(g) @ fp8(w, 128), fp8(g.T) @ fp8(x.T).T])


@pytest.mark.parametrize("sums", ["h100,promote=32", ("ada", "h100", "fp16/16")])
def test_each_product_has_its_types_and_accumulator(torch, nn, fbt, sums):
    layer, *inputs, (x, w, g) = data(torch, nn, (70,), 80, 90)
    types = [("e4m3fn", "e5m2@auto"), ("e5m2@auto-row", "e4m3fn@auto"), ("e4m3fn,group=32", "e5m2")]
    with fbt.emulate(layer, recipe=fbt.Recipe(*types), accumulate=sums):
        ours, told = step(layer, *inputs), fbt.arithmetic_of(layer)
    sums = [sums] * 3 if isinstance(sums, str) else sums
    assert told == fbt.Arithmetic(types[0], sums[0], None)
    for i, pair in enumerate([(x, w.T), (g, w), (g.T, x)]):
        assert np.array_equal(ours[i], fb.matmul(*pair, operands=types[i], accumulate=sums[i]))


@pytest.mark.parametrize("name", ["mxfp4", "nvfp4"])
def test_stochastic_gradients_are_new_at_each_step_and_unbiased(torch, nn, fbt, name):
    layer, x, g, _ = data(torch, nn, (32,), 32, 32)
    layer.weight.data = torch.eye(32) * 6
    with fbt.emulate(layer, recipe=name):
        draws = torch.stack([step(layer, x, g)[1] for _ in range(100)]) / 6
    assert (draws.mean(0) - g).norm() < 0.2 * (draws[0] - g).norm()


def test_a_convolution_trains_as_a_linear_layer_on_its_patches(torch, nn, fbt):
    def on_patches(self, x):
        patches = x.movedim(1, -1).unfold(1, 3, 2).mT.flatten(2)
        return nn.functional.linear(patches, self.weight.mT.flatten(1), self.bias).mT

    conv, x = nn.Conv1d(20, 12, 3, 2), torch.randn(2, 20, 31)
    linear = module_of(nn, on_patches, weight=conv.weight, bias=conv.bias)
    with fbt.emulate(conv, recipe="mxfp8"), fbt.emulate(linear, recipe="mxfp8"):
        assert_near(step(conv, x), step(linear, x))


@pytest.mark.parametrize("name", ["fp8-delayed", "mxfp8"])
def test_each_expert_trains_as_a_layer_of_its_own(torch, nn, fbt, name):
    ends = torch.tensor([8, 8, 24], dtype=torch.int32)
    weights = nn.Parameter(torch.randn(3, 16, 8) * torch.tensor([1, 9, 70]).view(3, 1, 1))
    fused = module_of(nn, lambda self, x: torch._grouped_mm(x, self.w, ends), w=weights)
    apart = module_of(
        nn,
        lambda self, x: torch.cat([x[:8] @ self.first, x[8:] @ self.last]),
        first=nn.Parameter(weights[0].detach().clone()),
        last=nn.Parameter(weights[2].detach().clone()),
    )
    with fbt.emulate(fused, recipe=name), fbt.emulate(apart, recipe=name):
        for x in torch.randn(2, 24, 16):
            y, dx, dw = step(fused, x)
            assert_near([y, dx, dw[0], dw[2]], step(apart, x))
            assert not dw[1].any()


@pytest.mark.parametrize("name", [name for name in NAMES if name != "fp8-delayed"])
def test_a_loss_scale_changes_nothing_and_gradients_accumulate(torch, nn, fbt, name):
    model, x, g = mlp(nn), torch.randn(2, 5, 24), torch.randn(2, 5, 24)
    with fbt.emulate(model, recipe=name):
        torch.manual_seed(1)
        once = [grad.clone() for grad in step(model, x, g)[2:]]
        torch.manual_seed(1)
        model(x).backward(g * 1024)
    assert_near([p.grad for p in model.parameters()], [1025 * grad for grad in once])


@pytest.mark.parametrize("recipe", [*NAMES, "e4m3fn", "e2m1", "int8@auto", "bf16"])
@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_a_gradient_that_is_not_finite_stays_so(torch, nn, fbt, recipe, bad):
    layer, x, g, _ = data(torch, nn, (6,), 20, 9)
    g[2, 3] = bad
    with fbt.emulate(layer, recipe=recipe if recipe in NAMES else fbt.Recipe(*[recipe] * 3)) as run:
        _, dx, dw = step(layer, x, g)
    assert not dx[2].isfinite().any()
    assert not dw[3].isfinite().any()
    assert dx[3].isfinite().all()
    assert dw[4].isfinite().all()
    assert [row.non_finite for row in run.report() if row.operand == "g"] == [1, 1]


@pytest.mark.parametrize("kind", ["e4m3fn", "e5m2", "e2m1", "fp16"])
def test_loss_scaling_backs_off_from_a_fixed_scale(torch, nn, fbt, kind):
    layer, scaler = nn.Linear(4, 4, False), torch.amp.GradScaler("cpu", init_scale=2.0**20)
    with fbt.emulate(layer, recipe=fbt.Recipe(kind, kind, kind)):
        scaler.scale(layer(torch.ones(2, 4)).sum()).backward()
    scaler.step(torch.optim.SGD(layer.parameters()))
    scaler.update()
    assert scaler.get_scale() == 2.0**19


def test_delayed_scales_come_from_earlier_steps_and_can_be_restored(torch, nn, fbt):
    layer, first, g, (x, w, g_values) = data(torch, nn, (8,), 16, 8)
    with fbt.emulate(layer, recipe="fp8-delayed") as run:
        step(layer, first, g)
        step(layer, first / 2, g * np.inf)
        with torch.no_grad():
            layer(first * 100)
        state, told = run.state_dict(), fbt.arithmetic_of(layer)
        ours = step(layer, first * 3, g * 2)
    of_x, of_w = (f"e4m3fn@{float(abs(t).max() / np.float32(448))}" for t in (x, w))
    of_g = f"e5m2@{float(abs(g_values).max() / np.float32(57344))}"
    expected = [
        fb.matmul(x * 3, w.T, operands=(of_x, of_w)),
        fb.matmul(g_values * 2, w, operands=(of_g, of_w)),
        fb.matmul(g_values.T * 2, x * 3, operands=(of_g, of_x)),
    ]
    assert_near(ours, expected, 0)
    assert np.array_equal(fb.matmul(x * 3, w.T, operands=told.operands), ours[0])
    with fbt.emulate(layer, recipe="fp8-delayed") as run:
        run.load_state_dict(state)
        assert_near(step(layer, first * 3, g * 2), expected, 0)
        with pytest.raises(ValueError, match="no layer of this model"):
            run.load_state_dict({"other.weight:x": torch.ones(1)})


def test_the_history_forgets(torch, nn, fbt):
    layer = nn.Linear(4, 4)
    with fbt.emulate(layer, recipe=fbt.Recipe(*["e4m3fn@auto"] * 3, history=2)) as run:
        for size in (9, 2, 3):
            layer(torch.full((1, 4), float(size)))
    assert run.state_dict()["weight:x"].tolist() == [2, 3]


def own_checkpoint(torch, style):
    """Checkpointing as other libraries write it, with either kind of autograd.Function."""

    class Recompute(torch.autograd.Function):
        @staticmethod
        def backward(ctx, grad):
            x = ctx.saved_tensors[0].detach().requires_grad_()
            with torch.random.fork_rng(), torch.enable_grad():
                torch.set_rng_state(ctx.state)
                y = ctx.function(x)
            torch.autograd.backward(y, grad)
            return None, None, x.grad

    def save(ctx, inputs, output):
        ctx.function, ctx.state, x = inputs
        ctx.save_for_backward(x)

    class WithContext(Recompute):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cpu")
        def forward(ctx, function, state, x):
            save(ctx, (function, state, x), None)
            return function(x)

    class SetUpLater(Recompute):
        forward = staticmethod(lambda function, state, x: function(x))
        setup_context = staticmethod(save)

    kind = WithContext if style == "own" else SetUpLater
    return lambda function, x: kind.apply(function, torch.get_rng_state(), x)


def checkpointed(nn, require, reentrant, place):
    """An MLP that is called twice, and the function that calls it."""
    checkpoint = require("torch.utils.checkpoint").checkpoint

    def call(function, x):
        if isinstance(reentrant, str):
            return own_checkpoint(require("torch"), reentrant)(function, x)
        return (
            function(x) if reentrant is None else checkpoint(function, x, use_reentrant=reentrant)
        )

    def inside(self, x):
        return call(lambda x: self.mlp(x) @ self.mlp[0].weight[:24], call(self.mlp, x))

    model = module_of(nn, inside, mlp=mlp(nn))
    return model, model if place == "inside" else lambda x: call(model.mlp, call(model.mlp, x))


@pytest.mark.parametrize("name", ["fp8-delayed", "nvfp4"])
@pytest.mark.parametrize("place", ["inside", "outside"])
def test_checkpointing_changes_no_gradient_history_or_report(torch, nn, fbt, require, name, place):
    found = []
    for reentrant in (None, False, True, "own", "own, set up later"):
        torch.manual_seed(1)
        model, function = checkpointed(nn, require, reentrant, place)
        with fbt.emulate(model, recipe=name) as run:
            # Both forward passes come first, as in a pipeline.
            losses = [function(torch.randn(7, 24, requires_grad=True) * i).sum() for i in (1, 3)]
            for loss in losses:
                loss.backward()
        history = {key: steps.tolist() for key, steps in run.state_dict().items()}
        found.append(([p.grad for p in model.parameters()], history, run.report().to_dict()))
    for grads, history, report in found[1:]:
        assert_near(grads, found[0][0])
        assert (history, report) == found[0][1:]


@pytest.mark.parametrize("options", [{"recipe": "fp8"}, {"operands": "mxfp4"}])
@pytest.mark.parametrize("reentrant", [False, True, "own", "own, set up later"])
@pytest.mark.parametrize("place", ["inside", "outside"])
def test_recomputing_in_another_arithmetic_is_an_error(
    torch, nn, fbt, require, options, reentrant, place
):
    model, function = checkpointed(nn, require, reentrant, place)
    x = torch.randn(7, 24, requires_grad=True)
    with fbt.emulate(model, **options):
        loss = function(x).sum()
    with pytest.raises(RuntimeError, match="emulation has ended"):
        loss.backward(retain_graph=True)
    if isinstance(reentrant, str):
        with pytest.raises(RuntimeError, match="emulation has ended"):
            torch.autograd.grad(loss, x, create_graph=True)
    with fbt.emulate(mlp(nn), **options):  # Of another model.
        loss = function(x).sum()
    loss.backward(retain_graph=True)
    with fbt.emulate(model, **options), pytest.raises(RuntimeError, match="began after"):
        loss.backward()


@pytest.mark.parametrize("ends_first", [False, True])
@pytest.mark.parametrize("create_graph", [False, True])
def test_a_backward_that_is_written_by_hand_is_left_alone(torch, nn, fbt, ends_first, create_graph):
    class ByHand(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, w):
            ctx.save_for_backward(x, w)
            return x @ w

        @staticmethod
        def backward(ctx, grad):
            x, w = ctx.saved_tensors
            return grad @ w.T, x.T @ grad

    w = nn.Parameter(torch.randn(24, 24))
    model = module_of(nn, lambda self, x: ByHand.apply(x, self.w), w=w)
    x, grad = torch.randn(7, 24, requires_grad=True), torch.randn(7, 24)
    run = fbt.emulate(model, operands="mxfp4")
    y = model(x)
    assert torch.equal(y, fbt.matmul(x, w, operands="mxfp4"))
    if ends_first:
        run.undo()
    (found,) = torch.autograd.grad(y, x, grad, create_graph=create_graph)
    assert torch.equal(found, grad @ w.T)


def test_a_backward_pass_after_undo_keeps_the_recipe(torch, nn, fbt):
    model, x, g = mlp(nn), torch.randn(7, 24), torch.randn(7, 24)
    with fbt.emulate(model, recipe="mxfp8"):
        expected, y = step(model, x, g)[2:], model(x)
    assert_near(torch.autograd.grad(y, list(model.parameters()), g), expected, 0)


def test_the_report_tells_where_a_recipe_breaks(torch, nn, fbt):
    layer, x, g, _ = data(torch, nn, (10,), 20, 10)
    x[0], g[:3] = 1000, 1e-5
    with fbt.emulate(nn.Sequential(layer), recipe=fbt.Recipe(*["e4m3fn"] * 3)) as run:
        step(layer, x, g)
    report = run.report(reset=True)
    rows = {(row.product, row.operand): row for row in report}
    assert len(rows) == 6
    assert {row.layer for row in report} == {"0"}
    cast = x.clamp(-448, 448).to(torch.float8_e4m3fn).float()
    assert rows["forward", "x"].saturated == 0.1
    assert rows["forward", "x"].snr_db == pytest.approx(20 * (x.norm() / (x - cast).norm()).log10())
    assert rows["dgrad", "g"].underflowed == pytest.approx(
        float((g.abs() <= 2**-10).float().mean())
    )
    assert [row.operand for row in report.worst(2)] == ["x", "x"]
    assert "10.00%" in str(report).splitlines()[1]
    assert len(json.loads(json.dumps(report.to_dict(), allow_nan=False))["rows"]) == 6
    assert run.report().rows == ()


@pytest.mark.parametrize("kind", ["nvfp4", "nvfp4,block=16x16", "nvfp4,block=2x16"])
def test_the_report_measures_each_products_own_cast(torch, nn, fbt, kind):
    layer, x, g, (_, w, _) = data(torch, nn, (10,), 40, 20)
    with fbt.emulate(layer, recipe=fbt.Recipe(kind, kind, kind)) as run:
        step(layer, x, g)
    noise = [np.linalg.norm(fb.quantize(t, kind) - t) / np.linalg.norm(t) for t in (w, w.T)]
    found = [row.snr_db for row in run.report() if row.operand == "w"]
    assert found == pytest.approx(-20 * np.log10(noise))


@pytest.mark.parametrize("mask", ["none", "causal", "bool", "float"])
@pytest.mark.parametrize("options", [{}, {"recipe": "fp8"}])
def test_attention_in_float32_is_pytorchs(torch, nn, fbt, mask, options):
    seen = torch.rand(5, 5) < 0.6
    seen[1] = False
    masks = {"bool": seen, "float": torch.randn(4, 5, 5)}

    def attend(self, x):
        return nn.functional.scaled_dot_product_attention(
            x, x[:, :2] * 2, x[:, 2:], masks.get(mask), is_causal=mask == "causal", enable_gqa=True
        )

    model, x = module_of(nn, attend), torch.randn(3, 4, 5, 8)
    expected = step(model, x)
    with fbt.emulate(model, attention="fp32", **options) as run:
        assert_near(step(model, x), expected)
    assert run.coverage == 1


def test_attention_casts_products_of_activations_but_not_of_constants(torch, nn, fbt):
    model = module_of(nn, lambda self, x: (x[0] @ x[1]) @ torch.eye(32))
    x, g = torch.randn(2, 32, 32), torch.randn(32, 32)
    types = ("mxfp4", "mxfp8-e4m3")
    with fbt.emulate(model, recipe="fp8", attention=types) as run:
        y, dx = step(model, x, g)
    assert run.coverage == 0.5
    assert np.array_equal(y, fb.matmul(x[0], x[1], operands=types))
    assert np.array_equal(dx[0], fb.matmul(g, x[1].T, operands=types))
    assert np.array_equal(dx[1].T, fb.matmul(g.T, x[0], operands=types[0]))


def test_fused_and_written_attention_agree(torch, nn, fbt):
    layer, x = nn.MultiheadAttention(32, 2), torch.randn(9, 2, 32)
    exact = layer(x, x, x)[0]
    with fbt.emulate(layer, attention="mxfp4") as run:
        fused, written = (layer(x, x, x, need_weights=need)[0].detach() for need in (False, True))
    assert_near([fused], [written])
    assert run.coverage == 1
    assert (fused - exact).norm() > 0.05 * exact.norm()


def test_a_recipe_works_under_compile_vmap_and_double_backward(torch, nn, fbt):
    model, x = mlp(nn), torch.randn(3, 7, 24)
    with fbt.emulate(model, recipe="fp8"):
        assert_near(step(torch.compile(model, backend="eager"), x), step(model, x), 0)
        each = torch.vmap(torch.func.grad(lambda x: model(x).sin().sum()))(x)
        assert_near(each.detach(), [step(model, sample)[1] for sample in x])

    def penalty():
        (dx,) = torch.autograd.grad(model(x.requires_grad_()).sum(), x, create_graph=True)
        return torch.autograd.grad(dx.square().sum(), model[0].weight)

    expected = penalty()
    with fbt.emulate(model, recipe=fbt.Recipe(*["fp32"] * 3)):
        assert_near(penalty(), expected)


def test_straight_through_gradients_undo_a_rotation(torch, fbt):
    a, b = torch.randn(5, 20, requires_grad=True), torch.randn(20, 3)
    fbt.matmul(a, b, operands="mxfp4,hadamard=16").sum().backward()
    assert_near([a.grad[0]], [fb.quantize(b.T, "mxfp4,hadamard=16").sum(0)])


@pytest.mark.parametrize("shapes", [((2, 5, 32), (32, 3)), ((32,), (2, 32, 3)), ((5, 32), (32,))])
@pytest.mark.parametrize("side", [0, 1])
def test_matmul_takes_a_quantized(torch, fbt, shapes, side):
    given = [torch.randn(shape, requires_grad=True) for shape in shapes]
    real, bias = list(given), torch.randn(1, requires_grad=True)
    axis = -min(len(shapes[1]), 2) if side else -1
    given[side] = fb.block_quantize(given[side].detach(), "uint4,group=16", axis=axis)
    real[side] = torch.from_numpy(given[side].dequantize())
    y = fbt.matmul(*given, bias=bias, operands="e4m3fn")
    plain = [t.detach() if isinstance(t, torch.Tensor) else t for t in (*given, bias)]
    assert np.array_equal(y.detach(), fb.matmul(*plain[:2], bias=plain[2], operands="e4m3fn"))
    inputs, g = (given[1 - side], bias), torch.randn_like(y)
    expected = torch.autograd.grad(real[0] @ real[1] + bias, inputs, g)
    assert_near(torch.autograd.grad(y, inputs, g), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recipe": "fp9"}, "one of fp8, fp8-rowwise"),
        ({"recipe": "fp8", "operands": "fp16"}, "leave operands out"),
        ({"recipe": ("bf16", "bf16", ("bf16,hadamard=16", "bf16"))}, "both operands have it"),
        ({"recipe": ("bf16", "fp32", "bf16"), "accumulate": "h100"}, "dgrad product"),
        ({"recipe": "fp8", "accumulate": ["fp32"] * 2}, "one accumulator or three"),
        ({"accumulate": ["fp32"] * 3}, "only a recipe"),
        ({"attention": "e9"}, "attention: "),
    ],
)
def test_wrong_settings_are_refused_at_once(nn, fbt, options, message):
    def settings():
        return {k: fbt.Recipe(*v) if isinstance(v, tuple) else v for k, v in options.items()}

    with pytest.raises(ValueError, match=message):
        fbt.emulate(mlp(nn), **settings())


def test_the_example_trains_with_each_recipe(fbt, require, request, tmp_path, monkeypatch, capsys):
    require("matplotlib")
    monkeypatch.setattr("sys.argv", ["", "--steps", "3", "--plot", str(tmp_path / "loss.png")])
    runpy.run_path(str(request.config.rootpath / "examples/train_recipes.py"), run_name="__main__")
    printed = [line.split()[0] for line in capsys.readouterr().out.splitlines() if line]
    assert set(NAMES) < set(printed)
    assert (tmp_path / "loss.png").stat().st_size


def test_a_step_in_another_thread_may_run_the_model_in_its_backward(torch, nn, fbt):
    model = nn.Linear(32, 32)

    class Implicit(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, y):
            ctx.save_for_backward(x)
            return y.clone()

        @staticmethod
        def backward(ctx, grad):
            x = ctx.saved_tensors[0].detach().requires_grad_()
            with torch.enable_grad():
                return *torch.autograd.grad(model(x), x, grad), None

    def step(x):
        with torch.no_grad():
            y = model(x)
        return torch.autograd.grad(Implicit.apply(x, y).sum(), x)[0]

    x = torch.randn(4, 32, requires_grad=True)
    step(x)  # This thread's nodes now have higher numbers than a new thread's.
    with fbt.emulate(model, operands="mxfp4"), ThreadPoolExecutor(1) as pool:
        assert torch.equal(pool.submit(step, x).result(), step(x))
