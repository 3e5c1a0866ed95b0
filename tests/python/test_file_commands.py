"""fewbits cast and fewbits inspect."""

import json
import os
import pty
import resource
import signal
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from conftest import BUILD
from tensor_files import f32, read_safetensors, same, write_raw_header, write_safetensors

import fewbits as fb

FIXTURES = Path(__file__).parents[1] / "fixtures" / "files"
X = np.random.default_rng(0).standard_normal((6, 64)).astype(np.float32)
BITS_OF_DTYPE = {
    "BOOL": 8, "F4": 4, "F6_E2M3": 6, "F6_E3M2": 6, "U8": 8, "I8": 8, "F8_E5M2": 8, "F8_E4M3": 8,
    "F8_E8M0": 8, "F8_E4M3FNUZ": 8, "F8_E5M2FNUZ": 8, "I16": 16, "U16": 16, "F16": 16, "BF16": 16,
    "I32": 32, "U32": 32, "F32": 32, "C64": 64, "F64": 64, "I64": 64, "U64": 64,
}  # fmt: skip


@pytest.fixture
def run(command, tmp_path):
    def run(*arguments):
        result = command(*arguments, cwd=tmp_path)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    return run


@pytest.fixture
def model(tmp_path):
    tensors = {"a.weight": f32(X), "a.bias": f32(X[0]), "b.weight": f32(X * 1e-3)}
    return write_safetensors(tmp_path / "m.safetensors", tensors, {"format": "pt"})


def sparse_model(path, elements):
    """One bf16 tensor of zeros, but for a last element of 3, that takes no room on the disk."""
    entry = {"dtype": "BF16", "shape": [elements], "data_offsets": [0, 2 * elements]}
    write_raw_header(path, {"w": entry})
    with path.open("r+b") as file:
        file.seek(2 * elements - 2, os.SEEK_END)
        file.write(b"\x40\x40")
    return path


def test_every_dtype_and_the_metadata_pass_through(run, tmp_path, require):
    random = np.random.default_rng(1)
    others = {name: (name, [8, 3], random.bytes(3 * bits)) for name, bits in BITS_OF_DTYPE.items()}
    metadata = {"format": "pt", "note": 'é "\n'}
    write_safetensors(tmp_path / "m.safetensors", others | {"w": f32(X)}, metadata)
    run("cast", "m.safetensors", "o.safetensors", "--to", "bf16", "--only", "w")
    expected = others | {"w": ("BF16", [6, 64], X.astype(ml_dtypes.bfloat16).tobytes())}
    assert read_safetensors(tmp_path / "o.safetensors") == (expected, metadata)
    assert len(require("safetensors").deserialize((tmp_path / "o.safetensors").read_bytes())) == 23


@pytest.mark.parametrize(
    ("patterns", "cast"),
    [
        ([], ["a.bias", "a.weight", "b.weight"]),
        (["--only", "*.weight"], ["a.weight", "b.weight"]),
        (["--only", "a.bias", "b.*"], ["a.bias", "b.weight"]),
        (["--only", "a.*", "--skip", "*bias"], ["a.weight"]),
        (["--skip", "a.bias", "--skip", "[b]*"], ["a.weight"]),
        (["--skip", "a"], ["b.weight"]),
        (["--only", "[bc]"], ["b.weight"]),
        (["--only=[ab]", "--skip", "?.weight"], ["a.bias"]),
    ],
)
def test_patterns(run, model, tmp_path, patterns, cast):
    run("cast", model, "o.safetensors", "--to", "mxfp4", *patterns)
    after = fb.load(tmp_path / "o.safetensors")
    for name, values in fb.load(model).items():
        same(after[name], fb.quantize(values, "mxfp4") if name in cast else values)


def test_tensors_take_consecutive_draws_in_the_order_of_their_names(run, model, tmp_path):
    to = "e4m3fn,rounding=stochastic"
    said = run("cast", model, "o.safetensors", "--to", to, "--skip", "a.bias", "--json", "-")
    seed = int(json.loads(said)["to"].split("seed=")[1])
    for name, offset in [("a.weight", 64), ("b.weight", 64 + X.size)]:
        rounding = fb.Stochastic(seed, offset=offset)
        expected = fb.quantize(fb.load(model, name), "e4m3fn", rounding=rounding)
        same(fb.load(tmp_path / "o.safetensors", name), expected)


def test_a_file_of_ours_is_cast_from_its_real_values_even_in_place(run, model):
    run("cast", model, model, "--to", "nvfp4")
    before = fb.load(model)
    run("cast", model, model, "--to", "bf16", "--only", "a.*")
    tensors, metadata = read_safetensors(model)
    assert sorted(tensors) == [*before, "b.weight_scale", "b.weight_scale_2"]
    assert metadata["format"] == "pt"
    same(fb.load(model, "a.weight"), fb.quantize(before["a.weight"], "bf16"))
    same(fb.load(model, "b.weight"), before["b.weight"])
    run("cast", model, model, "--to", "fp64")
    same(fb.load(model, "b.weight"), before["b.weight"].astype(np.float64))
    assert read_safetensors(model)[1] == {"format": "pt"}


