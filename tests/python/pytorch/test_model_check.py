"""Whole models: healthy ones pass, and a planted fault is placed where it was planted."""

import copy
import html
import io
import json
import re
import runpy
import shutil
import subprocess

import numpy as np
import pytest

import fewbits as fb

LAYER = "model.layers.1"


@pytest.fixture(scope="module")
def check(torch, require):
    return require("fewbits.torch").check


@pytest.fixture
def llama(torch, require):
    library = require("transformers")
    torch.manual_seed(0)
    config = library.LlamaConfig(
        **{"vocab_size": 96, "hidden_size": 64, "intermediate_size": 112, "num_hidden_layers": 3},
        **{"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.1},
        tie_word_embeddings=True,
        attn_implementation="eager",
    )
    model = library.LlamaForCausalLM(config).eval()
    for name, weight in model.named_parameters():
        if "norm" in name:
            weight.data.uniform_(0.5, 1.5)
    return model


@pytest.fixture
def ids(torch):
    return torch.randint(96, (1, 20), generator=torch.Generator().manual_seed(1))


def narrow(model, dtype="bfloat16"):
    import torch

    return copy.deepcopy(model).to(getattr(torch, dtype))


def port_of(llama, **options):
    from llama_port import Port

    return Port(llama, **options).bfloat16().eval()


def places(result):
    return [fault.stage for fault in result.faults]


def assert_passes(result):
    assert (result.verdict, result.coverage, result.unchecked) == ("rounding", 1, []), result


def transpose(layer):
    layer.weight.data = layer.weight.data.T.contiguous()


@pytest.mark.parametrize(("dtype", "attention"), [("bfloat16", "sdpa"), ("float16", "eager")])
def test_a_healthy_model_passes_and_nothing_is_changed(check, torch, llama, ids, dtype, attention):
    model = narrow(llama, dtype)
    model.set_attn_implementation(attention)
    mask = torch.ones(2, 20, dtype=torch.int64)
    mask[1, 15:] = 0
    before = copy.deepcopy(llama.state_dict())
    result = check(model, llama, torch.cat([ids, ids.flip(1)]), kwargs={"attention_mask": mask})
    assert_passes(result)
    assert "model.rotary_emb.inv_freq in 16 bits" in result.notes[0]
    torch.testing.assert_close(llama.state_dict(), before, rtol=0, atol=0)
    assert not any(x._forward_hooks for x in [*model.modules(), *llama.modules()])
    with pytest.raises(TypeError, match="verdict"):
        assert result


def test_each_fault_is_placed_in_its_own_module(check, llama, ids, tmp_path):
    model = narrow(llama)
    first, second, third = model.model.layers
    first.input_layernorm.variance_epsilon = 1e-3
    second.self_attn.scaling *= 1.1
    transpose(third.self_attn.o_proj)
    result = check(model, llama, ids)
    assert [fault[:2] for fault in result.faults] == [
        ("model.layers.0.input_layernorm", "constant"),
        ("model.layers.1.self_attn", "constant"),
        ("model.layers.2.self_attn.o_proj", "transposed"),
    ]
    assert result.sentence.startswith("model.layers.0.input_layernorm: modeling_llama.py:")
    assert json.loads(json.dumps(result.to_dict()))["first_fault"]["cause"] == "constant"
    result.save(tmp_path / "case")
    assert fb.diagnose(tmp_path / "case").first_fault.cause == "constant"
    last = result.checkpoints[-1]
    assert last.drift > 5 * last.rounding_drift


def test_wrong_keys_in_the_cache_are_their_writers_fault(check, llama, ids):
    def backwards(_, args, kwargs):
        cos, sin = kwargs["position_embeddings"]
        return args, kwargs | {"position_embeddings": (cos, -sin)}

    model = narrow(llama)
    model.model.layers[1].self_attn.register_forward_pre_hook(backwards, with_kwargs=True)
    assert places(check(model, llama, ids)) == [f"{LAYER}.self_attn"]


def test_left_padding_is_no_fault_and_hides_none(check, torch, llama, ids):
    model = narrow(llama)
    model.set_attn_implementation("sdpa")
    kwargs = {"attention_mask": (torch.arange(20) >= 5).long()[None]}
    result = check(model, llama, ids, kwargs=kwargs)
    assert_passes(result)
    assert result.sentence.endswith(f"{3 * 5 * 64} elements")
    model.model.layers[1].self_attn.scaling *= 1.1
    assert places(check(model, llama, ids, kwargs=kwargs)) == [f"{LAYER}.self_attn"]


def test_experts_are_judged_with_the_choices_of_the_model(check, torch, require, llama, ids):
    library = require("transformers")
    sizes = {key: x for key, x in llama.config.to_dict().items() if "size" in key or "num_" in key}
    reference = library.MixtralForCausalLM(library.MixtralConfig(**sizes)).eval()
    model = narrow(reference)
    assert_passes(check(model, reference, ids))
    assert_passes(check(torch.nn.Sequential(model), reference, ids))
    model.model.layers[1].mlp.experts.down_proj.data *= 1.05
    assert places(check(model, reference, ids)) == [f"{LAYER}.mlp.experts"]


def test_a_cache_that_is_passed_in_is_left_alone(check, torch, llama, ids):
    model = narrow(llama)
    with torch.no_grad():
        cache = model(ids[:, :12]).past_key_values
    assert_passes(check(model, llama, ids[:, 12:], kwargs={"cache": cache}))
    assert cache.get_seq_length() == 12


def test_a_fused_module_answers_for_the_children_of_its_reference(check, llama, ids):
    from llama_port import Feed

    model = narrow(llama)
    feed = Feed(model.model.layers[1].mlp)
    mlp = model.model.layers[1].mlp
    mlp.forward = lambda x: feed(x)
    assert_passes(check(model, llama, ids))
    feed.w2.weight.data[:, -16:] = 0
    assert check(model, llama, ids).first_fault[:2] == (f"{LAYER}.mlp", "k-tail")


def test_shared_modules_updates_in_place_and_buffers(check, torch):
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.step, self.norm = torch.nn.Linear(32, 32), torch.nn.BatchNorm1d(32)
            self.relu, self.gain = torch.nn.ReLU(inplace=True), 1

        def forward(self, batch, *, repeats):
            x = batch["x"].mul_(2)
            for _ in range(repeats):
                y = self.norm(self.step(x))
                self.relu(y)
                x = x + self.gain * y
            return {"x": x, "rest": [y.argmax(-1), None]}

    torch.manual_seed(0)
    reference, x = Net().eval(), torch.randn(24, 32).bfloat16()
    reference.norm.running_var.uniform_(0.5, 2)
    model, before = narrow(reference), x.clone()
    assert_passes(check(model, reference, {"x": x}, kwargs={"repeats": 3}))
    model.gain = 1.05
    assert places(check(model, reference, {"x": x}, kwargs={"repeats": 3})) == [""]
    assert_passes(check(narrow(reference.train()), reference, {"x": x}, kwargs={"repeats": 2}))
    assert torch.equal(x, before)
    assert not reference.norm.running_mean.any()


@pytest.mark.parametrize("interleaved", [False, True])
def test_a_port_is_paired_by_its_values(check, llama, ids, interleaved):
    result = check(port_of(llama, interleaved=interleaved), llama, ids)
    assert_passes(result)
    pairs = {pair.reference: pair.model for pair in result.pairs}
    assert pairs[f"{LAYER}.self_attn.v_proj"] == "blocks.1.mix.wqkv (columns 96 to 127)"
    form = "columns reordered" if interleaved else "columns 0 to 63"
    assert pairs[f"{LAYER}.self_attn.q_proj"] == f"blocks.1.mix.wqkv ({form})"


PORT_FAULTS = {
    "scale": ("self_attn", lambda block: setattr(block.mix, "scale", block.mix.scale * 1.1)),
    "mask": ("self_attn", lambda block: setattr(block.mix, "is_causal", False)),
    "queries": ("self_attn.q_proj", lambda block: block.mix.wqkv.weight.data[:64].neg_()),
    "base": ("self_attn", lambda block: setattr(block.mix, "base", 500.0)),
    "epsilon": ("post_attention_layernorm", lambda block: setattr(block.n2, "eps", 0.1)),
    "transposed": ("self_attn.o_proj", lambda block: transpose(block.mix.wo)),
    "zeros": ("mlp.down_proj", lambda block: block.feed.w2.weight.data.zero_()),
    "nan": ("mlp.down_proj", lambda block: block.feed.w2.weight.data.fill_(np.nan)),
    "order": ("mlp.up_proj", lambda block: block.feed.w13.weight.data[112:].neg_()),
}


@pytest.mark.parametrize("fault", PORT_FAULTS)
def test_a_faulty_module_of_a_port_keeps_its_pair(check, llama, ids, fault):
    port = port_of(llama, interleaved=fault in ("queries", "base"))
    module, plant = PORT_FAULTS[fault]
    plant(port.blocks[1])
    result = check(port, llama, ids)
    assert places(result) == [f"{LAYER}.{module}"], result
    if fault == "base":
        assert "inv_freq is 500, not 10000" in result.sentence


def test_a_port_that_is_far_off_in_every_layer(check, llama, ids):
    port = port_of(llama, interleaved=True)
    for block in port.blocks:
        transpose(block.mix.wo)
    expected = [f"model.layers.{i}.self_attn.o_proj" for i in range(3)]
    assert places(check(port, llama, ids)) == expected


def test_a_fused_projection_has_one_scale(check, require, llama, ids):
    port = port_of(llama)
    with require("fewbits.torch").emulate(port, operands="e4m3fn@auto"):
        assert_passes(check(port, llama, ids))


def test_an_epsilon_that_the_inputs_hide(check, torch, llama, ids):
    llama.model.embed_tokens.weight.data *= 1000
    port = port_of(llama)
    before = port(ids)
    port.blocks[1].n1.eps = 1e-5
    assert torch.equal(port(ids), before)
    result = check(port, llama, ids)
    assert result.faults == [
        (f"{LAYER}.input_layernorm", "constant", "epsilon is 1e-05, not 1e-06")
    ]
    assert "these inputs hide the epsilon" in result.notes[0]


@pytest.mark.parametrize("ending", ["float", "last token", "scaled"])
def test_what_a_port_does_to_its_logits(check, torch, llama, ids, ending):
    class Wrapped(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.head = narrow(llama.model), narrow(llama.lm_head)

        def forward(self, ids):
            x = self.body(ids).last_hidden_state
            logits = self.head(x[:, -1] if ending == "last token" else x).float()
            return logits * 3 if ending == "scaled" else logits

    result = check(Wrapped(), llama, ids)
    assert (places(result), result.coverage) == ([""] * (ending == "scaled"), 1), result
    assert result.verdict != "undecided"


def test_a_loss_is_judged_from_the_recorded_logits(check, llama, ids):
    model = narrow(llama)
    assert_passes(check(model, llama, ids, kwargs={"labels": ids}))
    model.lm_head.register_forward_hook(lambda _, __, logits: logits * 2)
    result = check(model, llama, ids, kwargs={"labels": ids})
    assert [x.tensor for x in result.checkpoints if x.verdict == "fault"] == ["lm_head"]


def test_names_pair_modules_and_their_mistakes_are_errors(check, llama, ids):
    port = port_of(llama)
    result = check(port, llama, ids, names={"blocks.*.mix": "model.layers.*.self_attn"})
    assert_passes(result)
    assert ("blocks.1.mix", f"{LAYER}.self_attn[0]", "name") in result.pairs
    result = check(port, llama, ids, names={"blocks": "model.layers"})
    assert ("blocks.1", LAYER, "name") in result.pairs
    with pytest.raises(ValueError, match=r"the model has no 'block\.\*'.*blocks"):
        check(port, llama, ids, names={"block.*": "model.layers.*"})
    with pytest.raises(ValueError, match="the reference has no 'layers"):
        check(port, llama, ids, names={"blocks.*": "layers.*"})


def test_declarations_and_emulate(check, require, llama, ids):
    model = narrow(llama)
    skip = ["lm_head", "*.self_attn", "*.embed_tokens"]
    with require("fewbits.torch").emulate(model, operands="e4m3fn@auto", skip=skip):
        assert_passes(check(model, llama, ids))
        dump = outputs_of(model, ids, r".*_proj|.*norm")
        model.model.layers[1].mlp.up_proj.weight.data *= 1.05
        assert places(check(model, llama, ids)) == [f"{LAYER}.mlp.up_proj"]
    assert check(dump, llama, ids).first_fault.stage == "model.layers.0.mlp.gate_proj"
    declared = check(dump, llama, ids, declare={"*.mlp": {"operands": "e4m3fn@auto"}})
    assert declared.verdict == "rounding", declared
    with pytest.raises(ValueError, match=r"no module is called '\*\.ffn'"):
        check(dump, llama, ids, declare={"*.ffn": {"operands": "e4m3fn"}})
    with pytest.raises(ValueError, match="working, operands and accumulate"):
        check(dump, llama, ids, declare={"*.mlp": {"operand": "e4m3fn"}})


def outputs_of(model, ids, pattern):
    seen = {}
    hooks = [
        module.register_forward_hook(
            lambda _, __, x, name=name: seen.update({name: x.detach().float().numpy()})
        )
        for name, module in model.named_modules()
        if re.fullmatch(pattern, name)
    ]
    model(ids)
    for hook in hooks:
        hook.remove()
    return seen


def test_recorded_outputs_cover_what_they_cover(check, llama, ids, tmp_path):
    dump = outputs_of(narrow(llama), ids, r"model\.layers\.[01]")
    for name, values in dump.items():
        np.save(tmp_path / f"{name}.npy", values)
    result = check(tmp_path, llama, ids)
    # Per token: a layer's projections and attention, and the head.
    layer, head = 64 * (64 + 32 + 32 + 64 + 3 * 112) + 2 * 20 * 64, 64 * 96
    assert result.coverage == pytest.approx(2 * layer / (3 * layer + head), abs=1e-3)
    assert result.verdict == "rounding"
    assert "lm_head" in result.unchecked
    assert "not covered: model.layers.2." in result.sentence

    np.savez(tmp_path / "foreign.npz", t17=dump["model.layers.0"], t9=dump[LAYER] * 1.1)
    result = check(tmp_path / "foreign.npz", llama, ids, working="bf16")
    assert result.first_fault.stage.startswith(LAYER)
    lost = check({"t17": dump["model.layers.0"], "t9": -dump[LAYER]}, llama, ids)
    assert (lost.verdict, lost.unpaired) == ("undecided", ["t9"])


def test_an_engine_may_round_its_biases_or_not(check, torch):
    torch.manual_seed(0)
    reference = torch.nn.Sequential(torch.nn.Linear(64, 256))
    weight, bias = reference[0].weight.detach().bfloat16().float(), reference[0].bias.detach()
    x = torch.randn(32, 64).bfloat16()
    for stored in (bias, bias.bfloat16().float(), 0):
        result = check({"0": (x.float() @ weight.T + stored).bfloat16()}, reference, x)
        assert [x.cause for x in result.faults] == ["missing-bias"] * isinstance(stored, int)


def test_a_function_is_judged_end_to_end_or_is_undecided(check, llama, ids):
    model = narrow(llama)
    assert_passes(check(lambda x: model(x).logits, llama, ids))
    blind = check(lambda x: model(x).logits, llama, ids, must_see=1e-6)
    assert (blind.verdict, blind.coverage) == ("undecided", 0)
    assert check(lambda x: model(x).logits[:, :, :7], llama, ids).verdict == "undecided"


def test_dropout_in_training_mode_is_an_error(check, torch):
    net = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout())
    with pytest.raises(ValueError, match="the model is in training mode"):
        check(net, copy.deepcopy(net).eval(), torch.ones(2, 8))
    with pytest.raises(TypeError, match=r"reference_model must be a torch\.nn\.Module"):
        check(net, abs, torch.ones(2, 8))


def test_a_progress_bar_shows_only_on_a_terminal(check, torch, monkeypatch):
    net = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh())
    for is_terminal in (False, True):
        stream = io.StringIO()
        stream.isatty = lambda answer=is_terminal: answer
        monkeypatch.setattr("sys.stderr", stream)
        check(net, net, torch.ones(2, 8))
        assert ("[####" in stream.getvalue()) == is_terminal


