"""Other tools' layouts: their own captured files, and variants that are packed here by hand."""

import json
import pickle

import numpy as np
import pytest
from tensor_files import f32, read_safetensors, same, write_safetensors

import fewbits as fb

RNG = np.random.default_rng(3)


def words(codes, bits):
    """Each row as a little-endian bit stream in whole 32-bit words."""
    stream = (codes[..., None] >> np.arange(bits) & 1).reshape(len(codes), -1)
    stream = np.pad(stream, [(0, 0), (0, -stream.shape[1] % 32)])
    return np.ascontiguousarray(np.packbits(stream, 1, bitorder="little")).view("<u4")


def entry(array, dtype="I32"):
    return dtype, list(array.shape), np.ascontiguousarray(array).tobytes()


def write_model(folder, tensors, settings, key="quantization_config"):
    (folder / "config.json").write_text(json.dumps({"limit": float("inf"), key: settings}))
    return write_safetensors(folder / "model.safetensors", tensors)


def captured(data_dir):
    folders = sorted(path.parent for path in data_dir.glob("checkpoints/*/expected.npz"))
    assert folders
    return folders


def check_rounded(kind, got, expected):
    """The writers round their products to the scales' type, and we only to float32."""
    if kind.startswith(("gguf", "fp8", "gpt-oss", "ct-mx")):
        return same(got, expected)
    step = {"ct": 2**-8, "bnb": 2**-8, "modelopt": 2**-23}.get(kind.split("-")[0], 2**-11)
    cancelled = 0.00083 * np.abs(expected).max() if kind.startswith("mlx") else 0
    assert (got.shape, got.dtype) == (expected.shape, np.float32)
    assert (np.abs(got - expected) <= np.maximum(step * np.abs(got), cancelled)).all(), kind


def test_captured_checkpoints_have_their_writers_values(data_dir):
    for folder in captured(data_dir):
        expected, model = np.load(folder / "expected.npz"), fb.open_model(folder)
        assert list(model) == sorted(expected) == list(fb.load(folder))
        for name, values in model.items():
            check_rounded(folder.name, values, expected[name])
            assert model.shape(name) == values.shape
            same(fb.load(folder, name), values)
            same(model.rows(name, 1, 6), values[1:6])
            same(model.rows(name, 1, 1), values[1:1])
            same(pickle.loads(pickle.dumps(model.quantized(name))).dequantize(), values)


def test_each_part_may_lie_in_a_shard_of_its_own_but_not_be_missing(data_dir, tmp_path):
    for folder in captured(data_dir):
        if not (folder / "config.json").exists():
            continue
        whole, copy = fb.load(folder), tmp_path / folder.name
        copy.mkdir()
        (copy / "config.json").write_bytes((folder / "config.json").read_bytes())
        stored = read_safetensors(folder / "model.safetensors")[0]
        for name, tensor in stored.items():
            write_safetensors(copy / name, {name: tensor})
        index = {"weight_map": {name: name for name in stored}}
        (copy / "model.safetensors.index.json").write_text(json.dumps(index))
        for name, values in whole.items():
            same(fb.load(copy, name), values)

        name = max(whole, key=lambda name: whole[name].size)
        layer = name.removesuffix("weight")
        for part in [x for x in stored if x.startswith(layer) and "input_" not in x]:
            path = write_safetensors(copy / "x", {k: v for k, v in stored.items() if k != part})
            if part.endswith("_bias") or (folder.name, part[-5:]) == ("gptq-int4-sym", "g_idx"):
                same(fb.load(path, name), whole[name])
                continue
            with pytest.raises(ValueError, match=f"{name}.*missing"):
                fb.load(path)


def test_the_commands_work_on_logical_tensors(data_dir, command, tmp_path):
    for folder in captured(data_dir):
        whole, out = fb.load(folder), tmp_path / "o.safetensors"
        skipped = max(whole, key=lambda name: whole[name].size)
        result = command("cast", folder, out, "--to", "fp32", "--skip", skipped)
        assert result.returncode == 0, result.stderr
        result = command("compare", out, folder, "--atol", 0, "--rtol", 0, "--json", "-")
        assert result.returncode == 0, (folder, result.stderr)
        assert sorted(t["name"] for t in json.loads(result.stdout)["tensors"]) == list(whole)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("version", ["gptq", "gptq_v2"])
