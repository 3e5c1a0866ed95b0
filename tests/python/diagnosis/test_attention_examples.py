"""The examples on attention, and a part of the calibration."""

import re
import runpy
from pathlib import Path

import pytest

import fewbits as fb

ROOT = Path(__file__).parents[3]
CAUSES = {
    "norm": "constant",
    "qkv": "k-tail",
    "rope": "constant",
    "attention": "mask",
    "out": "transposed",
}


@pytest.mark.parametrize("fault", [None, *CAUSES])
@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("fmt", ["bf16", "fp16"])
def test_a_fault_in_an_attention_block_is_located(torch, tmp_path, fmt, fused, fault):
    example = runpy.run_path(ROOT / "examples" / "attention_block.py")
    example["write_case"](tmp_path, fmt, fused=fused, fault=fault)
    result = fb.diagnose(tmp_path)
    if fault is None:
        assert result.verdict == "rounding", result.sentence
    else:
        assert result.first_fault[:2] == (fault, CAUSES[fault]), result.sentence


def test_the_demo_shows_both_failures_of_tolerances(python, command, tmp_path):
    healthy, faulty = python(ROOT / "examples" / "attention_demo.py", tmp_path).split("== One")
    assert re.search(r"assert_close +fails\n.*\nfewbits +no fault", healthy)
    assert re.search(r"at 0.01 +passes\nfewbits +attention: .*24 keys", faulty)
    assert command("diagnose", tmp_path / "attention-faulty").returncode == 1


def test_random_healthy_kernels_raise_no_alarm(torch, python):
    printed = python(ROOT / "tools" / "calibrate.py", "--healthy", 300, "--faulty", 30)
    assert "300 healthy kernels: 0 false alarms" in printed
