"""Whole models in other forms: folded, split, quantised, on a fast path, or in another engine."""

import copy
import re

import pytest


@pytest.fixture(scope="module")
def fbt(torch, require):
    return require("fewbits.torch")


@pytest.fixture
def nn(torch):
    torch.manual_seed(0)
    return torch.nn


@pytest.fixture
def x(torch, nn):
    return torch.randn(2, 12, 64).bfloat16()


@pytest.fixture
def gated(torch, nn):
    """A block with gate and up in one projection, whose halves have different sizes."""

    class Gated(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.both, self.down = (
                nn.LayerNorm(64),
                nn.Linear(64, 192),
                nn.Linear(96, 64),
            )

        def forward(self, x):
            gate, up = self.both(self.norm(x)).chunk(2, -1)
            return x + self.down(gate.relu() * up)

    block = Gated().eval().requires_grad_(False)
    block.both.weight[96:] *= 1.3
    block.norm.weight.uniform_(0.5, 2)
    return block


def narrow(model):
    return copy.deepcopy(model).bfloat16()


def places(result):
    assert (result.coverage, result.unchecked) == (1, []), result
    assert result.verdict != "undecided", result
    return [fault.stage for fault in result.faults]


def split(block):
    from torch import nn

    class Split(nn.Module):
        def __init__(self):
            super().__init__()
            self.ln, self.w2 = copy.deepcopy(block.norm), copy.deepcopy(block.down)
            self.w1, self.w3 = nn.Linear(64, 96), nn.Linear(64, 96)
            for layer, own in ((self.w1, slice(0, 96)), (self.w3, slice(96, 192))):
                layer.load_state_dict({k: x[own] for k, x in block.both.state_dict().items()})

        def forward(self, x):
            y = self.ln(x)
            return self.w2(self.w1(y).relu() * self.w3(y)) + x

    return Split().bfloat16().eval().requires_grad_(False)


def as_int4(layer):
    """Keeps only codes, with scales in bf16 and a rule that is none of the library's."""
    from torch.nn.functional import linear

    groups = layer.weight.float().unflatten(1, (-1, 32))
    layer.scales = (groups.abs().amax(-1, keepdim=True) / 7.5).bfloat16()
    layer.codes = (groups / layer.scales).round().clamp(-8, 7).char()
    del layer.weight
    layer.forward = lambda x: linear(x, (layer.codes * layer.scales).flatten(1), layer.bias)


def test_each_part_of_a_split_projection_has_its_own_scale(fbt, gated, x):
    port = split(gated)
    with fbt.emulate(port, operands="e4m3fn@auto"):
        assert places(fbt.check(port, gated, x)) == []
        port.w3.bias.zero_()
        assert places(fbt.check(port, gated, x)) == ["both"]


INT4_FAULTS = {
    "none": lambda layer: None,
    "scales": lambda layer: layer.scales.mul_(1.06),
    "zero point": lambda layer: layer.codes.add_(1),
    "last column": lambda layer: layer.codes[:, -1, -1].zero_(),
    "one row": lambda layer: layer.codes[3].zero_(),
}


@pytest.mark.parametrize("fault", INT4_FAULTS)
def test_weights_that_another_quantiser_has_chosen(fbt, gated, x, fault):
    port = split(gated)
    for layer in (port.w1, port.w2, port.w3):
        as_int4(layer)
    INT4_FAULTS[fault](port.w2)
    result = fbt.check(port, gated, x, operands=["bf16", "int4,group=32"])
    assert places(result) == ["down"] * (fault != "none")
    assert "are the model's own" in result.notes[0]
    if fault == "none":
        assert places(fbt.check(port, gated, x, operands=["bf16", "int8,group=32"]))


def test_a_gain_may_move_from_a_norm_into_the_next_weight(fbt, gated, x):
    model = copy.deepcopy(gated)
    model.both.weight *= model.norm.weight
    model.norm.weight.fill_(1)
    assert places(fbt.check(narrow(model), gated, x)) == []
    model.both.weight.copy_(gated.both.weight)
    assert places(fbt.check(narrow(model), gated, x)) == ["norm"]


def test_batch_norm_may_be_folded_and_its_epsilon_counts(fbt, torch, nn):
    blocks = [nn.Sequential(nn.Conv2d(16, 16, 3), nn.BatchNorm2d(16), nn.ReLU()) for _ in range(2)]
    reference, x = nn.Sequential(*blocks).eval(), torch.randn(1, 16, 10, 10).bfloat16()
    for block in blocks:
        block[1].running_var.uniform_(2, 9)
    model = copy.deepcopy(reference)
    for block in model:
        block[0], block[1] = nn.utils.fuse_conv_bn_eval(block[0], block[1]), nn.Identity()
    assert places(fbt.check(narrow(model), reference, x)) == []
    model[1][0].weight.data[:, -4:] = 0
    assert places(fbt.check(narrow(model), reference, x)) == ["1.0"]
    model = narrow(reference)
    model[1][1].eps = 1e-3
    assert fbt.check(model, reference, x).faults == [
        ("1.1", "constant", "epsilon is 0.001, not 1e-05")
    ]
    assert model[1][1].running_var.min() >= 2


def test_convolutions_and_recurrent_layers_under_emulate(fbt, nn, x):
    normed = nn.utils.parametrizations.weight_norm(nn.Linear(21, 32))
    reference = nn.Sequential(nn.Conv1d(12, 4, 3, stride=3), normed, nn.GRU(32, 32)).eval()
    model = narrow(reference)
    with fbt.emulate(model, operands="mxfp4"):
        assert places(fbt.check(model, reference, x)) == []


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_the_padding_of_pytorchs_encoder(fbt, torch, nn, x):
    layer = nn.TransformerEncoderLayer(64, 4, 96, batch_first=True)
    reference = nn.TransformerEncoder(layer, 2).eval()
    kwargs = {"src_key_padding_mask": torch.arange(12) >= torch.tensor([[12], [9]])}
    model = narrow(reference)
    fused = fbt.check(lambda *a, **k: model(*a, **k), reference, x, kwargs=kwargs)
    assert places(fused) == []
    assert fused.sentence.endswith(f"{3 * 64} elements")
    model.layers[1].linear1.bias.data.zero_()
    assert places(fbt.check(model, reference, x, kwargs=kwargs)) == ["layers.1.linear1"]
    assert model.use_nested_tensor


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_manuals_recipe_for_onnx_runtime(
    fbt, torch, require, gated, request, tmp_path, monkeypatch, capsys
):
    import fewbits

    manual = (request.config.rootpath / "docs" / "model-check.md").read_text("utf-8")
    (recipe,) = re.findall(r"```py\n(.*?)```", manual, re.DOTALL)
    given = {"onnx": require("onnx"), "onnxruntime": require("onnxruntime"), "fewbits": fewbits}
    given |= {"reference": gated, "tokens": {"x": torch.randn(2, 12, 64)}}
    monkeypatch.chdir(tmp_path)
    faulty = copy.deepcopy(gated)
    faulty.down.weight[:, -16:] = 0
    for model, line in [(gated, "no fault: .* covering 100%"), (faulty, "down: .*last 16 of 96")]:
        torch.onnx.export(
            model, (given["tokens"]["x"],), "model.onnx", input_names=["x"], dynamo=False
        )
        exec(recipe, dict(given))
        assert re.match(line, capsys.readouterr().out)