def test_single_tensors_between_kinds_of_file(run, model, tmp_path):
    run("cast", f"{model}:a.weight", "x.bin", "--to", "e5m2")
    narrow = X.astype(ml_dtypes.float8_e5m2)
    assert (tmp_path / "x.bin").read_bytes() == narrow.tobytes()
    run("cast", "x.bin", "x.NPY", "--dtype", "e5m2", "--shape", "6x64", "--to", "fp16")
    same(np.load(tmp_path / "x.NPY"), narrow.astype(np.float16))
    run("cast", "x.NPY", "x.safetensors", "--to", "bf16")
    run("cast", "x.safetensors", "y.npy", "--to", "fp32")
    same(np.load(tmp_path / "y.npy"), narrow.astype(np.float32))


@pytest.mark.parametrize("to", ["F143@2^-2", " f143 @ 0.25\r\n", "torch.float8_e4m3fnuz@1/4,"])
def test_types_and_paths_as_people_type_them(run, tmp_path, to):
    (tmp_path / "données 1").mkdir()
    np.savez(tmp_path / "données 1" / "é.npz", **{"kernel:0": X})
    run("cast", "données 1\\é.npz:kernel:0", "données 1/o.bin", "--to", to)
    expected = (X * 4).astype(ml_dtypes.float8_e4m3fnuz)
    assert (tmp_path / "données 1" / "o.bin").read_bytes() == expected.tobytes()


def test_float64_is_rounded_once(run, tmp_path):
    np.save(tmp_path / "x.npy", [1.3125 + 2**-30])
    run("cast", "x.npy", "x.bin", "--to", "e4m3fn")
    assert (tmp_path / "x.bin").read_bytes() == b"\x3b"


def test_a_sharded_model_becomes_one_file(run, model, tmp_path):
    write_safetensors(tmp_path / "n.safetensors", {"c": f32(X)})
    index = {"weight_map": {"a.bias": "m.safetensors", "c": "n.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    run("cast", ".", "o.safetensors", "--to", "fp16")
    tensors, metadata = read_safetensors(tmp_path / "o.safetensors")
    assert (sorted(tensors), metadata) == (
        ["a.bias", "a.weight", "b.weight", "c"],
        {"format": "pt"},
    )
    assert tensors["c"][2] == X.astype(np.float16).tobytes()
    assert "4 tensors" in run("inspect", "model.safetensors.index.json")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["cast", "m.safetensors", "o.safetensors", "--to", "e4m3fm"], "e4m3fn"),
        (["cast", "m.safetensors:a.wieght", "o.npy", "--to", "bf16"], "a.weight"),
        (["cast", "m.safetensors", "o.npy", "--to", "bf16"], "can hold one tensor"),
        (["cast", "m.safetensors", "o.safetensors", "--to", "bf16", "--skip", "bias"], "'*bias*'"),
        (["cast", "m.safetensors", "o.safetensors", "--to", "bf16", "--skip", "*"], "no floating"),
        (["cast", "m.safetensors", "gone/o.safetensors", "--to", "bf16"], "No such file"),
        (["cast", "cut.safetensors", "o.safetensors", "--to", "bf16"], "cut off"),
        (["cast", "m.safetensors:a.bias", "./m.safetensors", "--to", "bf16"], "lose the others"),
        (["cast", "m.safetensors", "o.safetensors", "--to", "bf16", "--skip", "a.w"], "'*a.w*'"),
        (["cast", "m.safetensors", "o.safetensors", "--to", "bf16", "--only", "{}"], "'{}'"),
        (["inspect", "m.safetensors", "--dtype", "e4m3fn@2"], "leave out the dtype"),
        (["inspect", "cut.safetensors"], "cut off"),
        (["inspect", "gone.safetensors:w"], "'gone.safetensors': No such file"),
        (["inspect", "m.safetensors", "--only", "c.weight"], "matches no tensor"),
    ],
)
def test_mistakes_get_one_line_and_status_2(command, model, tmp_path, arguments, cause):
    (tmp_path / "cut.safetensors").write_bytes(model.read_bytes()[:-1])
    result = command(*arguments, cwd=tmp_path)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert cause in result.stderr
    assert len(list(tmp_path.iterdir())) == 2


