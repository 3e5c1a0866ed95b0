"""fewbits.torch.emulate. Expected values are PyTorch's own results on operands that it cast."""

import copy
import inspect
import pickle
import threading

import pytest


@pytest.fixture
def fbt(torch, require):
    torch.manual_seed(0)
    return require("fewbits.torch")


@pytest.fixture
def nn(torch, fbt):
    return torch.nn


def rounded(torch, x, dtype):
    return x + (x.detach().to(getattr(torch, dtype)).float() - x.detach())


def around(torch, function, *shape):
    """A module whose forward is function(x, weight)."""

    class Around(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.randn(shape))

        def forward(self, x):
            return function(x, self.weight)

    return Around()


# An expression of the activations x and the weight w, then their shapes.
PRODUCTS = [
    ("F.linear(input=x, weight=w, bias=torch.arange(5.0))", (2, 3, 8), (5, 8)),
    ("sum(F.linear(x, one) for one in w)", (3, 8), (2, 5, 8)),
    ("x @ w.T", (2, 3, 8), (5, 8)),
    ("w @ x", (2, 8, 3), (5, 8)),
    ("w @ x", (8,), (5, 8)),
    ("x @ w", (3, 8), (8,)),
    ("x @ (w * torch.ones(8, 1)).double().type_as(x)", (3, 8), (8, 5)),
    ("torch.mm(x, mat2=w)", (3, 8), (8, 5)),
    ("torch.ops.aten.mm.default(x, w)", (3, 8), (8, 5)),
    ("torch.bmm(w[(x[:, 0, 0] > 0).long()], x)", (3, 8, 1), (2, 5, 8)),
    ("torch.addmm(torch.arange(3.0), w, x)", (8, 3), (5, 8)),
    ("torch.ones(3, 5).addmm_(x, w, beta=2, alpha=3)", (3, 8), (8, 5)),
    ("torch.addmv(torch.ones(5), w, x)", (8,), (5, 8)),
    ("torch.baddbmm(torch.ones(5), x, w, beta=0)", (2, 3, 8), (2, 8, 5)),
    ("torch.addbmm(torch.ones(5), x, w)", (2, 3, 8), (2, 8, 5)),
    ("torch.einsum('bsd,hde->bhse', x, w)", (2, 3, 8), (4, 8, 5)),
    ("torch.einsum('eij,...ej->...ie', w, x)", (2, 3, 4, 8), (4, 5, 8)),
    ("torch.einsum('iij,kj->ik', [x, w])", (3, 3, 8), (5, 8)),
    ("torch.tensordot(x, w, ([1, 2], [2, 0]))", (3, 4, 8), (8, 5, 4)),
    ("torch.einsum('kj,ij', x, w)", (3, 8), (5, 8)),
    ("torch.tensordot(x, w)", (3, 4, 8), (4, 8, 5)),
    ("torch.inner(x, w)", (2, 3, 8), (5, 8)),
    ("torch.linalg.multi_dot([x, w, torch.ones(5)])", (8,), (8, 5)),
    ("F.bilinear(x, torch.ones(3, 4), w, torch.ones(5))", (3, 8), (5, 8, 4)),
    ("F.conv1d(x, w, None, 2, 3, 2)", (2, 4, 11), (6, 4, 3)),
    ("F.conv1d(x, w, padding='same', dilation=2)", (4, 11), (6, 4, 4)),
    ("F.conv2d(x, w, torch.arange(6.0), (2, 1), (0, 1), groups=2)", (2, 4, 7, 6), (6, 2, 3, 2)),
    ("F.conv2d(x, w, padding='valid', groups=4)", (0, 4, 5, 5), (4, 1, 3, 3)),
    ("F.conv3d(x, w, stride=[2])", (1, 3, 5, 4, 6), (2, 3, 2, 3, 1)),
    ("F.conv_transpose1d(x, w, padding=4)", (3, 9), (3, 2, 3)),
    (
        "F.conv_transpose2d(x, w, torch.ones(6), (2, 3), 1, (1, 2), 2, 2)",
        (2, 4, 3, 5),
        (4, 3, 3, 2),
    ),
    ("torch.convolution(x, w, None, [2], [1], [1], True, [1], 1)", (1, 3, 5), (3, 2, 4)),
    ("F.linear_cross_entropy(x, w, torch.arange(3))", (3, 8), (5, 8)),
]


