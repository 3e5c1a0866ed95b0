"""`sensitivity`, against casting each weight by hand."""

import copy

import pytest

import fewbits as fb

CAST = ("fp32", "int4@auto-row")


@pytest.fixture
def fbt(torch, require):
    return require("fewbits.torch")


@pytest.fixture
def model(torch):
    torch.manual_seed(0)
    nn = torch.nn
    return nn.Sequential(nn.Linear(16, 16), nn.Dropout(), nn.Linear(16, 16), nn.Linear(16, 8))


@pytest.mark.parametrize("metric", ["kl", None])
def test_each_damage_is_that_of_casting_one_weight(torch, fbt, model, metric):
    x = torch.randn(32, 16)
    result = fbt.sensitivity(model, x, operands=CAST, metric=metric)
    assert model.training
    assert list(result.damage.values()) == sorted(result.damage.values(), reverse=True)
    assert sorted(result.damage) == ["0", "2", "3"]
    reference = model.eval()(x).double()
    for name, damage in result.damage.items():
        changed = copy.deepcopy(model)
        weight = changed.get_submodule(name).weight.detach().numpy()
        weight[:] = fb.quantize(weight, CAST[1])
        y = changed(x).double()
        expected = (y - reference).square().sum() / reference.square().sum()
        if metric == "kl":
            kl = torch.nn.functional.kl_div
            expected = kl(y.log_softmax(-1), reference.softmax(-1), reduction="batchmean")
        assert damage == pytest.approx(expected.item(), rel=1e-3)


def test_a_layer_with_an_outlier_makes_the_skip_list(torch, fbt, model):
    x = torch.randn(32, 16)
    x[:, 0] = 0
    model[0].weight.data[:, 0] = 50  # It is never used, but sets each row's scale.
    result = fbt.sensitivity(model, x, operands=CAST)
    assert result.skip == result.worst(1) == ["0"]
    with fbt.emulate(model, operands=CAST, skip=result.skip) as emulation:
        assert emulation.layers == ["2", "3"]


def test_logits_get_kl_without_the_padding(torch, fbt, model):
    class Classifier(torch.nn.Sequential):
        def forward(self, x, attention_mask=None):
            return {"logits": super().forward(x)}

    x, wrapped = torch.randn(4, 16), Classifier(*model)
    padded = fbt.sensitivity(wrapped, x, attention_mask=torch.arange(4) < 2, operands=CAST)
    assert padded.metric == "kl"
    alone = fbt.sensitivity(wrapped, x[:2], operands=CAST)
    assert padded.damage == pytest.approx(alone.damage, rel=1e-3)


def test_the_skip_list_keeps_fused_layers_together(fbt):
    damage = {"0.up_proj": 99, "0.gate_proj": 1, "0.down_proj": 1, "1.gate_proj": 1}
    assert fbt.Sensitivity(damage, "kl").skip == ["0.up_proj", "0.gate_proj"]