def test_the_page_in_a_browser(check, torch, tmp_path, skip_without, require):
    browser = skip_without(shutil.which("chromium"), "Chromium is not installed")
    name = '<img src="x"><script>alert(1)</script>'
    torch.manual_seed(0)
    reference = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.GELU())
    reference.add_module(name, torch.nn.Linear(32, 32))
    model = narrow(reference)
    model[2].bias = None
    page = tmp_path / "page.html"
    page.write_text(check(model, reference, torch.randn(16, 32).bfloat16()).to_html(), "utf-8")
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    flags += [f"--user-data-dir={tmp_path}/profile", f"--screenshot={tmp_path}/shot.png"]
    dom = subprocess.check_output(
        [browser, *flags, "--window-size=1200,600", "--dump-dom", page.as_uri()],
        text=True,
        timeout=120,
    )
    assert f"{name}: missing-bias" in map(html.unescape, re.findall("<h2>(.*?)</h2>", dom))
    assert not re.search("<(script|img|link)", re.sub('srcdoc="[^"]*"', "", dom))
    assert dom.count("<polyline") == 2
    # The last of three bars is the faulty one, and the only red in the chart.
    pixels = np.asarray(require("PIL.Image").open(tmp_path / "shot.png").convert("RGB"))[300:]
    red = list(bytes.fromhex(re.search("--fault: #(.{6})", dom)[1]))
    columns = np.flatnonzero((pixels == red).all(axis=2).any(axis=0))
    assert 800 < columns.min() < columns.max() < columns.min() + 30


def test_the_example(check, require, download, request, tmp_path, monkeypatch, capsys):
    require("transformers")
    download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    monkeypatch.chdir(tmp_path)
    runpy.run_path(request.config.rootpath / "examples" / "check_model.py", run_name="__main__")
    healthy, faulty, later, *_ = capsys.readouterr().out.splitlines()
    assert re.fullmatch(r"no fault: .* covering 100% of the multiply-adds", healthy)
    assert faulty.startswith("encoder.layer.1.attention.self: ")
    assert re.match(r"  also encoder\.layer\.4\.output\.dense: .*bias", later)
    assert (tmp_path / "model.html").exists()
