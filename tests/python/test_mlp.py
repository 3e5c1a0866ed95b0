import json
import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fewbits as fb

ROOT = Path(__file__).resolve().parents[2]
SMALL = ("--rows", 9, "--width", 70, "--hidden", 130)
ACTIVATIONS = {
    "gelu": fb.gelu,
    "gelu-tanh": lambda x: fb.gelu(x, "tanh"),
    "gelu-quick": lambda x: fb.gelu(x, "quick"),
    "silu": fb.silu,
    "relu": lambda x: np.maximum(x, 0),
}


@pytest.fixture(scope="module")
def layer():
    rng = np.random.default_rng(1)
    shapes = {"x": (2, 7, 70), "w_up": (70, 600), "w_gate": (70, 600), "w_down": (600, 75)}
    shapes |= {"b_up": (600,), "b_down": (75,)}
    return {
        name: np.float32(rng.standard_normal(shape) / (1 if name == "x" else np.sqrt(shape[0])))
        for name, shape in shapes.items()
    }


def weights(layer, gated=True):
    return {name: layer[name] for name in layer if name != "x" and (gated or name != "w_gate")}


@pytest.mark.parametrize("gated", [False, True])
@pytest.mark.parametrize(
    ("activation", "operands", "accumulate", "output"),
    [
        ("gelu-tanh", "fp16", "fp32", "fp16"),
        ("gelu", "bf16", "fp32,split_k=2", "bf16"),
        ("gelu-quick", "f143@2^-2", "ipu", "fp16"),
        ("silu", ("e5m2", "e4m3fn@0.003"), "h100,promote=128", "bf16"),
        ("relu", "fp32", "fp32", "fp32"),
        ("gelu", "e4m3fn@auto-row", "fp32", "fp16"),
        ("silu", ("bf16", "mxfp4"), "exact", "e4m3fn@auto"),
        ("gelu", "e3m2@2^-4", "fp32", "fp32"),
    ],
)
def test_fusion_changes_no_bit(layer, gated, activation, operands, accumulate, output):
    types = {"operands": operands, "accumulate": accumulate, "output": output}
    x, function = layer["x"], ACTIVATIONS[activation]
    steps = {"gate": fb.matmul(x, layer["w_gate"], **types)} if gated else {}
    steps["up"] = fb.matmul(x, layer["w_up"], bias=layer["b_up"], **types)
    hidden = function(steps["gate"]) * steps["up"] if gated else function(steps["up"])
    steps["act"] = fb.quantize(hidden, output)
    steps["down"] = fb.matmul(steps["act"], layer["w_down"], bias=layer["b_down"], **types)

    mlp = fb.Mlp(**weights(layer, gated), activation=activation, **types)
    checkpoints = mlp.checkpoints(x)
    assert checkpoints.keys() == steps.keys()
    for name, expected in steps.items():
        assert_array_equal(checkpoints[name], expected, strict=True)
    assert_array_equal(mlp(x), steps["down"], strict=True)


@pytest.mark.parametrize("fmt", ["e5m2", "e4m3fn@auto"])
def test_each_cast_of_a_layer_has_its_own_draws(layer, fmt):
    def cast(x, stream, fmt=fmt):
        return fb.block_quantize(x, fmt, rounding=fb.Stochastic(1, offset=stream << 60))

    def stored(x, stream):
        return cast(x, stream, "bf16").dequantize()

    x = cast(layer["x"], 0)
    up = stored(fb.matmul(x, cast(layer["w_up"], 1), bias=layer["b_up"]), 2)
    gate = stored(fb.matmul(x, cast(layer["w_gate"], 7)), 8)
    hidden = cast(stored(fb.silu(gate) * up, 3), 4)
    down = stored(fb.matmul(hidden, cast(layer["w_down"], 5), bias=layer["b_down"]), 6)
    draws = ",rounding=stochastic,seed=1"
    mlp = fb.Mlp(**weights(layer), activation="silu", operands=fmt + draws, output="bf16" + draws)
    assert_array_equal(mlp(layer["x"]), down, strict=True)


def test_an_infinity_that_is_stored_in_the_operand_type_is_not_cast_again():
    one, infinity = np.ones((1, 1)), np.full((1, 1), np.inf, ml_dtypes.float8_e5m2)
    types = {"activation": "relu", "operands": "e5m2", "output": "e5m2,overflow=ieee"}
    assert fb.Mlp(one, one, **types)(infinity) == np.inf
    assert fb.Mlp(infinity, one, **types)(one) == np.inf
    assert fb.Mlp(one * 1024, one, **types)(one * 1024) == np.inf


@pytest.mark.parametrize("operands", ["fp16", "bf16", "e4m3fn", "e5m2", "f143@2^-2", "mxfp4"])
def test_one_row_equals_its_row_in_a_batch(layer, operands):
    mlp = fb.Mlp(**weights(layer), operands=operands)
    assert_array_equal(mlp(layer["x"][1, 3]), mlp(layer["x"])[1, 3], strict=True)
    assert mlp(layer["x"][:0]).shape == (0, 7, 75)


