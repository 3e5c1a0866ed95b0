"""Modules that a model's check runs again: norms on small values, projections on the identity."""

import copy

import pytest


@pytest.fixture(scope="module")
def check(torch, require):
    return require("fewbits.torch").check


@pytest.fixture
def nn(torch):
    torch.manual_seed(0)
    with torch.no_grad():
        yield torch.nn


@pytest.fixture
def x(torch, nn):
    """Large enough to hide every epsilon."""
    return (torch.randn(2, 16, 64) * 8).bfloat16()


def module(function, **members):
    """It calls `function(self, ...)`, and has a class of its own."""
    import torch

    made = type("Made", (torch.nn.Module,), {"forward": function})()
    for name, member in members.items():
        setattr(made, name, member)
    return made.eval()


def between_layers(norm):
    import torch

    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(64, 64), norm, torch.nn.Linear(64, 64)).eval()


def rms(x, epsilon):
    return (x.float() * (x.float().square().mean(-1, keepdim=True) + epsilon) ** -0.5).to(x.dtype)


def norm_of(kind):
    from torch.nn.functional import normalize

    if kind == "normalize":
        return module(lambda _, x: (normalize(x.float(), dim=-1) * 8).to(x.dtype))
    return module(lambda _, x: rms(x, kind))


def outcome(result):
    assert result.coverage == 1, result
    assert result.verdict != "undecided", result
    return [fault.stage for fault in result.faults], result.unprobed


@pytest.mark.parametrize("other", [0, 1e-12, "normalize"])
def test_an_epsilon_that_is_dropped_or_added(check, x, other):
    for ours, theirs in (other, 1e-5), (1e-5, other), (other, other):
        model, reference = between_layers(norm_of(ours)).bfloat16(), between_layers(norm_of(theirs))
        assert outcome(check(model, reference, x)) == (["1"] * (ours != theirs), [])


def test_squares_that_underflow_only_on_small_values(check, x):
    def norm(_, x):
        return x / 16 * ((x / 16).square().mean(-1, keepdim=True) + 1e-6 / 256).rsqrt()

    model, reference = between_layers(module(norm)).half(), between_layers(norm_of(1e-6))
    assert outcome(check(model, reference, x.half())) == ([], [])


@pytest.mark.parametrize(("dtype", "size"), [("bfloat16", 1), ("float16", 1), ("float32", 1e-3)])
def test_an_epsilon_may_follow_the_type(check, torch, nn, x, dtype, size):
    dtype, reference = getattr(torch, dtype), nn.Sequential(nn.RMSNorm(64), nn.Linear(64, 64))
    model, x = copy.deepcopy(reference).to(dtype), (x * size).to(dtype)
    result = check(model, reference.double(), x)
    assert outcome(result) == ([], [])
    assert "follows the type" in result.notes[0]
    model[0].eps = 1e-5
    assert outcome(check(model, reference, x)) == (["0"], [])


@pytest.mark.parametrize("form", ["folded", "folded and rounded away", "scaled"])
def test_only_the_sum_of_batch_norms_variance_and_epsilon_matters(check, torch, nn, form):
    epsilon = 1e-3 if form == "folded" else 1e-5
    layers = nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16, epsilon), nn.ReLU(), nn.Conv2d(16, 8, 1)
    reference, x = nn.Sequential(*layers).eval(), torch.randn(2, 3, 10, 10).bfloat16()
    reference[1].running_var.copy_((torch.rand(16) + 0.1).bfloat16())
    model = copy.deepcopy(reference)
    if form == "scaled":
        model[0].weight /= 8
        model[0].bias /= 8
        model[1].running_var /= 64
        model[1].eps /= 64
    else:
        model[1].running_var += epsilon
        model[1].eps = 1e-12
    assert outcome(check(model.bfloat16(), reference, x)) == ([], [])


def residual_block(name, epsilon, order=None):
    """With an `order` for its two results, the norm also adds the residual."""
    import torch

    def add_and_norm(_, x, residual):
        return (x + residual, rms(x + residual, epsilon))[::order]

    def forward(self, x):
        norm = getattr(self, name)
        if order:
            total, normed = norm(self.a(x), x)[::order]
        else:
            total = self.a(x) + x
            normed = norm(total)
        return total + self.b(normed)

    torch.manual_seed(0)
    layers = {"a": torch.nn.Linear(64, 64), "b": torch.nn.Linear(64, 64)}
    return module(forward, **layers, **{name: module(add_and_norm) if order else norm_of(epsilon)})