def test_gptq_with_zero_points_of_zero_over_several_slabs(tmp_path, bits, version):
    rows, width, group = (1040, 1056, 128) if bits == 4 else (16, 80, 32)
    groups = -(-width // group)
    q, z = (RNG.integers(0, 2**bits, (rows, n), np.uint8) for n in (width, groups))
    z[::3] = 0
    scales, index = RNG.random((rows, groups), np.float32), RNG.permutation(width) // group
    ones = np.uint32((2**32 - 1) // (2**bits - 1) if version == "gptq" else 0)
    tensors = {
        "a.qweight": entry(words(q, bits).T),
        "a.qzeros": entry(words(z.T, bits) - ones),
        "a.scales": f32(scales.T),
        "a.g_idx": entry(index.astype("<i4")),
    }
    settings = {"quant_method": "gptq", "bits": bits, "group_size": group}
    path = write_model(tmp_path, tensors, settings | {"checkpoint_format": version})
    same(fb.load(path, "a.weight"), (np.float32(q) - z[:, index]) * scales[:, index])


@pytest.mark.parametrize("bits", [2, 3, 5, 6, 8])
def test_mlx_layers_may_have_their_own_width(tmp_path, bits):
    q = RNG.integers(0, 2**bits, (3, 64), np.uint8)
    scales, biases = RNG.standard_normal((2, 3, 2), np.float32)
    tensors = {"a.weight": entry(words(q, bits), "U32"), "a.scales": f32(scales)}
    settings = {"bits": 4, "group_size": 64, "a": {"bits": bits, "group_size": 32}}
    path = write_model(tmp_path, tensors | {"a.biases": f32(biases)}, settings, "quantization")
    same(fb.load(path, "a.weight"), q * scales.repeat(32, 1) + biases.repeat(32, 1))


def test_compressed_tensors_groups_go_by_name_then_pattern_then_class(tmp_path):
    tensors, expected, groups = {}, {}, {}
    for layer, target, bits in [("l.1", "l.1", 3), ("l.2", r"re:l\.\d$", 8), ("m", "Linear", 4)]:
        q, scales = RNG.integers(0, 2**bits, (2, 21), np.uint8), RNG.random((2, 1), np.float32)
        tensors[f"{layer}.weight_packed"] = entry(words(q, bits))
        tensors[f"{layer}.weight_shape"] = entry(np.int64([2, 21]), "I64")
        tensors[f"{layer}.weight_scale"] = f32(scales)
        expected[f"{layer}.weight"] = (np.float32(q) - 2 ** (bits - 1)) * scales
        groups[layer] = {"targets": [target], "weights": {"num_bits": bits, "strategy": "channel"}}
    settings = {"quant_method": "compressed-tensors", "config_groups": groups}
    model = fb.open_model(write_model(tmp_path, tensors, settings))
    for name, values in expected.items():
        same(model[name], values)


FP8 = ("F8_E4M3", [3, 3], b"\x38" * 9)
TILES = {"quant_method": "fp8", "weight_block_size": [2, 2]}


@pytest.mark.parametrize("part", ["a.weight_scale_inv", "a.scale"])
def test_a_nan_scale_spoils_only_its_tile(tmp_path, part):
    path = write_model(tmp_path, {"a.weight": FP8, part: f32([[1, np.nan], [3, 4]])}, TILES)
    expected = [[1, 1, np.nan], [1, 1, np.nan], [3, 3, 4]]
    np.testing.assert_array_equal(fb.load(path)["a.weight"], expected)


@pytest.mark.parametrize(
    ("settings", "more", "cause"),
    [
        (None, {}, "weight_block_size"),
        (TILES | {"weight_block_size": [128, 128]}, {}, r"should have shape \[1, 1\]"),
        (TILES | {"weight_block_size": [0, 2]}, {}, "positive"),
        (TILES, {"a.weight_shift": f32(1)}, "'a.weight_shift' is no part"),
        ({"quant_method": "hqq"}, {}, "quant_method 'hqq'"),
        ({"quant_method": 7}, {}, "damaged"),
        ({"quant_method": "awq", "version": "gemv"}, {"a.qweight": f32(1)}, "gemv"),
    ],
)
def test_what_does_not_fit_is_refused_and_the_rest_is_read(tmp_path, settings, more, cause):
    tensors = {"a.weight": FP8, "a.weight_scale_inv": f32(np.ones((2, 2))), "norm": f32([2])}
    model = fb.open_model(write_model(tmp_path, tensors | more, settings))
    assert model["norm"] == 2
    with pytest.raises(ValueError, match=f"a.weight.*{cause}"):
        model["a.weight"]


def test_a_model_is_a_mapping_and_inspect_shows_its_parts(command, tmp_path):
    tensors = {"a.weight": FP8, "a.weight_scale_inv": f32(np.ones((2, 2)))}
    model = fb.open_model(write_model(tmp_path, tensors, TILES))
    assert (len(model), "b" in model, model.get("b")) == (1, False, None)
    assert pickle.loads(pickle.dumps(model)).type("a.weight") == "e4m3fn,block=2x2"
    for flags, names in [([], ["a.weight"]), (["--stored"], list(tensors))]:
        listed = json.loads(command("inspect", tmp_path, *flags, "--json", "-").stdout)
        assert [tensor["name"] for tensor in listed["tensors"]] == names
