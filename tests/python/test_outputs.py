"""No output of the command destroys data, and it behaves under pipes, limits and signals."""

import json
import os
import resource
import signal
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from conftest import BUILD
from tensor_files import f32, same, write_safetensors

import fewbits as fb

RANDOM = np.random.default_rng(0)
X, UP, DOWN = (RANDOM.standard_normal(shape, np.float32) for shape in [(3, 8), (8, 8), (8, 8)])
SMALL = ["mlp", "--rows", "3", "--width", "32", "--hidden", "64", "--repeat", "1"]
LAYER = "mlp --repeat 1 --input x.npy --up m.safetensors:up --down m.safetensors:down"
CASE = """version = 1
tensors.x = "x.npy"
stage = [{ name = "y", op = "cast", inputs = ["x"], actual = { file = "dump", dtype = "fp32" } }]
"""


@pytest.fixture(params=["native", "python"])
def program(request):
    return [BUILD / "fewbits"] if request.param == "native" else [sys.executable, "-m", "fewbits"]


@pytest.fixture
def folder(tmp_path):
    """A sharded model, a whole one, a case, and other names for their files."""
    write_safetensors(tmp_path / "m.safetensors", {"up": f32(UP), "down": f32(DOWN)})
    write_safetensors(tmp_path / "n.safetensors", {"other": f32(X)})
    shards = {"up": "m.safetensors", "down": "m.safetensors", "other": "n.safetensors"}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    (tmp_path / "one").mkdir()
    write_safetensors(tmp_path / "one" / "model.safetensors", {"c": f32(X), "d": f32(X)})
    (tmp_path / "one" / "config.json").write_text("{}")
    np.save(tmp_path / "x.npy", X)
    X.tofile(tmp_path / "dump")
    (tmp_path / "case.toml").write_text(CASE)
    (tmp_path / "soft").symlink_to("n.safetensors")
    (tmp_path / "hard").hardlink_to(tmp_path / "dump")
    (tmp_path / "dangling").symlink_to("y")
    return tmp_path


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def limited(kind, size):
    return lambda: resource.setrlimit(kind, (size, size))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("cast one:c one/model.safetensors --to bf16", "would lose the others"),
        ("cast .:up m.safetensors --to bf16", "part of the sharded model"),
        ("cast .:up n.safetensors --to bf16", "part of the sharded model"),
        ("cast . m.safetensors --to bf16", "part of the sharded model"),
        ("cast m.safetensors m.safetensors:x --to bf16", "leave the key out"),
        ("cast m.safetensors:up - --to bf16", "name a file"),
        ("cast m.safetensors m.safetensors --to bf16 --json no/r.json", "cannot write"),
        ("cast dump out --dtype fp32 --to bf16 --json ./out", "--json and OUT name the same file"),
        ("cast x.npy /dev/stdout --to bf16 --json -", "both go to standard output"),
        ("cast one one/model.safetensors --to e4m3fn@auto", "without its scales"),
        ("cast . one/model-00001-of-00001.safetensors --to e6m9", "without its scales or format"),
        ("inspect . --json m.safetensors", "named like data"),
        ("inspect . --json model.safetensors.index.json", "named like data"),
        ("inspect .:up --json soft", "part of the sharded model"),
        ("inspect one --json one/config.json", "the model's configuration"),
        ("compare dump dump --dtype fp32 --json one/../dump", "same file"),
        ("mlp --out y --json y", "same file"),
        ("mlp --out y --json dangling", "same file"),
        (f"{LAYER} --out m.safetensors", "--out and an input"),
        (f"{LAYER} --out x.npy", "--out and an input"),
        (f"{LAYER} --dump . --out y", "same file"),
        (f"{LAYER} --dump one --out one/w_up.npy", "same file"),
        (f"{LAYER} --dump dump", "cannot write the folder"),
        (f"{' '.join(SMALL)} --dump .", "fewbits did not write it"),
        ("diagnose . --html case.toml", "named like data"),
        ("diagnose . --html dump", "--html and an input"),
        ("diagnose . --json hard", "--json and an input"),
        ("diagnose . --html r --json r", "same file"),
        ("diagnose . --html -", "needs a file's name"),
    ],
)
def test_no_output_destroys_data(command, folder, arguments, cause):
    before = contents(folder)
    result = command(*arguments.split(), cwd=folder)
    assert (result.returncode, contents(folder)) == (2, before)
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("values", "to", "cause"),
    [
        (X / 100, "e2m1", "below the least"),
        (X * 1e5, "fp16", "overflows"),
        (X * 1e3, "e4m3fn", "overflows"),
        ([0.6] + [0.2] * 99, "e2m1", "99 become zero"),
        ([100] + [4] * 999, "e2m1@auto", "999 become zero"),
        ([1, -np.inf], "e4m3fn", "infinities"),
    ],
)
def test_a_cast_that_destroys_a_tensor_needs_another_file(command, tmp_path, values, to, cause):
    model = write_safetensors(tmp_path / "m.safetensors", {"fine": f32([1, 2]), "w": f32(values)})
    (tmp_path / "link.safetensors").symlink_to(model)
    before = contents(tmp_path)
    result = command("cast", model, tmp_path / "link.safetensors", "--to", to)
    assert (result.returncode, contents(tmp_path)) == (2, before)
    assert "'w'" in result.stderr
    assert cause in result.stderr

    result = command("cast", model, tmp_path / "o.safetensors", "--to", to)
    assert result.returncode == 0
    assert ("'w'" in result.stdout) == (cause in ("below the least", "overflows"))
    assert command("cast", model, model, "--to", to, "--skip", "w").returncode == 0


