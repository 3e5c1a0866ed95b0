"""What a diagnosis looks like: on a terminal, as JSON, in a browser and as a failed assertion."""

import html
import json
import pickle
import re
import shutil
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import fewbits as fb

EXAMPLES = Path(__file__).parents[2] / "examples"
FP16 = {"operands": "fp16", "output": "fp16"}


def operands(rows, depth, columns):
    rng = np.random.default_rng(1)
    return [rng.normal(size=s).astype(np.float16) for s in [(rows, depth), (depth, columns)]]


def product(a, b):
    return np.matmul(a, b, dtype=np.float32).astype(np.float16)


@pytest.fixture
def run_case(tmp_path, command):
    def run(a, b, actual, *options, name="y", accumulate="fp32"):
        for key, value in {"a": a, "b": b, "y": actual}.items():
            np.save(tmp_path / f"{key}.npy", value)
        (tmp_path / "case.toml").write_text(
            f'version = 1\ntensors = {{ a = "a.npy", b = "b.npy" }}\n[[stage]]\nname = \'{name}\'\n'
            'op = "matmul"\ninputs = ["a", "b"]\noutput = "fp16"\nactual = "y.npy"\n'
            f'accumulate = "{accumulate}"\n'
        )
        return command("diagnose", "case.toml", *options, cwd=tmp_path)

    return run


def test_exit_status_and_terminal_output(run_case, tmp_path):
    a, b = operands(16, 72, 24)
    assert run_case(a, b, product(a, b)).returncode == 0
    long_a, long_b = operands(16, 4096, 24)
    assert run_case(long_a, long_b, np.zeros((16, 24)), accumulate="e5m2/1").returncode == 3
    assert run_case(a, b, product(a, b), "--from", "z").returncode == 2

    run = run_case(a, b, product(a[:, :64], b[:64]), "--json", "out.json")
    assert run.returncode == 1
    sentence, gap, titles, first_row, *_ = run.stdout.splitlines()
    assert sentence == json.loads((tmp_path / "out.json").read_text())["sentence"]
    assert sentence.startswith("y: the last 8 of 72 products are missing")
    assert (gap, titles.split()[0], first_row.split()[:2]) == ("", "stage", ["y", "fault"])


def test_nan_and_inf_are_findings(run_case, tmp_path):
    a, b = operands(16, 72, 24)
    actual = product(a, b)
    actual[3, 4:7] = np.nan, np.inf, -np.inf
    run = run_case(a, b, actual, "--json", "out.json", "--html", "page.html")
    assert run.returncode == 1
    assert "1 NaN and 2 Inf" in run.stdout
    [stage] = json.loads((tmp_path / "out.json").read_text(), parse_constant=pytest.fail)["stages"]
    assert stage["against_replay"]["max_abs"] == "nan"
    assert stage["against_reference"]["mismatch_rows"] == [3]
    page = (tmp_path / "page.html").read_text()
    assert '<path class="level8" d="M4 3.5h3"/>' in page
    assert not re.search(r'="[^"]*\b(nan|inf)\b', page)


def test_the_python_result():
    a, b = operands(16, 72, 24)
    stage = {"name": "y", "op": "matmul", "inputs": ["a", "b"], **FP16}
    result = fb.diagnose(
        {"tensors": {"a": a, "b": b}, "stage": [stage | {"actual": 2 * product(a, b)}]}
    )
    assert (result.verdict, result.first_fault[:2]) == ("fault", ("y", "scale"))
    assert str(result).startswith(result.to_dict()["sentence"] + "\n")
    assert result.sentence == result.to_dict()["sentence"]
    assert result.to_html().startswith("<!doctype html>")
    assert pickle.loads(pickle.dumps(result)).to_dict() == result.to_dict()
    with pytest.raises(TypeError, match="verdict"):
        assert result


