"""fb.load, fb.load_quantized and fb.save, against NumPy, ml_dtypes and the safetensors package."""

import io
import json
import os
import pickle
import struct
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from tensor_files import f32, read_safetensors, same, write_raw_header, write_safetensors

import fewbits as fb

FIXTURES = Path(__file__).parents[1] / "fixtures" / "files"
X = np.random.default_rng(0).standard_normal((5, 70)).astype(np.float32)
TYPES = [
    "fp32", "tf32", "bf16", "fp16", "e4m3fn", "e5m2@0.3", "f143@2^-2", "f152", "e4m3b11fnuz",
    "e3m2", "e2m3@auto", "e2m1", "e2m2@auto", "e6m9", "binary8p4se", "e4m3fn@auto-row",
    "mxfp8-e4m3", "mxfp8-e5m2", "mxfp6-e3m2", "mxfp6-e2m3", "mxfp4", "mxint8", "nvfp4",
    "bf16,rounding=stochastic,seed=7",
]  # fmt: skip


def npy_bytes(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def npy_with_header(text, data=b""):
    return b"\x93NUMPY\x02\x00" + struct.pack("<I", len(text)) + text.encode() + data


def refusal(path, *arguments, **options):
    with pytest.raises(ValueError, match=path.name) as caught:
        fb.load(path, *arguments, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", "CF")
def test_npy_of_every_type_and_layout(tmp_path, version, order):
    path = tmp_path / "x.npy"
    for code in ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "b1"]:
        for endian in "<>":
            for shape in [(), (0, 3), (2, 3), (2, 3, 4)]:
                array = np.arange(1, 1 + np.prod(shape)).reshape(shape).astype(endian + code, order)
                path.write_bytes(npy_bytes(array, version))
                same(fb.load(path), array.astype("f4" if code == "f2" else code))


def test_big_endian_value_rounds_like_any_other(tmp_path):
    np.save(tmp_path / "x.npy", np.array([2.5], ">f4"))
    assert fb.encode(fb.load(tmp_path / "x.npy"), "bf16").tolist() == [0x4020]


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float4_e2m1fn"])
def test_npy_that_lost_its_ml_dtypes_type(tmp_path, name):
    path = tmp_path / "x.npy"
    array = X.astype(getattr(ml_dtypes, name))
    np.save(path, np.asfortranarray(array))
    assert "state its dtype" in refusal(path)
    same(fb.load(path, dtype=name), array.astype(np.float32))
    same(fb.load(path, dtype=array.dtype), array.astype(np.float32))
    assert "not fp32" in refusal(path, dtype="fp32")


def test_npy_f1_is_e5m2(tmp_path):
    array = X.astype(ml_dtypes.float8_e5m2)
    np.save(tmp_path / "x.npy", array)
    same(fb.load(tmp_path / "x.npy"), array.astype(np.float32))


def test_a_stated_type_reads_integers_as_codes_and_checks_floats(tmp_path):
    path = tmp_path / "x.npy"
    narrow = X.astype(ml_dtypes.bfloat16)
    for stored in [narrow.view(np.int16), narrow.view(np.uint16), narrow.astype(np.float32)]:
        np.save(path, stored)
        same(fb.load(path, dtype="BF16"), narrow.astype(np.float32))
        same(fb.load_quantized(path, dtype="bf16").codes, narrow.view(np.uint16))
    assert "lacks the value" in refusal(path, dtype="e4m3fn")
    assert "not [70, 5]" in refusal(path, shape=(70, 5))
    np.save(path, np.array([0x38, 0x40], np.uint8))
    assert fb.load(path, dtype="e4m3fn@0.25").tolist() == [0.25, 0.5]
    assert "packed" in refusal(path, dtype="e2m1")


def test_a_stated_type_reaches_each_tensor_that_it_suits(tmp_path):
    narrow = X.astype(ml_dtypes.bfloat16)
    others = {"real": X, "ids": np.arange(3, dtype=np.int32)}
    np.savez(tmp_path / "d.npz", codes=narrow.view(np.int16), untyped=narrow, **others)
    loaded = fb.load(tmp_path / "d.npz", dtype="bf16@0.5")
    halved = narrow.astype(np.float32) / 2
    for name, expected in (others | {"codes": halved, "untyped": halved}).items():
        same(loaded[name], expected)

    np.savez(tmp_path / "d.npz", **others)
    same(fb.load(tmp_path / "d.npz", dtype="fp32")["ids"], others["ids"])
    assert "dtype" in refusal(tmp_path / "d.npz", dtype="bf16")
    assert "not [7]" in refusal(tmp_path / "d.npz", shape=7)

    tensors = {"a": ("F8_E4M3", [1], b"\x40"), "b": ("F8_E4M3", [1], b"\x48")}
    path = write_safetensors(tmp_path / "m.safetensors", tensors)
    assert [x.item() for x in fb.load(path, dtype="e4m3fn@1/4").values()] == [0.5, 1]
    write_safetensors(path, tensors | {"c": ("F8_E5M2", [1], b"\x40")})
    assert "not e4m3fn" in refusal(path, dtype="e4m3fn@1/4")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(tmp_path, save):
    arrays = {"a/é:0": X, "f": np.asfortranarray(X.astype(">f8")), "m": X > 0, "e": X[:0]}
    save(tmp_path / "x.npz", **arrays)
    loaded = fb.load(tmp_path / "x.npz")
    assert loaded.keys() == arrays.keys()
    for name, array in arrays.items():
        same(loaded[name], array.astype(array.dtype.newbyteorder("=")))
    same(fb.load(tmp_path / "x.npz", "a/é:0"), X)


def test_npz_with_zip64_records_throughout(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    np.savez_compressed(tmp_path / "x.npz", a=X, b=-X)
    assert b"PK\x06\x06" in (tmp_path / "x.npz").read_bytes()
    same(fb.load(tmp_path / "x.npz", "b"), -X)


def test_npz_members_are_read_one_by_one(tmp_path):
    path = tmp_path / "x.npz"
    np.savez(path, x=X, names=np.array(["a"]), objects=np.array([{}]))
    same(fb.load(path, "x"), X)
    assert "'names'" in refusal(path)
    assert "pickled" in refusal(path, "objects")


def test_npz_checksum_is_checked(tmp_path):
    path = tmp_path / "x.npz"
    np.savez(path, x=X)
    content = bytearray(path.read_bytes())
    content[600] ^= 1
    path.write_bytes(content)
    assert "damaged" in refusal(path)


@pytest.mark.parametrize(("size", "cause"), [(2**40, "limit is 16 GiB"), (2**30, "can hold")])
def test_npz_inflated_size_is_refused_before_inflating(tmp_path, size, cause):
    path = tmp_path / "x.npz"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", npy_bytes(X))
        archive.filelist[0].file_size = size
    assert cause in refusal(path)


def test_safetensors_written_by_pytorch(tmp_path, torch, require):
    names = ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]
    names += ["float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu", "int64", "bool", "complex64"]
    tensors = {name: torch.from_numpy(abs(X)).to(getattr(torch, name)) for name in names}
    pairs = torch.tensor([[0x21, 0xF7]], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    require("safetensors.torch").save_file(tensors | {"f4": pairs}, tmp_path / "m.safetensors")
    loaded = fb.load(tmp_path / "m.safetensors")
    assert loaded.pop("f4").tolist() == [[0.5, 1, 6, -6]]
    for name, tensor in tensors.items():
        narrow = tensor.is_floating_point() and name != "float64"
        same(loaded[name], (tensor.float() if narrow else tensor).numpy())


def test_six_bit_codes_are_a_little_endian_stream(tmp_path):
    codes = [1, 12, 31, 44]
    stream = sum(code << 6 * i for i, code in enumerate(codes)).to_bytes(3, "little")
    path = write_safetensors(tmp_path / "m.safetensors", {"w": ("F6_E3M2", [4], stream)})
    expected = np.array(codes, np.uint8).view(ml_dtypes.float6_e3m2fn)
    same(fb.load(path, "w"), expected.astype(np.float32))


def test_sharded_model(tmp_path):
    fb.save(tmp_path / "one.safetensors", {"a": X}, fmt="mxfp4")
    write_safetensors(tmp_path / "two.safetensors", {"b": f32(X)})
    index = tmp_path / "model.safetensors.index.json"
    shards = {"a": "one.safetensors", "a_scale": "one.safetensors", "b": "two.safetensors"}
    index.write_text("\ufeff" + json.dumps({"weight_map": shards}, indent=1), newline="\r\n")
    for path in [index, tmp_path]:
        loaded = fb.load(path)
        assert list(loaded) == ["a", "b"]
        same(loaded["a"], fb.quantize(X, "mxfp4"))

    (tmp_path / "one.safetensors").unlink()
    same(fb.load(index, "b"), X)
    with pytest.raises(FileNotFoundError, match=r"one\.safetensors"):
        fb.load(index)
    for shard, cause in [("../two.safetensors", "outside"), ("two.safetensors", "lacks 'c'")]:
        index.write_text(json.dumps({"weight_map": {"c": shard}}))
        assert cause in refusal(index)


def test_a_single_file_wins_over_a_stale_index(tmp_path):
    write_safetensors(tmp_path / "old.safetensors", {"w": f32(-X)})
    index = {"weight_map": {"w": "old.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    write_safetensors(tmp_path / "model.safetensors", {"w": f32(X)})
    same(fb.load(tmp_path, "w"), X)


def test_a_big_endian_dtype_is_not_read_as_little_endian(tmp_path):
    X.astype(">f4").tofile(tmp_path / "x.bin")
    with pytest.raises(ValueError, match="big-endian"):
        fb.load(tmp_path / "x.bin", dtype=np.dtype(">f4"))


def test_raw(tmp_path):
    path = tmp_path / "x.bin"
    X.tofile(path)
    same(fb.load(path, dtype=np.float32, shape=X.shape), X)
    same(fb.load(path, dtype="int32"), X.view(np.int32).ravel())
    assert "state its dtype" in refusal(path)
    assert "1400 bytes, but fp64 [5, 70] needs 2800" in refusal(path, dtype="fp64", shape=X.shape)

    fb.save(path, X, fmt="e4m3fn@0.5")
    assert path.read_bytes() == (X * 2).astype(ml_dtypes.float8_e4m3fn).tobytes()
    with pytest.raises(ValueError, match="no place for scales"):
        fb.save(path, X, fmt="mxfp4")


def test_raw_four_bit_codes_are_packed_or_not_by_size(tmp_path):
    path = tmp_path / "x.bin"
    fb.save(path, [0.5, 1, -6], fmt="e2m1")
    assert path.read_bytes() == b"\x21\x0f"
    for content in [b"\x21\x0f", b"\x01\x02\x0f"]:
        path.write_bytes(content)
        assert fb.load(path, dtype="e2m1", shape=3).tolist() == [0.5, 1, -6]
    assert "state its shape" in refusal(path, dtype="e2m1")
    assert "whether packed or not" in refusal(path, dtype="e3m2", shape=3)


def test_a_pipe_can_be_read():
    read, write = os.pipe()
    os.write(write, npy_bytes(X))
    os.close(write)
    same(fb.load(f"/dev/fd/{read}"), X)
    os.close(read)


@pytest.mark.parametrize("name", ["x.npy", "x.safetensors"])
def test_loaded_arrays_outlive_their_file(tmp_path, name):
    path = tmp_path / name
    fb.save(path, {"x": X})
    values, quantized = fb.load(path, "x" if "safe" in name else None), fb.load_quantized(path)
    path.write_bytes(b"")
    same(quantized.dequantize(), X)
    values += 1
    same(values, X + 1)


def test_saved_npy_is_what_numpy_writes(tmp_path):
    path = tmp_path / "x.npy"
    for array in [X, X.T, X[0, 0], X[:0], X.astype(">f8"), X.astype("f2"), X > 0, np.arange(3)]:
        fb.save(path, array)
        same(np.load(path), array.astype(array.dtype.newbyteorder("=")))
    for fmt in ["bf16", "mxfp4", "fp16@auto"]:
        fb.save(path, X, fmt=fmt)
        same(np.load(path), fb.quantize(X, fmt))


@pytest.mark.parametrize("fmt", TYPES)
def test_every_number_type_survives_safetensors(tmp_path, require, torch, fmt):
    path = tmp_path / "m.safetensors"
    for array in [X, X.T, X[0, :3], X[0, 0], X[:0], X[:, :0]]:
        fb.save(path, {"w": array, "z": np.arange(3)}, fmt=fmt)
        loaded = fb.load(path)
        assert list(loaded) == ["w", "z"]
        same(loaded["w"], fb.quantize(array, fmt))
        same(loaded["z"], np.arange(3))
        same(fb.load_quantized(path, "w").codes, fb.block_quantize(array, fmt).codes)
        assert require("safetensors.torch").load_file(path)["z"].tolist() == [0, 1, 2]


def test_pytorch_reads_our_codes_and_scales(tmp_path, require, torch):
    path = tmp_path / "m.safetensors"
    fb.save(path, {"w": X}, fmt="e4m3fn@auto-row")
    stored = require("safetensors.torch").load_file(path)
    assert stored["w"].dtype == torch.float8_e4m3fn
    same((stored["w"].float() * stored["w_scale"]).numpy(), fb.load(path, "w"))


def test_a_quantized_is_saved_as_it_is(tmp_path):
    path = tmp_path / "q.safetensors"
    codes = fb.encode(X, "e4m3fn")
    for tensor in [
        fb.block_quantize(X, "mxfp4", axis=0),
        fb.block_quantize(X, "mxint8"),
        fb.block_quantize(X, "nvfp4"),
        fb.Quantized(codes, "e4m3fn"),
        fb.Quantized(codes, "e4m3fn", np.arange(1.0, 71)),
        fb.Quantized(codes, "e4m3fn", np.arange(1.0, 7).reshape(3, 2).T, block=(4, 32)),
        fb.Quantized(codes, "e4m3fn", np.full((5, 1), 5, np.uint8), scale_format="e2m1"),
        fb.Quantized(codes.T, "e4m3fn", 0.5, tensor_scale=3),
    ]:
        fb.save(path, tensor, fmt="bf16")
        read = fb.load_quantized(path)
        same(read.codes, tensor.codes)
        same(np.ravel(read.scales), np.ravel(tensor.scales))
        assert read.tensor_scale == tensor.tensor_scale
        same(fb.load(path, "tensor"), tensor.dequantize())


def test_layout_version_1_stays_readable_and_is_what_we_write(tmp_path):
    fixture = FIXTURES / "layout-1.safetensors"
    values = {
        "auto": ("e4m3fn@auto", [112, -7, 0.25]),
        "custom": ("e6m9", [1.5, -2]),
        "mxfp4": ("mxfp4", [[12, 1], [-3, 0.5]]),
        "mxfp6": ("mxfp6-e3m2", [56, 2, -0.5]),
        "mxint8": ("mxint8", [-3, 0.5]),
        "nvfp4": ("nvfp4", [21, 7]),
        "rows": ("e5m2@auto-row", [[57344, 1], [-14336, 2]]),
    }
    assert {name: x.tolist() for name, x in fb.load(fixture).items()} == {
        name: x for name, (_, x) in values.items()
    }
    tensors = {name: fb.block_quantize(np.float32(x), fmt) for name, (fmt, x) in values.items()}
    fb.save(tmp_path / "m.safetensors", tensors)
    written, metadata = read_safetensors(tmp_path / "m.safetensors")
    assert written == read_safetensors(fixture)[0]
    assert json.loads(metadata["fewbits"]) == json.loads(read_safetensors(fixture)[1]["fewbits"])


@pytest.mark.parametrize(("other", "fmt"), [("w_scale", "e4m3fn@auto"), ("w_scale_2", "nvfp4")])
def test_a_name_collision_is_refused(tmp_path, other, fmt):
    with pytest.raises(ValueError, match=f"'{other}' is needed for scales"):
        fb.save(tmp_path / "m.safetensors", {"w": X, other: X}, fmt=fmt)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda tensors, ours: ours.update(version=3), "upgrade fewbits"),
        (lambda tensors, ours: tensors.pop("auto_scale"), "'auto_scale' are missing"),
        (lambda tensors, ours: tensors.update(auto=f32([1, 2, 3])), "should hold e4m3fn codes"),
        (lambda tensors, ours: tensors.update(rows_scale=f32([[1, 2]])), "should have shape"),
        (lambda tensors, ours: ours["tensors"]["rows"].update(block=[0, 2]), "positive"),
        (lambda tensors, ours: ours["tensors"]["mxfp6"].update(shape=[9]), "needs 7 bytes"),
    ],
)
def test_metadata_that_no_longer_fits_is_refused(tmp_path, change, cause):
    tensors, metadata = read_safetensors(FIXTURES / "layout-1.safetensors")
    ours = json.loads(metadata["fewbits"])
    change(tensors, ours)
    path = write_safetensors(tmp_path / "m.safetensors", tensors, {"fewbits": json.dumps(ours)})
    assert cause in refusal(path)


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.safetensors"])
def test_every_cut_off_file_says_so(tmp_path, name):
    path = tmp_path / name
    if name == "x.npz":
        np.savez(path, x=X[0, :4])
    else:
        fb.save(path, X[0, :4])
    content = path.read_bytes()
    for size in range(1, len(content)):
        path.write_bytes(content[:size])
        assert "cut off" in refusal(path)
    path.write_bytes(b"")
    assert "empty" in refusal(path)


def entry(shape=(1,), offsets=(0, 4), dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ({"a": entry(), "b": entry()}, "overlap"),
        ({"a": entry(offsets=(4, 8))}, "gap"),
        ({"a": entry(offsets=(4, 0))}, "[begin, end]"),
        ({"a": entry(shape=[2])}, "needs 8 bytes"),
        ({"a": entry(shape=[-1])}, "whole numbers"),
        ({"a": entry(shape=[2**62 + 1, 4])}, "too many"),
        ({"a": entry(), "b": entry([2**61, 0], (4, 4))}, "too many"),
        ({"a": entry(shape=[1] * 65)}, "limit is 64"),
        ({"a": entry(dtype="F7")}, "unknown safetensors type"),
        ({"a": entry([7], dtype="F4")}, "whole bytes"),
        ({"a": entry(), "__metadata__": {"k": 1}}, "must be a text"),
        ({"a\x1b[2J": 1}, "'a\\x1b[2J'"),
        ({}, "4 bytes after"),
        (b'{"a":{},"a":{}}', "stands twice"),
        (b'{"a":' + b"[" * 100_000, "nests past the limit"),
        (b'{"a":1e999}', "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_safetensors_header(tmp_path, header, cause):
    assert cause in refusal(write_raw_header(tmp_path / "m.safetensors", header, b"\0" * 4))


NPY_HEADER = "{'descr': '<f4', 'fortran_order': False, 'shape': %s}"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("m.safetensors", struct.pack("<Q", 2**40) + b"{}", "past the limit"),
        ("x.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff", "limit is 1048576"),
        ("x.npy", b"\x93NUMPY\x04\x00\0\0\0\0", "version 4"),
        ("x.npy", npy_with_header(NPY_HEADER % "(4294967296, 4294967296)"), "too many"),
        ("x.npy", npy_with_header(NPY_HEADER % "(-1,)"), "damaged"),
        ("x.npy", npy_with_header(NPY_HEADER % ("(" * 100_000)), "damaged"),
        ("x.npy", npy_bytes(X) * 2, "after its array"),
        ("x.npy", npy_bytes(np.zeros(1, "f4,f4")), "structured"),
        ("x.npy", X.tobytes(), "raw dump"),
        ("m.safetensors", b"version https://git-lfs.github.com/spec/v1\r\n", "git lfs pull"),
        ("m.pt", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("m.pkl", pickle.dumps({}), "never loads"),
        ("m.gguf", b"GGUF\3\0\0\0", "GGUF"),
        ("config.json", b'{"hidden_size": 8}', "weight_map"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named_for_what_they_are(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    assert cause in refusal(tmp_path / name)


@pytest.mark.parametrize("name", ["m.pt", "pytorch_model.bin"])
@pytest.mark.parametrize("zipped", [True, False])
def test_a_pytorch_checkpoint_is_never_unpickled(tmp_path, torch, name, zipped):
    torch.save({"w": torch.ones(2)}, tmp_path / name, _use_new_zipfile_serialization=zipped)
    assert "safetensors.torch.save_file" in refusal(tmp_path / name)
    assert "pickle" in refusal(tmp_path / name, dtype="uint8")


def test_wrong_arguments(tmp_path):
    path = tmp_path / "m.safetensors"
    fb.save(path, {f"layer.{i}.weight": X for i in range(20)})
    assert "did you mean layer.7.weight" in refusal(path, "layer.7.wieght")
    with pytest.raises(ValueError, match="holds 20 tensors"):
        fb.load_quantized(path)
    with pytest.raises(FileNotFoundError):
        fb.load(tmp_path / "gone.npy")
    with pytest.raises(FileNotFoundError):
        fb.save(tmp_path / "gone" / "x.npy", X)
    with pytest.raises(ValueError, match="can hold one tensor"):
        fb.save(tmp_path / "x.npy", {"a": X, "b": X})
    with pytest.raises(ValueError, match=r"does not write \.npz"):
        fb.save(tmp_path / "x.npz", X)
    with pytest.raises(ValueError, match="__metadata__"):
        fb.save(path, {"__metadata__": X})
    with pytest.raises(TypeError, match="each key"):
        fb.save(path, {1: X})
    with pytest.raises(TypeError, match="'a'"):
        fb.save(path, {"a": "text"})
    with pytest.raises(ValueError, match="extent"):
        fb.load(path, shape=(-1, 2))