@pytest.mark.parametrize("name", ["norm", "fused"])
@pytest.mark.parametrize(("ours", "theirs"), [(1, None), (-1, None), (1, 1), (1, -1)])
def test_a_norm_that_adds_the_residual(check, x, name, ours, theirs):
    reference = residual_block("norm", 1e-6, theirs)
    for epsilon, places in (1e-6, []), (1e-3, ["norm"]):
        model = residual_block(name, epsilon, ours).bfloat16()
        assert outcome(check(model, reference, x)) == (places, [])


def test_a_pass_names_the_norms_that_could_not_run_alone(check, nn, x):
    def forward(self, x):
        self.norm.gain = self.a(x)
        return self.b(self.norm(x))

    norm = module(lambda self, x: rms(x, 1e-6) * self.gain)
    reference = module(forward, a=nn.Linear(64, 64), norm=norm, b=nn.Linear(64, 64))
    result = check(copy.deepcopy(reference).bfloat16(), reference, x)
    assert outcome(result) == ([], ["norm"])
    assert result.sentence.endswith("these inputs may hide the epsilon of norm")
    assert result.to_dict()["unprobed"] == ["norm"]

    reference = between_layers(nn.LayerNorm(64))
    model = copy.deepcopy(reference).bfloat16()
    assert outcome(check(lambda x: model(x), reference, x)) == ([], ["1"])
    model[1].weight.fill_(2)
    model[2].weight /= 2
    assert outcome(check(model, reference, x)) == ([], ["1"])


def test_other_powers_and_roots_of_weights_are_no_norms(check, nn, x):
    reference = between_layers(module(lambda _, x: x**3 / 64))
    nn.utils.parametrizations.weight_norm(reference[2])
    assert outcome(check(copy.deepcopy(reference).bfloat16(), reference, x)) == ([], [])


def as_int8(layer, dtype, form):
    """Its scales are rounded to `dtype`, so its codes are not the library's."""
    import torch

    scales = (layer.weight.abs().amax(1, keepdim=True) / 127).to(dtype)
    codes = (layer.weight / scales).round().clamp(-127, 127).char()
    bias = layer.bias.to(dtype)

    def forward(self, x):
        self.seen += 1
        x = x.clamp(-8, 8) if "clipped" in form else x
        added = bias if "packed" in form else self.bias
        return torch.nn.functional.linear(x, codes * scales, added)

    held = {} if "packed" in form else {"bias": torch.nn.Parameter(bias)}
    return module(forward, seen=torch.zeros(()), **held)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("form", ["plain", "clipped", "packed", "packed, clipped"])
def test_a_bias_does_not_drown_a_quantised_weight(check, torch, nn, dtype, form):
    dtype, reference = getattr(torch, dtype), nn.Sequential(nn.Linear(128, 64))
    # Nothing can be done about a large bias that is out of reach behind clipped inputs.
    reference[0].bias.normal_(0, 0.05 if form == "packed, clipped" else 16)
    x, options = torch.randn(32, 128).to(dtype), {"operands": [dtype, "int8@auto-row"]}
    model = nn.Sequential(as_int8(reference[0], dtype, form))
    result = check(model, reference, x, **options)
    assert outcome(result) == ([], [])
    assert "are the model's own" in result.notes[0]
    assert model[0].seen == 0
    reference[0].weight[5] *= -1
    assert outcome(check(model, reference, x, **options)) == (["0"], [])


def test_hooks_see_only_the_real_inputs_unless_they_compute(check, torch, nn, x):
    reference = between_layers(nn.LayerNorm(64))
    model, seen = copy.deepcopy(reference).bfloat16(), []
    model[0] = as_int8(reference[0], torch.bfloat16, "plain")
    for layer in model[:2]:
        layer.register_forward_hook(lambda *call: seen.append(call[0]))
    options = {"declare": {"0": {"operands": ["bf16", "int8@auto-row"]}}}
    assert outcome(check(model, reference, x, **options)) == ([], [])
    assert seen == [model[0], model[1]]

    model[0].register_forward_pre_hook(lambda _, inputs: inputs[0] * 2)
    reference[0].weight *= 2
    assert "are the model's own" in check(model, reference, x, **options).notes[0]


def test_a_projection_that_cannot_run_alone(check, torch, nn, x):
    def forward(self, x):
        self.layer.gain = 1
        return self.layer(x)

    reference = module(forward, layer=nn.Linear(64, 64))
    inner = as_int8(reference.layer, torch.bfloat16, "packed")
    model = module(forward, layer=module(lambda self, x: inner(x) * self.gain))
    result = check(model, reference, x, operands=["bf16", "int8@auto-row"])
    assert "layer cannot run alone" in result.notes[0]