@pytest.mark.parametrize(("expression", "x_shape", "w_shape"), PRODUCTS)
def test_each_product_casts_activations_and_weights(torch, fbt, expression, x_shape, w_shape):
    function = eval(f"lambda x, w: {expression}", {"torch": torch, "F": torch.nn.functional})
    model, x = around(torch, function, *w_shape), torch.randn(x_shape, requires_grad=True)
    inputs = [x, model.weight]
    expected = function(rounded(torch, x, "float8_e5m2"), rounded(torch, inputs[1], "bfloat16"))
    with fbt.emulate(model, operands=("e5m2", "bf16")):
        y = model(x)
    assert y.is_contiguous()
    torch.testing.assert_close(y, expected, atol=1e-4, rtol=1e-5)
    grad = torch.randn_like(y)
    ours, theirs = (torch.autograd.grad(result, inputs, grad) for result in (y, expected))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-5)


def test_grouped_experts_have_a_scale_each(torch, fbt):
    offsets = torch.tensor([3, 3, 8], dtype=torch.int32)
    model = around(torch, lambda x, w: torch._grouped_mm(x, w.mT, offsets), 3, 4, 8)
    x, options = torch.randn(8, 8), {"operands": "e2m3@auto"}
    parts = [fbt.matmul(x[:3], model.weight[0].T, **options)]
    parts.append(fbt.matmul(x[3:], model.weight[2].T, **options))
    with fbt.emulate(model, **options) as run:
        assert torch.equal(model(x), torch.cat(parts))
    assert (run.layers, run.coverage) == ([""], 1)


def test_a_convolutions_blocks_run_over_channels(torch, nn, fbt):
    layer, x = nn.Conv1d(32, 1, 2, bias=False), torch.ones(1, 32, 2)
    layer.weight.data[..., 0], layer.weight.data[..., 1] = 1, 2**-10
    with fbt.emulate(layer, operands="mxfp4"):
        assert layer(x).item() == 32 + 2**-5  # Blocks of mixed taps would lose the small ones.


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("RNN", {"nonlinearity": "relu", "bias": False}),
        ("RNN", {"batch_first": True}),
        ("GRU", {"bidirectional": True, "num_layers": 2}),
        ("LSTM", {"bidirectional": True, "num_layers": 2, "proj_size": 3}),
        ("RNNCell", {}),
        ("GRUCell", {}),
        ("LSTMCell", {}),
    ],
)
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_recurrent_layers(torch, nn, fbt, kind, options):
    layer, x = getattr(nn, kind)(4, 6, **options), torch.randn(5, 3, 4)
    packed = nn.utils.rnn.pack_padded_sequence(x, [2, 5, 4], enforce_sorted=False)
    twin = copy.deepcopy(layer)
    for parameter in twin.parameters():
        if parameter.ndim == 2:
            parameter.data = rounded(torch, parameter.data, "float8_e5m2")
    with fbt.emulate(layer, operands=("fp32", "e5m2")) as run:
        for given in [x[0]] if "Cell" in kind else [x, x[:, 0], packed]:
            torch.testing.assert_close(layer(given), twin(given))
    assert run.coverage == 1


def test_attention_projections_are_reached_past_the_fast_paths(torch, nn, fbt):
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).eval()
    x, padding = torch.randn(2, 3, 8), torch.tensor([[False, False, True], [False] * 3])
    twin, skip = copy.deepcopy(model), "layers.1.self_attn.out_proj"
    for name, parameter in twin.named_parameters():
        if parameter.ndim == 2 and skip not in name:
            parameter.data = rounded(torch, parameter.data, "float8_e5m2")
    expected = twin(x, src_key_padding_mask=padding)
    with torch.no_grad(), fbt.emulate(model, operands=("fp32", "e5m2"), skip=skip) as run:
        torch.testing.assert_close(model(x, src_key_padding_mask=padding), expected)
    of_weights, of_attention = 2 * (4 * 8 * 8 + 2 * 8 * 16), 2 * (2 * 3 * 8)  # For each token.
    assert run.coverage == pytest.approx((of_weights - 8 * 8) / (of_weights + of_attention))


def test_products_of_activations_and_constants_stay_and_are_counted(torch, fbt):
    def scores(x, w):
        tokens = w[(x[:, 0] > 0).long()] + x
        return tokens @ tokens.T + torch.full((4, 8), 0.3) @ x.T

    model, x = around(torch, scores, 2, 8), torch.randn(4, 8)
    expected = model(x)
    with fbt.emulate(model, operands="e2m1") as run:
        assert torch.equal(model(x), expected)
    assert (run.layers, run.coverage) == ([], 0)