def test_threads_may_share_a_layer(layer):
    mlp = fb.Mlp(**weights(layer))
    inputs = [layer["x"] * factor for factor in range(1, 17)]
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(mlp, inputs)), [mlp(x) for x in inputs])


@pytest.mark.parametrize(("operands", "size"), [("fp32", 4), ("fp16", 2), ("e4m3fn", 1)])
def test_weights_stay_narrow(operands, size):
    mlp = fb.Mlp(np.ones((70, 130)), np.ones((130, 70)), operands=operands)
    assert mlp.weight_bytes == size * 2 * 70 * 130


def test_later_changes_to_the_arguments_do_not_reach_it(layer):
    own = {name: array.copy() for name, array in weights(layer).items()}
    mlp = fb.Mlp(**own, operands="fp32")
    before = mlp(layer["x"])
    for array in own.values():
        array[...] = 0
    assert_array_equal(mlp(layer["x"]), before)


def test_quantized_weights_and_input_are_taken_as_they_are(layer):
    up, down = (fb.block_quantize(layer[name], "nvfp4", axis=0) for name in ("w_up", "w_down"))
    expected = fb.Mlp(layer["w_up"], layer["w_down"], operands=["e4m3fn", "nvfp4"])(layer["x"])
    x = fb.Quantized(fb.encode(layer["x"], "e4m3fn"), "e4m3fn")
    assert_array_equal(fb.Mlp(up, down, operands="e4m3fn")(x), expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"w_up": np.ones(70)}, "w_up must be a matrix"),
        ({"w_down": np.ones((75, 600))}, "has 600 outputs, but w_down .* takes 75"),
        ({"w_gate": np.ones((70, 75))}, "w_gate must have w_up's shape"),
        ({"b_up": np.ones(75)}, r"b_up must have shape \[600\]"),
        ({"activation": "gleu"}, "gelu"),
        ({"operands": "e4m3fn", "accumulate": "a100"}, "a100"),
    ],
)
def test_wrong_layers_are_refused_at_once(layer, changes, message):
    with pytest.raises(ValueError, match=message):
        fb.Mlp(**weights(layer) | changes)


def test_wrong_input_is_refused(layer):
    with pytest.raises(ValueError, match="must have 70 values along its last axis"):
        fb.Mlp(**weights(layer))(np.ones((70, 3)))


def run_json(command, *arguments, status=0, **options):
    result = command("mlp", *arguments, "--json", "-", **options)
    assert result.returncode == status, result.stderr
    return json.loads(result.stdout)


@pytest.fixture
def files(layer, tmp_path):
    flags = {"x": "--input", "w_up": "--up", "w_down": "--down", "w_gate": "--gate"}
    flags |= {"b_up": "--up-bias", "b_down": "--down-bias"}
    for name, array in layer.items():
        np.save(tmp_path / f"{name}.npy", array.T if name.startswith("w") else array)
    arguments = [word for name in layer for word in (flags[name], tmp_path / f"{name}.npy")]
    return [*arguments, "--layout", "out-in"]


def test_json_keeps_version_1(command):
    """The seeded data and the arithmetic are the same everywhere, so the errors are too."""
    stored = json.loads((ROOT / "tests" / "fixtures" / "mlp-v1.json").read_text())
    result = run_json(command, *SMALL, "--threads", 1, env={"FEWBITS_ISA": "scalar"})
    errors = {"max_abs_error", "rms_error", "cosine"}
    for key in stored.keys() - errors - {"seconds", "gflops", "cycles"}:
        assert result[key] == stored[key], key
    # An activation may move within its bound between releases.
    for key in errors:
        assert result[key] == pytest.approx(stored[key], rel=0.01), key
    assert result["gflops"] == pytest.approx(4e-9 * 9 * 70 * 130 / result["seconds"])
    assert result["cycles"] is None or result["cycles"] > 0


def test_command_checks_every_output_against_float64(command, layer, files, tmp_path):
    out = tmp_path / "y.npy"
    result = run_json(command, *files, "--activation", "silu", "--out", out)
    actual = np.load(out)
    assert_array_equal(actual, fb.Mlp(**weights(layer), activation="silu")(layer["x"]))

    x, up, gate, down = (
        np.float64(np.float16(layer[n])) for n in ("x", "w_up", "w_gate", "w_down")
    )
    hidden = x @ gate / (1 + np.exp(-x @ gate)) * (x @ up + layer["b_up"])
    error = actual - (hidden @ down + layer["b_down"])
    assert result["max_abs_error"] == pytest.approx(np.abs(error).max(), rel=1e-9)
    assert result["rms_error"] == pytest.approx(np.sqrt(np.mean(error**2)), rel=1e-9)
    assert (result["rows"], result["tolerance"]) == (14, None)
    for factor, status in ((1.001, 0), (0.999, 1)):
        limit = factor * np.abs(error).max()
        run_json(command, *files, "--activation", "silu", "--tolerance", limit, status=status)