def test_the_page_in_a_browser(run_case, tmp_path, skip_without, require):
    browser = skip_without(
        shutil.which("chromium") or shutil.which("google-chrome"), "Chromium is not installed"
    )
    image = require("PIL.Image")
    a, b = operands(700, 16, 1500)
    actual = product(a, b)
    actual[345, 678] += 8
    name = '</title><img src="x"><script>document.body.remove()</script>&amp;'
    assert run_case(a, b, actual, "--html", "page.html", name=name).returncode == 1

    page = tmp_path / "page.html"
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    flags += [f"--user-data-dir={tmp_path}/profile", f"--screenshot={tmp_path}/shot.png"]
    dom = subprocess.run(
        [browser, *flags, "--window-size=1200,1000", "--dump-dom", page.as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
        check=True,
    ).stdout
    assert html.unescape(re.search("<h2>(.*)</h2>", dom)[1]) == name
    assert not re.search(r"<(script|img|link)|url\(|@import|https?:", dom)
    assert "rows 344-351, columns 672-687" in dom

    # One element in a million is a dot of the worst colour, which only the legend has besides.
    pixels = np.asarray(image.open(tmp_path / "shot.png").convert("RGB"))
    worst = list(bytes.fromhex(re.search("--l7: #(.{6})", dom)[1]))
    lines = np.flatnonzero((pixels == worst).all(axis=2).any(axis=1))
    assert np.count_nonzero(np.diff(lines) > 1) == 1


def test_assert_matmul_passes_rounding_and_fails_with_the_diagnosis():
    a, b = operands(16, 72, 24)
    bias = np.linspace(-1, 1, 24, dtype=np.float16)
    fb.testing.assert_matmul(product(a, b) + bias, a, b, bias=bias, **FP16)
    with pytest.raises(AssertionError, match=r"^matmul: .*bias(.|\n)*max error"):
        fb.testing.assert_matmul(product(a, b), a, b, bias=bias, **FP16)
    with pytest.raises(ValueError, match="its shape is"):
        fb.testing.assert_matmul(product(a, b).T, a, b, **FP16)


def test_assert_matmul_takes_the_shapes_of_numpy():
    a, b = operands(48, 72, 48)
    batch_a, batch_b = a.reshape(2, 1, 24, 72), b.reshape(72, 3, 16).transpose(1, 0, 2)
    for left, right in [(a, b[:, 0]), (a[0], b), (a[0], b[:, 0]), (batch_a, b), (batch_a, batch_b)]:
        fb.testing.assert_matmul(product(left, right), left, right, **FP16)
        with pytest.raises(AssertionError):
            fb.testing.assert_matmul(product(left, right) + 1, left, right, **FP16)
    actual = product(batch_a, batch_b)
    actual[1, 2] *= 2
    with pytest.raises(
        AssertionError, match=r"^matmul: .*\(batch 1, index 2 of axis 1\) are multiplied by 2"
    ):
        fb.testing.assert_matmul(actual, batch_a, batch_b, **FP16)


def test_assert_matmul_takes_codes_as_they_are():
    a, b = operands(16, 72, 24)
    stored = b.astype(ml_dtypes.float8_e4m3fn)
    codes = fb.Quantized(stored.view(np.uint8), "e4m3fn", 0.375)
    actual = product(a, stored.astype(np.float32) * 0.375)
    fb.testing.assert_matmul(actual, a, codes, operands=["fp16", "e4m3fn"], output="fp16")


def test_assert_matmul_passes_nothing_that_it_cannot_judge():
    a, b = operands(16, 4096, 24)
    with pytest.raises(AssertionError, match="undecided"):
        fb.testing.assert_matmul(np.zeros((16, 24)), a, b, accumulate="e5m2/1", **FP16)
    fb.testing.assert_matmul(np.zeros((16, 24)), 0 * a, b, **FP16)


def test_the_demo(python, tmp_path):
    healthy, fault = python(EXAMPLES / "diagnose_demo.py", tmp_path / "new").split("planted fault")
    assert "crossings account for every failing row" in healthy
    assert "down: the last 8 of 264 products are missing" in fault
    for page, verdict in [("healthy.html", "rounding"), ("fault.html", "fault")]:
        assert str(tmp_path / "new" / page) in fault
        assert f"<title>{verdict}: " in (tmp_path / "new" / page).read_text()