def test_a_product_that_cannot_be_emulated_is_named_unless_skipped(torch, nn, fbt):
    for name, function in [
        ("linalg_vecdot", torch.linalg.vecdot),
        ("matmul", lambda x, w: x.to(torch.complex64) @ w.to(torch.complex64)),
        ("_sparse_mm", lambda x, w: torch.sparse.mm(x.to_sparse(), w)),
    ]:
        model = nn.Sequential(nn.Linear(4, 4), around(torch, function, 4, 4))
        with fbt.emulate(model), pytest.raises(ValueError, match=f"{name} in the module '1'"):
            model(torch.ones(4, 4))
        for skip in ("1", "1.weight"):
            with fbt.emulate(model, skip=skip):
                model(torch.ones(4, 4))
    with pytest.raises(ValueError, match="'1', which is TorchScript"):
        fbt.emulate(nn.Sequential(nn.Linear(2, 2), torch.jit.script(nn.Linear(2, 2))))


@pytest.mark.parametrize(
    ("skip", "layers"),
    [("0", ["1.0", "1.1"]), ("1", ["0"]), ("?.0", ["0", "1.1"]), ("1.*.weight", ["0"])],
)
def test_skip_selects_names_and_what_lies_under_them(torch, nn, fbt, skip, layers):
    model = nn.Sequential(nn.Linear(4, 4), nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)))
    model[1][1].weight = model[0].weight
    with fbt.emulate(model, operands="e2m1", skip=skip) as run:
        model(torch.ones(4))
        told = [name for name, layer in model.named_modules() if fbt.arithmetic_of(layer)]
        assert [name for name in told if name not in ("", "1")] == run.layers == layers
        assert fbt.arithmetic_of(model.get_submodule(layers[0])).operands == ("e2m1", "e2m1")
    assert run.coverage == len(layers) / 3
    assert fbt.arithmetic_of(model[0]) is None


def test_undo_leaves_no_trace_and_goes_last_first(torch, nn, fbt):
    model, x = nn.Sequential(nn.Linear(8, 8), fbt.Linear(8, 8, operands="fp16")), torch.randn(8)
    before, attributes, keys = model(x), list(vars(model[0])), list(model.state_dict())
    first = fbt.emulate(model, operands="e4m3fn")
    in_fp8 = model(x)
    assert list(model.state_dict()) == keys
    assert list(inspect.signature(model.forward).parameters) == ["input"]
    second = fbt.emulate(model, operands="e2m1", skip="0")
    assert [fbt.arithmetic_of(layer).operands[0] for layer in model] == ["e4m3fn", "e2m1"]
    assert not torch.equal(model(x), in_fp8)
    with pytest.raises(RuntimeError, match="undo that first"):
        first.undo()
    second.undo()
    copies = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
    first.undo()
    assert all(torch.equal(twin(x), in_fp8) for twin in copies)
    assert torch.equal(model(x), before)
    assert list(vars(model[0])) == attributes


def test_only_the_models_own_code_is_emulated_however_it_is_called(torch, nn, fbt):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.head = nn.LazyLinear(4, bias=False)

        def project(self, x):
            return x @ self.head.weight.T

        def forward(self, x):
            raise KeyboardInterrupt

    model, x, results = Model(), torch.randn(3, 8), []
    with fbt.emulate(model, operands="e5m2"):
        results += [model.head(input=x), model.head.forward(x), model.project(x)]
        thread = threading.Thread(target=lambda: results.append(model.project(x)))
        thread.start()
        thread.join()
        with pytest.raises(KeyboardInterrupt):
            model(x)
        outside = x @ model.head.weight.T
    expected = fbt.matmul(x, model.head.weight.T, operands="e5m2")
    assert [torch.equal(y, expected) for y in results] == [True] * 4
    assert torch.equal(outside, model.project(x))


@pytest.mark.parametrize("name", ["spectral_norm", "weight_norm", "orthogonal"])
def test_a_parametrized_weight_is_cast_once_it_is_made(torch, nn, fbt, name):
    model = getattr(nn.utils.parametrizations, name)(around(torch, torch.matmul, 8, 8)).eval()
    x = torch.randn(3, 8)
    expected = fbt.matmul(x, model.weight, operands="e5m2")
    with fbt.emulate(model, operands="e5m2") as run:
        assert torch.equal(model(x), expected)
    assert run.coverage == 1


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpointed_function_is_recomputed_in_the_same_way(torch, fbt, require, reentrant):
    checkpoint = require("torch.utils.checkpoint").checkpoint
    x, grads = torch.randn(3, 8, requires_grad=True), []
    for call in (lambda f, *a: f(*a), lambda f, *a: checkpoint(f, *a, use_reentrant=reentrant)):
        torch.manual_seed(1)
        model = around(
            torch,
            lambda x, w, call=call: call(lambda x, v: ((x @ v).sin() @ w).sin(), x, w.T),
            8,
            8,
        )
        with fbt.emulate(model, operands="e2m3,rounding=stochastic"):
            model(x).sum().backward()
        grads.append(model.weight.grad)
    torch.testing.assert_close(*grads)


