import json
import pickle

import ml_dtypes
import numpy as np
import pytest

import fewbits as fb


@pytest.fixture
def reference():
    return np.random.default_rng(1).normal(size=(3, 100, 250))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, ml_dtypes.bfloat16])
def test_figures_agree_with_numpy(reference, dtype):
    noise = np.random.default_rng(2).normal(0, 3e-4, reference.shape)
    actual = np.asfortranarray((1.01 * reference + noise).astype(dtype))
    a, r = actual.astype(float).reshape(300, 250), reference.reshape(300, 250)
    failing = ~np.isclose(a, r, atol=0.001, rtol=0.012)
    factor = np.vdot(a, r) / np.vdot(r, r)
    norm = np.linalg.norm
    expected = {
        "max_abs": abs(a - r).max(),
        "rms": np.sqrt(np.mean((a - r) ** 2)),
        "outside_tolerance": failing.sum(),
        "cosine": np.vdot(a, r) / norm(a) / norm(r),
        "min_row_cosine": min((a * r).sum(1) / norm(a, axis=1) / norm(r, axis=1)),
        "factor": factor,
        "rms_after_factor": np.sqrt(np.mean((a - factor * r) ** 2)),
    }
    result = fb.compare(actual, reference, rtol=0.012).to_dict()
    assert {key: result[key] for key in expected} == pytest.approx(expected, rel=1e-10)
    assert result["mismatch_rows"] == np.flatnonzero(failing.any(1)).tolist() != []
    assert "verdict" not in result


@pytest.mark.parametrize(
    ("dtype", "name"),
    [(np.float32, "fp32"), (np.float16, "fp16"), (ml_dtypes.bfloat16, "bf16")],
)
def test_ulp_are_those_of_the_format_that_was_widened(reference, dtype, name):
    narrow = reference.astype(dtype)
    codes = narrow.view(f"u{narrow.itemsize}")
    steps = np.random.default_rng(2).integers(0, 9, codes.shape).astype(codes.dtype)
    actual = (codes + steps).view(dtype).astype(np.float32)
    ulp = fb.compare(actual, narrow.astype(np.float32)).to_dict()["ulp"]
    histogram = np.histogram(steps, [0, 1, 2, 3, 5, 9])[0].tolist()
    assert ulp == {"format": name, "max": 8, "mean": steps.mean(), "histogram": histogram}


def test_long_lists_are_capped_beside_their_count():
    result = fb.compare(np.ones((1500, 2)), np.zeros((1500, 2))).to_dict()
    assert result["mismatch_rows"] == list(range(1000))
    assert result["mismatch_row_count"] == result["pattern"]["row_count"] == 1500


@pytest.mark.parametrize("value", [1.5, [], np.zeros((3, 0)), [2**40, -1], [np.inf, np.nan]])
def test_anything_equals_itself(value):
    result = fb.compare(value, value)
    assert "are equal" in str(result)
    assert result.to_dict()["different"] == result.to_dict()["max_abs"] == 0
    assert pickle.loads(pickle.dumps(result)) == result


def test_a_quantized_stands_for_its_real_values():
    quantized = fb.Quantized(np.uint8([0x38, 0x40]), "e4m3fn", 0.5)
    assert fb.compare(quantized, [0.5, 1]).to_dict()["different"] == 0


def test_the_command_gives_a_raw_dump_the_other_shape(command, tmp_path, reference):
    actual = reference.astype(np.float16)
    actual[..., -8:] = np.nan
    actual.tofile(tmp_path / "a.bin")
    np.save(tmp_path / "b.npy", reference)
    run = command(
        "compare", "a.bin", "b.npy", "--dtype", "fp16", "fp64", "--json", "out.json", cwd=tmp_path
    )
    assert run.returncode == 0
    assert "the last 8 columns (242-249)" in run.stdout
    result = json.loads((tmp_path / "out.json").read_text(), parse_constant=pytest.fail)
    assert (result["max_abs"], result["nan_count"]) == ("nan", 2400)
    assert result == fb.compare(actual, reference).to_dict()


def test_a_failed_tolerance_shows_in_the_status_and_the_truth_value(command, tmp_path):
    np.save(tmp_path / "a.npy", [1.0, 2.5])
    np.save(tmp_path / "b.npy", [1.0, 2.0])
    for options, status in {"": 0, "--atol 0.4": 1, "--atol 0.5": 0, "--rtol 0.2": 1}.items():
        run = command("compare", "a.npy", "b.npy", *options.split(), cwd=tmp_path)
        assert run.returncode == status
    assert not fb.compare([1, 2.5], [1, 2])
    assert not fb.compare([np.nan], [1], atol=1e9)
    assert fb.compare([1, 2.5], [1, 2], atol=0.5)


def test_one_dtype_is_for_the_file_that_needs_it(command, tmp_path, reference):
    narrow = reference.astype(ml_dtypes.bfloat16)
    narrow.view(np.uint16).tofile(tmp_path / "a.bin")
    np.save(tmp_path / "b.npy", reference.astype(np.float32))
    run = command("compare", "a.bin", "b.npy", "--dtype", "bf16", "--json", "-", cwd=tmp_path)
    error = abs(np.float64(narrow) - np.float32(reference)).max()
    assert json.loads(run.stdout)["max_abs"] == error


def test_other_shapes_are_refused(command, tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((2, 3)))
    np.save(tmp_path / "b.npy", np.zeros((3, 2)))
    run = command("compare", "a.npy", "b.npy", cwd=tmp_path)
    assert run.returncode == 2
    assert "[2, 3] and the reference [3, 2]" in run.stderr