def test_default_tolerance_is_for_generated_fp16(command):
    assert run_json(command, *SMALL, "--accumulate", "e5m2/1", status=1)["tolerance"] == 0.03
    result = run_json(command, *SMALL, "--operands", "e5m2", "e4m3fn")
    assert result["max_abs_error"] > 0.03
    assert result["precision"] == "e5m2 e4m3fn"


def test_non_finite_output_fails(command, layer, files, tmp_path):
    np.save(tmp_path / "x.npy", layer["x"] * 1e6)
    assert run_json(command, *files, status=1)["non_finite"] > 0
    assert "not finite" in command("mlp", *files).stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--operands", "fp16", "e2m1@8", "--tolerance", 9], "destroys the up matrix"),
        (["--operands", "e4m3fn@2^-14", "fp16", "--tolerance", 9], "destroys the input"),
        (["--operands", "bf16", "--output-format", "e2m1@64"], "the rms error"),
    ],
)
def test_a_layer_that_its_types_destroy_fails(command, arguments, cause):
    result = run_json(command, *SMALL, *arguments, status=1)
    assert result["passed"] is False
    assert cause in result["failure"]


@pytest.mark.parametrize("operands", ["fp16", "f143@2^-2"])
def test_standard_layer_with_half_partials(command, operands):
    result = run_json(command, "--operands", operands, "--accumulate", "ipu", "--repeat", 1)
    assert (result["rows"], result["width"], result["hidden"]) == (729, 1152, 4304)
    assert result["cosine"] > 0.999
    assert operands != "fp16" or result["max_abs_error"] <= 0.03


def test_dump_is_a_healthy_case(command, files, tmp_path):
    for name, arguments in (("plain", SMALL), ("gated", files)):
        run_json(command, *arguments, "--operands", "f143@2^-2", "--dump", tmp_path / name)
        result = command("diagnose", tmp_path / name)
        assert result.returncode == 0, result.stdout + result.stderr


def assert_refused(result, message):
    assert result.returncode == 2
    assert len(result.stderr.splitlines()) == 1
    assert message in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--operands", "fp17"), "fp17"),
        (("--operands", "fp16", "fp16", "fp16"), "one number type or two"),
        (("--rows", 0), "--rows"),
        (("--hidden", 10**11), "GiB"),
        (("--tolerance", "nan"), "--tolerance"),
        (("--repeat", 0), "--repeat"),
        (("--threads", -1), "--threads"),
        (("--up", "w.npy"), "--input"),
        (("--layout", "out-in"), "--input"),
    ],
)
def test_wrong_usage(command, arguments, message):
    assert_refused(command("mlp", *arguments), message)


def test_wrong_files(command, files, tmp_path):
    assert_refused(command("mlp", *files[:-2]), "--layout out-in")
    assert_refused(command("mlp", *files, "--rows", 3), "--rows")
    fb.save(tmp_path / "all.safetensors", {"x": np.ones((2, 70), np.float32)})
    assert_refused(command("mlp", "--input", f"{tmp_path}/all.safetensors:y", *files[2:]), "'y'")
    path = tmp_path / "w_up.npy"
    path.write_bytes(path.read_bytes()[:-9])
    assert_refused(command("mlp", *files), "w_up.npy")


def test_minilm_example_agrees_with_numpy(python, download, require, tmp_path):
    model = download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    example, program = ROOT / "examples" / "minilm_block.py", ROOT / "build" / "dev" / "fewbits"
    python(example, "--command", program, "--folder", tmp_path)
    tensors = require("safetensors.numpy").load_file(model)
    erf = np.vectorize(math.erf)

    def block(x, cast):
        up, down = (f"encoder.layer.0.{name}.dense." for name in ("intermediate", "output"))
        hidden = cast(x) @ cast(tensors[up + "weight"]).T + tensors[up + "bias"]
        hidden *= (1 + erf(hidden / math.sqrt(2))) / 2
        return cast(hidden) @ cast(tensors[down + "weight"]).T + tensors[down + "bias"]

    def fp8(x):
        scale = np.abs(x).max() / 448
        return np.float64((x / scale).astype(ml_dtypes.float8_e4m3fn)) * scale

    def distance(y, reference):
        return np.linalg.norm(y - reference) / np.linalg.norm(reference)

    x = np.load(tmp_path / "x.npy")
    exact = block(x, np.float64)
    # Each of fp16's six casts adds a relative error of at most 2^-11.
    assert distance(np.load(tmp_path / "fp16.npy"), exact) < 6 * 2.0**-11
    # FP8 is much closer to NumPy's own FP8 than that is to the truth.
    modelled = block(x, fp8)
    assert distance(np.load(tmp_path / "fp8.npy"), modelled) < distance(modelled, exact) / 4
