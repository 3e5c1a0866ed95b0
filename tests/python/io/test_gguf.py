"""GGUF files, q8_0 and q4_0, against the gguf package."""

import struct

import numpy as np
import pytest
from tensor_files import same

import fewbits as fb

TYPES = [
    "q8_0",
    "q4_0",
    "q4_1",
    "q5_0",
    "q5_1",
    "iq4_nl",
    "mxfp4",
    "q2_k",
    "q3_k",
    "q4_k",
    "q5_k",
    "q6_k",
    "iq4_xs",
]
ONES = np.ones((2, 32), np.float32)


@pytest.fixture(scope="module")
def gguf(require):
    return require("gguf")


def write(gguf, path, tensors, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    writer.add_array("tokens", ["a", "bc"])
    for name, (data, kind) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=kind and gguf.GGMLQuantizationType[kind.upper()])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def random_blocks(gguf, kind, *shape):
    number = gguf.GGMLQuantizationType[kind.upper()]
    elements, size = gguf.GGML_QUANT_SIZES[number]
    data = np.random.default_rng(1).integers(0, 255, (*shape[:-1], shape[-1] // elements * size))
    with np.errstate(all="ignore"):
        return data.astype(np.uint8), gguf.dequantize(data.astype(np.uint8), number)


@pytest.mark.parametrize("kind", TYPES)
def test_random_blocks_have_the_values_of_gguf(gguf, tmp_path, kind):
    data, expected = random_blocks(gguf, kind, 3, 5, 512)
    model = fb.open_model(write(gguf, tmp_path / "m.gguf", {"w": (data, kind)}))
    assert (model.type("w"), model.shape("w")) == (kind, (3, 5, 512))
    np.testing.assert_array_equal(model["w"], expected)
    np.testing.assert_array_equal(model.rows("w", 1, -1), expected[1:-1])
    numbers = np.isfinite(expected)
    same(model["w"][numbers], expected[numbers])
    same(model.quantized("w").dequantize()[numbers], expected[numbers])


def test_the_definitions_have_the_bits_of_the_kernels(gguf, python, tmp_path):
    tensors = {kind: (random_blocks(gguf, kind, 7, 256)[0], kind) for kind in TYPES}
    code = f"""
import hashlib, numpy as np, fewbits as fb
values = list(fb.load({str(write(gguf, tmp_path / "m.gguf", tensors))!r}).values())
values += [fb.quantize(x, kind) for x in values for kind in ["q8_0", "q4_0"]]
print(hashlib.sha256(np.nan_to_num(values, nan=7).tobytes()).hexdigest())"""
    assert python("-c", code, env={"FEWBITS_ISA": "scalar"}) == python("-c", code)


@pytest.mark.parametrize("kind", ["q8_0", "q4_0"])
def test_casts_have_the_bytes_of_gguf(gguf, tmp_path, kind):
    rng = np.random.default_rng(2)
    x = rng.standard_normal((300, 96), np.float32) * np.float32(2) ** rng.integers(
        -30, 15, (300, 1)
    )
    x = x.astype(np.float32)
    x[:50] = rng.integers(-254, 255, (50, 96)) / 2  # Ties, and extremes of both signs.
    x[:50, ::16] = rng.choice([-127, 127], (50, 6))
    x[50] = 0
    number = gguf.GGMLQuantizationType[kind.upper()]
    blocks = gguf.quantize(x, number)
    cast = fb.block_quantize(x, kind)
    codes = cast.codes.view(np.uint8).reshape(-1, 32)
    if kind == "q4_0":
        codes = codes[:, :16] | codes[:, 16:] << 4
    ours = np.hstack([cast.scales.reshape(-1, 1).view(np.uint8), codes])
    assert ours.tobytes() == blocks.tobytes()

    expected = gguf.dequantize(blocks, number)
    same(fb.quantize(x, kind), expected)
    same(fb.block_quantize(x.T, kind, axis=0).dequantize(), expected.T)
    padded = gguf.dequantize(gguf.quantize(np.where(np.arange(96) < 70, x, 0), number), number)
    same(fb.quantize(x[:, :70], kind), padded[:, :70])
    fb.save(tmp_path / "w.safetensors", {"w": x}, fmt=kind)
    same(fb.load(tmp_path / "w.safetensors", "w"), expected)
    np.testing.assert_array_equal(
        fb.matmul(x, np.eye(96, dtype=np.float32), operands=(kind, "fp32")), expected
    )


def test_ggml_casts_show_infinities_and_take_no_options():
    x = np.ones(64, np.float32)
    x[3] = np.inf
    assert np.isnan(fb.quantize(x, "q4_0")).tolist() == [True] * 32 + [False] * 32
    for key in ["rounding=up", "group=64", "scale_rule=ceil"]:
        with pytest.raises(ValueError, match="fixed"):
            fb.quantize(x, f"q8_0,{key}")


def test_shards_open_from_any_one_and_by_key_without_the_others(gguf, tmp_path):
    tensors = {name: (ONES * i, None) for i, name in enumerate("abc")}
    write(gguf, tmp_path / "m.gguf", tensors, split_max_tensors=1)
    first, second, third = sorted(tmp_path.iterdir())
    for path in [tmp_path, second]:
        assert [values[0, 0] for values in fb.open_model(path).values()] == [0, 1, 2]
    third.unlink()
    same(fb.load(first, "b"), ONES)
    with pytest.raises(ValueError, match=third.name):
        fb.load(first, "c")
    with pytest.raises(ValueError, match="shard 2 of 3"):
        fb.load(second.rename(tmp_path / "renamed.gguf"))


def test_an_unknown_type_is_refused_by_name(gguf, command, tmp_path):
    tensors = {"odd": (np.zeros((1, 66), np.uint8), "iq2_xxs"), "plain": (ONES, None)}
    path = write(gguf, tmp_path / "m.gguf", tensors)
    model = fb.open_model(path)
    same(model["plain"], ONES)
    with pytest.raises(ValueError, match=r"odd.*IQ2_XXS"):
        model["odd"]
    assert "iq2_xxs" in command("inspect", path, "--stored").stdout
    result = command("cast", path, tmp_path / "o.safetensors", "--to", "bf16", "--skip", "odd")
    assert "IQ2_XXS" in result.stderr


def test_a_cast_keeps_the_values_of_skipped_blocks(gguf, command, tmp_path):
    blocks = {kind: random_blocks(gguf, kind, 2, 256) for kind in TYPES}
    tensors = {kind: (data, kind) for kind, (data, _) in blocks.items()} | {"x": (ONES, None)}
    path, out = write(gguf, tmp_path / "m.gguf", tensors), tmp_path / "o.safetensors"
    assert command("cast", path, out, "--to", "bf16", "--only", "x").returncode == 0
    for kind, (_, expected) in blocks.items():
        numbers = np.isfinite(expected)
        same(fb.load(out, kind)[numbers], expected[numbers])


def test_every_truncation_is_refused(gguf, tmp_path):
    path = write(gguf, tmp_path / "m.gguf", {"w": (ONES, None)})
    whole = path.read_bytes()
    for size in range(1, len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="'w'.*cut off" if size > 200 else "cut off"):
            fb.load(path)


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        (struct.pack("<I", 1), "version 1"),
        (struct.pack(">I", 3), "big-endian"),
        (struct.pack("<IQQ", 3, 2**60, 0), "limit is 100000"),
        (struct.pack("<IQQQI", 3, 0, 1, 0, 9) + struct.pack("<IQ", 9, 1) * 99, "nests"),
        (struct.pack("<IQQQIIQ", 3, 0, 1, 0, 9, 8, 2**63), "cut off"),
        (struct.pack("<IQQQ1sIQIQ", 3, 1, 0, 1, b"w", 1, 33, 2, 0), "'w'.*whole blocks"),
    ],
)
def test_a_bad_header_is_named(tmp_path, header, cause):
    (tmp_path / "m.gguf").write_bytes(b"GGUF" + header)
    with pytest.raises(ValueError, match=cause):
        fb.load(tmp_path / "m.gguf")