def test_functional_call_vmap_and_grad(torch, fbt):
    model = around(torch, lambda x, w: (x @ w.T).sum(), 4, 8)
    x, weights = torch.randn(3, 8), {"weight": torch.randn(4, 8)}
    with fbt.emulate(model, operands="e5m2"):
        grad = torch.func.grad(lambda w, x: torch.func.functional_call(model, w, x))
        each = torch.vmap(grad, (None, 0))(weights, x)["weight"]
    assert torch.equal(each[:, 0], rounded(torch, x, "float8_e5m2"))


def test_compile_makes_one_graph_and_notices_undo(torch, nn, fbt):
    own = around(torch, lambda x, w: x @ w.T, 8, 8)
    encoder = nn.TransformerEncoderLayer(8, 2, 16, dropout=0)
    model, x = nn.Sequential(nn.Conv1d(3, 4, 1), own, encoder), torch.randn(2, 3, 8)
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    compiled = torch.compile(model, backend=backend, fullgraph=True)
    plain = compiled(x)
    with fbt.emulate(model, operands="e2m3") as eager:
        expected = model(x)
    with fbt.emulate(model, operands="e2m3") as run:
        assert all(torch.equal(compiled(x), expected) for _ in range(3))
    assert (run.layers, run.coverage) == (eager.layers, eager.coverage)
    assert len(graphs) == 2
    assert torch.equal(compiled(x), plain)


@pytest.mark.parametrize("weight", ["w.mT", "w.data", "w[:, :4]", "(w + w.T).T", "x.T"])
def test_compile_tells_weights_from_activations_as_eager_code_does(torch, fbt, weight):
    model, x = around(torch, eval(f"lambda x, w: x @ {weight}"), 8, 8), torch.randn(3, 8)
    torch.compiler.reset()
    with fbt.emulate(model, operands="e2m3") as run:
        assert torch.equal(torch.compile(model, backend="eager")(x), model(x))
    assert run.coverage == ("w" in weight)


def test_compile_keeps_the_emulation_over_graph_breaks_and_in_parts(torch, nn, fbt):
    def broken(x, w):
        turned = w.T
        return x @ turned if x.sum() > 0 else -x @ turned

    part = torch.compile(lambda x, w: x.cos() @ w, backend="eager")
    model = nn.Sequential(around(torch, broken, 8, 8), around(torch, part, 8, 8), nn.Linear(8, 8))
    x, options = torch.rand(3, 8), {"operands": "e2m3"}
    y = fbt.matmul(fbt.matmul(x, model[0].weight.T, **options).cos(), model[1].weight, **options)
    expected = fbt.matmul(y, model[2].weight.T, bias=model[2].bias, **options)
    model[2].compile(backend="eager")
    with fbt.emulate(model, **options) as run:
        assert torch.equal(model(x), expected)
        assert torch.equal(torch.compile(model, backend="eager")(x), expected)
    assert run.coverage == 1


def test_a_narrow_model_refuses_an_output_that_it_would_round_again(torch, nn, fbt):
    layer, x = nn.Linear(8, 8).bfloat16(), torch.randn(8).bfloat16()
    with fbt.emulate(layer, operands="e4m3fn@auto"):
        assert layer(x).dtype == torch.bfloat16
    with fbt.emulate(layer, output="fp16"):
        with pytest.raises(ValueError, match="bfloat16, which would round output='fp16' again"):
            layer(x)
        with torch.autocast("cpu"):
            assert layer(x).dtype == torch.float32


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"operands": "e4m3fn", "accumulate": "a100"}, "fp16"),
        ({"operands": "fp17"}, "unknown format"),
        ({"skip": "0.wieght"}, "matches no module.*'0.weight'"),
        ({"skip": "*"}, "no torch.nn.Linear"),
    ],
)
def test_wrong_settings_leave_the_model_alone(nn, fbt, options, message):
    model = nn.Sequential(nn.Linear(2, 2))
    with pytest.raises(ValueError, match=message):
        fbt.emulate(model, **options)
    assert fbt.arithmetic_of(model[0]) is None