def test_a_full_disk_leaves_the_old_file_whole(command, model, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    before = model.read_bytes()
    result = command("cast", model, model, "--to", "bf16", preexec_fn=limit)
    assert (result.returncode, "cannot write" in result.stderr) == (2, True)
    assert (list(tmp_path.iterdir()), model.read_bytes()) == ([model], before)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_progress_shows_on_a_terminal_and_an_interruption_leaves_no_trace(tmp_path, how):
    source = sparse_model(tmp_path / "m.safetensors", 2**33)
    old = tmp_path / "o.safetensors"
    old.write_text("old")
    screen, terminal = pty.openpty()
    arguments = [BUILD / "fewbits", "cast", source, old, "--to", "mxfp4"]
    with subprocess.Popen(arguments, stderr=terminal) as process:
        os.close(terminal)
        shown = os.read(screen, 200)
        process.send_signal(how)
    os.close(screen)
    assert (b"0% w" in shown, process.returncode) == (True, -how)
    assert (sorted(tmp_path.iterdir()), old.read_text()) == ([source, old], "old")
    source.unlink()


PEAK_MEMORY = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def test_memory_does_not_grow_with_the_tensor(python, tmp_path):
    source, out = sparse_model(tmp_path / "m.safetensors", 2**27), tmp_path / "o.safetensors"
    for arguments in [
        ["cast", source, out, "--to", "nvfp4"],
        ["cast", out, out, "--to", "e4m3fn@auto-row"],
        ["inspect", source, "--formats", "e4m3fn@auto"],
    ]:
        peak = int(python("-c", PEAK_MEMORY, BUILD / "fewbits", *arguments))
        assert peak * (1 if sys.platform == "darwin" else 1024) < 64 << 20
    assert fb.load_quantized(out).codes[-2:].tolist() == [0, 0x7E]
    out.unlink()


@pytest.mark.large
def test_more_than_2_to_the_31_elements(run, tmp_path):
    run("cast", sparse_model(tmp_path / "m.safetensors", 2**31 + 32), "o.bin", "--to", "e4m3fn")
    with (tmp_path / "o.bin").open("rb") as file:
        file.seek(2**31 + 30)
        assert file.read() == b"\x00\x44"
    (tmp_path / "o.bin").unlink()


def test_inspect_against_numpy(run, tmp_path):
    random = np.random.default_rng(2)
    wide = (random.standard_normal((3, 400_000)) * [[1e-3], [1], [300]]).astype(np.float32)
    wide[0, :4] = np.nan, np.inf, -np.inf, 0
    np.save(tmp_path / "x.npy", wide)
    found = json.loads(run("inspect", "x.npy", "--formats", "e4m3fn,bf16", "--json", "-"))
    (tensor,) = found["tensors"]
    finite = wide[np.isfinite(wide)]
    x = finite.astype(np.float64)
    assert (tensor["min"], tensor["max"]) == (x.min(), x.max())
    assert (tensor["nan_count"], tensor["inf_count"], tensor["zero_count"]) == (1, 2, 1)
    assert (tensor["mean"], tensor["rms"]) == pytest.approx((x.mean(), np.sqrt(np.mean(x**2))))

    for figures, dtype in zip(
        tensor["formats"], [ml_dtypes.float8_e4m3fn, ml_dtypes.bfloat16], strict=True
    ):
        top = float(ml_dtypes.finfo(dtype).max)
        y = finite.clip(-top, top).astype(dtype).astype(np.float64)
        assert figures["snr_db"] == pytest.approx(
            10 * np.log10(np.sum(x**2) / np.sum((x - y) ** 2))
        )
        assert figures["underflow"] == np.mean((y == 0) & (x != 0))
        assert figures["clip"] == np.mean(abs(x) > top)


def test_inspect_counts_clipping_under_each_kind_of_scale(run, tmp_path):
    np.save(tmp_path / "x.npy", np.float32([70001, 1, 49152, 0]))
    formats = ["fp16", "e4m3fn@auto", "e2m1@8192", "mxint8", "mxfp4", "bf16,rounding=down"]
    found = json.loads(run("inspect", "x.npy", "--formats", *formats, "--json", "-"))
    figures = found["tensors"][0]["formats"]
    assert [each["clip"] for each in figures] == [0.25, 0, 0.25, 0, 0, 0]
    assert [each["underflow"] for each in figures] == [0, 0, 0.25, 0.25, 0.25, 0]
    assert found["formats"][0] == {"format": "fp16", "snr_db": "-inf", "underflow": 0, "clip": 0.25}


def test_inspect_lists_the_worst_first_and_keeps_names_harmless(run, tmp_path):
    tensors = {"fine": f32(X), "i": ("I8", [1], b"\xff"), "tiny\x1b[2J": f32(X * 1e-3)}
    tensors |= {"z": f32([np.nan]), "none": f32([]), "c": ("C64", [1], bytes(8))}
    write_safetensors(tmp_path / "m.safetensors", tensors)
    lines = run("inspect", "m.safetensors", "--formats", "e4m3fn").splitlines()
    assert [line.split()[0] for line in lines[1:4]] == ["z", "tiny\\x1b[2J", "fine"]
    assert [line.split()[0] for line in lines[-3:]] == ["e4m3fn", "tiny\\x1b[2J", "fine"]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("cast", ["o.safetensors", "--to", "bf16", "--only", "mx*"]),
        ("inspect", ["--formats", "e2m1", "--only", "custom", "mxfp4"]),
    ],
)
def test_json_version_1_keeps_its_keys_and_values(run, tmp_path, name, arguments):
    (tmp_path / "m.safetensors").write_bytes((FIXTURES / "layout-1.safetensors").read_bytes())
    said = run(name, "m.safetensors", *arguments, "--json", "-")

    def parse(text):
        return json.loads(text, parse_float=lambda number: round(float(number), 9))

    assert parse(said) == parse((FIXTURES / f"{name}-1.json").read_text())
