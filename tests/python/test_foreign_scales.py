"""Codes beside scales that no layout claims are never read as plain numbers."""

import json

import numpy as np
import pytest
from tensor_files import f32, read_safetensors, same, write_safetensors

import fewbits as fb

FP8 = ("F8_E4M3", [2, 2], b"\x38\x40\x40\x38")  # 1, 2, 2, 1
INT8 = ("I8", [2, 2], b"\1\2\2\1")
INT32 = ("I32", [1, 1], bytes(4))
SCALE = f32(0.25)


@pytest.fixture
def model(tmp_path):
    tensors = {"up.weight": FP8, "up.scale_weight": SCALE, "up.input_scale": SCALE}
    np.save(tmp_path / "x.npy", np.ones((2, 2), np.float32))
    return write_safetensors(tmp_path / "m.safetensors", tensors | {"norm.weight": f32([1.1, 2])})


@pytest.mark.parametrize(
    ("name", "codes", "scale"),
    [
        ("up.weight", INT8, "up.weight_scale_inv"),
        ("up.weight", FP8, "up.scale"),
        ("up.weight", FP8, "up.scale_weight"),
        ("up.weight", FP8, "up.weights_scaling_factor"),
        ("up.weight", INT8, "up.SCB"),
        ("up.weight", ("BF16", [2, 1], bytes(4)), "up.weight.absmax"),
        ("up.weight._data", INT8, "up.weight._scale"),
        ("up._weight_qdata", FP8, "up._weight_scale"),
        ("up.W_q", INT8, "up.scale"),
        ("up.qweight", INT32, "up.scales"),
        ("experts.up_proj", FP8, "experts.up_proj_scale_inv"),
        ("experts.up_proj_blocks", INT8, "experts.up_proj_scales"),
        ("a", FP8, "scale_a"),
        ("q", FP8, "q_descale"),
    ],
)
def test_scales_are_found_by_their_usual_names(tmp_path, name, codes, scale):
    path = write_safetensors(tmp_path / "m.safetensors", {name: codes, scale: SCALE})
    for read in [lambda: fb.load(path), lambda: fb.load_quantized(path, name)]:
        with pytest.raises(ValueError, match=f"{name}.*scales are in '{scale}'"):
            read()
    assert fb.load(path, scale) == 0.25


@pytest.mark.parametrize(
    "tensors",
    [
        {"up.weight": FP8},
        {"up.weight": FP8, "up.input_scale": SCALE, "logit_scale": SCALE, "norm.scale": SCALE},
        {"up.weight": f32([[1, 2], [2, 1]]), "up.weight_scale": SCALE},
        {"up.weight": FP8, "upscale.weight": FP8, "ids": INT32, "scale": SCALE},
    ],
)
def test_other_tensors_are_plain(tmp_path, tensors):
    loaded = fb.load(write_safetensors(tmp_path / "m.safetensors", tensors))
    assert loaded["up.weight"].tolist() == [[1, 2], [2, 1]]


def test_our_own_cast_is_not_taken_for_codes(command, tmp_path):
    path = tmp_path / "m.safetensors"
    fb.save(path, {"up.weight": [[1.0, 2.0]], "up.scale": [4.0]}, fmt="e4m3fn")
    assert command("cast", path, path, "--to", "bf16", "--only", "up.scale").returncode == 0
    assert fb.load(path)["up.weight"].tolist() == [[1, 2]]


def test_scales_in_another_shard_or_member_count(tmp_path):
    write_safetensors(tmp_path / "a.safetensors", {"up.weight": FP8})
    shards = {"up.weight": "a.safetensors", "up.weight_scale_inv": "absent.safetensors"}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    with pytest.raises(ValueError, match="weight_scale_inv"):
        fb.load(tmp_path, "up.weight")
    np.savez(tmp_path / "d.npz", w=np.uint8([0x38]), w_scale=2.0)
    with pytest.raises(ValueError, match="w_scale"):
        fb.load(tmp_path / "d.npz", "w", dtype="e4m3fn")


def test_a_configuration_tells_that_scales_are_missing(tmp_path):
    path = write_safetensors(tmp_path / "shard.safetensors", {"up.weight": FP8})
    (tmp_path / "config.json").write_text('{"limit": Infinity, "quantization_config": null}')
    assert list(fb.load(path)) == ["up.weight"]
    (tmp_path / "config.json").write_text('{"quantization_config": {\n "quant_method": "fp8"}}')
    with pytest.raises(ValueError, match="scales are missing"):
        fb.load(path)


@pytest.mark.parametrize(
    "arguments",
    [
        "cast m.safetensors o.safetensors --to bf16",
        "cast m.safetensors o.safetensors --to bf16 --skip up.weight",
        "cast m.safetensors:up.weight o.npy --to fp32",
        "inspect m.safetensors",
        "compare m.safetensors:up.weight x.npy",
        "mlp --input x.npy --up m.safetensors:up.weight --down x.npy",
    ],
)
def test_every_subcommand_refuses_them(command, model, tmp_path, arguments):
    result = command(*arguments.split(), cwd=tmp_path)
    assert (result.returncode, len(list(tmp_path.iterdir()))) == (2, 2)
    assert "another tool's" in result.stderr


def test_a_cast_may_leave_them_as_they_are(command, model, tmp_path):
    before = read_safetensors(model)[0]
    assert command("cast", model, model, "--to", "bf16", "--skip", "up").returncode == 0
    after = read_safetensors(model)[0]
    assert after == before | {"norm.weight": ("BF16", [2], b"\x8d\x3f\x00\x40")}


def test_a_caller_may_apply_the_scales(model):
    assert fb.load(model, "up.weight", dtype="e4m3fn@1").tolist() == [[1, 2], [2, 1]]
    real = np.float32([[0.25, 0.5], [0.5, 0.25]])
    same(fb.load(model, "up.weight", dtype="e4m3fn@0.25"), real)

    def case(w):
        stage = {"name": "y", "op": "cast", "inputs": ["w"], "actual": real}
        return {"tensors": {"w": w}, "stage": [stage]}

    codes = f"{model}:up.weight"
    assert (
        fb.diagnose(case({"file": codes, "scales": f"{model}:up.scale_weight"})).verdict
        == "rounding"
    )
    with pytest.raises(ValueError, match="another tool's"):
        fb.diagnose(case(codes))