def test_mixtrals_ways_to_run_experts_agree(torch, fbt, require):
    transformers = require("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 64, "vocab_size": 64, "num_hidden_layers": 1}
    config = transformers.MixtralConfig(num_attention_heads=2, num_key_value_heads=2, **sizes)
    model, tokens = transformers.MixtralForCausalLM(config).eval(), torch.arange(8)[None]
    of_weights, of_attention = 4 * 32 * 32 + 8 * 32 + 2 * 3 * 32 * 64 + 32 * 64, 2 * 8 * 32
    results = []
    for way in ("eager", "batched_mm", "grouped_mm"):
        model.set_experts_implementation(way)
        with fbt.emulate(model, operands="mxfp4") as run:
            results.append(model(tokens).logits)
        assert "model.layers.0.mlp.experts" in run.layers
        assert run.coverage == pytest.approx(of_weights / (of_weights + of_attention), rel=1e-3)
        torch.testing.assert_close(results[-1], results[0])


@pytest.mark.parametrize("operands", ["e4m3fn@auto", "int8@auto-row", "bf16", "mxfp4"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_inference_has_the_bits_of_training_after_any_change_of_a_weight(
    torch, nn, fbt, operands, dtype
):
    model = nn.Sequential(nn.Linear(64, 48), nn.ReLU(), nn.Linear(48, 64, bias=False))
    model, x = model.to(getattr(torch, dtype)), torch.randn(1, 1, 64).to(getattr(torch, dtype))
    with fbt.emulate(model, operands=operands) as run:
        for factor in (1, 1, 1.7, 1, 0.01):
            model[0].weight.data[5].mul_(factor)
            with torch.no_grad():
                y = model(x)
            # More rows take another way, with the same scales.
            assert torch.equal(y, model(x.expand(40, 1, 64))[:1])
    assert run.coverage == 1


def test_inference_draws_anew_and_keeps_to_skip(torch, nn, fbt):
    model = nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 64))
    model[1].weight = model[0].weight
    x = torch.randn(1, 64)
    with torch.no_grad():
        with fbt.emulate(model, operands=("fp32", "e4m3fn,rounding=stochastic")):
            assert not torch.equal(model(x), model(x))
        hidden = model[0](x)
        expected = fbt.matmul(hidden, model[1].weight.T, bias=model[1].bias, operands="e4m3fn")
        with fbt.emulate(model, operands="e4m3fn", skip="0") as run:
            assert torch.equal(model(x), expected)
    assert run.coverage == 0.5


def test_inference_reads_any_view_and_leaves_storage_resizable(torch, nn, fbt):
    model = nn.Sequential(nn.Linear(8, 4))
    negated = torch.randn(3, 8, dtype=torch.complex64).conj().imag
    strided = torch.randn(8, 6).T[::2]
    with torch.no_grad(), fbt.emulate(model, operands="bf16"):
        for x in (negated, strided, torch.randn(8), torch.randn(0, 8), torch.ones(8).expand(2, 8)):
            plain = x.resolve_neg().clone()
            weight, bias = model[0].weight.clone(), model[0].bias.clone()
            assert torch.equal(model(x), fbt.matmul(plain, weight.T, bias=bias, operands="bf16"))
        # As a library that shards or offloads weights does.
        fresh = nn.Sequential(nn.Linear(8, 4))
        with fbt.emulate(fresh, operands="bf16"):
            fresh(strided)
        assert fresh[0].weight.untyped_storage().resize_(0).nbytes() == 0


@pytest.mark.parametrize("has_gradients", [False, True])
@pytest.mark.parametrize(("name", "called"), [("weight", "b"), ("bias", "bias")])
def test_a_parameter_that_was_never_loaded_is_refused(torch, nn, fbt, name, called, has_gradients):
    model = nn.Sequential(nn.Linear(4, 3))
    setattr(model[0], name, nn.Parameter(getattr(model[0], name).to("meta")))
    with (
        torch.set_grad_enabled(has_gradients),
        fbt.emulate(model, operands="bf16"),
        pytest.raises(ValueError, match=f"{called} is on meta"),
    ):
        model(torch.ones(2, 4))
    with pytest.raises(ValueError, match="scale is on meta"):
        fbt.quantize(torch.ones(4), "e4m3fn", scale=torch.ones(4, device="meta"))
