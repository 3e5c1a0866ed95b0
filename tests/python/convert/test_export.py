"""`export` and the comparison of whole models. transformers is the judge of what loads."""

import json
import os

import numpy as np
import pytest
from tensor_files import same

import fewbits as fb

TYPES = [
    *("e4m3fn@auto", "e4m3fn@auto-row", "e4m3fn,block=32x32", "int8@auto-row", "int4,group=32"),
    *("uint4,group=32", "nvfp4", "mxfp4", "mxfp8-e4m3"),
]


@pytest.fixture(scope="module")
def llama(torch, require, tmp_path_factory):
    transformers = require("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 80, "vocab_size": 64, "num_hidden_layers": 2}
    config = transformers.LlamaConfig(num_attention_heads=2, tie_word_embeddings=True, **sizes)
    folder = tmp_path_factory.mktemp("llama")
    transformers.LlamaForCausalLM(config).bfloat16().save_pretrained(folder, max_shard_size="50KB")
    return folder


@pytest.mark.parametrize("to", TYPES)
def test_transformers_loads_our_values(llama, torch, require, tmp_path, to):
    require("compressed_tensors")
    auto = require("transformers").AutoModelForCausalLM
    result = fb.export(llama, tmp_path, to, skip=["model.layers.1.self_attn", "lm_head"])
    assert (tmp_path / "model.safetensors.index.json").exists()
    source, ours = fb.open_model(llama), fb.open_model(tmp_path)
    assert list(ours) == list(source)
    for name in result.left:
        same(ours[name], source[name])
    for name in result.quantized if to != "nvfp4" else ():
        np.testing.assert_allclose(ours[name], fb.quantize(source[name], to), rtol=2**-8)

    loaded = auto.from_pretrained(tmp_path)
    loaded(torch.tensor([[1, 2, 3]]))  # This decompresses it.
    weights = loaded.state_dict()
    for name, values in ours.items():
        # It divides NVFP4's scales first, which moves values that lie at a tie of bf16.
        rtol = 2**-7 if to == "nvfp4" else 0
        np.testing.assert_allclose(weights[name].float(), fb.quantize(values, "bf16"), rtol)
    assert loaded.lm_head.weight is loaded.model.embed_tokens.weight


@pytest.fixture
def plain(tmp_path):
    rng = np.random.default_rng(0)
    shapes = {"l.0.q_proj": (8, 64), "l.0.k_proj": (8, 64), "l.0.odd": (8, 40), "l.0.gate": (2, 64)}
    shapes |= {"embed_tokens": (9, 64), "lm_head": (9, 64), "l.0.norm": (64,)}
    tensors = {f"{k}.weight": rng.standard_normal(v, np.float32) for k, v in shapes.items()}
    tensors["l.0.k_proj.weight"] *= 4
    folder = tmp_path / "plain"
    folder.mkdir()
    fb.save(folder / "model.safetensors", tensors)
    (folder / "config.json").write_text('{"dtype": "float32", "limit": [0, Infinity], "a": "NaN"}')
    (tmp_path / "blob").write_text("tokens")
    (folder / "tokenizer.json").symlink_to(tmp_path / "blob")
    (folder / "pytorch_model.bin").write_text("weights")
    return folder


def test_it_says_what_it_left_and_takes_the_tokenizer_along(plain, command, tmp_path):
    out = tmp_path / "out"
    text = command("export", plain, out, "--to", "nvfp4").stdout
    for reason in ["embedding", "output head", "norm", "router", "not a multiple of 16"]:
        assert reason in text
    assert sorted(os.listdir(out)) == ["config.json", "model.safetensors", "tokenizer.json"]
    assert not (out / "tokenizer.json").is_symlink()
    config = json.loads((out / "config.json").read_text())
    assert (config["limit"], config["a"]) == ([0, np.inf], "NaN")
    assert {"l.0.odd", "l.0.gate", "lm_head"} <= set(config["quantization_config"]["ignore"])

    # Layers that vLLM fuses are cast as one tensor.
    source, ours = fb.open_model(plain), fb.open_model(out)
    names = ["l.0.q_proj.weight", "l.0.k_proj.weight"]
    fused = fb.quantize(np.vstack([source[name] for name in names]), "nvfp4")
    np.testing.assert_allclose(np.vstack([ours[name] for name in names]), fused, rtol=2**-22)


def test_a_quantised_source_is_cast_from_its_values(plain, tmp_path):
    fb.export(plain, tmp_path / "a", "uint4,group=8")
    result = fb.export(tmp_path / "a", tmp_path / "b", "mxfp4", skip="*.k_proj")
    assert "all or none" in repr(result)
    a, b = fb.open_model(tmp_path / "a"), fb.open_model(tmp_path / "b")
    assert result.quantized == ["l.0.q_proj.weight"]
    for name in a:
        same(b[name], fb.quantize(a[name], "mxfp4") if name in result.quantized else a[name])


@pytest.mark.parametrize("to", ["e4m3fn@auto", "e4m3fn,block=128x128", "uint4@auto-row"])
def test_slabs_have_the_bits_of_one_cast(plain, tmp_path, to):
    w = np.random.default_rng(1).standard_normal((1003, 1152), np.float32)
    fb.save(plain / "model.safetensors", {"l.0.up.weight": w})
    fb.export(plain, tmp_path / "out", to)
    same(fb.load(tmp_path / "out", "l.0.up.weight"), fb.quantize(w, to))


def test_a_refusal_or_a_failure_leaves_nothing(plain, tmp_path):
    before = sorted(tmp_path.rglob("*"))
    for folder, to, skip, cause in [
        (plain, "nvfp4", [], "not an empty folder"),
        (tmp_path / "out", "e4m3fn", [], "no layout for e4m3fn"),
        (tmp_path / "out", "nvfp4", ["q_prj"], "matches no"),
        (tmp_path / "out", "int4,group=128", [], "no layer to quantise"),
    ]:
        with pytest.raises(ValueError, match=cause):
            fb.export(plain, folder, to, skip=skip)
    fb.save(plain / "model.safetensors", {"l.0.up.weight": np.full((2, 32), np.nan)})
    with pytest.raises(ValueError, match=r"l.0.up.weight.*NaN"):
        fb.export(plain, tmp_path / "out", "mxfp4")
    assert sorted(tmp_path.rglob("*")) == before


def test_compare_ranks_the_tensors_of_two_models(command, tmp_path):
    ones = np.ones((2, 3), np.float32)
    actual = {"a": ones * 1.01, "b": ones * 1.1, "c": ones, "d": ones * np.nan, "e": ones.T}
    fb.save(tmp_path / "x.safetensors", actual)
    fb.save(tmp_path / "y.safetensors", dict.fromkeys("abcdef", ones))
    arguments = ["compare", tmp_path / "x.safetensors", tmp_path / "y.safetensors"]
    result = json.loads(command(*arguments, "--json", "-").stdout)
    assert [(tensor["name"], tensor["snr_db"]) for tensor in result["tensors"]] == [
        ("d", "-inf"),
        ("b", pytest.approx(20, abs=1e-3)),
        ("a", pytest.approx(40, abs=1e-3)),
        ("c", "inf"),
    ]
    assert [tensor["name"] for tensor in result["unmatched"]] == ["e", "f"]
    assert (command(*arguments).returncode, command(*arguments, "--rtol", 1).returncode) == (0, 1)