def test_our_scales_stay_out_of_a_models_own_weights(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(ValueError, match="without its scales"):
        fb.save(tmp_path / "model.safetensors", {"w": X}, fmt="mxfp4")
    fb.save(tmp_path / "model.safetensors", {"w": X}, fmt="bf16")
    fb.save(tmp_path / "model-mxfp4.safetensors", {"w": X}, fmt="mxfp4")


def test_a_dump_replaces_an_earlier_one_whole_or_not_at_all(command, tmp_path):
    run = tmp_path / "new" / "run"
    full_disk = limited(resource.RLIMIT_FSIZE, 4000)
    assert command(*SMALL, "--dump", run, preexec_fn=full_disk).returncode == 2
    assert contents(tmp_path) == {}

    assert command(*SMALL, "--dump", f"{run}/").returncode == 0
    (run / "notes.txt").write_text("mine")
    (run / "x.npy").chmod(0o600)
    first = contents(tmp_path)
    assert command(*SMALL, "--seed", 1, "--dump", run, preexec_fn=full_disk).returncode == 2
    assert contents(tmp_path) == first

    assert command(*SMALL, "--seed", 1, "--dump", ".", cwd=run).returncode == 0
    second = contents(tmp_path)
    assert second.keys() == first.keys()
    assert second[run / "x.npy"] != first[run / "x.npy"]
    assert (second[run / "notes.txt"], (run / "x.npy").stat().st_mode & 0o777) == (b"mine", 0o600)
    assert command("diagnose", run).returncode == 0


def test_standard_output_gets_the_codes_alone_after_what_it_held(program, folder):
    (folder / "all").write_bytes(b"kept")
    with (folder / "all").open("ab") as out:
        arguments = [*program, "cast", "x.npy", "/dev/stdout", "--to", "e5m2"]
        result = subprocess.run(arguments, cwd=folder, stdout=out, stderr=subprocess.PIPE)
    assert (folder / "all").read_bytes() == b"kept" + X.astype(ml_dtypes.float8_e5m2).tobytes()
    assert result.stderr.startswith(b"Cast 1 tensor")


def test_reports_are_written_although_nobody_reads_the_text(program, folder):
    read, write = os.pipe()
    os.close(read)
    names = {f"layer.{i}.weight": f32([i]) for i in range(500)}
    write_safetensors(folder / "long.safetensors", names)
    arguments = [*program, "inspect", "long.safetensors", "--json", "r.json"]
    assert subprocess.run(arguments, cwd=folder, stdout=write).returncode == -signal.SIGPIPE
    os.close(write)
    assert len(json.loads((folder / "r.json").read_text())["tensors"]) == 500


@pytest.mark.parametrize("arguments", [["inspect", "absent"], ["formats"], ["--help"], []])
def test_streams_that_cannot_be_written_give_status_2(program, tmp_path, arguments):
    with (tmp_path / "log").open("wb") as log:
        no_room = limited(resource.RLIMIT_FSIZE, 0)
        result = subprocess.run([*program, *arguments], stdout=log, stderr=log, preexec_fn=no_room)
    assert result.returncode == 2


@pytest.mark.parametrize(("inherited", "status"), [(signal.SIG_IGN, 0), (signal.SIG_DFL, -2)])
def test_ctrl_c_ends_the_command_unless_it_was_ignored(program, tmp_path, inherited, status):
    os.mkfifo(tmp_path / "pipe")
    arguments = [*program, "cast", "pipe", "o.npy", "--dtype", "fp32", "--to", "fp32"]
    with subprocess.Popen(
        arguments, cwd=tmp_path, preexec_fn=lambda: signal.signal(signal.SIGINT, inherited)
    ) as process:
        with (tmp_path / "pipe").open("wb", buffering=0) as pipe:  # Waits for the command.
            pipe.write(X.tobytes())
            process.send_signal(signal.SIGINT)
        assert process.wait(60) == status
    if status == 0:
        same(np.load(tmp_path / "o.npy"), X.ravel())


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce these limits")
@pytest.mark.parametrize(
    ("kind", "name"), [(resource.RLIMIT_AS, "ulimit -v"), (resource.RLIMIT_DATA, "ulimit -d")]
)
def test_a_layer_past_a_memory_limit_is_refused_before_it_runs(command, tmp_path, kind, name):
    for file, shape in {"x": (20_000, 2), "up": (2, 8000), "down": (8000, 2)}.items():
        np.save(tmp_path / f"{file}.npy", np.ones(shape, np.float32))
    for layer in [
        "--rows 20000 --width 2 --hidden 8000",
        "--input x.npy --up up.npy --down down.npy",
    ]:
        result = command("mlp", *layer.split(), cwd=tmp_path, preexec_fn=limited(kind, 1 << 30))
        assert result.returncode == 2
        assert f"GiB of memory, but {name} leaves" in result.stderr
